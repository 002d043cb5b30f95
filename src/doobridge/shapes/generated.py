"""Outlines made from a formula, for the demo and the tests."""

import numpy as np

# The direction, reach and width in radians of one side's lobes.
_FOREWING, _HINDWING, _TAIL = (0.62, 0.95, 0.36), (-0.72, 0.6, 0.42), (-1.02, 0.3, 0.09)


def butterfly(points: int = 400, span: float = 1.0, tail: float = 1.0) -> np.ndarray:
    """A closed outline `(points, 2)`; `span` widens the forewings and `tail` the tails."""
    angle = np.linspace(0, 2 * np.pi, 20 * points + 1)
    side = np.arctan2(np.sin(angle), np.abs(np.cos(angle)))
    lobes = (_FOREWING, _HINDWING, _TAIL)
    reach = 0.2 + np.sum([r * np.exp(-(((side - a) / w) ** 2) / 1.4) for a, r, w in lobes], 0)
    dense = reach[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    along = np.append(0, np.cumsum(np.linalg.norm(np.diff(dense, axis=0), axis=1)))
    even = np.linspace(0, along[-1], points, endpoint=False)
    x, y = (np.interp(even, along, coordinate) for coordinate in dense.T)
    upper, lower = 1 / (1 + np.exp(-5 * y)), np.maximum(-y, 0) ** 2
    return np.stack([x * (1 + (span - 1) * upper), y - (tail - 1) * lower], axis=1)
