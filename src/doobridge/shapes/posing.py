"""Align two curves by their geometry alone, whatever points they were digitised with."""

from typing import Any, NamedTuple

import numpy as np

from doobridge.numerics.geometry import radius
from doobridge.shapes.alignment import Alignment, Similarity
from doobridge.shapes.curves import Curve
from doobridge.shapes.ordering import orders

# The points at which curves are compared, and the width in those points of what is fine detail.
_POINTS, _DETAIL = 2048, 16


class Pose(NamedTuple):
    """`own` and `other` are places on the start and on the target, run backwards if `reverse`."""

    move: Similarity
    reverse: bool
    own: np.ndarray
    other: np.ndarray


def pose(start: Curve, target: Curve, alignment: Alignment, near: Similarity | None = None) -> Pose:
    """Procrustes alignment of points at equal steps, in the best order or that nearest `near`."""
    own, other = _steady_places(start), _steady_places(target)
    first, last = start.at(own), target.at(other)
    poses = []
    for order in orders(first, last, start.closed, alignment)[1][: 1 if near is None else 16]:
        rows = order.indices(_POINTS)
        poses.append(Pose(alignment.fit(last[rows], first), order.reverse, own, other[rows]))
    return min(
        poses, key=lambda found: 0 if near is None else radius(found.move(last) - near(last))
    )


def _steady_places(curve: Curve) -> np.ndarray:
    """At equal steps along the curve without its fine detail, whose length depends on pixels."""
    places = np.linspace(0, 1, _POINTS, endpoint=not curve.closed)
    even, offsets = places, np.arange(-3 * _DETAIL, 3 * _DETAIL + 1)
    kernel = np.exp(-((offsets / _DETAIL) ** 2) / 2)
    how: Any = {"mode": "wrap"} if curve.closed else {"mode": "reflect", "reflect_type": "odd"}
    for _ in range(2):
        padded = np.pad(curve.at(places), [(3 * _DETAIL,) * 2, (0, 0)], **how)
        smooth = np.transpose([np.convolve(column, kernel, "valid") for column in padded.T])
        places = np.interp(
            even, np.append(Curve(smooth, curve.closed).places, 1), np.append(places, 1)
        )
    return places
