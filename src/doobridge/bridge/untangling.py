"""Undo the crossings that the straight line makes in an outline's fine detail.

A flow never makes one. Detail far below its length, such as a tear in a wing or a cell's thin
spike, travels on a straight line instead, and its two sides can pass through each other.
"""

import os

import numpy as np

from doobridge.bridge.learned import Bridge
from doobridge.domains import Circle
from doobridge.runtime.devices import workers
from doobridge.shapes import outlines

# The move, in lengths of the flow, beyond which a crossing is no matter of fine detail.
_FINE_DETAIL = 0.5


def untangle(
    bridge: Bridge, targets: np.ndarray, routes: np.ndarray, values: np.ndarray
) -> tuple[int, np.ndarray] | None:
    """Mend `values`, the paths to `targets[routes]`, in place, if they are outlines under a flow.

    Returns how many outlines changed, and which paths still cross themselves.
    """
    length, (points, *_, d) = bridge.process.smoothness_in_space(), targets.shape[1:]
    if length is None or not isinstance(bridge.domain, Circle) or d != 2 or points < 3:
        return None
    crossing, start = np.zeros(len(values), bool), bridge.on((points,)).start

    def mend(rows: slice) -> int:
        own = values[rows]
        crossed, changed = outlines.crosses_itself(own), 0
        if crossed.any() and not outlines.crosses_itself(start):
            curable = crossed & ~outlines.crosses_itself(targets[routes[rows]])[:, None]
            before = own[curable]
            own[curable] = after = outlines.untangled(before, _FINE_DETAIL * length)
            crossed[curable] = unchanged = np.all(after == before, axis=(1, 2))
            changed = int(np.sum(~unchanged))
        crossing[rows] = crossed.any(axis=1)
        return changed

    size = max(min(2**19 // values[0].size, len(values) // 2), 1)
    with workers(os.cpu_count() or 1) as pool:
        parts = pool.map(mend, [slice(k, k + size) for k in range(0, len(values), size)])
        return sum(parts), crossing
