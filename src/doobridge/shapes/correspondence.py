"""Two curves as arrays of points that correspond."""

from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.geometry import radius
from doobridge.shapes import outlines
from doobridge.shapes.alignment import Alignment, Similarity
from doobridge.shapes.curves import Curve, filled
from doobridge.shapes.kinds import Kind
from doobridge.shapes.matching import Matching, match
from doobridge.shapes.ordering import Order, orders
from doobridge.shapes.posing import pose

# Another order is clearly better if it leaves the first share of the distance, or the second and
# gains much. If matching then leaves the first share again, no order made the points correspond.
_FAR_BETTER, _BETTER, _MUCH = 0.45, 0.7, 0.1
# In radii: rounding error, how closely the target is followed, the longest side that is left, and
# how far the way in which a target was digitised may sway its alignment.
_ROUNDING, _TOLERANCE, _LONGEST_SIDE, _SWAY = 1e-4, 0.004, 0.15, 0.015


class Match(StrEnum):
    AUTO = "auto"
    INDEX = "index"
    ELASTIC = "elastic"


class Correspondence(NamedTuple):
    """`move` aligns `target`, and `own_points` picks the points that the start came with."""

    start: np.ndarray
    target: np.ndarray
    move: Similarity
    account: dict[str, Any]
    own_points: Any = slice(None)


def correspond(
    start: np.ndarray, target: np.ndarray, kind: Kind, alignment: Alignment, how: str, refine: bool
) -> Correspondence:
    """The start keeps all its points, and gains more if `refine`. The target may have gaps."""
    closed, is_equal = kind is Kind.CLOSED, len(start) == len(target)
    if how == "index" and not is_equal:
        raise InputError(
            f"to match by index the points must correspond, but the start has {len(start)} and "
            f"the target {len(target)}"
        )

    def by_index(target: np.ndarray, **account: Any) -> Correspondence:
        move = alignment.fit(target, start, kind)
        if how == "auto" and alignment.align and not np.isnan(target).any():
            # Points at equal angles, say, slide along the curve, and would turn it.
            steady = pose(Curve(start, closed), Curve(target, closed), alignment, move).move
            sway = np.linalg.norm(steady(target) - move(target), axis=1)
            move = steady if np.sqrt(np.mean(sway**2)) > _SWAY * radius(start) else move
        return Correspondence(start, target, move, {"by": "index", **account})

    if not is_equal or how == "elastic":
        return _matched(start, target, kind, alignment, refine)
    order = (
        better_order(start, filled(target, closed), closed, alignment) if how == "auto" else None
    )
    if order is None:
        return by_index(target)
    matched = _matched(start, target, kind, alignment, refine)
    own = matched.move(matched.target)[matched.own_points]
    distance = np.sqrt(np.nanmean(np.sum((own - start) ** 2, axis=1)))
    if distance + _TOLERANCE * radius(start) < _FAR_BETTER * order.distance:
        return matched
    indices = order.indices(len(target))
    return by_index(target[indices], reversed=order.reverse, first_point=int(indices[0]) + 1)


def better_order(
    onto: np.ndarray, curve: np.ndarray, closed: bool, alignment: Alignment
) -> Order | None:
    """Another direction or starting point, if one fits clearly better."""
    given, (best, *_) = orders(onto, curve, closed, alignment)
    size = radius(onto)
    share = _BETTER if given - best.distance > _MUCH * size else _FAR_BETTER
    return best if best.distance + _ROUNDING * size < share * given else None


def _matched(
    start: np.ndarray, target: np.ndarray, kind: Kind, alignment: Alignment, refine: bool
) -> Correspondence:
    closed, missing = kind is Kind.CLOSED, np.isnan(target).astype(float)
    first, last = Curve(start, closed), Curve(filled(target, closed), closed)
    move, reverse, own, other = pose(first, last, alignment)
    if reverse:
        (last, other), missing = last.backwards(other), missing[::-1]
    matching = match(first, Curve(move(last.points), closed), own, other)
    own, other = first.places, matching.forward(first.places)
    if refine:
        own, other = _refined(first, last, matching)
    ends = first.at(own), last.at(other)
    ends[0][own_points := np.isin(own, first.places)] = start
    if missing.any():
        ends[1][last.at(other, missing) > 1e-9] = np.nan
        move = alignment.fit(ends[1], ends[0], kind)
    return Correspondence(*ends, move, {"by": "elastic matching", "reversed": reverse}, own_points)


def _refined(start: Curve, target: Curve, matching: Matching) -> tuple[np.ndarray, np.ndarray]:
    """Matched places: the start's points, and as many more as the target's detail needs."""
    corners = matching.backward(target.places)
    size = radius(target.points)
    places = _divided(start.places, start, start.sides / radius(start.points))
    stretches = np.diff(matching.forward(np.append(places, 0) if start.closed else places)) % 1
    places = _divided(places, start, stretches * target.sides.sum() / size)
    while True:
        drawn = Curve(target.at(matching.forward(places)), start.closed)
        gaps, sides = _gaps(target.points, drawn, np.searchsorted(places, corners, "right") - 1)
        # The worst corner on each side, as in Douglas and Peucker's simplification.
        worst = np.zeros(len(places))
        np.maximum.at(worst, sides, gaps)
        wanted = (gaps == worst[sides]) & (gaps > _TOLERANCE * size)
        if not wanted.any() and start.closed and target.points.shape[1] == 2:
            wanted = outlines.contacts(drawn.points)[sides] & (gaps > 1e-9 * size)
        if len(more := np.union1d(places, corners[wanted])) == len(places):
            return places, matching.forward(places)
        places = more


def _gaps(points: np.ndarray, curve: Curve, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distance of each point from its own side of the curve."""
    sides = np.clip(sides, 0, len(curve.sides) - 1)
    tails = curve.points[sides]
    edges = curve.points[(sides + 1) % len(curve.points)] - tails
    along = np.sum((points - tails) * edges, axis=1) / np.maximum(np.sum(edges**2, axis=1), 1e-300)
    return np.linalg.norm(points - tails - np.clip(along, 0, 1)[:, None] * edges, axis=1), sides


def _divided(places: np.ndarray, curve: Curve, sides: np.ndarray) -> np.ndarray:
    """With points along the long sides, which a flow must be able to bend."""
    knots = np.append(places, 1) if curve.closed else places
    pieces = np.maximum(np.ceil(sides / _LONGEST_SIDE), 1).astype(int)
    parts = [np.linspace(knots[k], knots[k + 1], n, endpoint=False) for k, n in enumerate(pieces)]
    return np.concatenate([*parts, [] if curve.closed else [1.0]])
