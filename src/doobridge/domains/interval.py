"""Open curves and functions that are not periodic."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self, final

import numpy as np
from jaxtyping import Array

from doobridge.domains.base import Domain, Shape
from doobridge.domains.periodic import REACH, along_first_axis, ring_field, ring_spectrum
from doobridge.errors import InputError
from doobridge.validation import arguments

_POWERS = 8


@final
@dataclass(frozen=True)
class Interval(Domain):
    """Evenly spaced points from `a` to `b`, both included.

    The transform is the cosine series, so the ends do not touch. Interpolation is by cubic spline.
    """

    a: float = 0.0
    b: float = 1.0
    _reflects: bool = field(default=False, repr=False, kw_only=True)

    axes = 1
    least_points = 2

    def __post_init__(self) -> None:
        for end in ("a", "b"):
            object.__setattr__(self, end, arguments.finite(end, getattr(self, end)))
        if self.a >= self.b:
            raise InputError(f"Interval(a, b) needs a < b, not a = {self.a} and b = {self.b}")

    def locate(self, grid: Shape) -> np.ndarray:
        return np.linspace(self.a, self.b, grid[0])[:, None]

    def embedding(self, grid: Shape) -> np.ndarray:
        return np.linspace(-1, 1, grid[0])[:, None]

    def quadrature(self, grid: Shape) -> np.ndarray:
        weights = np.full(grid, 1 / (grid[0] - 1))
        weights[[0, -1]] /= 2
        return weights

    def neighbours(self, grid: Shape) -> np.ndarray:
        return np.arange(grid[0] - 2)[:, None] + [0, 1, 2]

    def transform(self, grid: Shape, band: Shape) -> tuple[np.ndarray, np.ndarray]:
        frequency = np.arange(band[0] - 1)
        # Synthesis has the sines too, or the operator could not take a derivative.
        waves = np.exp(1j * np.pi * np.linspace(0, 1, grid[0])[:, None] * frequency)
        count = np.where(frequency == 0, 1, 2) * (frequency < grid[0] - 1)
        return (waves.real * count).T * self.quadrature(grid) + 0j, waves

    def interpolate(self, values: np.ndarray, grid: Shape) -> np.ndarray:
        if (len(values) - 1) % (grid[0] - 1) == 0:
            return values[:: (len(values) - 1) // (grid[0] - 1)]
        from scipy.interpolate import CubicSpline

        return CubicSpline(np.linspace(0, 1, len(values)), values)(np.linspace(0, 1, grid[0]))

    def field_shape(self, grid: Shape, length: float) -> Shape:
        if self._is_short_beside(length):
            return (_POWERS,)
        return (2, len(ring_spectrum(*self._ring(grid, length))))

    def field(self, white: Array, grid: Shape, length: float) -> Array:
        if self._is_short_beside(length):
            # The kernel's power series, as a ring would have to grow with the length.
            u, k = (self.locate(grid) - (self.a + self.b) / 2) / length, np.arange(_POWERS)
            basis = np.exp(-(u**2) / 2) * u**k / np.sqrt(np.cumprod(np.maximum(k, 1)))
            return basis.astype(white.dtype) @ white
        ring = ring_field(white, *self._ring(grid, length))
        if self._reflects:
            ring = (ring + ring[-np.arange(len(ring))]) / math.sqrt(2)
        return ring[: grid[0]]

    def insulated(self) -> Self:
        return replace(self, _reflects=True)

    def laplacian(self, grid: Shape) -> np.ndarray:
        return (np.pi * np.arange(grid[0]) / (self.b - self.a)) ** 2

    def modal(self, values: Array) -> Array:
        return along_first_axis(_cosine, values)

    def _is_short_beside(self, length: float) -> bool:
        return not self._reflects and length > self.b - self.a

    def _ring(self, grid: Shape, length: float) -> tuple[int, float]:
        """A ring that holds the grid, and its mirror image or a gap too wide for the kernel."""
        from scipy.fft import next_fast_len

        spacing = (self.b - self.a) / (grid[0] - 1)
        points = next_fast_len(grid[0] + math.ceil(REACH * length / spacing))
        points = 2 * (grid[0] - 1) if self._reflects else points
        return points, length / (points * spacing)


def _cosine(values: Any, xp: Any) -> Any:
    return xp.fft.rfft(xp.concatenate([values, values[-2:0:-1]]), axis=0, norm="ortho").real
