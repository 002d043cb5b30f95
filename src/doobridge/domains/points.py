"""Landmarks, and plain vectors."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.domains.base import Domain, Shape
from doobridge.errors import InputError
from doobridge.numerics.formulas import gaussian_kernel
from doobridge.numerics.geometry import farthest_first

# Up to this many points, matrices between all of them are affordable. Beyond it the modes come
# from a subset.
_DENSE, _SUBSET, _USUAL_MODES = 4096, 1024, 128
_KERNEL_WIDTH, _RIDGE = 0.7, 1e-3


@final
@dataclass(frozen=True)
class Points(Domain):
    """Points with no order; a plain vector is one point, `(1, d)`. `s` is the start's coordinates.

    The transform is in the leading eigenvectors of a smooth kernel between the points. A coarser
    grid is a subset that is spread evenly over them, and there is no finer one.
    """

    _start: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    _solved: dict = field(default_factory=dict, init=False, repr=False, compare=False)

    axes = 1
    least_points = 1
    has_every_grid = False

    def holding(self, start: np.ndarray) -> Self:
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
        from scipy.spatial import KDTree

        if grid[0] < 3:
            return np.zeros((0, 3), int)
        places = self.embedding(grid)
        return KDTree(places).query(places, 3)[1][:, [1, 0, 2]]

    def transform(self, grid: Shape, band: Shape) -> tuple[np.ndarray, np.ndarray]:
        modes = self._modes_at(self._subset(grid), band[0])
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
        if grid[0] > _DENSE:
            raise InputError(f"correlated noise takes up to {_DENSE} points: use a KunitaFlow")
        places = self.locate(grid)
        spectrum, axes = np.linalg.eigh(gaussian_kernel(places, places, length))
        return jnp.asarray(axes * np.sqrt(np.maximum(spectrum, 0)) @ axes.T, white.dtype) @ white

    def correlation(self, grid: Shape, length: float, seen: np.ndarray) -> np.ndarray:
        places = self.locate(grid)[seen]
        return gaussian_kernel(places, places, length)

    def _subset(self, grid: Shape) -> np.ndarray:
        if not self._start:
            raise InputError("Points() takes its coordinates from a start: use model.domain")
        if grid[0] > len(self._start):
            raise InputError(f"there are only {len(self._start)} points, not {grid[0]}")
        if grid[0] == len(self._start):
            return np.arange(grid[0])
        is_known = grid[0] <= len(self._farthest_first)
        order = self._farthest_first if is_known else farthest_first(self._standard, grid[0])
        return np.sort(order[: grid[0]])

    def _modes_at(self, points: np.ndarray, count: int) -> np.ndarray:
        if len(self._start) <= _DENSE:
            return self._eigenvectors(count)[1][points, :count]
        # Nyström's extension.
        spectrum, modes = (part[..., :count] for part in self._eigenvectors(count))
        known = self._standard[np.sort(self._farthest_first)]
        parts = np.array_split(self._standard[points], 1 + len(points) // _DENSE)
        return np.vstack([_matern(part, known) @ (modes / spectrum) for part in parts])

    @cached_property
    def _standard(self) -> np.ndarray:
        centred = np.array(self._start) - np.mean(self._start, axis=0)
        return centred / (np.sqrt(centred.var(axis=0).sum()) or 1)

    @cached_property
    def _farthest_first(self) -> np.ndarray:
        count = len(self._start)
        return farthest_first(self._standard, count if count <= _DENSE else _SUBSET)

    def _eigenvectors(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        known = len(self._farthest_first)
        count = _USUAL_MODES if count <= _USUAL_MODES < known / 8 else known
        if count not in self._solved:
            self._solved[count] = self._solve(count)
        return self._solved[count]

    def _solve(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """At least that many. Their signs are arbitrary, and cancel between the two transforms."""
        # The uneven weights split the equal eigenvalues of a symmetric shape, so that a saved
        # model finds the same modes again.
        known = self._standard[np.sort(self._farthest_first)]
        weights = 1 + 0.1 * np.argsort(self._farthest_first) / len(known)
        kernel = np.outer(weights, weights) * _matern(known, known)
        if count == len(known):
            spectrum, modes = np.linalg.eigh(kernel)
        else:
            from scipy.sparse.linalg import eigsh

            spectrum, modes = eigsh(kernel, count, v0=weights)
        return spectrum[::-1], modes[:, ::-1] * np.sqrt(len(known))


def _matern(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A Gaussian kernel would leave the higher eigenvectors to rounding error."""
    from scipy.spatial.distance import cdist

    scaled = cdist(points, others) / _KERNEL_WIDTH
    return (1 + scaled) * np.exp(-scaled)
