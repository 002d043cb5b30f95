"""Many shapes in one frame, and their mean: generalised Procrustes analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.geometry import radius
from doobridge.shapes.alignment import Alignment
from doobridge.shapes.cleaning import repeats
from doobridge.shapes.correspondence import better_order
from doobridge.shapes.curves import Curve, filled
from doobridge.shapes.kinds import Kind
from doobridge.shapes.ordering import orders

_ROUNDS, _SETTLED = 20, 1e-7
_RESAMPLED = 128, 1024


def superimposed(
    shapes: Mapping[str, np.ndarray], kind: Kind, alignment: Alignment, how: str = "auto"
) -> np.ndarray:
    """`(shapes, points, d)`, each aligned to their mean, in the frame and units of the first."""
    stack = _stacked(shapes, kind, how)
    first = stack[np.isnan(stack).sum(axis=(1, 2)).argmin()].copy()
    # Curves that had to be resampled have no order worth keeping.
    mean, is_free = first, how == "elastic" or len(set(map(len, shapes.values()))) > 1
    for round_ in range(_ROUNDS):
        if kind is not Kind.LANDMARKS and how != "index" and round_ < 3:
            stack = np.array([_reordered(shape, mean, kind, alignment, is_free) for shape in stack])
        stack = np.array([alignment.fit(shape, mean, kind)(shape) for shape in stack])
        before, mean = mean, mean_of(stack)
        mean = alignment.fit(mean, first, kind)(mean)
        if np.nanmax(np.abs(mean - before)) < _SETTLED * radius(first[np.isfinite(first[:, 0])]):
            break
    return alignment.fit(mean_of(stack), first, kind)(stack)


@final
@dataclass(frozen=True, eq=False)
class Morphospace:
    """The principal components of aligned specimens. A score is an RMS distance, in radii.

    `stack` is the specimens in the frame of the first, and `shares` each axis's of their variance.
    """

    stack: np.ndarray
    mean: np.ndarray
    axes: np.ndarray
    shares: np.ndarray
    kind: Kind
    alignment: Alignment
    is_free: bool

    @classmethod
    def of(
        cls, specimens: Mapping[str, np.ndarray], points: int, kind: Kind, alignment: Alignment
    ) -> Self:
        """For states of that many `points`. Curves with other numbers are resampled."""
        is_free = kind is not Kind.LANDMARKS and {points} != set(map(len, specimens.values()))
        stack = superimposed(specimens, kind, alignment, "elastic" if is_free else "auto")
        mean = filled(mean_of(stack), kind is Kind.CLOSED)
        stack = np.array([alignment.fit(shape, mean, kind)(shape) for shape in stack])
        moves = np.nan_to_num(stack - mean).reshape(len(stack), -1)
        _, spread, axes = np.linalg.svd(moves, full_matrices=False)
        axes *= np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])[:, None]
        shares = spread**2 / (np.sum(spread**2) or 1)
        return cls(stack, mean, axes.reshape(-1, *mean.shape), shares, kind, alignment, is_free)

    @property
    def own_scores(self) -> np.ndarray:
        return (
            np.tensordot(np.nan_to_num(self.stack - self.mean), self.axes, ([1, 2], [1, 2]))
            / self._unit
        )

    def scores(self, states: np.ndarray) -> np.ndarray:
        """Of `(n, points, d)` states in any frame."""
        mean, kind = self.mean, self.kind
        if states.shape[1] != len(mean) or self.is_free:
            states = np.array([Curve(x, kind is Kind.CLOSED).even(len(mean)) for x in states])
        if kind is not Kind.LANDMARKS:
            states = np.array(
                [_reordered(x, mean, kind, self.alignment, self.is_free) for x in states]
            )
        states = np.array([self.alignment.fit(x, mean, kind)(x) for x in states])
        return replace(self, stack=states).own_scores

    def shape(self, axis: int, score: float) -> np.ndarray:
        return self.mean + score * self._unit * self.axes[axis]

    @property
    def _unit(self) -> float:
        return (radius(self.mean) or 1) * np.sqrt(len(self.mean))


def morphospace_for(
    specimens: Mapping[str, np.ndarray], like: np.ndarray, kind: Kind, alignment: Alignment
) -> tuple[list[str], Morphospace]:
    """The names of the specimens that can be compared with the state `like`, and their space."""
    (points, d), least = like.shape, 3
    alike = {
        name: shape
        for name, shape in specimens.items()
        if shape.shape[1] == d and np.isfinite(shape[:, 0]).sum() > d
        if kind is not Kind.LANDMARKS or len(shape) == points
    }
    if len(alike) < least:
        raise InputError(
            f"a morphospace needs {least} specimens like the paths' shapes, not {len(alike)}"
        )
    # Functions are compared value by value.
    how = (kind, alignment) if d > 1 else (Kind.LANDMARKS, Alignment(align=False))
    return list(alike), Morphospace.of(alike, points, *how)


def mean_of(stack: np.ndarray) -> np.ndarray:
    """A point that no shape has stays missing."""
    counts = np.isfinite(stack).sum(axis=0)
    return np.where(counts > 0, np.nansum(stack, axis=0) / np.maximum(counts, 1), np.nan)


def _stacked(shapes: Mapping[str, np.ndarray], kind: Kind, how: str) -> np.ndarray:
    (name, first), closed = next(iter(shapes.items())), kind is Kind.CLOSED
    by_index = kind is Kind.LANDMARKS or how == "index"
    for other, shape in shapes.items():
        if np.isfinite(shape).all(axis=1).sum() < max(shape.shape[1], 2):
            raise InputError(f"{other} has too few points")
        if shape.shape[1] != first.shape[1] or (by_index and len(shape) != len(first)):
            sizes = [" × ".join(map(str, x.shape)) for x in (first, shape)]
            raise InputError(
                f"the points must correspond, but {name} is {sizes[0]} and {other} is {sizes[1]}"
            )
    if len(set(map(len, shapes.values()))) == 1 and how != "elastic":
        stack = np.array(list(shapes.values()), float)
        common = np.all([repeats(shape, closed) for shape in stack], axis=0)
        return stack if kind is Kind.LANDMARKS else stack[:, ~common]
    count = int(np.clip(np.median([len(shape) for shape in shapes.values()]), *_RESAMPLED))
    return np.array([Curve(filled(shape, closed), closed).even(count) for shape in shapes.values()])


def _reordered(
    shape: np.ndarray, mean: np.ndarray, kind: Kind, alignment: Alignment, is_free: bool
) -> np.ndarray:
    closed = kind is Kind.CLOSED
    problem = filled(mean, closed), filled(shape, closed), closed, alignment
    order = orders(*problem)[1][0] if is_free else better_order(*problem)
    return shape if order is None else shape[order.indices(len(shape))]
