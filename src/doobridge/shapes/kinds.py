"""Tell closed outlines, open curves and landmarks apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.geometry import radius
from doobridge.validation import arguments

# Sets of landmarks often go round an outline. With fewer points than the first of these, each is
# taken to have been placed on purpose; below the second, only regular steps show a curve.
_LEAST_TRACED, _LEAST_DENSE = 16, 64
# Steps are equal if they vary by less than the first share of their length, and smooth if their
# second differences are below the second. Those of landmarks are near 0.4 and 1.
_EQUAL, _SMOOTH = 0.08, 0.35
# Equal steps along a wiggly curve have chords that fall short, and none much above the median.
_LONGEST = 1.25
_VOTERS = 50


class Kind(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    LANDMARKS = "landmarks"

    @property
    def plural(self) -> str:
        return {"closed": "closed outlines", "open": "open curves"}.get(self, "landmarks")

    @property
    def domain(self) -> str:
        return {"closed": "circle", "open": "interval"}.get(self, "points")

    @classmethod
    def named(cls, name: str) -> "Kind":
        if str(name).lower() not in list(cls):
            raise InputError(f"kind must be one of {', '.join(cls)}, not {name!r}")
        return cls(name.lower())


def kind_of(shape: Any) -> Kind:
    """Landmarks, unless there is good evidence of a curve, which is closed if its ends meet.

    The evidence is short steps that are also many, equal, smooth, or a chain of pixels.
    """
    shape = arguments.real_array("shape", shape)
    if shape.ndim != 2:
        raise InputError(f"a shape must be (points, d), not {shape.shape}")
    is_curve = shape.shape[1] == 1 or len(shape) >= _LEAST_DENSE or _is_regular(shape)
    return _traced_kind(shape) if is_curve else Kind.LANDMARKS


def _is_regular(shape: np.ndarray) -> bool:
    steps, jerks = (np.linalg.norm(np.diff(shape, n, axis=0), axis=1) for n in (1, 3))
    steps, jerks = steps[steps > 0], jerks[np.isfinite(jerks)]
    if len(steps) < _LEAST_TRACED - 1 or not len(jerks):
        return False
    # A few steps may cut corners or cross a gap.
    uneven, rough = np.quantile(np.abs(steps - (usual := np.median(steps))), 0.75), np.median(jerks)
    is_pixels = _is_pixel_ring(shape[np.isfinite(shape).all(axis=1)])
    is_equal = uneven < _EQUAL * usual or steps.max() < _LONGEST * usual
    return bool(is_equal or rough < _SMOOTH * usual or is_pixels)


def _traced_kind(shape: np.ndarray) -> Kind:
    """By the length of its steps alone."""
    present = np.isfinite(shape).all(axis=1)
    steps = np.linalg.norm(np.diff(shape, axis=0), axis=1)
    steps = steps[steps > 0]
    if shape.shape[1] == 1:
        return Kind.OPEN
    if len(steps) < _LEAST_TRACED - 1:
        return Kind.LANDMARKS
    size, usual = radius(shape[present]), np.median(steps)
    # A pixel tracing leaves out the points along a straight side, which is then one long step.
    is_pixels = _is_pixel_ring(shape[present])
    if usual > 0.7 * size or (steps.max() > max(0.6 * size, 2.5 * usual) and not is_pixels):
        return Kind.LANDMARKS
    # Missing points at either end widen the gap.
    lost = np.argmax(present) + np.argmax(present[::-1])
    gap = np.linalg.norm(shape[present][-1] - shape[present][0])
    widest = max(1.6 * steps.max(), 0.15 * size, 0.45 * steps.sum() * is_pixels)
    return Kind.CLOSED if gap <= widest + lost * usual else Kind.OPEN


def _is_pixel_ring(shape: np.ndarray) -> bool:
    """Whether every step, the closing one too, runs along an axis or a diagonal."""
    least, most = np.sort(np.abs(shape - np.roll(shape, 1, axis=0)), axis=1).T[[0, -1]]
    return bool(np.all((least == 0) | np.isclose(least, most, atol=0)))


def common_kind(shapes: Sequence[np.ndarray]) -> Kind:
    """What most of the shapes look like. Sets of landmarks would mostly have one length."""
    voters = [shape for shape in shapes[:: len(shapes) // _VOTERS + 1] if len(shape)]
    usual = max(Counter(map(len, voters)).values(), default=0)
    lengths = list(map(len, voters))
    # Two sets of landmarks may differ by one that was forgotten.
    is_ragged = 2 * usual <= len(voters) and np.ptp(lengths or [0]) > 1
    votes = Counter(map(_traced_kind if is_ragged else kind_of, voters))
    if 2 * usual <= len(voters) and len(votes) > 1:
        del votes[Kind.LANDMARKS]
    order = (Kind.LANDMARKS, Kind.CLOSED, Kind.OPEN)
    return max(order, key=votes.__getitem__)


def kind_with_parts(shapes: Sequence[np.ndarray], parts: Iterable[dict[str, slice]]) -> Kind:
    """Several parts together are landmarks. Outlines are often stored as landmarks, too."""
    names = Counter(tuple(own) for own in parts if own).most_common(1)
    usual = " ".join(name.split()[0] for name in names[0][0]) if names else "landmarks"
    if usual == "outline":
        return Kind.CLOSED
    if usual == "curve":
        return Kind.CLOSED if common_kind(shapes) is Kind.CLOSED else Kind.OPEN
    return common_kind(shapes) if usual == "landmarks" else Kind.LANDMARKS
