"""Brownian motion that is pulled back to a mean."""

from typing import Self, final

import numpy as np
from jaxtyping import Array

from doobridge.domains import Grid
from doobridge.processes.base import State
from doobridge.processes.brownian import Pointwise
from doobridge.processes.parameters import with_fields
from doobridge.validation import arguments


@final
class OrnsteinUhlenbeck(Pointwise):
    """`dX = rate (mean - X) dt + amplitude dW`, with the noise of `Brownian`."""

    rate: float
    mean: float

    def __init__(
        self, rate: float, amplitude: float, length: float | None = None, mean: float = 0.0
    ) -> None:
        super().__init__(amplitude, length)
        self.rate = arguments.finite("rate", rate)
        self.mean = arguments.finite("mean", mean)

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        return self.rate * (self.mean - x)

    def end_law(self, start: np.ndarray, duration: float) -> tuple[np.ndarray, float]:
        exponent = -self.rate * duration
        memory = np.expm1(2 * exponent) / (2 * exponent) if exponent else 1
        return (start - self.mean) * np.expm1(exponent), duration * memory

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        return with_fields(self, mean=0.0), start - self.mean
