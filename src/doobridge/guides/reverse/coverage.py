"""Which targets are like the ends of the paths that the operator was trained on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, final

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from doobridge.numerics.formulas import ratio

# The normal scores at which quantiles are kept. Beyond them too few ends lie.
_SCORES = np.linspace(-2.5, 2.5, 11)
# How far out a target may lie, as a multiple of the radius that holds 99.9% of the ends.
_MARGIN = 1.25
# Enough to leave four ends beyond the radius that holds 99.9%.
PATHS = 4096
# The sampling error, for that many paths, of the ratio of two gaps between quantiles. Chance alone
# must not put a bound where typical targets lie.
_GROWTH_ERROR = 0.07


@final
@dataclass(frozen=True, eq=False)
class Coverage:
    """The ellipsoid `‖scores(x) whitening‖ ≤ 1`, for flat states `x` of `values` entries.

    `scores` maps each value to a normal one by its `quantiles`, so skewed and bounded ones fit too.
    """

    quantiles: Float[np.ndarray, "scores values"]
    whitening: Float[np.ndarray, "values values"]

    @classmethod
    def of(
        cls, ends: Float[np.ndarray, "n *grid d"], gains: Callable[[np.ndarray], np.ndarray]
    ) -> Self:
        """`gains` weights the principal axes of the scores, given the variances along them."""
        ends = ends.reshape(len(ends), -1)
        quantiles = np.quantile(ends, special.ndtr(_SCORES), axis=0)
        scores = _normal_scores(ends, quantiles)
        spectrum, axes = np.linalg.eigh(scores.T @ scores / len(scores))
        whitening = axes * gains(spectrum)
        radius = np.quantile(np.linalg.norm(scores @ whitening, axis=1), 0.999)
        return cls(quantiles, whitening / (_MARGIN * radius))

    def distance(self, ends: Float[np.ndarray, "n *grid d"]) -> Float[np.ndarray, " n"]:
        """One on the edge of what is covered."""
        scores = _normal_scores(ends.reshape(len(ends), -1), self.quantiles)
        return np.linalg.norm(scores @ self.whitening, axis=1)

    def covers(self, ends: Float[np.ndarray, "n *grid d"]) -> Bool[np.ndarray, " n"]:
        distance = self.distance(ends)
        # Thousands of typical ends hold a straggler or two, which must not set off a training.
        return distance <= (1.5 if np.mean(distance > 1) < 0.002 else 1)


def _normal_scores(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Piecewise linear between the quantiles. A value that never moves scores zero."""
    piece = np.clip(sum(values > knot for knot in quantiles) - 1, 0, len(quantiles) - 2)
    low, high = (np.take_along_axis(quantiles, piece + k, axis=0) for k in (0, 1))
    share = np.clip(ratio(values - low, high - low), 0, 1)
    inside = _SCORES[piece] + share * (_SCORES[1] - _SCORES[0])
    tails = _tail(values, quantiles[[-5, -3, -1]]) - _tail(-values, -quantiles[[4, 2, 0]])
    return (inside + tails) * (quantiles[-1] > quantiles[0])


def _tail(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The score beyond the last of three quantiles that lie one score apart.

    Their gaps keep shrinking or growing at one rate, so a value near a bound scores as far out.
    On a straight line, a log-normal value ten deviations low would count as typical.
    """
    inner, outer = np.diff(knots, axis=0)
    beyond = ratio(np.maximum(values - knots[2], 0), outer)
    growth = np.clip(ratio(outer, inner, otherwise=1.0) + _GROWTH_ERROR, 0.5, 10)
    reached = np.log(np.maximum(1 + beyond * (1 - 1 / growth), 1e-3))
    return np.where(
        np.abs(growth - 1 - _GROWTH_ERROR) < 3 * _GROWTH_ERROR,
        beyond,
        ratio(reached, np.log(growth)),
    )
