"""Procrustes alignment."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.curves import Curve
from doobridge.shapes.kinds import Kind
from doobridge.validation import arguments


@dataclass(frozen=True, eq=False)
class Similarity:
    """The map `points -> scale * points @ rotation + shift`."""

    rotation: np.ndarray
    scale: float
    shift: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.scale * points @ self.rotation + self.shift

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
