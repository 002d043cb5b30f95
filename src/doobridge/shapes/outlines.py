"""Closed outlines: their orientation, where they cross themselves, and mending that."""

from typing import Any

import numpy as np

from doobridge.errors import InputError

# The first width of the smoothing that undoes a crossing, in points, and its growth in each round.
_NARROWEST, _WIDENING = 0.9, 1.3


def signed_area(outline: np.ndarray) -> float:
    """Positive for an outline that runs anticlockwise, with y up."""
    x, y = (outline - outline.mean(axis=0)).T
    return float(x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def crosses_itself(outlines: Any) -> np.ndarray:
    """Whether each closed outline of `(..., points, 2)` crosses or touches itself."""
    import shapely

    outlines = np.asarray(outlines)
    if outlines.ndim < 2 or outlines.shape[-1] != 2 or outlines.shape[-2] < 3:
        raise InputError(f"outlines must have shape (..., 3 or more, 2), not {outlines.shape}")
    flat = outlines.reshape(-1, *outlines.shape[-2:])
    # A few at a time, as the geometries take several times the array's memory.
    parts = np.array_split(flat, 1 + len(flat) // 256)
    simple = np.concatenate([shapely.is_simple(shapely.linearrings(part)) for part in parts])
    return ~simple.reshape(outlines.shape[:-2])


def contacts(outline: np.ndarray) -> np.ndarray:
    """A mask of the points at the ends of edges that cross or touch another."""
    import shapely

    edges = shapely.linestrings(np.stack([outline, np.roll(outline, -1, axis=0)], axis=1))
    one, other = shapely.STRtree(edges).query(edges)
    apart = (other - one > 1) & (other - one < len(outline) - 1)
    one, other = one[apart], other[apart]
    meet = shapely.intersects(edges[one], edges[other])
    mask = np.zeros(len(outline), bool)
    mask[one[meet]] = mask[other[meet]] = True
    return mask | np.roll(mask, 1)


def untangled(outlines: np.ndarray, farthest: float) -> np.ndarray:
    """`(n, points, 2)`, smoothed where they meet themselves, ever more widely until they do not.

    One in which a point would have to move further than `farthest` stays as it is.
    """
    from scipy.ndimage import gaussian_filter1d, maximum_filter1d

    mended, width = outlines.copy(), _NARROWEST
    waiting = np.arange(len(outlines))
    while width < outlines.shape[1] and len(waiting := waiting[crosses_itself(mended[waiting])]):
        part = mended[waiting]
        touching = np.array([contacts(outline) for outline in part], float)
        near = maximum_filter1d(touching, 2 * round(width) + 1, mode="wrap")
        weight = gaussian_filter1d(near, width, mode="wrap", truncate=2)[..., None]
        part += weight * (gaussian_filter1d(part, width, axis=1, mode="wrap") - part)
        is_near = np.linalg.norm(part - outlines[waiting], axis=2).max(axis=1) <= farthest
        mended[waiting] = np.where(is_near[:, None, None], part, outlines[waiting])
        waiting, width = waiting[is_near], width * _WIDENING
    return mended
