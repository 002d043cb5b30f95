"""A process as seen from its noise-free path."""

from dataclasses import replace
from functools import partial
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid
from doobridge.guides.reverse.local_scale import log_local_scale
from doobridge.processes.base import State
from doobridge.processes.bounds import Bounds
from doobridge.processes.controlled import control_drift
from doobridge.processes.damping import Damping
from doobridge.processes.increments import increment
from doobridge.processes.problem import Problem
from doobridge.processes.steppers.confinement import clipped, reflected
from doobridge.processes.steppers.runge_kutta import noise_free_path
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled_probe


@final
class Dynamics(eqx.Module):
    """The drift and noise of the deviation `z = (x - centre) / scale`, halfway through step `i`.

    `z` is one state, `(*grid, d)`. `centre` is `origin + displacement`, the noise-free path at each
    half step, and `log_scale` is given at each whole one. A table that never changes has one row.
    """

    process: Structured
    grid: Grid
    origin: State
    displacement: Float[Array, "halves *grid d"]
    dt: float
    log_scale: Float[Array, "steps+1 *grid d"]
    bounds: Bounds | None = None
    # The noise that has a scale of one, and whether the scale differs from point to point.
    level: Array | None = None
    is_local: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, problem: Problem, bounds: Bounds | None) -> Self:
        """With a scale of one, on the problem's own steps."""
        parts = problem.equation, problem.grid, problem.start, bounds
        process, grid, start, bounds = jax.device_put(parts)
        dt, steps = problem.dt, problem.steps
        displacement = noise_free_path(process, start, grid, dt, steps, bounds)
        flat = jax.device_put(np.zeros((1, *start.shape), np.float32))
        return cls(process, grid, start, displacement, dt, flat, bounds)

    def scaled(self, is_local: bool) -> Self:
        logs, own = _log_scale(self, is_local)
        level = own if self.level is None else self.level
        return replace(self, log_scale=logs, level=level, is_local=is_local)

    def moved(self, shift: State, steps: int) -> Self:
        """From another start, in the same units."""
        origin = self.origin + shift.astype(self.origin.dtype)
        displacement = noise_free_path(self.process, origin, self.grid, self.dt, steps, self.bounds)
        moved = replace(self, origin=origin, displacement=displacement)
        return moved if self.level is None else moved.scaled(self.is_local)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.origin.shape

    @property
    def damping(self) -> Damping:
        return self.process.damping(self.grid)

    def draw(self, key: Array) -> tuple[Array, Array]:
        return increment(self.process, key, self.grid, self.shape[-1])

    def drift(self, i: Array, z: State) -> State:
        """The drift, without the damping."""
        if not self.process.has_drift:
            return jnp.zeros_like(z)
        moved, still = (self.process.drift(*self._at(i, y)) for y in (z, jnp.zeros(self.shape)))
        growth = (row(self.log_scale, i + 1) - row(self.log_scale, i)) / self.dt
        return ((moved - still) / self._local_scale(i) - growth * z).astype(z.dtype)

    def noise(self, i: Array, z: State, dw: Array, basis: Array) -> State:
        return (self.process.noise(*self._at(i, z), dw, basis) / self._local_scale(i)).astype(
            z.dtype
        )

    def confined(self, i: Array, z: State) -> State:
        """A deviation at the start of step `i`, reflected in the bounds."""
        centre, local_scale = (
            self.origin + row(self.displacement, 2 * i),
            jnp.exp(row(self.log_scale, i)),
        )
        return reflected(self.bounds, centre, z, local_scale).astype(z.dtype)

    def covariance(self, i: Array, z: State) -> Float[Array, "values values"]:
        local_scale = self._local_scale(i).ravel()
        return self.process.covariance(*self._at(i, z)) / jnp.outer(local_scale, local_scale)

    def control_drift(self, i: Array, z: State) -> State:
        """The part of the drift that the user's process does not have."""
        return control_drift(self.process, *self._at(i, z)) / self._local_scale(i)

    def log_weight(self, i: Array, z: State, drift: State, shake: State, momentum: State) -> Array:
        """The terms of `momentum · Δz` beyond the first order in `z`, for a controlled path.

        `shake` is the step's noise at `z` less that at the centre.
        """
        momentum = (momentum * self._local_scale(i)).astype(z.dtype)
        (linear,) = jax.vjp(lambda z: self.drift(i, z), jnp.zeros(self.shape, z.dtype))[1](momentum)
        curved = jnp.sum(momentum * drift - linear * z)
        return (curved * self.dt + jnp.sum(momentum * shake) * self.dt**0.5).astype(z.dtype)

    def _local_scale(self, i: Array) -> State:
        return jnp.exp((row(self.log_scale, i) + row(self.log_scale, i + 1)) / 2)

    def _at(self, i: Array, z: State) -> tuple[Array, State, Grid]:
        centre = self.origin + row(self.displacement, 2 * i + 1)
        return (
            (i + 0.5) * self.dt,
            clipped(self.bounds, centre + self._local_scale(i) * z),
            self.grid,
        )


@partial(compiled_probe, passes=64, static="is_local")
def _log_scale(own: Dynamics, is_local: bool) -> tuple[Array, Array]:
    centre = clipped(own.bounds, own.origin[None] + own.displacement)
    return log_local_scale(own.process, centre, own.grid, own.dt, is_local, own.level)


def row(table: Array, index: Array) -> Array:
    """A row of a table over time, which has a single row if it never changes."""
    return table[jnp.minimum(index, len(table) - 1)]


def between(table: Any, position: Array) -> Array:
    """Linear interpolation between the rows of such a table, continued beyond its ends."""
    table = jnp.asarray(table, jnp.float32)
    low = jnp.clip(jnp.floor(position), 0, max(len(table) - 2, 0)).astype(jnp.int32)
    return table[low] + (position - low).astype(table.dtype) * (row(table, low + 1) - table[low])
