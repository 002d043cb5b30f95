"""Tell closed outlines, open curves and landmarks apart."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.geometry import radius
from doobridge.validation import arguments

# With fewer points than this, each is taken to have been placed on purpose.
_LEAST_TRACED, _VOTERS = 12, 50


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
    """A curve is traced in short steps, and is closed if its ends meet. The rest are landmarks."""
    shape = arguments.real_array("shape", shape)
    if shape.ndim != 2:
        raise InputError(f"a shape must be (points, d), not {shape.shape}")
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
    votes = Counter(map(kind_of, voters))
    usual = max(Counter(map(len, voters)).values(), default=0)
    if 2 * usual <= len(voters) and len(votes) > 1:
        del votes[Kind.LANDMARKS]
    order = (Kind.LANDMARKS, Kind.CLOSED, Kind.OPEN)
    return max(order, key=votes.__getitem__)


def kind_with_parts(shapes: Sequence[np.ndarray], parts: Iterable[dict[str, slice]]) -> Kind:
    """Several parts together are landmarks. Outlines are often stored as landmarks, too."""
    names = Counter(tuple(own) for own in parts if own).most_common(1)
    usual = " ".join(names[0][0]) if names else "landmarks"
    if usual == "outline 1":
        return Kind.CLOSED
    if usual == "curve 1":
        return Kind.CLOSED if common_kind(shapes) is Kind.CLOSED else Kind.OPEN
    return common_kind(shapes) if usual == "landmarks" else Kind.LANDMARKS
