"""Procrustes alignment."""

import itertools
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.geometry import radius
from doobridge.shapes.curves import Curve
from doobridge.shapes.kinds import Kind
from doobridge.validation import arguments


@final
@dataclass(frozen=True, eq=False)
class Similarity:
    """The map `points -> scale * points @ rotation + shift`."""

    rotation: np.ndarray
    scale: Any
    shift: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.scale * points @ self.rotation + self.shift

    def inverse(self) -> "Similarity":
        back = self.rotation.mT
        return Similarity(back, 1 / self.scale, -self.shift @ back / self.scale)

    @property
    def reflects(self) -> bool:
        return bool(np.linalg.det(self.rotation) < 0)

    def as_dict(self) -> dict[str, Any]:
        return {
            "scale": self.scale,
            "rotation": self.rotation.tolist(),
            "shift": self.shift.tolist(),
            "reflected": self.reflects,
        }


@final
@dataclass(frozen=True)
class Alignment:
    """What may be done to a shape to bring it onto another."""

    align: bool = True
    keep_size: bool = False
    reflect: bool = False

    def fit(self, shape: np.ndarray, onto: np.ndarray, kind: Kind = Kind.LANDMARKS) -> Similarity:
        """On a curve a point counts by the length that it stands for, so sampling is immaterial."""
        d = shape.shape[1]
        if not self.align:
            return Similarity(np.eye(d), 1.0, np.zeros(d))
        shared = np.isfinite(shape + onto).all(axis=1)
        if shared.sum() < d:
            raise InputError(f"alignment in {d}-D needs {d} points that both shapes have")
        (own, middle, size), (other, centre, wanted) = (
            _moments(points, shared, kind) for points in (shape, onto)
        )
        if not size or not wanted:
            raise InputError("cannot align a shape whose points all coincide")
        products = (shape[shared] - middle).T * (own + other) @ (onto[shared] - centre)
        rotation, scale = self.rotations(products), 1.0 if self.keep_size else wanted / size
        return Similarity(rotation, scale, centre - scale * middle @ rotation)

    def rotations(self, products: np.ndarray) -> np.ndarray:
        """The best rotation for each `(d, d)` matrix of summed products."""
        if products.shape[-1] == 2 and not self.reflect:
            # Twenty times as fast as the decomposition, which outlines need for every first point.
            angle = np.arctan2(products[..., 0, 1] - products[..., 1, 0], products.trace(0, -2, -1))
            cosine, sine = np.cos(angle), np.sin(angle)
            return np.stack([cosine, sine, -sine, cosine], axis=-1).reshape(products.shape)
        left, _, right = np.linalg.svd(products)
        if not self.reflect:
            left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
        return left @ right


def _moments(
    points: np.ndarray, shared: np.ndarray, kind: Kind
) -> tuple[np.ndarray, np.ndarray, float]:
    """The weights of the shared points, their centroid, and their radius."""
    weights = np.ones(shared.sum())
    if kind is not Kind.LANDMARKS:
        known = np.where(shared[:, None], points, np.nan)
        shares = Curve(known, kind is Kind.CLOSED).shares()[shared]
        # Scattered points are no stretch of curve.
        weights = shares if np.mean(shares > 0) > 0.9 else weights
    weights = weights / weights.sum()
    first = points[shared][0]
    centroid = first + weights @ (points[shared] - first)
    return weights, centroid, float(np.sqrt(weights @ np.sum((points[shared] - centroid) ** 2, 1)))


def procrustes(
    shape: Any, onto: Any, *, keep_size: bool = False, reflect: bool = False
) -> Similarity:
    """The similarity that brings `shape` nearest to `onto`, with the same centroid and size.

    Both are `(points, d)`, and correspond by index. Points that either lacks are left out.
    """
    shape, onto = arguments.real_array("shape", shape), arguments.real_array("onto", onto)
    if shape.ndim != 2 or shape.shape != onto.shape:
        raise InputError(f"both shapes must be (points, d), not {shape.shape} and {onto.shape}")
    return Alignment(True, keep_size, reflect).fit(shape, onto)


def onto_each(
    shapes: np.ndarray, onto: np.ndarray, used: np.ndarray | None = None, mirrors: bool = False
) -> Similarity:
    """Procrustes alignment of a stack `(..., points, d)`, as one map that acts on such a stack.

    Only the points in the mask `used` count, and of those the ones that are not missing. With
    `mirrors`, a shape is reflected if that leaves under half the distance, as for a left wing among
    right ones; a flat or symmetric shape, which fits about as well either way, is not.
    """
    known = np.isfinite(shapes + onto).all(axis=-1) & (True if used is None else used)
    weights = (known / known.sum(axis=-1, keepdims=True))[..., None]
    ends = [np.where(known[..., None], x, 0) for x in (shapes, onto)]
    middle, centre = (np.sum(weights * x, axis=-2, keepdims=True) for x in ends)
    own, other = np.sqrt(weights) * (ends[0] - middle), np.sqrt(weights) * (ends[1] - centre)
    size, wanted = (np.linalg.norm(x, axis=(-2, -1), keepdims=True) for x in (own, other))
    products = own.mT @ other / (size * wanted)
    rotation = Alignment().rotations(products)
    if mirrors:
        free = Alignment(reflect=True).rotations(products)
        plain, mirrored = (
            np.sqrt(np.maximum(2 - 2 * np.sum(x * products, axis=(-2, -1), keepdims=True), 0))
            for x in (rotation, free)
        )
        rotation = np.where(fits_far_better(mirrored, plain), free, rotation)
    return Similarity(rotation, wanted / size, centre - wanted / size * middle @ rotation)


def fits_far_better(mirrored: Any, plain: Any) -> Any:
    """Of two distances in radii. The margin keeps digitising noise from deciding."""
    return 2 * mirrored + 0.02 < plain


def pose_directions(shape: np.ndarray, size: bool = True, at: np.ndarray | None = None) -> Any:
    """The moves of `(points, d)` that only shift, turn or resize it: `(moves, points, d)`.

    They are orthonormal. With `at`, they are the same fields of space at those points.
    """
    d, centre = shape.shape[1], shape.mean(axis=0)
    turns = [np.outer(a, b) - np.outer(b, a) for a, b in itertools.combinations(np.eye(d), 2)]

    def fields(points: np.ndarray) -> np.ndarray:
        standard = (points - centre) / (radius(shape) or 1)
        shifts = [np.broadcast_to(axis, points.shape) for axis in np.eye(d)]
        return np.array([*shifts, *(standard @ turn for turn in turns + [np.eye(d)] * size)])

    axes, spread, _ = np.linalg.svd(fields(shape).reshape(-1, shape.size), full_matrices=False)
    # Points on a line in space have no turn about that line.
    kept = spread > 1e-9 * spread[0]
    return np.tensordot((axes[:, kept] / spread[kept]).T, fields(shape if at is None else at), 1)


def shape_directions(shape: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span the flattened moves of `(points, d)` which change its shape."""
    pose = pose_directions(shape).reshape(-1, shape.size)
    return np.linalg.svd(pose)[2][len(pose) :]
