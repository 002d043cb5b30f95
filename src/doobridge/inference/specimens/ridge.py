"""Kernel ridge regression across specimens, with exact leave-one-out residuals."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, final

import numpy as np
from jaxtyping import Float

from doobridge.inference.specimens.kriging import matern

# From nearly none to so much that the mean is predicted, beside a Gram matrix with unit diagonal.
PENALTIES = np.geomspace(1e-4, 1e2, 10)
# The usual number for cross-validation.
_FOLDS = 5


@final
@dataclass(frozen=True, eq=False)
class Ridge:
    """`ŷ(f) = ȳ + k(f, F) (k(F, F) + λ I)⁻¹ (Y - ȳ)`, with a free intercept, for any `Y` and `λ`.

    `k` is the inner product of features, plus a Matérn kernel of their distance if `is_curved`.
    The rows are the `count` specimens and, if there are twice as many, their mirror images. Those
    have an intercept of their own, and are left out together with their originals.
    """

    features: Float[np.ndarray, "rows features"]
    count: int
    is_curved: bool
    mean_gram: Float[np.ndarray, " rows"]
    spectrum: Float[np.ndarray, " modes"]
    modes: Float[np.ndarray, "rows modes"]

    @classmethod
    def of(cls, features: np.ndarray, count: int, is_curved: bool) -> Self:
        groups, gram = len(features) // count, _gram(features, features, is_curved)
        blocks = gram.reshape(groups, count, groups, count)
        blocks = blocks - blocks.mean(axis=1, keepdims=True)
        blocks -= blocks.mean(axis=3, keepdims=True)
        # The intercepts get the eigenvalue -1, which tells them from the contrasts.
        blocks -= np.eye(groups)[:, None, :, None] / count
        spectrum, modes = np.linalg.eigh(blocks.reshape(gram.shape))
        spectrum, modes = np.maximum(spectrum[groups:], 0), modes[:, groups:]
        return cls(features, count, is_curved, gram[:count].mean(axis=0), spectrum, modes)

    def left_out(self, values: np.ndarray, penalty: float) -> Float[np.ndarray, "count values"]:
        """Each specimen's residual under the fit to all the others."""
        return self.each_left_out(values, [penalty])[0]

    def each_left_out(self, values: np.ndarray, penalties: Iterable[float]) -> list[np.ndarray]:
        """The same for several penalties, which share half of the work."""
        projected = self.modes.T @ values
        return [self._left_out(projected, penalty) for penalty in penalties]

    def _left_out(self, projected: np.ndarray, penalty: float) -> np.ndarray:
        scaled, m = self.modes / (self.spectrum + penalty), self.count
        weights, diagonal = (
            scaled @ projected,
            np.sum(scaled * self.modes, 1)[:, None],
        )
        if len(weights) == m:
            return weights / diagonal
        cross = np.sum(scaled[:m] * self.modes[m:], axis=1)[:, None]
        return (diagonal[m:] * weights[:m] - cross * weights[m:]) / (
            diagonal[:m] * diagonal[m:] - cross**2
        )

    def predict(self, new: np.ndarray, values: np.ndarray, penalty: float) -> np.ndarray:
        gram = _gram(new, self.features, self.is_curved) - self.mean_gram
        gains = gram @ self.modes / (self.spectrum + penalty)
        return values[: self.count].mean(axis=0) + gains @ (self.modes.T @ values)


def _gram(some: np.ndarray, features: np.ndarray, is_curved: bool) -> np.ndarray:
    centre = features.mean(axis=0)
    some, features = some - centre, features - centre
    norms = np.sum(features**2, axis=1)
    # Rounding errors are no features: shapes that are aligned on two points have no others.
    unit = max(norms.mean(), 1e-16)
    products = some @ features.T / unit
    if not is_curved:
        return products
    squares = (np.sum(some**2, axis=1)[:, None] + norms) / unit - 2 * products
    # Two specimens are about 1.4 apart, so this length is smooth across the sample.
    return products + 2 * matern(np.sqrt(np.maximum(squares, 0)) / 2)


def stacked(
    residuals: Float[np.ndarray, "predictors specimens values"],
) -> tuple[np.ndarray, float]:
    """The convex mixture of predictors with the least sum of squared leave-one-out residuals.

    Also the factor by which its residuals grow on specimens that did not choose it.
    """
    folds = min(_FOLDS, residuals.shape[1])
    parts = [residuals[:, k::folds].reshape(len(residuals), -1) for k in range(folds)]
    grams = [part @ part.T for part in parts]
    weights = _mixture(np.sum(grams, axis=0))
    others = [_mixture(np.sum(np.delete(grams, k, axis=0), axis=0)) for k in range(folds)]
    seen, unseen = (
        np.hstack(
            [
                np.sum(np.tensordot(own, residuals[:, k::folds], 1) ** 2, 1)
                for k, own in enumerate(each)
            ]
        )
        for each in ([weights] * folds, others)
    )
    # Student's weights, or one outlying specimen would decide.
    shares = 1 / (unseen + 3 * np.median(unseen) + 1e-300)
    return weights, float(np.sqrt(max(shares @ unseen / (shares @ seen + 1e-300), 1)))


def _mixture(gram: np.ndarray) -> np.ndarray:
    from scipy.optimize import nnls

    gram = gram / (gram.diagonal().min() or 1)
    root = np.linalg.cholesky(gram + np.diag(1e-6 * gram.diagonal() + 1e-12))
    # The loss is homogeneous, so any pull of the sum towards one gives the same direction.
    system, wanted = np.vstack([root.T, np.ones(len(gram))]), np.eye(len(gram) + 1)[-1]
    weights = nnls(system, wanted, maxiter=100 * len(gram))[0]
    return weights / weights.sum()
