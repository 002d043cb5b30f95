"""The bulk of the law, compared in normal scores, on which no path has much leverage.

An array of pairs is `(2, n, ...)`: the free paths, then the bridges to their ends. Right bridges
are exchangeable with their free paths, and every score treats the two alike. Each difference
within a pair is then symmetric about zero, whatever the process.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self, final

import numpy as np
from jaxtyping import Float
from scipy import special

from doobridge.numerics.formulas import ratio

# A value whose range is below this share of its component's largest only shows rounding.
_STILL = 1e-4
# Where the end all but fixes the state, what is left is compared on this scale, in deviations.
_LEAST_SURPRISE = 0.05
# A principal component with less than this share of the first one's variance is fine detail.
FAINT = 0.01
# The scans' sizes. Each comparison more costs power, and a rank test needs a dozen paths.
_DIRECTIONS, _QUANTILES, _BINS, _SMALLEST_BIN = 6, 16, 8, 12


class Differences(NamedTuple):
    """Mean differences of one kind, bridges less free paths, with their standard errors."""

    detail: str
    errors: np.ndarray
    standard_errors: np.ndarray

    @classmethod
    def of(cls, detail: str, pairs: Float[np.ndarray, "2 n ..."]) -> Self:
        gaps = (pairs[1] - pairs[0]).reshape(pairs.shape[1], -1)
        return cls(detail, gaps.mean(axis=0), gaps.std(axis=0, ddof=1) / np.sqrt(len(gaps)))

    @classmethod
    def unpaired(cls, detail: str, groups: Float[np.ndarray, "2 n ..."]) -> Self:
        """For a few pairs. The standard error is widened to give Student's t a normal law."""
        n = groups.shape[1]
        errors = np.mean(groups[1] - groups[0], axis=0).ravel()
        scatter = np.sqrt(groups.var(axis=1, ddof=1).sum(axis=0).ravel() / n)
        t = np.clip(np.abs(errors) / (scatter + 1e-6), 1, 12, dtype=float)
        return cls(detail, errors, scatter * t / -special.ndtri(special.stdtr(2 * n - 2, -t)))


def normal_scores(values: np.ndarray, random: np.random.Generator, axes: int = 1) -> np.ndarray:
    """`Φ⁻¹` of each value's rank along the first `axes` together. Ties are broken at random."""
    flat = values.reshape(np.prod(values.shape[:axes]), -1)
    shuffle = random.permutation(len(flat))
    order = shuffle[np.ascontiguousarray(flat[shuffle].T).argsort(axis=1)]
    table = special.ndtri((np.arange(len(flat)) + 0.5) / len(flat))
    scores = np.empty(order.shape, np.float32)
    np.put_along_axis(scores, order, table / table.std(), axis=1)
    return np.ascontiguousarray(scores.T).reshape(values.shape)


def _moving(free: Float[np.ndarray, "n points d"]) -> np.ndarray:
    ranges = np.ptp(free, axis=0)
    return ranges > _STILL * ranges.max(axis=0)


@final
@dataclass(frozen=True, eq=False)
class Ends:
    """The ends' scores, and a few directions: the values themselves, or principal components."""

    scores: Float[np.ndarray, "n points d"]
    axes: Float[np.ndarray, "values directions"]
    along: Float[np.ndarray, "n directions"]

    @classmethod
    def of(
        cls, ends: Float[np.ndarray, "n points d"], random: np.random.Generator, faint: float
    ) -> Self:
        scores = normal_scores(ends, random) * _moving(ends)
        flat = scores.reshape(len(ends), -1)
        axes = np.eye(flat.shape[1], dtype=np.float32)
        if flat.shape[1] > _DIRECTIONS:
            spectrum, axes = np.linalg.eigh(flat.T @ flat)
            axes = axes[:, spectrum >= faint * spectrum[-1]][:, -_DIRECTIONS:]
        return cls(scores, axes, normal_scores(flat @ axes, random))


@final
class Scores:
    """Pairs at one time. A surprise is what the end does not explain, by linear regression."""

    def __init__(
        self, pairs: Float[np.ndarray, "2 n points d"], ends: Ends, random: np.random.Generator
    ) -> None:
        self._ends, self._random = ends, random
        self._now = now = normal_scores(pairs, random, axes=2) * _moving(pairs[0])
        self._surprise = now - ends.scores * np.mean(now * ends.scores, axis=(0, 1))
        unit = np.sqrt(np.mean(self._surprise**2, axis=(0, 1)) + _LEAST_SURPRISE**2)
        self._scaled_surprise = np.clip(self._surprise / unit, -4, 4)

        self._along = along = normal_scores(
            now.reshape(2, -1, len(ends.axes)) @ ends.axes, random, 2
        )
        left = along - ends.along @ np.linalg.lstsq(ends.along, along.mean(axis=0), 1e-2)[0]
        left += _LEAST_SURPRISE * random.normal(size=left.shape[1:])
        self._surprise_along = normal_scores(left, random, axes=2)

    def averages(self) -> Iterator[tuple[str, Float[np.ndarray, "2 n"]]]:
        """Each statistic for every path, scaled so that 0.01 is one percent."""
        now, end = self._now, self._ends.scores
        size, spread = (np.mean(x**2, axis=(2, 3)) for x in (now, self._scaled_surprise))
        moving = size[0].mean()
        yield "size", ratio(size, moving)
        yield "pull", ratio(np.mean(now * end, axis=(2, 3)), moving)
        yield "spread", ratio(spread, max(spread[0].mean(), moving / 2))

        # Those are right for the auxiliary bridge by construction. These see the rest.
        extreme = ratio(np.abs(end) - np.abs(end).mean(axis=0), np.abs(end).std(axis=0))
        odd = {"shift": now, "bend": now * extreme, "lean": np.abs(self._surprise) * end}
        d = end.shape[-1]
        for name, values in odd.items():
            for axis in range(d if d <= 3 else 1):
                part = values[..., axis] if d <= 3 else values.mean(axis=3)
                yield (f"{name} {'xyz'[axis]}" if d in (2, 3) else name), part.mean(axis=2)

    def scans(self) -> dict[str, list[Differences]]:
        """Errors that an average over the state, or over the ends, would dilute or cancel."""
        return {
            "local": [*self._local()],
            "joint": [*self._joint()],
            "quantiles": [*self._quantiles()],
            "ends": [*self._given_the_end()],
        }

    def _local(self) -> Iterator[Differences]:
        yield Differences.of("a value's size", self._now**2)
        yield Differences.of("a value's mean", self._scaled_surprise)
        yield Differences.of("a value's spread", self._scaled_surprise**2)
        yield Differences.of("a value's pull", self._scaled_surprise * self._ends.scores)

    def _joint(self) -> Iterator[Differences]:
        left, end = self._surprise_along[..., None], self._ends.along[:, None]
        yield Differences.of("a covariance", left * left.swapaxes(2, 3))
        yield Differences.of("a pull", left * end)
        yield Differences.of("a bend", left * (end**2 - 1) / 2**0.5)
        yield Differences.of("a lean", left**2 * end)

    def _quantiles(self) -> Iterator[Differences]:
        levels = special.ndtri(np.arange(1, _QUANTILES) / _QUANTILES)
        for detail, scores in (("a state's", self._along), ("a surprise's", self._surprise_along)):
            yield Differences.of(detail, (scores[..., None] <= levels).astype(np.float32))

    def _given_the_end(self) -> Iterator[Differences]:
        """Two-sample rank tests among like ends, in ever smaller groups towards the tails."""
        along = self._ends.along
        n, orders = len(along), np.vstack([along.T, np.sum(along**2, axis=1)]).argsort(axis=1)
        bins = np.array_split(np.arange(n), min(_BINS, n // _SMALLEST_BIN))
        groups = [("typical ends", rows) for rows in bins]
        size = _SMALLEST_BIN
        while size < n / _BINS:
            detail = f"the outer {size / n:.1%} of ends"
            groups += [(detail, np.arange(size)), (detail, np.arange(n - size, n))]
            size *= 2
        for detail, rows in groups:
            scores = normal_scores(self._surprise_along[:, orders[:, rows].T], self._random, 2)
            for what, values in (("mean", scores), ("spread", scores**2)):
                yield Differences.unpaired(f"the {what} for {detail}", values)
