"""Independence Metropolis chains, which turn weighted proposals into independent draws.

Each draw is the last state of its own chain. With weights `w` of mean one, a chain leaves a state
of weight `w` with probability `α(w) = E min(1, w' / w)`, so after `k` proposals its law is within
`E[(w - 1)₊ (1 - α(w))^(k - 1)]` of the true one in total variation, to first order in that
distance. The proposals' own weights estimate it, and so say how long the chains must be.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy import special

# The total variation, between laws of whole paths, that a chain may leave. No probability of any
# event is then further than this from the truth.
TOLERANCE = 0.02


def accepted(
    log_weights: Float[np.ndarray, "chains proposals"], random: np.random.Generator
) -> Int[np.ndarray, "chains proposals"]:
    """Which proposal each chain holds after each of them. One of weight zero is never moved to."""
    held, current = np.zeros(log_weights.shape, int), log_weights[:, 0]
    for index in range(1, log_weights.shape[1]):
        taken = log_weights[:, index] + random.exponential(size=len(held)) > current
        held[:, index] = np.where(taken, index, held[:, index - 1])
        current = np.where(taken, log_weights[:, index], current)
    return held


def last_accepted(
    log_weights: Float[np.ndarray, "chains proposals"], random: np.random.Generator
) -> Int[np.ndarray, " chains"]:
    return accepted(log_weights, random)[:, -1]


def distance_left(log_weights: Float[np.ndarray, "targets proposals"], length: int) -> float:
    """The total variation that chains of `length` proposals leave, as a mean over the targets."""
    excess, staying = _excess_and_staying(log_weights)
    return float(np.mean(excess * staying ** (length - 1)))


def chain_length(log_weights: Float[np.ndarray, "targets proposals"], most: int) -> int | None:
    """The fewest proposals that meet `TOLERANCE`, or `None` if `most` do not."""
    excess, staying = _excess_and_staying(log_weights)
    lengths = np.unique(np.geomspace(1, most, 40).round().astype(int))
    enough = (k for k in lengths if np.mean(excess * staying ** (k - 1)) <= TOLERANCE)
    return next(map(int, enough), None)


def _excess_and_staying(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`(w - 1)₊` and `1 - α(w)` of each proposal. A target with no weight at all is never met."""
    count = log_weights.shape[1]
    is_lost = ~np.isfinite(log_weights.max(axis=1, keepdims=True))
    weights = np.sort(count * special.softmax(np.where(is_lost, 0, log_weights), axis=1), axis=1)
    lighter = (np.cumsum(weights, axis=1) - weights) / np.maximum(weights, 1e-300)
    leaving = (lighter + np.arange(count)[::-1]) / max(count - 1, 1)
    return np.where(is_lost, 1, np.maximum(weights - 1, 0)), np.where(is_lost, 1, 1 - leaving)
