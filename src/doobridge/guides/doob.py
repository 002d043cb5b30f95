"""The forward bridge of a field or a flow, equation (2): `dX = (f + a ∇log h) dt + g dW`.

    a ∇log h = steering + gauge (filter(t, z) + size(t) operator(t, z - z_T))

`z` is the deviation from the noise-free path, which `steering` has led to a far target. The filter
is the Gaussian backward filter of an auxiliary process, and the operator has learned the rest.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.bridge import Bridge
from doobridge.bridge.drift import between
from doobridge.bridge.gauge import noise_probes
from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.motion import Motion
from doobridge.bridge.view import Moment, View
from doobridge.guides.guided import Guide
from doobridge.guides.solver import Solver, Stepper
from doobridge.numerics.formulas import mean_decay, ratio
from doobridge.operator import Operator
from doobridge.processes.base import State
from doobridge.processes.steered import Steered
from doobridge.runtime.devices import compiled

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
# The noise may vanish on the way, as at a boundary.
_MOST_STRETCH = 100.0


class ModalFilter(eqx.Module):
    """For an exact end, under the linear law, which treats each mode alone.

        a ∇log h = power Φ (w_T - Φ w - R rest) / V

    Over the time that is left `Φ` is the decay, `V` the variance, and `R` the response to the rest
    of the drift, held constant. Row `i` has them from the end of step `i`.

    Under additive noise `w` is `z`. Otherwise it is each value's Lamperti coordinate
    `∫ σ(0) / σ(z) dz`, in which the noise is additive again and the drift loses Itô's term.
    """

    end: State
    rate: Float[Array, "steps *ones d"]
    power: Float[Array, "steps *ones d"]
    decay: Float[Array, "steps *modes d"]
    variance: Float[Array, "steps *modes d"]
    response: Float[Array, "steps *modes d"]
    response_to_power: Float[Array, "steps *modes d"]

    @classmethod
    def of(cls, motion: Motion, law: LinearLaw, end: np.ndarray) -> Self:
        shape, power = (law.steps, *(1,) * (end.ndim - 1), -1), law.power
        if motion.process.known_variance() is None:
            power, end = map(np.asarray, _power_and_end(motion, end, law.steps))
        rate, power = law.rate.reshape(shape), ratio(power, power.max(axis=0)).reshape(shape)
        tables = _from_each_step(rate + np.asarray(motion.damping.rates), power, law.dt)
        parts = end, rate, power, *(table[1:] for table in tables)
        return cls(*jax.device_put([np.asarray(part, np.float32) for part in parts]))

    def __call__(self, motion: Motion, position: Array, z: State, ahead: float) -> State:
        """With the noise's power taken `ahead` steps later."""
        i = jnp.clip(jnp.floor(position), 0, len(self.rate) - 1).astype(jnp.int32)
        left, modal = (i + 1 - position) * motion.dt, motion.damping.modal
        exponent, later = (motion.damping.rates + self.rate[i]) * left, self.decay[i]
        decay, soon = later * jnp.exp(-exponent), later * left * mean_decay(exponent, jnp)
        variance = later**2 * left * mean_decay(2 * exponent, jnp) * self.power[i]
        power = jnp.maximum(between(self.power, position + ahead - 0.5), 0)

        w, stretch, pushed = z, jnp.ones_like(z), 0.0
        if motion.process.known_variance() is None:
            w, stretch = _lamperti(motion, position * motion.dt, z)
            ito = ratio(_ito_term(motion, (position + ahead) * motion.dt, z), stretch, xp=jnp)
            pushed = (self.response_to_power[i] + soon * self.power[i]) * modal(ito)
        rest = motion.pull(i, z) + self.rate[i] * z
        miss = modal(self.end) - decay * modal(w) - (self.response[i] + soon) * modal(rest)
        gain = ratio(decay, self.variance[i] + variance, xp=jnp)
        return stretch * modal(gain * (power * miss + pushed))


class GuideFilter(eqx.Module):
    """For any observation, under the process as linearised about its conditioned paths.

    `positions` are the guide's times, in steps of the bridge that has the operator.
    """

    stepper: Stepper
    guide: Guide
    positions: Float[Array, " steps"]

    @classmethod
    def of(cls, solver: Solver, guide: Guide, steps: int) -> Self:
        lengths = solver.stretch**2
        positions = (np.cumsum(lengths) - lengths) / lengths.sum() * steps
        return cls(solver.stepper, guide, jax.device_put(positions.astype(np.float32)))

    def __call__(self, motion: Motion, position: Array, z: State, ahead: float) -> State:
        own, t = self.stepper.chain.motion, position * motion.dt
        (centre, gauge), (own_centre, own_gauge) = _frame(motion, t), _frame(own, t)
        moved = centre + gauge * z

        def score(i: Array) -> Array:
            def log_h(z: Array) -> Array:
                mean = self.stepper.mean(i, z.ravel())[None]
                return self.guide.forecast(i, self.guide.residual(i, mean))[0]

            return jax.grad(log_h)((moved - own_centre) / own_gauge) / own_gauge

        last = len(self.positions) - 1
        low = jnp.clip(jnp.sum(self.positions <= position) - 1, 0, max(last - 1, 0))
        steps = jnp.stack([low, jnp.minimum(low + 1, last)])
        (early, late), (first, second) = jax.vmap(score)(steps), self.positions[steps]
        slope = early + ratio(position - first, second - first, xp=jnp) * (late - early)

        def noise(dw: Array) -> State:
            x = own.origin + moved
            return own.process.noise(t, x, own.grid, dw, jnp.zeros(0)).astype(jnp.float32)

        still = jnp.zeros(own.process.dw_shape(own.grid, z.shape[-1]), jnp.float32)
        push = noise(*jax.vjp(noise, still)[1](slope.astype(jnp.float32)))
        return (push - _steering(motion, t, moved)) / gauge


class DoobDrift(eqx.Module):
    """On one grid. `end` is the target's deviation, or the mean of the ends that the data allow.

    Tables have a row for the start of each step, and `variance` one more for the end: it is that
    of the noise to come, with the ends' own.
    """

    motion: Motion
    filter: ModalFilter | GuideFilter
    end: State
    view: View
    variance: Float[Array, "steps+1 d"]
    power: Float[Array, "steps d"]
    reach: Float[Array, " d"]
    operator: Operator | None = None

    @classmethod
    def of(
        cls, bridge: Bridge, ends: Float[np.ndarray, "n *grid d"], filter: GuideFilter | None
    ) -> Self:
        """With no `filter`, there is one end, and it is exact."""
        law, frame, coarse = bridge.law, bridge.on(ends.shape[1:-1]), bridge.training_grid
        deviations, target = frame.final_deviation(ends), ends.mean(axis=0)
        motion, end, reach = frame.chain.motion, deviations.mean(axis=0), law.spread.max(axis=0)
        power = ratio(law.power, reach**2)
        variance = _from_each_step(law.rate, power, law.dt)[1]
        variance += ratio(deviations.var(axis=0).reshape(-1, len(reach)).mean(axis=0), reach**2)
        landmarks = [target]
        if bridge.process.smoothness_in_space() is None:
            smooth = bridge.coarse(target[None], smoothed=True)[0]
            landmarks = [smooth, bridge.on(coarse).final_deviation(smooth).astype(float)]
        where = landmarks, None, law, target.shape[:-1], coarse, bridge.settings
        view = View.of(motion.process, bridge.domain, *where)
        tables = (np.asarray(table, np.float32) for table in (variance, power, reach))
        parts = motion, filter or ModalFilter.of(motion, law, end), end, view, *tables
        return jax.device_put(cls(*parts))  # type: ignore[arg-type]

    def moment(self, position: Array) -> tuple[Moment, Float[Array, " d"]]:
        """What the operator knows of the time, and the unit of its output."""
        variance, steps = jnp.maximum(between(self.variance, position), 0), len(self.power)
        spent = ratio(variance, self.variance.max(axis=0), xp=jnp).mean()
        clocks = jnp.stack([jnp.maximum(1 - position / steps, 0), spent]) ** 0.5
        inverse = ratio(1, variance**0.5, xp=jnp)
        size = self.reach * jnp.maximum(between(self.power, position - 0.5), 0) * inverse
        # The filter is right at the end, so what is left to learn fades.
        size *= clocks[1]
        return Moment(ratio(inverse, self.reach, xp=jnp), clocks.astype(jnp.float32), None), size

    def inputs(self, position: Array, z: State) -> tuple[Array, Array | None]:
        """The deviation from the end; for a flow, also the rest of the way from there to `z`."""
        flat = (z - self.end).reshape(-1, z.shape[-1])
        if self.view.space is None:
            return flat, None
        travel = between(self.motion.travel, 2 * position) - self.motion.travel[-1]
        return flat, travel.reshape(flat.shape)

    def __call__(self, t: Array, moved: State) -> State:
        """At the state that lies `moved` from the start."""
        (centre, gauge), position = _frame(self.motion, t), t / self.motion.dt
        z = (moved - centre) / gauge
        value = self.filter(self.motion, position, z, 0.0)
        moment, size = self.moment(position)
        moment, flat, shift = jax.tree.map(lambda x: x[None], (moment, *self.inputs(position, z)))
        push = self.view.moved(shift).push(self.operator, moment, flat) * size[None, None]
        return gauge * (value + push.reshape(z.shape)) + _steering(self.motion, t, moved)


@compiled
def evaluate(drift: DoobDrift, t: Any, moved: State) -> State:
    return drift(jnp.asarray(t, jnp.float32), moved)


def _from_each_step(rate: np.ndarray, power: np.ndarray, dt: float) -> tuple[np.ndarray, ...]:
    """`Φ`, `V`, `R` and the response to the power, from each step's start and from the end."""

    def to_come(parts: np.ndarray) -> np.ndarray:
        return np.concatenate([np.cumsum(parts[::-1], axis=0)[::-1], np.zeros_like(parts[:1])])

    exponent = rate.astype(float) * dt
    decay = np.exp(-to_come(exponent))
    variance = to_come(power * decay[1:] ** 2 * dt * mean_decay(2 * exponent))
    response = decay[1:] * dt * mean_decay(exponent)
    return decay, variance, to_come(response), to_come(power * response)


def _noises(motion: Motion, t: Array) -> tuple[Callable[[State, Array], State], Array]:
    """The noise of a deviation, and values of `dw` to average over."""
    (centre, gauge), process = _frame(motion, t), motion.process

    def noise(z: State, dw: Array) -> State:
        x = motion.origin + centre + gauge * z
        return (process.noise(t, x, motion.grid, dw, jnp.zeros(0)) / gauge).astype(z.dtype)

    return noise, noise_probes(process.dw_shape(motion.grid, motion.shape[-1]))


def _local_power(motion: Motion, t: Array, z: State) -> State:
    noise, probes = _noises(motion, t)
    return jnp.mean(jax.vmap(noise, (None, 0))(z, probes) ** 2, axis=0)


def _ito_term(motion: Motion, t: Array, z: State) -> State:
    """`½ Σ (gⱼ·∇) gⱼ`: Itô's drift less Stratonovich's."""
    noise, probes = _noises(motion, t)
    terms = jax.vmap(lambda dw: jax.jvp(lambda z: noise(z, dw), (z,), (noise(z, dw),))[1])(probes)
    return jnp.nan_to_num(terms.mean(axis=0), posinf=0, neginf=0) / 2


def _lamperti(motion: Motion, t: Array, z: State) -> tuple[State, State]:
    """`w`, by Gauss's rule, and `σ(z) / σ(0)`."""
    states = jnp.stack([float(share) * z for share in (0, 1, *(_NODES + 1) / 2)])
    powers = jax.vmap(partial(_local_power, motion, t))(states)
    stretches = jnp.nan_to_num(ratio(powers, powers[:1], 1.0, jnp) ** 0.5, nan=1.0)
    slopes = 1 / jnp.clip(stretches[2:], 1 / _MOST_STRETCH, _MOST_STRETCH)
    return z * jnp.tensordot(_WEIGHTS.astype("f4") / 2, slopes, 1), stretches[1]


@partial(compiled, static="steps")
def _power_and_end(motion: Motion, end: State, steps: int) -> tuple[Array, State]:
    """The power on the noise-free path in each step, and `w_T`."""

    def at(t: Array) -> Array:
        power = _local_power(motion, t, jnp.zeros_like(end))
        return power.reshape(-1, motion.shape[-1]).mean(axis=0)

    times = (jnp.arange(steps) + 0.5) * motion.dt
    return jax.lax.map(at, times), _lamperti(motion, jnp.asarray(steps * motion.dt), end)[0]


def _frame(motion: Motion, t: Array) -> tuple[State, State]:
    position = t / motion.dt
    return between(motion.travel, 2 * position), jnp.exp(between(motion.log_gauge, position))


def _steering(motion: Motion, t: Array, moved: State) -> State:
    if not isinstance(motion.process, Steered):
        return jnp.zeros_like(moved)
    return motion.process.steering(t, motion.origin + moved, motion.grid).astype(moved.dtype)
