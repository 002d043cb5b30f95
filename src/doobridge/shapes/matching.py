"""Which place on one curve goes with which on another, by elastic matching."""

from dataclasses import dataclass
from typing import Self, final

import numpy as np

from doobridge.numerics.geometry import radius
from doobridge.shapes.curves import Curve

_POINTS, _AVERAGED = 256, 8
# Steps along the two curves, so one may run up to five times as fast as the other.
_MOVES = ((1, 1), (1, 2), (2, 1), (2, 3), (3, 2), (1, 3), (3, 1), (1, 5), (5, 1))
# The price of unequal edges, in turn or length, beside that of the squared gap in radii.
_ELASTICITY = 0.05


@final
@dataclass(frozen=True, eq=False)
class Matching:
    """Rising places on the start and on the target, once round or from end to end."""

    start: np.ndarray
    target: np.ndarray
    closed: bool

    def forward(self, places: np.ndarray) -> np.ndarray:
        return self._carry(places, self.start, self.target)

    def backward(self, places: np.ndarray) -> np.ndarray:
        return self._carry(places, self.target, self.start)

    def _carry(self, places: np.ndarray, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        if not self.closed:
            return np.interp(places, old, new)
        return np.interp((places - old[0]) % 1 + old[0], old, new) % 1

    def smoothed(self, width: float) -> Self:
        """Without the steps of the grid on which it was found."""
        middle = (self.start + self.target) / 2
        even = np.linspace(middle[0], middle[-1], 4 * _POINTS + 1)
        lead = np.interp(even, middle, (self.start - self.target) / 2)
        lead = lead[:-1] if self.closed else np.append(lead, -lead[-2:0:-1])
        frequencies = np.fft.rfftfreq(len(lead), even[1] - even[0])
        damping = np.exp(-((2 * np.pi * frequencies * width) ** 2) / 2)
        lead = np.resize(np.fft.irfft(np.fft.rfft(lead) * damping, len(lead)), len(even))
        return type(self)(even + lead, even - lead, self.closed)


def match(start: Curve, target: Curve, own: np.ndarray, other: np.ndarray) -> Matching:
    """For curves that are aligned and run the same way; `own` and `other` are a first guess."""
    for _ in range(3 if start.closed else 1):
        # A closed curve is cut open at a matched pair, a new one each time.
        cut = int(0.382 * len(own))
        places = [
            first[cut] * start.closed + np.linspace(0, 1, _POINTS + 1) for first in (own, other)
        ]
        a, b = _sampled(start, places[0]), _sampled(target, places[1])
        rows, columns = _cheapest_path(*((x - a.mean(axis=0)) / radius(a) for x in (a, b)))
        own, other = places[0][rows], places[1][columns]
    return Matching(own, other, start.closed).smoothed(2 / _POINTS)


def _sampled(curve: Curve, places: np.ndarray) -> np.ndarray:
    """The mean around each place, so that finer detail does not alias."""
    around = np.linspace(-0.5, 0.5, _AVERAGED) * (places[1] - places[0])
    return curve.at(places[:, None] + around).mean(axis=1)


def _cheapest_path(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Dynamic programming from the first pair of points to the last."""
    count, reach = len(a), max(map(max, _MOVES))
    gaps = _squares(a, b)
    costs = np.full((len(_MOVES), count, count), np.inf)
    for move, (i, j) in enumerate(_MOVES):
        # Edges over the root of their length, so that the sum does not depend on the steps.
        edges = [x[k:] - x[:-k] for x, k in ((a, i), (b, j))]
        roots = [e / np.sqrt(np.linalg.norm(e, axis=1, keepdims=True) + 1e-12) for e in edges]
        gap = (gaps[i:, j:] + gaps[:-i, :-j]) * (i + j) / (4 * count)
        costs[move, i:, j:] = gap + _ELASTICITY / (2 * np.pi) * _squares(*roots)

    total = np.full((count + reach, count + reach), np.inf)
    total[reach, reach] = 0
    best = np.zeros((count, count), int)
    back_rows, back_columns = (reach - np.array(_MOVES).T)[..., None]
    back_columns = back_columns + np.arange(count)
    for row in range(1, count):
        options = total[row + back_rows, back_columns] + costs[:, row]
        best[row], total[reach + row, reach:] = options.argmin(axis=0), options.min(axis=0)

    path = [np.array([count - 1, count - 1])]
    while path[-1].any():
        path.append(path[-1] - _MOVES[best[tuple(path[-1])]])
    return np.array(path[::-1]).T


def _squares(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.sum(a**2, axis=1)[:, None] + np.sum(b**2, axis=1) - 2 * a @ b.T
