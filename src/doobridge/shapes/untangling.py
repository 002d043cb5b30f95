"""Undo the crossings that the straight line makes in an outline's fine detail.

A flow never makes one. Detail far below its length, such as a tear in a wing or a cell's thin
spike, travels on a straight line instead, and its two sides can pass through each other.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from doobridge.shapes import outlines


def untangle(
    start: np.ndarray, targets: np.ndarray, routes: np.ndarray, values: np.ndarray, farthest: float
) -> tuple[int, np.ndarray]:
    """Mend in place `values`, `(n, times, points, 2)`: closed outlines on paths to
    `targets[routes]`.

    No point moves further than `farthest`, and a crossing that an end has is left. Returns how many
    outlines changed, and which paths still cross themselves.
    """
    crossing = np.zeros(len(values), bool)

    def mend(rows: slice) -> int:
        own = values[rows]
        crossed, changed = outlines.crosses_itself(own), 0
        if crossed.any() and not outlines.crosses_itself(start):
            curable = crossed & ~outlines.crosses_itself(targets[routes[rows]])[:, None]
            before = own[curable]
            own[curable] = after = outlines.untangled(before, farthest)
            crossed[curable] = unchanged = np.all(after == before, axis=(1, 2))
            changed = int(np.sum(~unchanged))
        crossing[rows] = crossed.any(axis=1)
        return changed

    size = max(min(2**19 // values[0].size, len(values) // 2), 1)
    with ThreadPoolExecutor(os.cpu_count() or 1) as pool:
        parts = pool.map(mend, [slice(k, k + size) for k in range(0, len(values), size)])
        return sum(parts), crossing
