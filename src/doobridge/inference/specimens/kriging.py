"""Interpolation of one specimen's departure from the mean shape, from seen points into a gap."""

import itertools
from dataclasses import dataclass
from typing import Self, final

import numpy as np
from jaxtyping import Float

# The kernels that are tried: lengths in radii, noise beside unit variance, and the correlation of
# the two sides. They are coarse, as the regression that follows makes up for the rest.
_LENGTHS, _NUGGETS, _SIDES = (0.2, 0.7, 2.5), (1e-4, 1e-2), (0.0, 0.7, 0.97)
# The variance of a common shift: large, for a prior that is nearly flat.
_SHIFT = 10.0

Moves = Float[np.ndarray, "specimens points d"]


def matern(distances: np.ndarray) -> np.ndarray:
    """The Matérn 3/2 correlation at unit length."""
    return (1 + 3**0.5 * distances) * np.exp(-(3**0.5) * distances)


@final
@dataclass(frozen=True, eq=False)
class Kriging:
    """`E[u(gap) | u(knots)]`, for a Gaussian field `u` with independent coordinates.

    Their covariance is `k(x, y) ± sides k(x, σy)`, with the Matérn kernel `k` and the reflection
    `σ` in the plane `x = 0`. The sign is negative for the coordinate across that plane.
    """

    knots: Float[np.ndarray, "knots d"]
    length: float
    sides: float
    whitening: Float[np.ndarray, "2 knots knots"]

    @classmethod
    def of(cls, knots: np.ndarray, length: float, nugget: float, sides: float = 0.0) -> Self:
        from scipy.linalg import lapack

        grams = _kernels(knots, knots, length, sides) + nugget * np.eye(len(knots))
        inverses = [lapack.dtrtri(np.linalg.cholesky(gram), lower=True)[0] for gram in grams]
        return cls(knots, length, sides, np.array(inverses))

    @classmethod
    def best(
        cls, knots: np.ndarray, gap: np.ndarray, seen: Moves, hidden: Moves, is_symmetric: bool
    ) -> Self:
        """The kernel that best predicts the specimens' moves in the gap from those at the knots."""

        def error(kriging: Self) -> float:
            return (hidden - kriging(seen, gap)).var(axis=0).sum()

        best = min(
            (cls.of(knots, *pair) for pair in itertools.product(_LENGTHS, _NUGGETS)), key=error
        )
        others = itertools.product(_LENGTHS, _NUGGETS, _SIDES[1:] * is_symmetric)
        return min(itertools.chain([best], (cls.of(knots, *own) for own in others)), key=error)

    def whitened(self, moves: Moves) -> Moves:
        """The moves at the knots, in coordinates that the kernel takes to be independent."""
        return _by_axis(moves, self.whitening)

    def __call__(self, moves: Moves, gap: np.ndarray) -> Moves:
        weights = _by_axis(self.whitened(moves), self.whitening.mT)
        return _by_axis(weights, _kernels(gap, self.knots, self.length, self.sides))


def _kernels(points: np.ndarray, others: np.ndarray, length: float, sides: float) -> np.ndarray:
    """For the first coordinate and for the rest, or one for all."""
    from scipy.spatial.distance import cdist

    plain = matern(cdist(points, others) / length) + _SHIFT
    if not sides:
        return plain[None]
    images = others * np.append(-1, np.ones(others.shape[1] - 1))
    across = sides * matern(cdist(points, images) / length)
    return np.array([plain - across, plain + across])


def _by_axis(moves: Moves, matrices: np.ndarray) -> Moves:
    columns = np.moveaxis(moves, -1, 0).copy()
    return np.stack([x @ matrices[-(axis > 0)].T for axis, x in enumerate(columns)], axis=-1)
