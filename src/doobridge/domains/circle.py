"""Closed curves and periodic functions."""

from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np
from jaxtyping import Array

from doobridge.domains.base import Domain, Shape
from doobridge.domains.periodic import along_first_axis, ring_field, ring_spectrum


@final
@dataclass(frozen=True)
class Circle(Domain):
    """`s = i / m` for `i = 0, ..., m - 1`: the first point is not repeated.

    The transform is the Fourier series, and interpolation is trigonometric.
    """

    axes = 1
    least_points = 1

    def locate(self, grid: Shape) -> np.ndarray:
        return np.arange(grid[0])[:, None] / grid[0]

    def embedding(self, grid: Shape) -> np.ndarray:
        angle = 2 * np.pi * self.locate(grid)
        return np.hstack([np.cos(angle), np.sin(angle)])

    def quadrature(self, grid: Shape) -> np.ndarray:
        return np.full(grid, 1 / grid[0])

    def neighbours(self, grid: Shape) -> np.ndarray:
        return (np.arange(grid[0] if grid[0] > 2 else 0)[:, None] + [-1, 0, 1]) % grid[0]

    def transform(self, grid: Shape, band: Shape) -> tuple[np.ndarray, np.ndarray]:
        frequency = np.arange((band[0] + 1) // 2)
        waves = np.exp(2j * np.pi * self.locate(grid) * frequency)
        count = np.where(frequency == 0, 1, 2) * (2 * frequency < grid[0])
        return (waves.conj() * count).T * self.quadrature(grid), waves

    def resampling(self, old: Shape, new: Shape) -> np.ndarray:
        fine, coarse = max(old[0], new[0]), min(old[0], new[0])
        spectrum = np.fft.rfft(np.eye(coarse))[:, : (coarse + 1) // 2]
        finer = np.fft.irfft(spectrum, fine)
        return finer if old > new else finer.T * (fine / coarse)

    def interpolate(self, values: np.ndarray, grid: Shape) -> np.ndarray:
        old, new = len(values), grid[0]
        if old % new == 0:
            return values[:: old // new]
        mean = values.mean(axis=0)
        frequency = np.rint(np.fft.fftfreq(old) * old).astype(int)
        spectrum = np.zeros((new, *values.shape[1:]), complex)
        np.add.at(spectrum, frequency % new, np.fft.fft(values - mean, axis=0, norm="forward"))
        return mean + np.fft.ifft(spectrum, axis=0, norm="forward").real

    def field_shape(self, grid: Shape, length: float) -> Shape:
        return (2, len(ring_spectrum(grid[0], length)))

    def field(self, white: Array, grid: Shape, length: float) -> Array:
        return ring_field(white, grid[0], length)

    def insulated(self) -> Self:
        return self

    def laplacian(self, grid: Shape) -> np.ndarray:
        return (2 * np.pi * np.fft.fftfreq(grid[0], 1 / grid[0])) ** 2

    def modal(self, values: Array) -> Array:
        return along_first_axis(_hartley, values)


def _hartley(values: Any, xp: Any) -> Any:
    spectrum = xp.fft.fft(values, axis=0, norm="ortho")
    return spectrum.real - spectrum.imag
