"""Undo the crossings that the straight line makes in an outline's fine detail.

A flow never makes one. Detail far below its length, such as a tear in a wing or a cell's thin
spike, travels on a straight line instead, and its two sides can pass through each other.
"""

import numpy as np

from doobridge import outlines
from doobridge.bridge.learned import Bridge
from doobridge.domains import Circle
from doobridge.processes.threads import workers

# The move, in lengths of the flow, beyond which a crossing is no matter of fine detail.
_FINE_DETAIL = 0.5


def untangle(bridges: list[Bridge], targets: np.ndarray, values: np.ndarray) -> int:
    """Mend `values`, a path of each bridge to its target, in place. Returns how many changed."""
    domain, length = bridges[0].domain, bridges[0].process.smoothness_in_space()
    points, *_, d = targets.shape[1:]
    if length is None or not isinstance(domain, Circle) or d != 2 or points < 3:
        return 0
    crosses = {bridge: outlines.crosses_itself(bridge.on((points,)).start) for bridge in {*bridges}}

    def mend(rows: np.ndarray) -> int:
        rows = rows[~(outlines.crosses_itself(targets[rows]) | [crosses[bridges[k]] for k in rows])]
        before = values[rows].reshape(-1, points, d)
        after = outlines.untangled(before, _FINE_DETAIL * length)
        values[rows] = after.reshape(len(rows), *values.shape[1:])
        return int(np.any(after != before, axis=(1, 2)).sum())

    chunks = np.array_split(np.arange(len(values)), min(len(values), 2 + values.size // 2**19))
    with workers(2) as pool:
        return sum(pool.map(mend, chunks))
