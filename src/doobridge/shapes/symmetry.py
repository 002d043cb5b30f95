"""Bilateral symmetry of a sample of shapes, found without being told which points are pairs."""

import itertools
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from doobridge.numerics.formulas import spaced
from doobridge.numerics.geometry import radius
from doobridge.shapes.alignment import onto_each

# In radii, how far the mean may lie from its mirror image. Skulls with sliding points reach 0.05.
_MISMATCH = 0.1
# The asymmetric share of the variance is a half where the two sides vary independently.
_MOST_ASYMMETRY = 0.35
# Enough points to place a plane, and enough rounds for it to settle from a nearby guess.
_POINTS, _ROUNDS = 1000, 6


@final
@dataclass(frozen=True, eq=False)
class Mirror:
    """The plane through `point` across `normal`. Point `i` faces point `pairs[i]`."""

    normal: np.ndarray
    point: np.ndarray
    pairs: np.ndarray

    @property
    def reflection(self) -> np.ndarray:
        return np.eye(len(self.normal)) - 2 * np.outer(self.normal, self.normal)

    def __call__(self, shapes: np.ndarray) -> np.ndarray:
        """The mirror images of `(..., points, d)` shapes, with left and right relabelled."""
        return self.of_moves(shapes - self.point) + self.point

    def of_moves(self, moves: np.ndarray) -> np.ndarray:
        return moves[..., self.pairs, :] @ self.reflection

    def asymmetry(self, shapes: np.ndarray) -> float:
        """The share of the variance of a stack that is antisymmetric."""
        moves = shapes - shapes.mean(axis=0)
        return float(np.sum((moves - self.of_moves(moves)) ** 2) / 4 / (np.sum(moves**2) or 1))


def find_mirror(shapes: np.ndarray) -> Mirror | None:
    """The plane about which both the mean and the variation of aligned shapes are symmetric.

    `shapes` is `(specimens, points, d)`. Of several, it is the one with the least asymmetry.
    """
    from scipy.spatial import KDTree

    mean = shapes.mean(axis=0)
    tree, axes = KDTree(mean), np.linalg.eigh(np.cov(mean.T))[1].T
    # A symmetric shape's plane lies across a principal axis, unless two axes are equally long.
    angles = np.pi * np.array([1, 2, 3, 5, 6, 7]) / 8
    between = [
        np.cos(angle) * one + np.sin(angle) * other
        for one, other in itertools.combinations(axes, 2)
        for angle in angles
    ]
    found = []
    for normal in [*axes, *between]:
        mirror = _settled(mean, tree, normal)
        mismatch = np.sqrt(np.mean(np.sum((mirror(mean) - mean) ** 2, axis=1))) / radius(mean)
        # A flat shape in space is its own image in its plane, which pairs nothing.
        pairs_sides = np.std(mean @ mirror.normal) > _MISMATCH * radius(mean)
        if mismatch < _MISMATCH and pairs_sides:
            found.append((mismatch, mirror))
    distinct = {mirror.pairs.tobytes(): mirror for _, mirror in found}.values()
    symmetric = [mirror for mirror in distinct if mirror.asymmetry(shapes) < _MOST_ASYMMETRY]
    return min(symmetric, key=lambda mirror: _distance(shapes, mirror(shapes)), default=None)


def _settled(mean: np.ndarray, tree: Any, normal: np.ndarray) -> Mirror:
    """Iterated closest points: pair each point with that nearest its image, and refit the plane."""
    point, some = mean.mean(axis=0), mean[spaced(len(mean), _POINTS)]

    def facing(points: np.ndarray) -> np.ndarray:
        return tree.query(points - 2 * np.outer((points - point) @ normal, normal))[1]

    for _ in range(_ROUNDS):
        others = mean[facing(some)]
        point = (some + others).mean(axis=0) / 2
        products = (some - point).T @ (others - point)
        normal = np.linalg.eigh(products + products.T)[1][:, 0]
    return Mirror(normal, point, facing(mean))


def _distance(shapes: np.ndarray, others: np.ndarray) -> float:
    return float(np.sum((onto_each(others, shapes)(others) - shapes) ** 2))
