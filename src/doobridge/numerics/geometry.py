"""The size of a set of points, and an even choice among them."""

import numpy as np


def radius(shape: np.ndarray) -> float:
    """The root mean square distance of `(points, d)` from their centroid."""
    return float(np.sqrt(shape.var(axis=0).sum()))


def farthest_first(points: np.ndarray, count: int) -> np.ndarray:
    """That many indices, each of the point farthest from those before."""
    centred = points - points.mean(axis=0)
    standard = centred / (radius(points) or 1)
    order, gaps = [], np.linalg.norm(standard, axis=1) + 1e9
    axes = standard.T.copy()  # several times faster than rows of two or three
    for _ in range(count):
        order.append(int(gaps.argmax()))
        np.minimum(gaps, np.sqrt(sum((x - x[order[-1]]) ** 2 for x in axes)), out=gaps)
        gaps[order[-1]] = -1
    return np.array(order)
