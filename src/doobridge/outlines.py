"""The geometry of outlines, in NumPy and Shapely."""

from typing import Any

import numpy as np

from doobridge.errors import InputError

_MOST_LOOPS = 32


def radius(shape: np.ndarray) -> float:
    """The root mean square distance of `(points, d)` from their centroid."""
    return float(np.sqrt(shape.var(axis=0).sum()))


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


def untangle(paths: np.ndarray, largest: float) -> int:
    """Straighten, in place, the loops smaller than `largest` in `(n, times, points, 2)` outlines.

    Returns the number of outlines that changed.
    """
    return sum(_straighten(paths[j, i], largest) for j, i in np.argwhere(crosses_itself(paths)))


def _straighten(outline: np.ndarray, largest: float) -> bool:
    import shapely

    points, changed = len(outline), False
    for _ in range(_MOST_LOOPS):
        edges = shapely.linestrings(np.stack([outline, np.roll(outline, -1, axis=0)], axis=1))
        for one, other in shapely.STRtree(edges).query(edges, predicate="crosses").T:
            loop = (one + np.arange((other - one) % points + 2)) % points
            if len(loop) < points / 2 and np.ptp(outline[loop], axis=0).max() < largest:
                outline[loop] = np.linspace(outline[loop[0]], outline[loop[-1]], len(loop))
                changed = True
                break
        else:
            break
    return changed
