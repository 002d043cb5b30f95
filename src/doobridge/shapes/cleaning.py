"""Mend what digitising leaves in a curve."""

import numpy as np

from doobridge.numerics.geometry import radius
from doobridge.shapes import outlines
from doobridge.shapes.curves import Curve

# In radii: the distance at which points coincide, and the furthest that a repair may move one.
_COINCIDENT, _LARGEST_REPAIR = 1e-7, 0.1
# Outwards first: a tracing through the centres of pixels touches itself where they are one wide.
_NUDGES = (0.25, 0.25, -0.25, 0.25, -0.25, 0.5, -0.5)


def repeats(curve: np.ndarray, closed: bool) -> np.ndarray:
    """A mask of the points that lie on the one before, or that close the curve on its first."""
    near = _COINCIDENT * radius(curve[np.isfinite(curve).all(axis=1)])
    mask = np.append(False, np.linalg.norm(np.diff(curve, axis=0), axis=1) <= near)
    last = np.flatnonzero(~mask)[-1]
    mask[last] = closed and last > 0 and np.linalg.norm(curve[last] - curve[0]) <= near
    return mask


def repaired(outline: np.ndarray) -> np.ndarray | None:
    """The same points, moved so that the outline no longer meets itself, if a little will do."""
    sides = Curve(outline, closed=True).sides
    edges = (np.roll(outline, -1, axis=0) - outline) / np.maximum(sides, 1e-300)[:, None]
    along = (edges + np.roll(edges, 1, axis=0)) / 2
    outwards = np.sign(outlines.signed_area(outline)) * along[:, ::-1] * [1, -1]
    limit = _LARGEST_REPAIR * radius(outline)
    pixel = min(np.quantile(sides, 0.25), limit)

    mended, touching = outline, outlines.contacts(outline)
    for nudge in _NUDGES:
        trial = mended + nudge * pixel * outwards * touching[:, None]
        if touching.any() and (left := outlines.contacts(trial)).sum() < touching.sum():
            mended, touching = trial, left
    if touching.any():
        mended = outlines.untangled(mended[None], limit)[0]
    return None if outlines.crosses_itself(mended) else mended
