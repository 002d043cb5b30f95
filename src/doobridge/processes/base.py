"""What a process must supply: its equation."""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from doobridge.domains import Grid, Shape
from doobridge.processes.bounds import Bounds
from doobridge.processes.damping import Damping

State = Float[Array, "*grid d"]


class Process(eqx.Module):
    """The Itô process `dX = f(t, X) dt + g(t, X) dW`, for states `(*grid, d)` on any grid.

    A subclass states `noise` and `dw_shape`, and `drift` if it has one. Its float fields are its
    parameters. Each method acts on one state.
    """

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        """`f(t, x)`, less the part that `damping` states."""
        return jnp.zeros_like(x)

    @abstractmethod
    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        """`g(t, x) dw`, linear in `dw`. `basis` is empty, except for a flow's random waves."""

    @abstractmethod
    def dw_shape(self, grid: Grid, d: int) -> Shape:
        """The shape of `W`, the independent Brownian motions that drive a state."""

    def damping(self, grid: Grid) -> Damping:
        """A linear part of `f`, such as a Laplacian, that is too stiff for explicit steps."""
        return Damping()

    def state_space(self) -> Bounds | None:
        """The box that the process is declared to stay in."""
        return None
