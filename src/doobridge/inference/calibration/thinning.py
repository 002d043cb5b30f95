"""From weighted paths to equally weighted ones that have the same bridges.

Calibration needs the law of a path given its end, so the weights may be divided by any function of
the end. The one that explains most of them is found by regression, and rejection does the rest.
"""

import numpy as np
from jaxtyping import Float, Int

from doobridge.inference.calibration.ranks import normal_scores

# The share of the weight that may be cut from the heaviest paths, which bounds the bias.
_CUT = 0.01
# Few features and a ridge keep the regression from fitting noise; outer ends have no neighbours.
_FEATURES_PER_PATH, _RIDGE, _INNER_ENDS = 1 / 16, 1e-3, 0.9


def thinned(
    log_weights: Float[np.ndarray, " n"],
    ends: Float[np.ndarray, "n *grid d"],
    random: np.random.Generator,
) -> Int[np.ndarray, " kept"]:
    """The rows to keep."""
    logs = _unexplained(log_weights, _features(ends.reshape(len(ends), -1), random))
    weights = np.exp(logs - logs.max())
    ranked = np.sort(weights)[::-1]
    lost = np.cumsum(ranked) - ranked * np.arange(1, len(ranked) + 1)
    cap = ranked[lost <= _CUT * ranked.sum()][-1]
    return np.flatnonzero(random.random(len(weights)) * cap < weights)


def _features(ends: Float[np.ndarray, "n values"], random: np.random.Generator) -> np.ndarray:
    """Principal components of the values and of their normal scores, and the latter's products."""
    most = int(_FEATURES_PER_PATH * len(ends))

    def components(values: np.ndarray) -> np.ndarray:
        axes, sizes, _ = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
        return axes[:, sizes > 1e-4 * sizes[0]][:, : most // 2] * len(values) ** 0.5

    scores = components(normal_scores(ends, random).astype(float))
    one, other = np.triu_indices(min(int((2 * most) ** 0.5), scores.shape[1]))
    products = scores[:, one] * scores[:, other]
    return np.column_stack([np.ones(len(ends)), components(ends), scores, products])


def _unexplained(logs: np.ndarray, features: Float[np.ndarray, "n features"]) -> np.ndarray:
    """Residuals, each from a fit without its own path. Ends of high leverage are left out."""
    gram = features.T @ features + _RIDGE * np.eye(features.shape[1])
    solved = np.linalg.solve(gram, features.T)
    leverage = np.einsum("nf,fn->n", features, solved)
    residuals = (logs - features @ (solved @ logs)) / (1 - leverage)
    return np.where(leverage <= np.quantile(leverage, _INNER_ENDS), residuals, -np.inf)
