"""How far a small state lies from the ends of free paths, however skewed or split those are."""

import numpy as np
from jaxtyping import Float
from scipy import special

_NEIGHBOURS, _PROBES = 8, 1024
# So many normal scores are near, however dense the ends.
_NEAR = 0.25


def rarity(
    ends: Float[np.ndarray, "values paths"], targets: Float[np.ndarray, "values n"], share: float
) -> Float[np.ndarray, "2 n"]:
    """Each target's distance from its nearest ends, where that `share` of the ends have under one.

    The first row is in deviations, where a gap between modes is far. The second is in normal
    scores, where a thin tail against a bound is far too.
    """
    from scipy.spatial import KDTree

    ends = ends[:, np.isfinite(ends).all(axis=0)].astype(float)
    both, count = np.hstack([ends, targets]), ends.shape[1]
    low, high = np.quantile(ends, [0.05, 0.95], axis=1, keepdims=True)
    scaled = both / (high - low + 1e-30)
    ranked = np.array([_normal_scores(*pair) for pair in zip(both, ends, strict=True)])
    found = []
    for points, least in ((scaled.T, 1e-30), (ranked.T, _NEAR)):
        asked = np.vstack([points[:_PROBES], points[count:]])
        distances = KDTree(points[_PROBES:count]).query(asked, [_NEIGHBOURS])[0][:, 0]
        found.append(distances[_PROBES:] / max(np.quantile(distances[:_PROBES], share), least))
    return np.array(found)


def _normal_scores(values: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """By rank in `sample`, and beyond it at the slope of its last percent."""
    ordered, tail = np.sort(sample), len(sample) // 100
    scores = special.ndtri((np.arange(len(sample)) + 0.5) / len(sample))
    below = np.maximum(ordered[0] - values, 0) / (ordered[tail] - ordered[0] + 1e-30)
    above = np.maximum(values - ordered[-1], 0) / (ordered[-1] - ordered[-1 - tail] + 1e-30)
    return np.interp(values, ordered, scores) + (scores[tail] - scores[0]) * (above - below)
