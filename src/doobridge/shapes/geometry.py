"""Measures of outlines."""

from typing import Any

import numpy as np

from doobridge.errors import InputError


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
