"""The forward bridge of a field or a flow, equation (2): `dX = (f + a ∇log h) dt + g dW`.

    a ∇log h = g u + scale (filter(t, z) + size(t) operator(t, z - z_T))

`z`, `(*grid, d)`, is the deviation from the noise-free path, which the control `u` has led to a far
target. The filter is the Gaussian backward filter of an auxiliary process, and the operator has
learned the rest.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.guides.forward.guided import Guide
from doobridge.guides.forward.solver import Solver, Stepper
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.dynamics import Dynamics, between
from doobridge.guides.reverse.law import AuxiliaryLaw
from doobridge.guides.reverse.local_scale import noise_probes
from doobridge.guides.reverse.operator_input import Instant, OperatorInput
from doobridge.numerics.formulas import mean_decay, ratio
from doobridge.operator import Operator
from doobridge.processes.base import State
from doobridge.processes.controlled import control_drift
from doobridge.runtime.devices import compiled

# Gauss's rule for Lamperti's integral, whose integrand is smooth.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
# The noise may vanish on the way, as at a boundary.
_MOST_STRETCH = 100.0


@final
class ModalFilter(eqx.Module):
    """For an exact end, under the linear law, which treats each mode alone.

        a ∇log h = diffusion Φ (w_T - Φ w - R rest) / V

    Over the time that is left `Φ` is the decay, `V` the variance, and `R` the response to the rest
    of the drift, held constant. Row `i` has them from the end of step `i`.

    Under additive noise `w` is `z`. Otherwise it is each value's Lamperti coordinate
    `∫ σ(0) / σ(z) dz`, in which the noise is additive again and the drift loses Itô's term.
    """

    end: State
    rate: Float[Array, "steps *ones d"]
    diffusion: Float[Array, "steps *ones d"]
    decay: Float[Array, "steps *modes d"]
    variance: Float[Array, "steps *modes d"]
    response: Float[Array, "steps *modes d"]
    response_to_diffusion: Float[Array, "steps *modes d"]

    @classmethod
    def of(cls, dynamics: Dynamics, law: AuxiliaryLaw, end: np.ndarray) -> Self:
        shape, diffusion = (law.steps, *(1,) * (end.ndim - 1), -1), law.diffusion
        if dynamics.process.known_variance() is None:
            diffusion, end = map(np.asarray, _diffusion_and_end(dynamics, end, law.steps))
        rate, diffusion = (
            law.rate.reshape(shape),
            ratio(diffusion, diffusion.max(axis=0)).reshape(shape),
        )
        tables = _from_each_step(rate + np.asarray(dynamics.damping.rates), diffusion, law.dt)
        parts = end, rate, diffusion, *(table[1:] for table in tables)
        return cls(*jax.device_put([np.asarray(part, np.float32) for part in parts]))

    def __call__(self, dynamics: Dynamics, position: Array, z: State, ahead: float) -> State:
        """With the noise's variance taken `ahead` steps later."""
        i = jnp.clip(jnp.floor(position), 0, len(self.rate) - 1).astype(jnp.int32)
        left, modal = (i + 1 - position) * dynamics.dt, dynamics.damping.modal
        exponent, later = (dynamics.damping.rates + self.rate[i]) * left, self.decay[i]
        decay, soon = later * jnp.exp(-exponent), later * left * mean_decay(exponent, jnp)
        variance = later**2 * left * mean_decay(2 * exponent, jnp) * self.diffusion[i]
        diffusion = jnp.maximum(between(self.diffusion, position + ahead - 0.5), 0)

        w, stretch, pushed = z, jnp.ones_like(z), 0.0
        if dynamics.process.known_variance() is None:
            w, stretch = _lamperti(dynamics, position * dynamics.dt, z)
            ito = ratio(_ito_term(dynamics, (position + ahead) * dynamics.dt, z), stretch, xp=jnp)
            pushed = (self.response_to_diffusion[i] + soon * self.diffusion[i]) * modal(ito)
        rest = dynamics.drift(i, z) + self.rate[i] * z
        miss = modal(self.end) - decay * modal(w) - (self.response[i] + soon) * modal(rest)
        gain = ratio(decay, self.variance[i] + variance, xp=jnp)
        return stretch * modal(gain * (diffusion * miss + pushed))


@final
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

    def __call__(self, dynamics: Dynamics, position: Array, z: State, ahead: float) -> State:
        own, t = self.stepper.discretisation.dynamics, position * dynamics.dt
        (centre, local_scale), (own_centre, own_scale) = _frame(dynamics, t), _frame(own, t)
        moved = centre + local_scale * z

        def score(i: Array) -> Array:
            def log_h(z: Array) -> Array:
                mean = self.stepper.mean(i, z.ravel())[None]
                return self.guide.forecast(i, self.guide.residual(i, mean))[0]

            return jax.grad(log_h)((moved - own_centre) / own_scale) / own_scale

        last = len(self.positions) - 1
        low = jnp.clip(jnp.sum(self.positions <= position) - 1, 0, max(last - 1, 0))
        steps = jnp.stack([low, jnp.minimum(low + 1, last)])
        (early, late), (first, second) = jax.vmap(score)(steps), self.positions[steps]
        slope = early + ratio(position - first, second - first, xp=jnp) * (late - early)

        def noise(dw: Array) -> State:
            x = own.origin + moved
            return own.process.noise(t, x, own.grid, dw, jnp.zeros(0)).astype(jnp.float32)

        still = jnp.zeros(own.process.dw_shape(own.grid, z.shape[-1]), jnp.float32)
        residual = noise(*jax.vjp(noise, still)[1](slope.astype(jnp.float32)))
        return (residual - _control_drift(dynamics, t, moved)) / local_scale


@final
class DoobDrift(eqx.Module):
    """On one grid. `end` is the target's deviation, or the mean of the ends that the data allow.

    Tables have a row for the start of each step, and `variance` one more for the end: it is that
    of the noise to come, with the ends' own.
    """

    dynamics: Dynamics
    filter: ModalFilter | GuideFilter
    end: State
    operator_input: OperatorInput
    variance: Float[Array, "steps+1 d"]
    diffusion: Float[Array, "steps d"]
    reach: Float[Array, " d"]
    operator: Operator | None = None

    @classmethod
    def of(
        cls, bridge: Bridge, ends: Float[np.ndarray, "n *grid d"], filter: GuideFilter | None
    ) -> Self:
        """With no `filter`, there is one end, and it is exact."""
        law, frame, coarse = bridge.law, bridge.on(ends.shape[1:-1]), bridge.spec.training_grid
        deviations, target = frame.final_deviation(ends), ends.mean(axis=0)
        dynamics, end, reach = (
            frame.discretisation.dynamics,
            deviations.mean(axis=0),
            law.std.max(axis=0),
        )
        diffusion = ratio(law.diffusion, reach**2)
        variance = _from_each_step(law.rate, diffusion, law.dt)[1]
        variance += ratio(deviations.var(axis=0).reshape(-1, len(reach)).mean(axis=0), reach**2)
        smooth = bridge.coarse(target[None], smoothed=True)[0]
        deviation = bridge.on(coarse).final_deviation(smooth).astype(float)
        references = bridge.spec.geometry.forward_references(target, smooth, deviation)
        operator_input = bridge.auxiliary.input_for(references, target.shape[:-1], many=False)
        tables = (np.asarray(table, np.float32) for table in (variance, diffusion, reach))
        parts = dynamics, filter or ModalFilter.of(dynamics, law, end), end, operator_input, *tables
        return jax.device_put(cls(*parts))  # type: ignore[arg-type]

    def instant(self, position: Array) -> tuple[Instant, Float[Array, " d"]]:
        """What the operator knows of the time, and the unit of its output."""
        variance, steps = jnp.maximum(between(self.variance, position), 0), len(self.diffusion)
        spent = ratio(variance, self.variance.max(axis=0), xp=jnp).mean()
        clocks = jnp.stack([jnp.maximum(1 - position / steps, 0), spent]) ** 0.5
        inverse = ratio(1, variance**0.5, xp=jnp)
        size = self.reach * jnp.maximum(between(self.diffusion, position - 0.5), 0) * inverse
        # The filter is right at the end, so what is left to learn fades.
        size *= clocks[1]
        return Instant(ratio(inverse, self.reach, xp=jnp), clocks.astype(jnp.float32), None), size

    def inputs(self, position: Array, z: State) -> tuple[Array, Array]:
        """The deviation from the end, and the rest of the way from the end to the state."""
        flat = (z - self.end).reshape(-1, z.shape[-1])
        displacement = (
            between(self.dynamics.displacement, 2 * position) - self.dynamics.displacement[-1]
        )
        return flat, displacement.reshape(flat.shape)

    def __call__(self, t: Array, moved: State) -> State:
        """At the state that lies `moved` from the start."""
        (centre, local_scale), position = _frame(self.dynamics, t), t / self.dynamics.dt
        z = (moved - centre) / local_scale
        value = self.filter(self.dynamics, position, z, 0.0)
        if self.operator is not None:
            instant, size = self.instant(position)
            instant, flat, shift = jax.tree.map(
                lambda x: x[None], (instant, *self.inputs(position, z))
            )
            residual = self.operator_input.moved(shift).residual(self.operator, instant, flat)
            value += (residual * size[None, None]).reshape(z.shape)
        return local_scale * value + _control_drift(self.dynamics, t, moved)


@compiled
def evaluate(drift: DoobDrift, t: Any, moved: State) -> State:
    return drift(jnp.asarray(t, jnp.float32), moved)


def _from_each_step(rate: np.ndarray, diffusion: np.ndarray, dt: float) -> tuple[np.ndarray, ...]:
    """`Φ`, `V`, `R` and the response to the diffusion, from each step's start and from the end."""

    def to_come(parts: np.ndarray) -> np.ndarray:
        return np.concatenate([np.cumsum(parts[::-1], axis=0)[::-1], np.zeros_like(parts[:1])])

    exponent = rate.astype(float) * dt
    decay = np.exp(-to_come(exponent))
    variance = to_come(diffusion * decay[1:] ** 2 * dt * mean_decay(2 * exponent))
    response = decay[1:] * dt * mean_decay(exponent)
    return decay, variance, to_come(response), to_come(diffusion * response)


def _noises(dynamics: Dynamics, t: Array) -> tuple[Callable[[State, Array], State], Array]:
    """The noise of a deviation, and values of `dw` to average over."""
    (centre, local_scale), process = _frame(dynamics, t), dynamics.process

    def noise(z: State, dw: Array) -> State:
        x = dynamics.origin + centre + local_scale * z
        return (process.noise(t, x, dynamics.grid, dw, jnp.zeros(0)) / local_scale).astype(z.dtype)

    return noise, noise_probes(process.dw_shape(dynamics.grid, dynamics.shape[-1]))


def _local_diffusion(dynamics: Dynamics, t: Array, z: State) -> State:
    noise, probes = _noises(dynamics, t)
    return jnp.mean(jax.vmap(noise, (None, 0))(z, probes) ** 2, axis=0)


def _ito_term(dynamics: Dynamics, t: Array, z: State) -> State:
    """`½ Σ (gⱼ·∇) gⱼ`: Itô's drift less Stratonovich's."""
    noise, probes = _noises(dynamics, t)
    terms = jax.vmap(lambda dw: jax.jvp(lambda z: noise(z, dw), (z,), (noise(z, dw),))[1])(probes)
    return jnp.nan_to_num(terms.mean(axis=0), posinf=0, neginf=0) / 2


def _lamperti(dynamics: Dynamics, t: Array, z: State) -> tuple[State, State]:
    """`w`, by Gauss's rule, and `σ(z) / σ(0)`."""
    states = jnp.stack([float(share) * z for share in (0, 1, *(_NODES + 1) / 2)])
    powers = jax.vmap(partial(_local_diffusion, dynamics, t))(states)
    stretches = jnp.nan_to_num(ratio(powers, powers[:1], 1.0, jnp) ** 0.5, nan=1.0)
    slopes = 1 / jnp.clip(stretches[2:], 1 / _MOST_STRETCH, _MOST_STRETCH)
    return z * jnp.tensordot(_WEIGHTS.astype("f4") / 2, slopes, 1), stretches[1]


@partial(compiled, static="steps")
def _diffusion_and_end(dynamics: Dynamics, end: State, steps: int) -> tuple[Array, State]:
    """The diffusion on the noise-free path in each step, and `w_T`."""

    def at(t: Array) -> Array:
        diffusion = _local_diffusion(dynamics, t, jnp.zeros_like(end))
        return diffusion.reshape(-1, dynamics.shape[-1]).mean(axis=0)

    times = (jnp.arange(steps) + 0.5) * dynamics.dt
    return jax.lax.map(at, times), _lamperti(dynamics, jnp.asarray(steps * dynamics.dt), end)[0]


def _frame(dynamics: Dynamics, t: Array) -> tuple[State, State]:
    position = t / dynamics.dt
    return between(dynamics.displacement, 2 * position), jnp.exp(
        between(dynamics.log_scale, position)
    )


def _control_drift(dynamics: Dynamics, t: Array, moved: State) -> State:
    found = control_drift(dynamics.process, t, dynamics.origin + moved, dynamics.grid)
    return found.astype(moved.dtype)
