"""Undo the loops that the straight line makes where an edge of an outline turns round.

A flow never makes a loop. Detail far below its length, such as a tear in a wing, travels on a
straight line instead, which takes a reversed edge through a point.
"""

import numpy as np

from doobridge import outlines
from doobridge.bridge.learned import Bridge
from doobridge.domains import Circle

# The size, in lengths of a flow, below which a loop cannot be the flow's own doing.
_FINE_DETAIL = 0.25


def untangle(bridge: Bridge, targets: np.ndarray, values: np.ndarray) -> int:
    """Mend `values`, the bridges to `targets`, in place. Returns how many outlines changed."""
    length = bridge.process.smoothness_in_space()
    if length is None or not isinstance(bridge.domain, Circle) or targets.shape[-1] != 2:
        return 0
    start = bridge.domain.interpolate(bridge.start, targets.shape[1:-1])
    if len(start) < 3 or outlines.crosses_itself(start):
        return 0
    edges = np.roll(start, 1, axis=0) - start
    return sum(
        outlines.untangle(path[None], _FINE_DETAIL * length)
        for path, target in zip(values, targets, strict=True)
        if np.any(np.sum(edges * (np.roll(target, 1, axis=0) - target), axis=1) < 0)
        and not outlines.crosses_itself(target)
    )
