"""Orthonormal coordinates in which a linear process is independent scalar ones.

Each coordinate follows `dc = -rate c dt + √variance dW`. A smooth kernel has few modes, and all
other directions are alike, so the cost is linear in the points.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, final

import jax
import numpy as np
from jaxtyping import Float

from doobridge.domains import Domain, Grid, Points, Shape
from doobridge.numerics.formulas import gaussian_kernel

# A mode fainter than this share of the pointwise variance is given that much. Less is lost in the
# rounding of the louder ones.
FAINTEST = 1e-11
# Up to this many values, a whole eigendecomposition is faster than a search for the loud modes.
_WHOLE = 256
# The number of modes is rounded up to a multiple of this, so that few sizes are compiled.
_TOGETHER = 32


class Modes(ABC):
    """`variances` are per unit time at unit amplitude.

    `weights` is the share of a degree of freedom that each coordinate stands for.
    """

    variances: Float[np.ndarray, " width"]
    weights: Float[np.ndarray, " width"]

    @abstractmethod
    def analysis(self, states: Float[np.ndarray, "... values"]) -> Float[np.ndarray, "... width"]:
        """The coordinates of states."""

    @abstractmethod
    def synthesis(self, modal: Float[np.ndarray, "... width"]) -> Float[np.ndarray, "... values"]:
        """The states with those coordinates."""

    @abstractmethod
    def pointwise(self, modal: Float[np.ndarray, "... width"]) -> Float[np.ndarray, "... values"]:
        """The variance of each value, for independent coordinates of those variances."""


@final
@dataclass(frozen=True, eq=False)
class Eigenmodes(Modes):
    """The coefficients along `axes`, and then the values of what they leave, if anything.

    The directions `ignored` have no coordinate.
    """

    axes: Float[np.ndarray, "values modes"]
    ignored: Float[np.ndarray, "values k"]
    variances: np.ndarray
    weights: np.ndarray

    @classmethod
    def independent(cls, ignored: np.ndarray) -> Self:
        """Of noise that is independent at each value."""
        return cls._of(ignored[:, :0], np.zeros(0), 1.0, ignored)

    @classmethod
    def of_factor(cls, factor: Float[np.ndarray, "rows r"], ignored: np.ndarray) -> Self:
        """Of the covariance `factor factorᵀ`. A row for each point serves every axis."""
        size, copies = len(ignored), np.eye(len(ignored) // len(factor))
        floor = FAINTEST * np.sum(factor**2) / len(factor)
        if ignored.size:
            factor, copies = np.kron(factor, copies), np.eye(1)
            factor = factor - ignored @ (ignored.T @ factor)
        axes, spread, _ = np.linalg.svd(factor, full_matrices=False)
        loud = np.flatnonzero(spread**2 > floor)
        axes, variances = np.kron(axes[:, loud], copies), np.repeat(spread[loud] ** 2, len(copies))
        idle = -len(variances) % _TOGETHER if len(variances) + ignored.shape[1] < size else 0
        variances = np.pad(variances, (0, idle), constant_values=floor)
        return cls._of(np.pad(axes, [(0, 0), (0, idle)]), variances, floor, ignored)

    @classmethod
    def _of(cls, axes: np.ndarray, variances: np.ndarray, rest: float, ignored: np.ndarray) -> Self:
        weights, size = axes.any(axis=0).astype(float), len(axes)
        if left := size - weights.sum() - ignored.shape[1]:
            variances = np.append(variances, np.full(size, rest))
            weights = np.append(weights, np.full(size, left / size))
        return cls(axes, ignored, variances, weights)

    def analysis(self, states: np.ndarray) -> np.ndarray:
        if len(self.weights) == self.axes.shape[1]:
            return states @ self.axes
        return np.concatenate([states @ self.axes, self._left(states)], axis=-1)

    def synthesis(self, modal: np.ndarray) -> np.ndarray:
        loud, rest = np.split(modal, [self.axes.shape[1]], axis=-1)
        if not loud.shape[-1]:
            return self._left(rest)
        return loud @ self.axes.T + (self._left(rest) if rest.shape[-1] else 0)

    def pointwise(self, modal: np.ndarray) -> np.ndarray:
        loud, rest = np.split(modal, [self.axes.shape[1]], axis=-1)
        left = np.maximum(1 - np.sum(self.axes**2, axis=1) - np.sum(self.ignored**2, axis=1), 0)
        return loud @ self.axes.T**2 + (rest * left if rest.shape[-1] else 0)

    def _left(self, states: np.ndarray) -> np.ndarray:
        for axes in (self.axes, self.ignored):
            states = states - states @ axes @ axes.T if axes.size else states
        return states


@final
@dataclass(frozen=True, eq=False)
class FourierModes(Modes):
    """The Laplacian's modes on a periodic domain, in which stationary noise is diagonal."""

    domain: Domain
    shape: Shape
    variances: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, grid: Grid, d: int, length: float) -> Self:
        factor = noise_factor(grid, length)
        one = cls(grid.domain, (*grid.shape, 1), np.zeros(0), np.zeros(0))
        variances = np.maximum(np.sum(one.analysis(factor.T) ** 2, axis=0), FAINTEST)
        return cls(grid.domain, (*grid.shape, d), variances.repeat(d), np.ones(len(factor) * d))

    def analysis(self, states: np.ndarray) -> np.ndarray:
        stack = np.moveaxis(states.reshape(-1, *self.shape), 0, -1)
        with jax.enable_x64(True):
            modal = np.asarray(self.domain.modal(stack.reshape(*self.shape[:-1], -1)))  # type: ignore[arg-type]
        return np.moveaxis(modal.reshape(stack.shape), -1, 0).reshape(states.shape)

    def synthesis(self, modal: np.ndarray) -> np.ndarray:
        return self.analysis(modal)

    def pointwise(self, modal: np.ndarray) -> np.ndarray:
        # Opposite frequencies have one variance, so it is the same at every point.
        each = modal.reshape(*modal.shape[:-1], -1, self.shape[-1])
        return np.broadcast_to(each.mean(axis=-2, keepdims=True), each.shape).reshape(modal.shape)


def noise_factor(grid: Grid, length: float) -> Float[np.ndarray, "points r"]:
    """`F`, such that `F Fᵀ` is the correlation of a built-in process's noise."""
    if isinstance(grid.domain, Points):
        places = np.asarray(grid.coordinates)
        return kernel_factor(
            lambda k: gaussian_kernel(places, places[k], length), np.ones(len(places))
        )
    shape = grid.domain.field_shape(grid.shape, length)
    units = np.eye(math.prod(shape)).reshape(*shape, -1)
    with jax.enable_x64(True):
        return np.reshape(grid.domain.field(units, grid.shape, length), (-1, units.shape[-1]))  # type: ignore[arg-type]


def kernel_factor(
    columns: Callable[[np.ndarray], np.ndarray], diagonal: np.ndarray
) -> Float[np.ndarray, "rows r"]:
    """`F`, such that `F Fᵀ` has these columns. For many rows it is a pivoted Cholesky factor."""
    if len(diagonal) <= _WHOLE:
        spectrum, axes = np.linalg.eigh(columns(np.arange(len(diagonal))))
        return axes * np.sqrt(np.maximum(spectrum, 0))
    factor, missing, rank = np.zeros((_TOGETHER, len(diagonal))), diagonal.copy(), 0
    while missing.max() > FAINTEST * diagonal.mean():
        pivot = missing.argmax()
        factor = np.vstack([factor, 0 * factor]) if rank == len(factor) else factor
        column = columns(np.array([pivot]))[:, 0] - factor[:rank, pivot] @ factor[:rank]
        factor[rank] = column / np.sqrt(missing[pivot])
        missing -= factor[rank] ** 2
        missing[pivot], rank = 0, rank + 1
    return factor[:rank].T
