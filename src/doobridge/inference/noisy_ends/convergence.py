"""What independent runs of weighted particles say of their own precision."""

from typing import final

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from doobridge.numerics.formulas import ratio
from doobridge.numerics.weights import effective_share

# The runs take turns among so many batches, which R-hat compares.
BATCHES = 4


@final
class Tally:
    """A *family* is the particles of one run that have the same first ancestor.

    Families are independent, so their scatter gives the variance of a weighted mean.
    """

    def __init__(self) -> None:
        self._runs: list[tuple[np.ndarray, ...]] = []

    def add(
        self,
        log_weights: Float[np.ndarray, " paths"],
        families: Int[np.ndarray, " paths"],
        features: Float[np.ndarray, "paths times features"],
    ) -> None:
        features = np.where(np.isfinite(log_weights)[:, None, None], features, 0)
        self._runs.append((log_weights, families + len(self._runs) * len(families), features))

    @property
    def log_weights(self) -> Float[np.ndarray, " proposals"]:
        return np.concatenate([run[0] for run in self._runs])

    def ess_and_r_hat(self) -> tuple[float, float]:
        """The number of effective paths and R-hat, each at the worst of the times."""
        logs, families, features = map(np.concatenate, zip(*self._runs, strict=True))
        if not np.isfinite(logs.max()):
            return 0.0, np.inf
        weights = special.softmax(logs)
        centred = features - np.tensordot(weights, features, 1)
        moves = weights[:, None, None] * centred
        variance = np.sum(moves * centred, axis=(0, 2))

        def sums(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            columns = [np.bincount(labels, column) for column in moves.reshape(len(logs), -1).T]
            squares = np.square(columns).T.reshape(-1, *features.shape[1:]).sum(axis=2)
            return squares, np.bincount(labels, weights)[:, None]

        # As a jackknife: a family that has most of the weight would pull the mean to itself.
        squares, shares = sums(families)
        error = ratio(squares, (1 - shares) ** 2, np.inf).sum(axis=0)
        ess = min(ratio(variance, error, np.inf).min(), effective_share(logs) * len(logs))
        squares, shares = sums(families // len(self._runs[0][0]) % BATCHES)
        between = ratio(squares, shares**2, np.inf).sum(axis=0) / (BATCHES - 1)
        return float(ess), float(np.sqrt(1 + ratio(between, variance).max()))
