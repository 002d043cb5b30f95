"""Spreads for figures, without the pattern that a finite number of paths adds by chance.

Each is shrunk towards a plain form by the share of its departure from it that Monte Carlo error
explains (James and Stein's estimator). A real pattern stays, and more paths show more of it.
"""

import numpy as np
from jaxtyping import Float


def variances(moves: Float[np.ndarray, "n points d"]) -> Float[np.ndarray, " points"]:
    """Each point's mean squared distance from its mean, shrunk towards that of all."""
    n = len(moves)
    squares = np.sum((moves - moves.mean(axis=0)) ** 2, axis=-1) * n / max(n - 1, 1)
    own = squares.mean(axis=0)
    # A point that no path moves is known exactly.
    if not (moving := own > 1e-12 * own.max()).any():
        return own
    pattern = squares[:, moving] - squares[:, moving].mean(axis=1, keepdims=True)
    own[moving] = _shrunk(own[moving], own[moving].mean(), pattern.var(axis=0).mean() / n)
    return own


def limits(across: Float[np.ndarray, "n points"], level: float) -> Float[np.ndarray, "2 points"]:
    """The quantiles that hold a share `level`, shrunk towards those of a Gaussian."""
    from scipy import special

    tail, mean = (1 - level) / 2, across.mean(axis=0)
    normal = special.ndtri([tail, 1 - tail])[:, None]
    standard = np.quantile(across - mean, [tail, 1 - tail], axis=0) / (across.std(axis=0) + 1e-300)
    chance = tail * (1 - tail) * 2 * np.pi * np.exp(normal[0, 0] ** 2) / len(across)
    return mean + _shrunk(standard, normal, chance) * np.sqrt(variances(across[..., None]))


def _shrunk(values: np.ndarray, towards: np.ndarray, chance: float) -> np.ndarray:
    # Twice the error, as neighbouring points err together and few are independent.
    share = 1 - 2 * chance / (np.mean((values - towards) ** 2) + 1e-300)
    return towards + max(share, 0) * (values - towards)
