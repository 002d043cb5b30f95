"""The discretisation of a process whose linear part acts on each mode alone.

    z[i + 1] = decay z[i] + drift_gain r(z[i]) + noise_gain g dw
    z[i] = contraction z[i + 1] + reverse_drift_gain r(z[i + 1]) + residual_gain residual + noise

The auxiliary process and any damping are stepped exactly. `r` is the rest of the drift, which takes
an Euler step with the time at its middle. States are `(*grid, d)`.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int

from doobridge.domains import Shape
from doobridge.guides.reverse.discretisation import Discretisation, DrivenModes, Scheme
from doobridge.guides.reverse.dynamics import Dynamics
from doobridge.guides.reverse.law import AuxiliaryLaw
from doobridge.guides.reverse.settings import Settings
from doobridge.numerics.formulas import mean_decay, ratio
from doobridge.processes.base import State
from doobridge.processes.damping import Damping
from doobridge.processes.problem import Problem
from doobridge.runtime.devices import compiled

# The noise in a mode, beside that in the loudest, below which a nonlinear drift outweighs it.
# Without it, Allen-Cahn bridges are 10% to 50% too rough early on.
_FAINT = 1e-5


@final
class Coefficients(eqx.Module):
    """One row a step. `at` shapes a row to multiply a state, or its modes."""

    rate: Array
    residual_gain: Array
    unpinned: Array
    decay: Array
    drift_gain: Array
    noise_gain: Array
    contraction: Array
    reverse_drift_gain: Array
    reverse_noise_gain: Array
    variance: Array
    extent: Array


@final
class ModalDiscretisation(Discretisation):
    """Under damping a table has a column for each distinct rate; `modes` picks each mode's."""

    table: Coefficients
    modes: Int[Array, "*grid"] | None

    @classmethod
    def of(cls, dynamics: Dynamics, law: AuxiliaryLaw, settings: Settings) -> Self:
        damping, each, modes = dynamics.damping, law, None
        if damping:
            rates, diffusion, modes = damping.distinct()
            # A mode with next to no noise is fed by the others, which are the larger the later.
            fed = _FAINT * ((np.arange(law.steps)[:, None] + 0.5) / law.steps) ** 2
            each = law.of_modes(rates, 1.0 if dynamics.process.is_linear else diffusion + fed)
        remembered = ratio(each.variance[:-1], each.variance[1:], otherwise=1.0)
        contraction = each.decay * remembered if settings.known_part else 1 / each.decay
        # A damped mode follows the rest of the drift in either direction of time. The step
        # never runs that rest backwards, which would turn a restoring force into an explosive one.
        response, times = each.response, np.arange(1, law.steps + 1)[:, None] * law.dt
        followed = np.maximum(response[:-1] - contraction * response[1:], 0) / times
        has_moved = np.concatenate([np.zeros_like(law.std[:1]), law.std[:-1]]) > 0
        retained = 0 if law.retained is None or not settings.known_part else law.retained
        is_bounded = law.extent is not None and settings.known_part
        columns = {
            "rate": law.rate,
            "residual_gain": ratio(law.diffusion * law.noise_gain**2, law.std),
            "unpinned": has_moved | settings.plain_steps,
            "decay": each.decay,
            "drift_gain": each.drift_gain,
            "noise_gain": each.noise_gain,
            "contraction": contraction,
            "reverse_drift_gain": followed if damping else (retained - 1) * each.drift_gain,
            "reverse_noise_gain": each.noise_gain
            * (1 if settings.plain_steps else remembered**0.5),
            "variance": ratio(each.variance[1:], each.diffusion),
            "extent": law.extent if is_bounded else np.full_like(law.rate, np.inf),
        }
        shape = (law.steps, -1, law.rate.shape[1])
        table = {name: column.reshape(shape).astype("f4") for name, column in columns.items()}
        return cls(dynamics, Coefficients(**jax.device_put(table)), jax.device_put(modes))

    @property
    def steps(self) -> int:
        return len(self.table.rate)

    @property
    def dw_shape(self) -> Shape:
        return self.dynamics.process.dw_shape(self.dynamics.grid, self.dynamics.shape[-1])

    def draw(self, key: Array, backwards: bool = False) -> tuple[Array, Array]:
        return self.dynamics.draw(key)

    def moved(self, shift: State | None) -> Self:
        """From a start that lies `shift` away."""
        return (
            self
            if shift is None
            else replace(self, dynamics=self.dynamics.moved(shift, self.steps))
        )

    def at(self, i: Array) -> Coefficients:
        return jax.tree.map(lambda column: self.spread_out(column[i]), self.table)

    def spread_out(self, row: Array) -> Array:
        if self.modes is None or len(row) == 1:
            return row.reshape(*(1,) * len(self.dynamics.grid.shape), -1)
        return row[self.modes]

    def advance(self, i: Array, z: State, drift: State, noise: Any) -> State:
        row, mix = self.at(i), self.dynamics.damping.mix
        z = mix((row.decay, z), (row.drift_gain, drift + row.rate * z), (row.noise_gain, noise))
        return self.dynamics.confined(i + 1, z)

    def forward(self, i: Array, z: State, dw: Array, other: Array) -> State:
        return self.advance(i, z, self.dynamics.drift(i, z), self.dynamics.noise(i, z, dw, other))

    def forward_weighted(
        self, i: Array, z: State, dw: Array, other: Array, momentum: State
    ) -> tuple[State, Array]:
        dynamics, drift = self.dynamics, self.dynamics.drift(i, z)
        noise, still = jax.vmap(lambda z: dynamics.noise(i, z, dw, other))(jnp.stack([z, 0 * z]))
        change = dynamics.log_weight(i, z, drift, noise - still, momentum)
        return self.advance(i, z, drift, noise), change

    def clipped(self, i: Array, z: State) -> State:
        return jnp.clip(z, -(extent := self.at(i).extent), extent)

    def backward(self, i: Array, z: State, residual: State, dw: Array, other: Array) -> State:
        before = self._stepped_back(i, z, residual, self.dynamics.noise(i, z, dw, other))
        return self.at(i).unpinned * self.dynamics.confined(i, before)

    def backward_weighted(
        self, i: Array, z: State, residual: State, white: Float[Array, " values"]
    ) -> tuple[State, Array]:
        """`backward`, and the log of the free forward step's density over its own, less `√2π`.

        Both steps are Gaussian, as a density needs, even if the process draws its own otherwise. It
        takes noise that is not singular, and no damping. A step past a bound has no weight.
        """
        dynamics, row, is_free = self.dynamics, self.at(i), i > 0
        back, _ = _root_and_inverse(dynamics.covariance(i, z).astype(z.dtype))
        before = is_free * self._stepped_back(i, z, residual, (back @ white).reshape(z.shape))
        free_drift = dynamics.drift(i, before) - dynamics.control_drift(i, before)
        forth, inverse = _root_and_inverse(dynamics.covariance(i, before).astype(z.dtype))
        kick = (z - self.advance(i, before, free_drift, 0.0)) / row.noise_gain
        needed = inverse @ kick.ravel().astype(z.dtype)
        own = jnp.where(is_free, jnp.diag(back).reshape(z.shape) * row.reverse_noise_gain, 1)
        volume = jnp.log(own / (jnp.diag(forth).reshape(z.shape) * row.noise_gain))
        change = jnp.sum(volume) + jnp.sum(is_free * white**2 - needed**2) / 2
        if dynamics.bounds is not None:
            # It stays where it was, as the functions may not be finite beyond the bound.
            is_inside = jnp.allclose(dynamics.confined(i, before), before)
            return jnp.where(is_inside, before, z), jnp.where(is_inside, change, -jnp.inf)
        return before, change

    def label(self, i: Array, before: State, z: State) -> State:
        return ratio(before - self._stepped_back(i, z, 0.0, None), self.at(i).residual_gain, xp=jnp)

    def auxiliary_drift(self, position: Array, z: State, isotropic: State) -> State:
        dynamics, damping = self.dynamics, self.dynamics.damping
        step = jnp.clip(jnp.ceil(position - 1e-4) - 1, 0, self.steps - 1).astype(jnp.int32)
        now, since = self.at(step), (position - step) * dynamics.dt
        # The reversed drift is `-f + G`, so `G` holds what the step does beyond flipping `r`.
        held = 1 + now.reverse_drift_gain / now.drift_gain, self._rest(step, z)
        if not damping:
            return isotropic + jnp.where(held[0] != 0, held[0] * held[1], 0)
        exponent = 2 * (damping.rates + now.rate) * since
        earlier = jnp.where(step > 0, self.at(step - 1).variance, 0)
        variance = jnp.exp(-exponent) * earlier + since * mean_decay(exponent, jnp)
        return damping.mix((-1 / variance, z), held).astype(z.dtype)

    def _rest(self, i: Array, z: State) -> State:
        """`r`: the drift that the auxiliary process leaves out."""
        return self.dynamics.drift(i, z := self.clipped(i, z)) + self.at(i).rate * z

    def _stepped_back(self, i: Array, z: State, residual: Any, noise: Any) -> State:
        """The reverse step, for the `noise` of a unit time. `G` already holds `∇·a`."""
        row = self.at(i)
        terms = [(row.contraction, z), (row.reverse_drift_gain, self._rest(i, z))]
        terms += [] if noise is None else [(row.reverse_noise_gain, noise)]
        return self.dynamics.damping.mix(*terms) + row.residual_gain * residual


@final
@dataclass(frozen=True)
class ModalScheme(Scheme):
    """For a process that has one law on every grid.

    Under damping, the operator sees the modes with at least the share `driven` of the loudest one's
    noise. With a tenth of the default, its feedback overshoots more often than it helps.
    """

    driven: float = 1e-3

    def discretised(
        self, problem: Problem, law: AuxiliaryLaw, settings: Settings, has_many_starts: bool
    ) -> ModalDiscretisation:
        dynamics = Dynamics.of(replace(problem, steps=law.steps), law.bounds)
        if law.is_scaled or (has_many_starts and problem.equation.known_variance() is None):
            dynamics = dynamics.scaled(law.is_scaled)
        return ModalDiscretisation.of(dynamics, law, settings)

    def driven_modes(self, problem: Problem) -> DrivenModes | None:
        damping, grid = problem.equation.damping(problem.grid), problem.grid.shape
        if not damping:
            return None
        return DrivenModes(grid, _projector(damping, self.driven, grid), is_closed=False)

    def check_same_law(self, problem: Problem, law: AuxiliaryLaw) -> None:
        pass


@partial(compiled, static="grid")
def _projector(damping: Damping, driven: Array, grid: Shape) -> Array:
    units = jnp.eye(math.prod(grid)).reshape(*grid, -1)
    return damping.mix((damping.loudness >= driven, units)).reshape(math.prod(grid), -1)


def _root_and_inverse(covariance: Array) -> tuple[Array, Array]:
    if len(covariance) == 1:
        return covariance**0.5, covariance**-0.5

    # One matrix at a time: jaxlib's batched LAPACK calls wait for XLA's own thread pool, and two of
    # them at once can deadlock on two cores.
    @jax.custom_batching.sequential_vmap
    def factorise(covariance: Array) -> tuple[Array, Array]:
        root = jnp.linalg.cholesky(covariance)
        return root, solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)

    return factorise(covariance)
