"""Curves by their arc length."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np

from doobridge.errors import InputError
from doobridge.validation import arguments


@final
@dataclass(frozen=True, eq=False)
class Curve:
    """A polygon. A place on it is a share of its length, which wraps round if it is closed."""

    points: np.ndarray
    closed: bool

    @cached_property
    def _joined(self) -> np.ndarray:
        return np.vstack([self.points, self.points[:1]]) if self.closed else self.points

    @cached_property
    def sides(self) -> np.ndarray:
        return np.linalg.norm(np.diff(self._joined, axis=0), axis=1)

    @cached_property
    def _knots(self) -> np.ndarray:
        return (along := np.append(0, np.cumsum(self.sides))) / along[-1]

    @property
    def places(self) -> np.ndarray:
        return self._knots[: len(self.points)]

    def at(self, places: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """The curve at `places`, or else `values`, which has a row for each of its points."""
        rows = np.arange(len(self._knots)) % len(self.points)
        columns = (self.points if values is None else values)[rows].T
        places = places % 1 if self.closed else places
        return np.stack([np.interp(places, self._knots, column) for column in columns], axis=-1)

    def backwards(self, places: np.ndarray) -> tuple["Curve", np.ndarray]:
        """The curve run the other way, and the same places on that."""
        return Curve(self.points[::-1], self.closed), (self.places[-1] - places) % (
            1 if self.closed else 2
        )

    def even(self, count: int) -> np.ndarray:
        return self.at(np.linspace(0, 1, count, endpoint=not self.closed))

    def shares(self) -> np.ndarray:
        """The length that each point stands for. A side with a missing end has none."""
        halves = np.nan_to_num(self.sides) / 2
        halves = halves if self.closed else np.append(halves, 0)
        return halves + np.roll(halves, 1)


def resample(curve: Any, points: int, closed: bool = True) -> np.ndarray:
    """That many points, evenly spaced along a `(points, d)` outline or open curve."""
    curve = arguments.finite_array("curve", curve)
    if curve.ndim != 2 or not len(curve) or not np.ptp(curve, axis=0).any():
        raise InputError("a curve must be (points, d), with points that do not all coincide")
    return Curve(curve, closed).even(arguments.whole("points", points, least=2))


def filled(curve: np.ndarray, closed: bool) -> np.ndarray:
    """With its missing points on straight lines between their neighbours."""
    present, every = np.isfinite(curve).all(axis=1), np.arange(len(curve))
    if present.all():
        return curve
    period = len(curve) if closed else None
    columns = [np.interp(every, every[present], known, period=period) for known in curve[present].T]
    return np.where(present[:, None], curve, np.stack(columns, axis=1))
