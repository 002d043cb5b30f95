"""A process as seen from its noise-free path."""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from doobridge.bridge.centre import noise_free_path, row
from doobridge.bridge.gauge import log_gauge
from doobridge.domains import Grid
from doobridge.processes import Process
from doobridge.processes.base import State
from doobridge.processes.bounds import Bounds
from doobridge.processes.confinement import clipped, reflected
from doobridge.processes.damping import Damping
from doobridge.processes.steered import Steered


class Motion(eqx.Module):
    """The drift and noise of the deviation `z = (x - centre) / gauge`, halfway through step `i`."""

    process: Process
    grid: Grid
    origin: State
    travel: Float[Array, "halves *grid d"]
    dt: float
    log_gauge: Float[Array, "steps+1 *grid d"]
    bounds: Bounds | None = None
    # The noise that has a gauge of one, and whether the gauge differs from point to point.
    level: Array | None = None
    is_local: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(
        cls, process: Process, start: Any, grid: Grid, dt: float, steps: int, bounds: Bounds | None
    ) -> Self:
        process, grid, start, bounds = jax.device_put((process, grid, start, bounds))
        travel = noise_free_path(process, start, grid, dt, steps, bounds)
        flat = jnp.zeros((1, *start.shape), jnp.float32)
        return cls(process, grid, start, travel, dt, flat, bounds)

    def gauged(self, is_local: bool) -> Self:
        centre = clipped(self.bounds, self.origin[None] + self.travel)
        logs, own = log_gauge(self.process, centre, self.grid, self.dt, is_local, self.level)
        level = own if self.level is None else self.level
        return replace(self, log_gauge=logs, level=level, is_local=is_local)

    def moved(self, shift: State, steps: int) -> Self:
        """From another start, in the same units."""
        origin = self.origin + shift.astype(self.origin.dtype)
        travel = noise_free_path(self.process, origin, self.grid, self.dt, steps, self.bounds)
        moved = replace(self, origin=origin, travel=travel)
        return moved if self.level is None else moved.gauged(self.is_local)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.origin.shape

    @property
    def damping(self) -> Damping:
        return self.process.damping(self.grid)

    def draw(self, key: Array) -> tuple[Array, Array]:
        return self.process.draw(key, self.grid, self.shape[-1])

    def pull(self, i: Array, z: State) -> State:
        """The drift, without the damping."""
        if not self.process.has_drift:
            return jnp.zeros_like(z)
        moved, still = (self.process.drift(*self._at(i, y)) for y in (z, jnp.zeros(self.shape)))
        growth = (row(self.log_gauge, i + 1) - row(self.log_gauge, i)) / self.dt
        return ((moved - still) / self._gauge(i) - growth * z).astype(z.dtype)

    def noise(self, i: Array, z: State, dw: Array, basis: Array) -> State:
        return (self.process.noise(*self._at(i, z), dw, basis) / self._gauge(i)).astype(z.dtype)

    def confined(self, i: Array, z: State) -> State:
        """A deviation at the start of step `i`, reflected in the bounds."""
        centre, gauge = self.origin + row(self.travel, 2 * i), jnp.exp(row(self.log_gauge, i))
        return reflected(self.bounds, centre, z, gauge).astype(z.dtype)

    def covariance(self, i: Array, z: State) -> Float[Array, "values values"]:
        gauge = self._gauge(i).ravel()
        return self.process.covariance(*self._at(i, z)) / jnp.outer(gauge, gauge)

    def steering(self, i: Array, z: State) -> State:
        """The part of the drift that the user's process does not have."""
        if not isinstance(self.process, Steered):
            return jnp.zeros_like(z)
        return self.process.steering(*self._at(i, z)) / self._gauge(i)

    def log_weight(self, i: Array, z: State, pull: State, shake: State, momentum: State) -> Array:
        """One step's part in the Girsanov weight of a steered path.

        The weight's first order is `exp(-momentum · z)`, a function of the present state that does
        not change the reverse drift. This is all the rest. `shake` is the step's noise at `z` less
        that at the centre.
        """
        momentum = (momentum * self._gauge(i)).astype(z.dtype)
        (linear,) = jax.vjp(lambda z: self.pull(i, z), jnp.zeros(self.shape, z.dtype))[1](momentum)
        curved = jnp.sum(momentum * pull - linear * z)
        return (curved * self.dt + jnp.sum(momentum * shake) * self.dt**0.5).astype(z.dtype)

    def _gauge(self, i: Array) -> State:
        return jnp.exp((row(self.log_gauge, i) + row(self.log_gauge, i + 1)) / 2)

    def _at(self, i: Array, z: State) -> tuple[Array, State, Grid]:
        centre = self.origin + row(self.travel, 2 * i + 1)
        return (i + 0.5) * self.dt, clipped(self.bounds, centre + self._gauge(i) * z), self.grid
