"""A process whose noise has a mean, which steers it towards a target."""

from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid, Shape
from doobridge.processes.base import Process, State
from doobridge.processes.bounds import Bounds
from doobridge.processes.damping import Damping


class Steered(Process):
    """`dX = (f + g u(t)) dt + g dW`, for the control `u`; `driver` is `free` on a fixed basis."""

    free: Process
    driver: Process
    control: Float[Array, "knots *dw"]
    duration: float

    def steering(self, t: Array, x: State, grid: Grid) -> State:
        """`g u`, with `u` linear between its knots."""
        position = t / self.duration * (len(self.control) - 1)
        low = jnp.clip(jnp.floor(position), 0, len(self.control) - 2).astype(jnp.int32)
        knots = jnp.asarray(self.control)
        u = knots[low] + (position - low) * (knots[low + 1] - knots[low])
        return self.driver.noise(t, x, grid, u, jnp.zeros(0))

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        return self.free.drift(t, x, grid) + self.steering(t, x, grid)

    def damping(self, grid: Grid) -> Damping:
        return self.free.damping(grid)

    def state_space(self) -> Bounds | None:
        return self.free.state_space()

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        return self.free.noise(t, x, grid, dw, basis)

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        return self.free.dw_shape(grid, d)

    def basis_shape(self, d: int) -> Shape:
        return self.free.basis_shape(d)

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        free, near = self.free.recentred(start)
        return replace(self, free=free, driver=self.driver.recentred(start)[0]), near

    def for_one_basis(self, points: int) -> Self:
        return replace(self, free=self.free.for_one_basis(points))

    def known_variance(self) -> float | None:
        return self.free.known_variance()

    def smoothness_in_space(self) -> float | None:
        return self.free.smoothness_in_space()

    def covariance(self, t: Array, x: State, grid: Grid) -> Array:
        return self.free.covariance(t, x, grid)
