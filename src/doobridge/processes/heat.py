"""The stochastic heat equation, and what other reaction-diffusion equations share with it."""

from typing import Self, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.domains import Grid, Shape
from doobridge.errors import InputError
from doobridge.processes.base import State
from doobridge.processes.brownian import AdditiveNoise
from doobridge.processes.damping import Damping
from doobridge.validation import arguments


class Diffusing(AdditiveNoise):
    """`dX = (diffusivity ΔX + drift) dt + amplitude dW`. Nothing flows through a boundary."""

    diffusivity: float

    def __init__(self, diffusivity: float, amplitude: float, length: float) -> None:
        if length is None:
            raise InputError("length is required: with independent noise each grid has its own law")
        super().__init__(amplitude, length)
        self.diffusivity = arguments.size("diffusivity", diffusivity)

    def damping(self, grid: Grid) -> Damping:
        domain = grid.domain.insulated()
        squares = domain.laplacian(grid.shape)[..., None]
        loudness = np.exp(-squares * (self.length or 0) ** 2 / 2)
        return Damping(self.diffusivity * squares.astype(np.float32), loudness, domain)

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        return super().noise(t, x, grid.insulated(), dw, basis)

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        return super().dw_shape(grid.insulated(), d)


@final
class StochasticHeat(Diffusing):
    """`dX = diffusivity ΔX dt + amplitude dW`, with the noise of `Brownian`.

    On an `Interval` or a `Rectangle` the boundary is insulated, and reflects the noise too.
    """

    is_linear = True

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        return jnp.zeros_like(x)

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        return self, start - start.reshape(-1, start.shape[-1]).mean(axis=0)
