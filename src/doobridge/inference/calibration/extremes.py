"""The test of extremes: no bridge may lie far beyond where the free paths' tail could lead.

A path's radius is its largest distance from the median, in each value's own unit, above and below
apart. The top `k` radii of the free paths give Hill's index `γ` of a power law, the heaviest tail
that is credible. Under it, some bridge passes `r_k exp(γ L)` with a chance of `k (1 + L / k)^-k`.
"""

import numpy as np
from jaxtyping import Float

from doobridge.inference.calibration.report import Statistic, Verdict

# The radii that give Hill's index to about 15%, and the paths that give each value's unit.
_TOP, _PATHS_FOR_UNITS, _VALUES_AT_ONCE = 40, 512, 2**20
# For doubt and for failure: that chance, and the least multiple of the largest free radius.
_DOUBTFUL, _ABSURD = (1e-2, 1.5), (3e-4, 2.0)
# So many right bridges lie beyond every free path with a chance of 2 to the minus this.
_TOO_MANY = 24
# With no absurd path among `n`, their share is below 3 / n, which must be below this.
_SHARE_THAT_MATTERS = 0.01


def radii(sets: list[Float[np.ndarray, "n points d"]]) -> Float[np.ndarray, "sets sides n"]:
    """In units that all the sets share. The first is of free paths."""
    n, points, d = sets[0].shape
    ranges = np.ptp(sets[0], axis=0)
    # What hardly moves is judged on the scale of what does, or else on that of its own value.
    largest = ranges.max(axis=0)
    still = 1e-2 * np.abs(sets[0][0]).max(axis=0) + 1e-6 * (largest.max() or 1)
    floor = np.where(largest > 0, 1e-3 * largest, still)
    found, size = np.zeros((len(sets), 2, n)), max(_VALUES_AT_ONCE // (n * d), 1)
    for block in (slice(first, first + size) for first in range(0, points, size)):
        pooled = np.concatenate([each[:_PATHS_FOR_UNITS, block] for each in sets])
        pooled = np.sort(np.moveaxis(pooled, 0, -1).copy())
        low, median, high = (pooled[..., int(q * pooled.shape[-1])] for q in (0.1, 0.5, 0.9))
        least = np.where(high > low, 0.1 * (high - low), ranges[block])
        least = np.where(least > 0, least, floor) + floor * (ranges[block] < floor)
        for side, gap in enumerate((high - median, median - low)):
            inverse = (1 - 2 * side) / np.maximum(gap, least).ravel()
            for own, each in zip(found[:, side], sets, strict=True):
                moves = each[:, block].reshape(n, -1) - median.ravel()
                np.maximum(own, np.max(moves * inverse, axis=1), out=own)
    return found


def extremes(
    time: float,
    pairs: Float[np.ndarray, "2 sides n"],
    paths: Float[np.ndarray, "times sides n"],
) -> Statistic:
    """From the radii of the pairs, and of the free paths at all times, with the ends last.

    The error is the share of absurd bridges.
    """
    (free, bridges), n = pairs, pairs.shape[-1]
    k = min(_TOP, n // 4)
    top = np.maximum(np.sort(free)[:, -k - 1 :], 1)
    index = np.log(top[:, 1:] / top[:, :1]).mean(axis=1, keepdims=True)
    # A rare excursion, as to another well, may show at another time alone, or in a path's own end.
    seen = np.maximum(paths.max(axis=(0, 2))[:, None], 2 * paths[-1]).clip(1)

    def beyond(chance: float, multiple: float) -> int:
        exponent = index * k * ((k / chance) ** (1 / k) - 1)
        bound = np.maximum(top[:, :1] * np.exp(np.minimum(exponent, 25)), multiple * seen)
        return int(np.any(bridges > bound, axis=0).sum())

    outside = int(np.sum(bridges > top[:, -1:], axis=1).max())
    absurd, doubtful = max(beyond(*_ABSURD), outside * (outside >= _TOO_MANY)), beyond(*_DOUBTFUL)
    is_open = doubtful > 0 or 3 / n > _SHARE_THAT_MATTERS
    verdict: Verdict = "failed" if absurd else "inconclusive" if is_open else "passed"
    count = absurd or doubtful
    detail = f"{count} of {n} bridges far beyond the free paths" if count else ""
    return Statistic("extremes", time, count / n, 1 / n, 0.0, verdict, count > 0, detail)
