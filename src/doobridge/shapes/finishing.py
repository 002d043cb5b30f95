"""From the paths between aligned shapes to paths of shape alone, with growth and the ends' error.

A flow also shifts, turns and resizes a shape, which alignment has declared meaningless. So every
state is superimposed on the straight line between its path's ends. Growth is no noise either: the
ends are bridged at one size, and the size then follows `s(t) = s₀^(1 - t) s₁^t`.
"""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar, final

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.alignment import Alignment, onto_each

AnyPaths = TypeVar("AnyPaths")


def shape_alone(paths: AnyPaths, growth: float = 1.0) -> AnyPaths:
    """Whole `Paths` between two aligned shapes, without their changes of position, rotation and
    size. With `growth`, they grow steadily to that many times their size.
    """
    own: Any = paths
    if own.values.ndim != 4 or own.values.shape[-1] not in (2, 3) or len(own.times) < 2:
        raise InputError("shape_alone needs paths of shapes in 2-D or 3-D, with both their ends")
    if not 0 < growth < np.inf:
        raise InputError(f"growth must be a positive ratio of sizes, not {growth}")
    shares = shares_of(own.times)
    values = np.array([superimposed_path(path, shares) for path in own.values])
    if growth != 1:
        centres = values.mean(axis=2, keepdims=True)
        values += (growth**shares - 1) * (values - centres)
    return replace(own, values=values)


def shares_of(times: np.ndarray) -> np.ndarray:
    """How far along each time is, as `(times, 1, 1)`."""
    return ((times - times[0]) / (times[-1] - times[0]))[:, None, None]


def superimposed_path(path: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`(times, points, d)`, each state on the line between the ends, which stay as they are."""
    centres = np.full((1, path.shape[1]), 1 / path.shape[1]) @ path
    own = path - centres
    line = own[0] + shares * (own[-1] - own[0])
    scales = np.sqrt(np.einsum("tpd,tpd->t", line, line) / np.einsum("tpd,tpd->t", own, own))
    moved = own @ (scales[:, None, None] * Alignment().rotations(own.mT @ line))
    moved += centres[0] + shares * (centres[-1] - centres[0])
    moved[[0, -1]] = path[[0, -1]]
    return moved


@final
@dataclass(frozen=True, eq=False)
class Sizes:
    """The `factors` by which the shapes of a stack exceed one size, each about its `centre`."""

    factors: np.ndarray
    centres: np.ndarray

    @classmethod
    def of(cls, shapes: np.ndarray, like: np.ndarray) -> Self:
        """A shape with missing points is measured on those that it has."""
        factors = 1 / onto_each(shapes, like).scale
        return cls(
            np.where(np.isclose(factors, 1, 1e-12, 0), 1, factors), np.nanmean(shapes, 1)[:, None]
        )

    def shrunk(self, shapes: np.ndarray) -> np.ndarray:
        return shapes + (1 / self.factors - 1) * (shapes - self.centres)


def grown(path: np.ndarray, shares: np.ndarray, sizes: tuple[Sizes, Sizes], pair: Any) -> Any:
    """A path between the `pair` of shrunk ends, at the ends' own sizes and in between."""
    (first, last), (i, j) = sizes, pair
    factors = first.factors[i] ** (1 - shares) * last.factors[j] ** shares
    centres = first.centres[i] + shares * (last.centres[j] - first.centres[i])
    return path + (factors - 1) * (path - centres)


def error_of_mean(members: np.ndarray) -> np.ndarray:
    """Moves whose sum, with standard normal weights, has the law of the error of the members' mean.

    `members` is `(members, *grid, d)`. A value that a member lacks is the others' mean.
    """
    counts = np.isfinite(members).sum(axis=0)
    mean = np.nansum(members, axis=0) / np.maximum(counts, 1)
    return np.nan_to_num(members - mean) / np.sqrt(np.maximum(counts * (counts - 1), 1))
