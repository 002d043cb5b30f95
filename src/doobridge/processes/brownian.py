"""Brownian motion of a function, and the additive noise that other processes share with it."""

from abc import abstractmethod
from typing import Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.domains import Grid, Shape
from doobridge.processes.base import State
from doobridge.processes.structure import Structured
from doobridge.validation import arguments


class AdditiveNoise(Structured):
    """`g dW = amplitude dW`, of one size everywhere and correlated over `length` in the domain."""

    amplitude: float
    length: float | None = eqx.field(static=True)

    def __init__(self, amplitude: float, length: float | None = None) -> None:
        self.amplitude = arguments.size("amplitude", amplitude)
        self.length = None if length is None else arguments.size("length", length)

    @abstractmethod
    def drift(self, t: Array, x: State, grid: Grid) -> State: ...

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        if self.length is None:
            return self.amplitude * dw
        return self.amplitude * grid.domain.field(dw, grid.shape, self.length)

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        if self.length is None:
            return (*grid.shape, d)
        return (*grid.domain.field_shape(grid.shape, self.length), d)

    def known_variance(self) -> float:
        return self.amplitude**2


class Pointwise(AdditiveNoise):
    """A linear process that treats every point alike, so that its end has a closed form."""

    is_linear = True

    @abstractmethod
    def end_law(self, start: np.ndarray, duration: float) -> tuple[np.ndarray, float]:
        """The end's mean less the start, and its covariance as a multiple of `a = g g*`."""


@final
class Brownian(Pointwise):
    """`dX = amplitude dW`: each value has standard deviation `amplitude √t`.

    The noise is correlated over `length` in the domain, by a Gaussian kernel. With `length=None`
    it is independent at each grid point.
    """

    has_drift = False

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        return jnp.zeros_like(x)

    def end_law(self, start: np.ndarray, duration: float) -> tuple[np.ndarray, float]:
        return np.zeros_like(start), duration

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        return self, np.zeros_like(start)
