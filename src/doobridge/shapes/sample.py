"""A sample of specimens in one standard frame, ready for statistics."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.formulas import spaced
from doobridge.numerics.geometry import radius
from doobridge.shapes.alignment import Alignment, onto_each
from doobridge.shapes.averaging import mean_of
from doobridge.shapes.collection import Shapes
from doobridge.shapes.correspondence import better_order
from doobridge.shapes.curves import filled
from doobridge.shapes.kinds import Kind, common_kind
from doobridge.shapes.symmetry import Mirror, find_mirror
from doobridge.shapes.warping import thin_plate
from doobridge.validation import arguments

# Generalised Procrustes analysis gains about two digits in a round.
_ROUNDS = 4
# The most points through which a spline is laid for a first guess at a specimen's missing ones.
_SPLINE_POINTS = 300


@final
@dataclass(frozen=True, eq=False)
class Sample:
    """`shapes` is `(specimens, points, d)`, aligned to a mean of unit radius about the origin.

    Points that were not `seen` hold a spline's guess. If the sample is bilaterally symmetric, its
    `mirror` is the plane `x = 0`.
    """

    names: list[str]
    shapes: np.ndarray
    seen: np.ndarray
    kind: Kind
    mirror: Mirror | None

    @classmethod
    def of(
        cls,
        specimens: Any,
        like: np.ndarray | None = None,
        mirrors: bool = True,
        kind: Kind | None = None,
    ) -> Self:
        """From a stack, list or mapping: those with the points of `like`, or else of most.

        With `mirrors`, specimens that are mirror images of the others are reflected.
        """
        named = alike(specimens, like)
        if isinstance(specimens, Shapes):
            specimens.subset(named).require_correspondence()
        stack = np.array(list(named.values()))
        seen = np.isfinite(stack).all(axis=-1)
        kind = kind or getattr(specimens, "kind", None) or common_kind(list(stack))
        first = stack[seen.sum(axis=1).argmax()]
        if kind is not Kind.LANDMARKS:
            stack = np.array([shape[order_like(shape, first, kind)] for shape in stack])
            seen = np.isfinite(stack).all(axis=-1)
        if not seen.any(axis=0).all():
            lost = np.flatnonzero(~seen.any(axis=0))[0] + 1
            raise InputError(f"no specimen has point {lost}, so nothing says where it lies")
        if apart := [n for n, x in zip(named, stack, strict=True) if not can_be_placed(x + first)]:
            raise InputError(f"{apart[0]} shares too few points with the others to be aligned")
        mean = first
        for _ in range(_ROUNDS):
            stack = onto_each(stack, mean, mirrors=mirrors)(stack)
            mean = mean_of(stack)
        for shape, has in zip(stack, seen, strict=True):
            if not has.all():
                knots = np.flatnonzero(has)[spaced(has.sum(), _SPLINE_POINTS)]
                shape[~has] = thin_plate(mean[knots], shape[knots])(mean[~has])

        frame, origin = np.eye(mean.shape[1]), mean.mean(axis=0)
        if (mirror := find_mirror(stack)) is not None:
            frame = np.linalg.svd(mirror.normal[None])[2].T
            frame[:, -1] *= np.linalg.det(frame)
            origin = origin - (origin - mirror.point) @ mirror.normal * mirror.normal
            mirror = Mirror(np.eye(len(frame))[0], np.zeros(len(frame)), mirror.pairs)
        return cls(list(named), (stack - origin) @ frame / radius(mean), seen, kind, mirror)

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def mean(self) -> np.ndarray:
        return self.shapes.mean(axis=0)

    def subset(self, rows: np.ndarray) -> Self:
        names = np.array(self.names, object)[rows].tolist()
        return replace(self, names=names, shapes=self.shapes[rows], seen=self.seen[rows])


def alike(specimens: Any, like: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """The specimens that can be aligned, and have as many points as `like`, or else as most."""
    try:
        named = specimens if isinstance(specimens, Mapping) else dict(enumerate(specimens, 1))
    except TypeError:
        raise InputError("specimens must be a stack, a list or a mapping of shapes") from None
    shapes = {str(name): with_gaps(f"specimen {name}", shape) for name, shape in named.items()}
    if not shapes:
        raise InputError("there are no specimens")
    sizes = Counter(shape.shape for shape in shapes.values())
    wanted = sizes.most_common(1)[0][0] if like is None else like.shape
    kept = {name: x for name, x in shapes.items() if x.shape == wanted and can_be_placed(x)}
    if not kept:
        raise InputError(
            f"no specimen has {wanted[0]} points in {wanted[1]}-D, with enough of them present. "
            "The points must correspond: resample outlines alike"
        )
    return kept


def with_gaps(name: str, value: Any) -> np.ndarray:
    """A `(points, d)` copy, in which a point that lacks a coordinate lacks them all."""
    shape = arguments.real_array(name, value)
    if shape.ndim != 2 or shape.shape[1] not in (2, 3):
        raise InputError(f"{name} must be a shape, (points, 2) or (points, 3), not {shape.shape}")
    return np.where(np.isfinite(shape).all(axis=1, keepdims=True), shape, np.nan)


def can_be_placed(shape: np.ndarray) -> bool:
    """Whether the points that it has fix its pose: two in a plane, three off one line in space."""
    known, d = shape[np.isfinite(shape).all(axis=1)], shape.shape[1]
    return len(known) >= d and np.linalg.matrix_rank(known - known[0], rtol=1e-6) >= d - 1


def order_like(curve: np.ndarray, other: np.ndarray, kind: Kind) -> np.ndarray:
    """The rows of a curve in the other's direction, from its first point, if clearly better so."""
    closed, order = kind is Kind.CLOSED, None
    if kind is not Kind.LANDMARKS:
        order = better_order(
            filled(other, closed), filled(curve, closed), closed, Alignment(reflect=True)
        )
    return np.arange(len(curve)) if order is None else order.indices(len(curve))
