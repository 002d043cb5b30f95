"""Landmarks, and plain vectors."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.domains.base import Domain, Shape
from doobridge.errors import InputError

_MOST_POINTS = 4096
_KERNEL_WIDTH, _RIDGE = 0.7, 1e-3


@dataclass(frozen=True)
class Points(Domain):
    """Points with no order; a plain vector is one point, `(1, d)`. `s` is the start's coordinates.

    The transform is in the leading eigenvectors of a smooth kernel between the points. A coarser
    grid is a subset that is spread evenly over them, and there is no finer one.
    """

    _start: tuple[tuple[float, ...], ...] = field(default=(), repr=False)

    axes = 1
    least_points = 1
    has_every_grid = False

    def holding(self, start: np.ndarray) -> Self:
        if len(start) > _MOST_POINTS:
            raise InputError(f"Points() takes up to {_MOST_POINTS} points, not {len(start)}")
        return type(self)(tuple(map(tuple, start.tolist())))

    def check_shape(self, name: str, shape: Shape, d: int | None = None) -> None:
        super().check_shape(name, shape, d)
        if self._start and shape[0] != len(self._start):
            raise InputError(
                f"on Points(), {name} must have the start's {len(self._start)} points, "
                f"not {shape[0]}"
            )

    def locate(self, grid: Shape) -> np.ndarray:
        return np.array(self._start)[self._subset(grid)]

    def embedding(self, grid: Shape) -> np.ndarray:
        return self._standard[self._subset(grid)]

    def quadrature(self, grid: Shape) -> np.ndarray:
        return np.full(grid, 1 / grid[0])

    def neighbours(self, grid: Shape) -> np.ndarray:
        distances = _distances(self.embedding(grid))
        np.fill_diagonal(distances, -1)
        return distances.argsort(axis=1)[:, [1, 0, 2]] if grid[0] > 2 else np.zeros((0, 3), int)

    def transform(self, grid: Shape, band: Shape) -> tuple[np.ndarray, np.ndarray]:
        modes = self._modes[self._subset(grid), : band[0]]
        gram = modes.T @ modes + _RIDGE * len(modes) * np.eye(modes.shape[1])
        return np.linalg.solve(gram, modes.T) + 0j, modes + 0j

    def resampling(self, old: Shape, new: Shape) -> np.ndarray:
        if new > old:
            return super().resampling(old, new)
        return (self._subset(new)[:, None] == self._subset(old)).astype(float)

    def interpolate(self, values: np.ndarray, grid: Shape) -> np.ndarray:
        if len(values) == grid[0]:
            return values
        return np.tensordot(self.resampling(values.shape[:1], grid), values, 1)

    def field_shape(self, grid: Shape, length: float) -> Shape:
        return grid

    def field(self, white: Array, grid: Shape, length: float) -> Array:
        spectrum, axes = np.linalg.eigh(
            np.exp(-((_distances(self.locate(grid)) / length) ** 2) / 2)
        )
        return jnp.asarray(axes * np.sqrt(np.maximum(spectrum, 0)) @ axes.T, white.dtype) @ white

    def _subset(self, grid: Shape) -> np.ndarray:
        if not self._start:
            raise InputError("Points() takes its coordinates from a start: use model.domain")
        if grid[0] > len(self._start):
            raise InputError(f"there are only {len(self._start)} points, not {grid[0]}")
        return np.sort(self._farthest_first[: grid[0]])

    @cached_property
    def _standard(self) -> np.ndarray:
        centred = np.array(self._start) - np.mean(self._start, axis=0)
        return centred / (np.sqrt(centred.var(axis=0).sum()) or 1)

    @cached_property
    def _farthest_first(self) -> np.ndarray:
        order, gaps = [], np.linalg.norm(self._standard, axis=1) + 1e9
        for _ in self._start:
            order.append(int(gaps.argmax()))
            gaps = np.minimum(
                gaps, np.linalg.norm(self._standard - self._standard[order[-1]], axis=1)
            )
            gaps[order[-1]] = -1
        return np.array(order)

    @cached_property
    def _modes(self) -> np.ndarray:
        # A Matérn kernel: a Gaussian one would leave the higher eigenvectors to rounding error.
        # The uneven weights split the equal eigenvalues of a symmetric shape, so that a saved
        # model finds the same modes again.
        scaled = _distances(self._standard) / _KERNEL_WIDTH
        weights = 1 + 0.1 * np.argsort(self._farthest_first) / len(scaled)
        kernel = np.outer(weights, weights) * (1 + scaled) * np.exp(-scaled)
        return np.linalg.eigh(kernel)[1][:, ::-1] * np.sqrt(len(scaled))


def _distances(points: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist

    return cdist(points, points)
