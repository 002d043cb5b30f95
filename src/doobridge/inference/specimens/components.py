"""Variance components: the weights `w ≥ 0` with which `N(0, Σ wⱼ Cⱼ)` best predicts new data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# The updates multiply, and have the total right after one. The shares settle within this many.
_ROUNDS = 16
# The least variance of the last shared component, as a share of the data's. Without it, outlines
# that were smoothed or made symmetric would be judged by their rounding errors.
_FLOOR = 1e-3


class Fold(NamedTuple):
    """Each row of `residuals` counts as `worth` observations. `own` are this fold's components."""

    residuals: Float[np.ndarray, "rows values"]
    worth: float
    own: list[Float[np.ndarray, "values values"]]


def fitted_weights(
    shared: Sequence[np.ndarray],
    folds: Sequence[Fold],
    groups: Sequence[int],
    first: np.ndarray | None = None,
) -> np.ndarray:
    """For the `shared` components and then the folds' own, by MacKay's fixed point.

    Each weight is multiplied by the variance that its component meets over that which it expects.
    One degree of freedom pulls it towards the others of its group, which matters for one pair.
    """
    variance = np.mean([np.mean(fold.residuals**2) for fold in folds])
    if first is None:
        first = np.array([variance / len(shared) / np.mean(c.diagonal()) for c in shared])
    weights = np.append(first, np.full(len(folds[0].own), 0.5))
    labels = np.append(groups, -2 - np.arange(len(folds[0].own)))
    peers = labels[:, None] == labels
    for _ in range(_ROUNDS):
        met, expected = np.zeros((2, len(weights)))
        for fold in folds:
            parts = [*shared, *fold.own]
            precision = _inverse(weights, parts)[0]
            pulls = fold.residuals @ precision
            scatter = pulls.T @ pulls
            met += fold.worth * np.array([np.vdot(scatter, part) for part in parts])
            expected += fold.worth * len(pulls) * np.array([np.vdot(precision, c) for c in parts])
        prior = np.exp(peers @ np.log(weights) / peers.sum(axis=1))
        weights = (weights**2 * met + prior) / (weights * expected + 1)
        weights[len(shared) - 1] = max(weights[len(shared) - 1], _FLOOR * variance)
        # More than the whole of a sample's covariance would only stand in for what it lacks.
        weights[len(shared) :] = np.minimum(weights[len(shared) :], 1)
    return weights


def log_score(shared: Sequence[np.ndarray], folds: Sequence[Fold], weights: np.ndarray) -> float:
    """The mean log density of a residual."""
    total = 0.0
    for fold in folds:
        precision, log_determinant = _inverse(weights, [*shared, *fold.own])
        squares = np.sum(fold.residuals @ precision * fold.residuals, axis=1)
        total -= np.sum(squares + log_determinant + len(precision) * np.log(2 * np.pi)) / 2
    return total / sum(len(fold.residuals) for fold in folds)


def _inverse(weights: np.ndarray, parts: list[np.ndarray]) -> tuple[np.ndarray, float]:
    from scipy.linalg import lapack

    root = np.linalg.cholesky(np.asarray(sum(w * x for w, x in zip(weights, parts, strict=True))))
    lower = np.tril(lapack.dpotri(root, lower=True)[0])
    return lower + np.tril(lower, -1).T, 2 * np.log(root.diagonal()).sum()
