"""Importance weights: how many draws they are worth, and resampling by them."""

import numpy as np
from jaxtyping import Float, Int


def effective_share(log_weights: np.ndarray) -> float:
    """`(E w)² / E w²`: the effective sample size, as a share of the proposals."""
    if not np.isfinite(largest := log_weights.max()):
        return 0.0
    weights = np.exp(log_weights - largest)
    return float(weights.mean() ** 2 / np.mean(weights**2))


def tempering(log_weights: np.ndarray, share: float) -> float:
    """The highest of the powers 1, 1/2, 1/4, … of the weights that leaves this share effective."""
    powers = 0.5 ** np.arange(60)
    return next((p for p in powers if effective_share(p * log_weights) >= share), powers[-1])


def log_mean(log_weights: np.ndarray) -> tuple[float, float]:
    """`log E w`, and the variance of that estimate."""
    if (share := effective_share(log_weights)) == 0:
        return -np.inf, np.inf
    largest = log_weights.max()
    mean = largest + np.log(np.mean(np.exp(log_weights - largest)))
    return float(mean), max(1 / share - 1, 0) / len(log_weights)


def resampled(
    log_weights: Float[np.ndarray, " proposals"], n: int, random: np.random.Generator
) -> Int[np.ndarray, " n"]:
    """Systematic resampling: `n` indices in order, each about `n w / Σ w` times."""
    shares = np.cumsum(np.exp(log_weights - log_weights.max()))
    return np.searchsorted(shares[:-1] / shares[-1], (np.arange(n) + random.random()) / n)
