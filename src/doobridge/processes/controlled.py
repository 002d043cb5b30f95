"""A process whose noise has a mean, which takes it to a target."""

from dataclasses import replace
from typing import Self, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid, Shape
from doobridge.processes.base import State
from doobridge.processes.bounds import Bounds
from doobridge.processes.damping import Damping
from doobridge.processes.structure import Structured


@final
class Controlled(Structured):
    """`dX = (f + g u(t)) dt + g dW`, with the `f` and `g` of `free` and an open-loop control `u`.

    `driver` is `free` on the fixed basis in which `u` is given. `u` is linear between even knots
    over the `duration`. Grids may differ in the shape of `dw`, and `controls` has a `u` for each.
    """

    free: Structured
    driver: Structured
    controls: tuple[Float[Array, "knots *dw"], ...]
    duration: float

    def control_on(self, grid: Grid, d: int) -> Float[Array, "knots *dw"] | None:
        shape = self.driver.dw_shape(grid, d)
        return next((knots for knots in self.controls if knots.shape[1:] == shape), None)

    def control_drift(self, t: Array, x: State, grid: Grid) -> State:
        """`g(t, x) u(t)`."""
        knots = jnp.asarray(self.control_on(grid, x.shape[-1]))
        position = t / self.duration * (len(knots) - 1)
        low = jnp.clip(jnp.floor(position), 0, len(knots) - 2).astype(jnp.int32)
        u = knots[low] + (position - low) * (knots[low + 1] - knots[low])
        return self.driver.noise(t, x, grid, u, jnp.zeros(0))

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        return self.free.drift(t, x, grid) + self.control_drift(t, x, grid)

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        return self.free.noise(t, x, grid, dw, basis)

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        return self.free.dw_shape(grid, d)

    def damping(self, grid: Grid) -> Damping:
        return self.free.damping(grid)

    def state_space(self) -> Bounds | None:
        return self.free.state_space()

    def known_variance(self) -> float | None:
        return self.free.known_variance()

    def has_ito_correction(self) -> bool:
        return self.free.has_ito_correction()

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        free, near = self.free.recentred(start)
        return replace(self, free=free, driver=self.driver.recentred(start)[0]), near

    def covariance(self, t: Array, x: State, grid: Grid) -> Array:
        return self.free.covariance(t, x, grid)

    def basis_shape(self, d: int) -> Shape:
        return self.free.basis_shape(d)

    def for_one_basis(self, points: int) -> Self:
        return replace(self, free=self.free.for_one_basis(points))


def uncontrolled(process: Structured) -> Structured:
    return process.free if isinstance(process, Controlled) else process


def control_drift(process: Structured, t: Array, x: State, grid: Grid) -> State:
    """The part of the drift that the user's own process does not have."""
    if not isinstance(process, Controlled):
        return jnp.zeros_like(x)
    return process.control_drift(t, x, grid).astype(x.dtype)
