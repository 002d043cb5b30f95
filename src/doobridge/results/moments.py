"""What is kept of paths that are too many to keep."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self, final

import numpy as np

from doobridge.errors import InputError

__all__ = ["Moments", "moments"]


class Sampled(Protocol):
    """`Paths`, without the JAX that its module loads."""

    @property
    def times(self) -> np.ndarray: ...

    @property
    def values(self) -> np.ndarray: ...


@final
@dataclass(frozen=True, eq=False)
class Moments:
    """The `mean` and the `variance` over `n` paths, as `(times, *grid, d)` arrays."""

    times: np.ndarray
    n: int
    mean: np.ndarray
    variance: np.ndarray

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.variance)

    @classmethod
    def of(cls, paths: Sampled) -> Self:
        mean = paths.values.mean(axis=0)
        # A path at a time stays in cache, and takes no copy of them all.
        squares = sum(np.square(path - mean) for path in paths.values)
        return cls(paths.times, len(paths.values), mean, np.asarray(squares) / len(paths.values))

    def __add__(self, other: Self) -> Self:
        """Of both sets of paths, with no sum of raw squares, which would cancel."""
        share, gap = other.n / (self.n + other.n), other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return type(self)(self.times, self.n + other.n, self.mean + share * gap, variance)


def moments(blocks: Iterable[Sampled]) -> Moments:
    """The moments of all the paths in the blocks from `Model.stream`."""
    parts = map(Moments.of, blocks)
    if (first := next(parts, None)) is None:
        raise InputError("there are no paths: a stream can be used only once")
    return sum(parts, first)
