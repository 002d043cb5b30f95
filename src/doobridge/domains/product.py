"""A 2-D grid whose axes are each a domain of one variable."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from jaxtyping import Array

from doobridge.domains.base import Domain, Shape
from doobridge.domains.transfer import Transfer


@dataclass(frozen=True)
class Product(Domain):
    axes = 2
    least_points = 2
    training_sizes = (12, 16, 20)

    @property
    @abstractmethod
    def factors(self) -> tuple[Domain, Domain]:
        """The domain of the rows, and that of the columns."""

    def locate(self, grid: Shape) -> np.ndarray:
        return _side_by_side(*(axis.locate(size) for axis, size in self._along(grid)))

    def embedding(self, grid: Shape) -> np.ndarray:
        both = _side_by_side(*(axis.embedding(size) for axis, size in self._along(grid)))
        return both.reshape(-1, both.shape[-1])

    def quadrature(self, grid: Shape) -> np.ndarray:
        return np.kron(*(axis.quadrature(size) for axis, size in self._along(grid)))

    def neighbours(self, grid: Shape) -> np.ndarray:
        return grid_neighbours(grid, *(axis.neighbours(size) for axis, size in self._along(grid)))

    def resampling(self, old: Shape, new: Shape) -> np.ndarray:
        return np.kron(*self.transfer(old, new).factors)

    def transfer(self, old: Shape, new: Shape) -> Transfer:
        sizes = zip(self.factors, old, new, strict=True)
        return Transfer(tuple(axis.resampling((a,), (b,)) for axis, a, b in sizes))

    def interpolate(self, values: np.ndarray, grid: Shape) -> np.ndarray:
        for axis, size in self._along(grid):
            values = axis.interpolate(values, size).swapaxes(0, 1)
        return values

    def field_shape(self, grid: Shape, length: float) -> Shape:
        rows, columns = (axis.field_shape(size, length) for axis, size in self._along(grid))
        return (*rows, *columns)

    def field(self, white: Array, grid: Shape, length: float) -> Array:
        # The Gaussian kernel is a product, so each axis is coloured in turn.
        (first, rows), (second, columns) = self._along(grid)
        d, shapes = (
            white.shape[-1],
            (first.field_shape(rows, length), second.field_shape(columns, length)),
        )
        half = first.field(white.reshape(*shapes[0], -1), rows, length).reshape(*rows, -1, d)
        whole = second.field(half.swapaxes(0, 1).reshape(*shapes[1], -1), columns, length)
        return whole.reshape(*columns, *rows, d).swapaxes(0, 1)

    def correlation(self, grid: Shape, length: float, seen: np.ndarray) -> np.ndarray:
        places = zip(self._along(grid), np.unravel_index(seen, grid), strict=True)
        rows, columns = (axis.correlation(size, length, own) for (axis, size), own in places)
        return rows * columns

    def laplacian(self, grid: Shape) -> np.ndarray:
        return np.add.outer(*(axis.laplacian(size) for axis, size in self._along(grid)))

    def modal(self, values: Array) -> Array:
        for axis in self.factors:
            values = axis.modal(values).swapaxes(0, 1)
        return values

    def _along(self, grid: Shape) -> list[tuple[Domain, Shape]]:
        return [(axis, (size,)) for axis, size in zip(self.factors, grid, strict=True)]

    def _transforms(self, grid: Shape, band: Shape) -> list[tuple[np.ndarray, np.ndarray]]:
        sizes = zip(self.factors, grid, band, strict=True)
        return [axis.transform((points,), (modes,)) for axis, points, modes in sizes]


def grid_neighbours(grid: Shape, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The triples along both axes, from those of one column and of one row."""
    index = np.arange(grid[0] * grid[1]).reshape(grid)
    return np.vstack([index.T[:, rows].reshape(-1, 3), index[:, columns].reshape(-1, 3)])


def _side_by_side(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.dstack([rows[:, None].repeat(len(columns), 1), columns[None].repeat(len(rows), 0)])
