"""What a process must supply."""

import math
from abc import abstractmethod
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.domains import Grid, Shape
from doobridge.processes.bounds import Bounds
from doobridge.processes.damping import Damping
from doobridge.processes.randomness import normal

State = Float[Array, "*grid d"]


class Process(eqx.Module):
    """`dX = f(t, X) dt + g(t, X) dW`. Each method acts on one state, on any grid."""

    has_drift: ClassVar[bool] = True
    # Whether the known part is the whole bridge, so that there is nothing to learn.
    is_linear: ClassVar[bool] = False

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        """`f(t, x)`, without the damping."""
        return jnp.zeros_like(x)

    def damping(self, grid: Grid) -> Damping:
        """A linear part of `f` that is too stiff for explicit steps."""
        return Damping()

    def state_space(self) -> Bounds | None:
        """The box that the process is declared to stay in."""
        return None

    def finest_detail(self) -> float | None:
        """A length in the domain that the drift makes and the training grid must resolve."""
        return None

    @abstractmethod
    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        """`g(t, x) dw`, linear in `dw`."""

    @abstractmethod
    def dw_shape(self, grid: Grid, d: int) -> Shape:
        """The shape of the independent Brownian motions that drive a state."""

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        """The same problem, moved to where float32 keeps the most digits of a state."""
        return self, start

    def basis_shape(self, d: int) -> Shape:
        """The normal numbers that pick what `dw` weights, if the process has no fixed basis."""
        return (0,)

    def for_one_basis(self, points: int) -> Self:
        """This process, with a basis rich enough to move that many points along a whole path."""
        return self

    def on_fixed_basis(
        self, start: np.ndarray, end: np.ndarray, spread: np.ndarray, lost: float = 1e-3
    ) -> "Process":
        """With no random basis, which may miss the share `lost` of the variance up to `end`."""
        return self

    def covariance(self, t: Array, x: State, grid: Grid) -> Float[Array, "values values"]:
        """`g g*` as a matrix. Only path weights need it, and only for small states."""
        size = math.prod(shape := self.dw_shape(grid, x.shape[-1]))
        columns = jax.vmap(lambda dw: self.noise(t, x, grid, dw.reshape(shape), jnp.zeros(0)))
        root = columns(jnp.eye(size, dtype=jnp.float32)).reshape(size, -1)
        return root.T @ root

    def known_variance(self) -> float | None:
        """The noise's pointwise variance per unit time, if it is a constant."""
        return None

    def is_steady_noise(self) -> bool:
        """Whether there is no drift, and the noise has one size at all times and states."""
        return not self.has_drift and self.known_variance() is not None

    def smoothness_in_space(self) -> float | None:
        """If the points ride one velocity field of space, that field's correlation length."""
        return None

    def draw(self, key: PRNGKeyArray, grid: Grid, d: int) -> tuple[Array, Array]:
        """A `dw` of unit variance, and its basis."""
        return self.arranged(normal(key, self.draw_size(grid, d)), grid, d)

    def draw_size(self, grid: Grid, d: int) -> int:
        """How many normal numbers a step takes."""
        return math.prod(self.dw_shape(grid, d)) + math.prod(self.basis_shape(d))

    def arranged(self, numbers: Array, grid: Grid, d: int) -> tuple[Array, Array]:
        """That many numbers, as a `dw` and its basis."""
        dw, basis = jnp.split(numbers, [math.prod(shape := self.dw_shape(grid, d))])
        return dw.reshape(shape), basis.reshape(self.basis_shape(d))
