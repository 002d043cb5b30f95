"""Shapes that are known only up to position, rotation and size.

Each is represented by its one similar copy `y` in the plane `Tᵀ (y - M) = 0`, where `M` is a
reference shape and the columns of `T` are the directions in which similarities move `M`. These are
Procrustes tangent coordinates, by central projection.
"""

from itertools import combinations

import numpy as np
from jaxtyping import Float

from doobridge.errors import InputError
from doobridge.shapes.alignment import Alignment

# Generalised Procrustes analysis converges linearly, at a rate of the shapes' squared distance.
_ROUNDS, _SETTLED = 50, 1e-13


def freedoms(d: int) -> int:
    """The number of shifts, rotations and scalings in `d` dimensions."""
    return d + d * (d - 1) // 2 + 1


def turns(shape: Float[np.ndarray, "points d"]) -> Float[np.ndarray, "points d k"]:
    """The directions in which scaling and each rotation about the origin move `shape`."""
    columns = [shape]
    for i, j in combinations(range(shape.shape[1]), 2):
        columns.append(np.zeros_like(shape))
        columns[-1][:, i], columns[-1][:, j] = -shape[:, j], shape[:, i]
    return np.stack(columns, axis=2)


def tangents(shape: Float[np.ndarray, "points d"]) -> Float[np.ndarray, "values freedoms"]:
    """The directions in which shifts, scaling and rotations move `shape`."""
    points, d = shape.shape
    shifts = np.broadcast_to(np.eye(d), (points, d, d))
    return np.concatenate([shifts, turns(shape - shape.mean(axis=0))], 2).reshape(shape.size, -1)


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of the columns' span, with a column of zeros for each that adds nothing."""
    sizes = np.linalg.norm(columns, axis=0)
    axes, spread, _ = np.linalg.svd(columns / np.where(sizes > 0, sizes, 1), full_matrices=False)
    return axes * (spread > 1e-9)


def posed(
    shapes: Float[np.ndarray, "... points d"], reference: Float[np.ndarray, "points d"]
) -> Float[np.ndarray, "... points d"]:
    """Each shape's copy in the plane at `reference`, by the points that both have."""
    return _posed_and_scales(shapes, reference)[0]


def mean_shape(shapes: Float[np.ndarray, "n points d"]) -> Float[np.ndarray, "points d"]:
    """The Procrustes mean, at the shapes' mean position, orientation and size."""
    mean = shapes[np.isnan(shapes).sum(axis=(1, 2)).argmin()]
    for _ in range(_ROUNDS):
        before, mean = mean, np.nanmean(posed(shapes, mean), axis=0)
        if np.abs(mean - before).max() <= _SETTLED * np.ptp(mean):
            break
    copies, scales = _posed_and_scales(shapes, mean)
    mean = mean - mean.mean(axis=0)
    raw, copies = (np.nan_to_num(x - np.nanmean(x, 1, keepdims=True)) for x in (shapes, copies))
    rotation = Alignment().rotations(np.einsum("npi,npj->ij", copies, raw * scales))
    mean = mean @ rotation * np.mean(1 / scales)
    return mean + np.nanmean(shapes - mean, axis=(0, 1))


def _posed_and_scales(shapes: np.ndarray, reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shared = np.isfinite(shapes + reference).all(axis=-1, keepdims=True)
    count, d = shared.sum(axis=-2, keepdims=True), reference.shape[1]
    if count.min() < max(d, 2):
        raise InputError(
            f"aligned=True needs {max(d, 2)} whole points of each shape, but one has {count.min()}"
        )
    middle, centre = (
        np.where(shared, x, 0).sum(axis=-2, keepdims=True) / count for x in (shapes, reference)
    )
    own, other = np.where(shared, shapes - middle, 0), np.where(shared, reference - centre, 0)
    products = own.mT @ other
    rotations = Alignment().rotations(products)
    overlap = np.sum(products * rotations, axis=(-2, -1), keepdims=True)
    if not np.all(overlap > 0):
        raise InputError("aligned=True cannot superimpose a shape whose points all coincide")
    scales = np.sum(other**2, axis=(-2, -1), keepdims=True) / overlap
    return centre + scales * (shapes - middle) @ rotations, scales
