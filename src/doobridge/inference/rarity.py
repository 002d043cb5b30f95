"""How far a small state lies from the ends of free paths, however skewed or split those are."""

import numpy as np
from jaxtyping import Float
from scipy import special

_NEIGHBOURS, _PROBES = 8, 1024


def rarity(
    ends: Float[np.ndarray, "values paths"], targets: Float[np.ndarray, "values n"], share: float
) -> Float[np.ndarray, " n"]:
    """Each target's distance from its nearest ends, where that `share` of the ends have under one.

    It is the larger of two. In deviations, a gap between modes is far. In normal scores, so is a
    thin tail against a bound.
    """
    from scipy.spatial import KDTree

    ends = ends[:, np.isfinite(ends).all(axis=0)].astype(float)
    both, count = np.hstack([ends, targets]), ends.shape[1]
    ordered, scores = np.sort(ends, axis=1), special.ndtri((np.arange(count) + 0.5) / count)
    scaled = both / (np.subtract(*np.quantile(ends, [[0.95], [0.05]], axis=1)).T + 1e-30)
    ranked = np.array(
        [np.interp(x, own, scores, -10, 10) for x, own in zip(both, ordered, strict=True)]
    )
    found = []
    for points in (scaled.T, ranked.T):
        asked = np.vstack([points[:_PROBES], points[count:]])
        distances = KDTree(points[_PROBES:count]).query(asked, [_NEIGHBOURS])[0][:, 0]
        found.append(distances[_PROBES:] / (np.quantile(distances[:_PROBES], share) + 1e-30))
    return np.max(found, axis=0)
