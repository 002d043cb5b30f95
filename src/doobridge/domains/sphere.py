"""Closed surfaces, and fields on the globe."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, final

import numpy as np
from jaxtyping import Array, Float

from doobridge.domains.base import Domain, Shape
from doobridge.domains.circle import Circle
from doobridge.domains.interval import Interval
from doobridge.domains.product import grid_neighbours
from doobridge.errors import InputError

# A kernel's spectrum has fallen to 4e-5 at this many degrees over its length.
_REACH, _MOST_DEGREES = 4.5, 256
_LEAST_LENGTH = _REACH / _MOST_DEGREES


@final
@dataclass(frozen=True)
class Sphere(Domain):
    """A (latitude, longitude) grid without the poles; `s` is the unit vector.

    Row `i` lies `π (i + 1/2) / rows` from the north pole, and column `j` at longitude
    `2π j / columns`. The transform is in spherical harmonics, and lengths are in radians.
    """

    axes = 2
    least_points = 2
    training_sizes = (12, 16, 20)

    def locate(self, grid: Shape) -> np.ndarray:
        down, around = np.meshgrid(_colatitudes(grid[0]), _longitudes(grid[1]), indexing="ij")
        flat = np.sin(down)
        return np.dstack([flat * np.cos(around), flat * np.sin(around), np.cos(down)])

    def embedding(self, grid: Shape) -> np.ndarray:
        return self.locate(grid).reshape(-1, 3)

    def quadrature(self, grid: Shape) -> np.ndarray:
        return np.repeat(_fejer(grid[0]), grid[1]) / grid[1]

    def neighbours(self, grid: Shape) -> np.ndarray:
        return grid_neighbours(grid, Interval().neighbours(grid[:1]), Circle().neighbours(grid[1:]))

    def transform(self, grid: Shape, band: Shape) -> tuple[np.ndarray, np.ndarray]:
        top, resolved = _degree(band), _degree(grid)
        legendre, weights = _legendre(grid[0], top), _fejer(grid[0])
        analysis, synthesis = [], []
        for order, table in enumerate(legendre):
            wave, table = np.exp(1j * order * _longitudes(grid[1])), table[:, order:]
            known = table[:, : max(resolved + 1 - order, 0)]
            # Least squares, which is exact up to twice the degree that the quadrature is.
            inverse = np.zeros_like(table.T)
            inverse[: known.shape[1]] = np.linalg.solve(
                known.T * weights @ known, known.T * weights
            )
            analysis.append(np.kron(inverse, wave.conj()[None] * (2 if order else 1) / grid[1]))
            synthesis.append(np.kron(table, wave[:, None]))
        return np.vstack(analysis), np.hstack(synthesis)

    def interpolate(self, values: np.ndarray, grid: Shape) -> np.ndarray:
        """Each meridian is continued over the poles, and is then a periodic function."""
        if values.shape[:2] == grid:
            return values
        rows, mean = len(values), values.mean(axis=(0, 1))
        spectrum = np.fft.rfft(values - mean, axis=1)
        old, new, k = _colatitudes(rows)[:, None], _colatitudes(grid[0])[:, None], np.arange(rows)
        moved = np.empty((grid[0], *spectrum.shape[1:]), complex)
        for odd, wave in enumerate((np.cos, np.sin)):
            matrix = wave(new * (k + odd)) @ np.linalg.inv(wave(old * (k + odd)))
            moved[:, odd::2] = np.tensordot(matrix, spectrum[:, odd::2], 1)
        rings = np.fft.irfft(moved, values.shape[1], axis=1).swapaxes(0, 1)
        return mean + Circle().interpolate(rings, grid[1:]).swapaxes(0, 1)

    def field_shape(self, grid: Shape, length: float) -> Shape:
        if length < _LEAST_LENGTH:
            raise InputError(f"on Sphere(), length must be {_LEAST_LENGTH:.3f} radians or more")
        degrees = len(_spectrum(length))
        return (2, degrees, degrees)

    def field(self, white: Array, grid: Shape, length: float) -> Array:
        power = _spectrum(length)
        degree = np.arange(len(power))
        table = _legendre(grid[0], len(degree) - 1) * np.sqrt(power)
        angles = degree[:, None] * _longitudes(grid[1])
        waves = np.stack([np.cos(angles), np.sin(angles)]) * np.sqrt(1 + (degree > 0))[:, None]
        xp: Any = white.__array_namespace__()
        rings = xp.einsum("mil,cmld->cmid", table.astype(white.dtype), white, optimize=True)
        return xp.einsum("cmj,cmid->ijd", waves.astype(white.dtype), rings, optimize=True)

    def correlation(self, grid: Shape, length: float, seen: np.ndarray) -> np.ndarray:
        """By the addition theorem. A search for the length may pass below the least there is."""
        power, places = _spectrum(max(length, _LEAST_LENGTH)), self.embedding(grid)[seen]
        return np.polynomial.legendre.legval(
            places @ places.T, power * (2 * np.arange(len(power)) + 1)
        )


def _spectrum(length: float) -> Float[np.ndarray, " degrees"]:
    """The variance in each harmonic of a degree."""
    degree = np.arange(math.ceil(_REACH / length) + 1)
    power = np.exp(-degree * (degree + 1) * length**2 / 2)
    return power / (power @ (2 * degree + 1))


def _colatitudes(rows: int) -> np.ndarray:
    return np.pi * (np.arange(rows) + 0.5) / rows


def _longitudes(columns: int) -> np.ndarray:
    return 2 * np.pi * np.arange(columns) / columns


def _degree(grid: Shape) -> int:
    return min(grid[0] - 1, (grid[1] - 1) // 2)


def _fejer(rows: int) -> np.ndarray:
    """Weights for the rows that are exact for every harmonic of degree below `rows`."""
    k = np.arange(1, rows // 2 + 1)
    return (1 - 2 * np.cos(2 * k * _colatitudes(rows)[:, None]) @ (1 / (4 * k**2 - 1))) / rows


@lru_cache(maxsize=8)
def _legendre(rows: int, top: int) -> Float[np.ndarray, "orders rows degrees"]:
    """Scaled so that each harmonic has a mean square of one."""
    from scipy.special import sph_legendre_p_all

    table = sph_legendre_p_all(top, top, _colatitudes(rows))[0]
    return np.sqrt(4 * np.pi) * table[:, : top + 1].transpose(1, 2, 0)
