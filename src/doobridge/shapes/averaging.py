"""Many shapes in one frame, and their mean: generalised Procrustes analysis."""

from collections.abc import Mapping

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


def morphospace_scores(
    specimens: Mapping[str, np.ndarray], states: np.ndarray, kind: Kind, alignment: Alignment
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The principal components of the specimens and of `(n, points, d)` states, in radii, and
    each one's share of the specimens' variance.
    """
    is_free = kind is not Kind.LANDMARKS and {states.shape[1]} != set(map(len, specimens.values()))
    stack = superimposed(specimens, kind, alignment, "elastic" if is_free else "auto")
    mean, closed = filled(mean_of(stack), kind is Kind.CLOSED), kind is Kind.CLOSED
    if states.shape[1] != len(mean) or is_free:
        states = np.array([Curve(state, closed).even(len(mean)) for state in states])
    if kind is not Kind.LANDMARKS:
        states = np.array([_reordered(state, mean, kind, alignment, is_free) for state in states])
    stack, states = (
        np.array([alignment.fit(x, mean, kind)(x) for x in xs]) for xs in (stack, states)
    )
    unit = radius(mean) * np.sqrt(len(mean))
    own, others = (np.nan_to_num(x - mean).reshape(len(x), -1) / unit for x in (stack, states))
    _, spread, axes = np.linalg.svd(own, full_matrices=False)
    return own @ axes.T, others @ axes.T, spread**2 / (np.sum(spread**2) or 1)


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
