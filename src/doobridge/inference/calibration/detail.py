"""Fine detail: how neighbouring points move against each other."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from doobridge.numerics.formulas import ratio

# Second differences below this share of the spread are float32's rounding.
_SMOOTH = 1e-5


def fine_detail(
    moves: Float[np.ndarray, "2 n 3 triples d"], centre: Float[np.ndarray, "3 triples d"]
) -> Iterator[tuple[str, Float[np.ndarray, "2 n"]]]:
    """Stretch and roughness for each path, from the moves of points and their two neighbours."""
    before, here, after = np.moveaxis(moves, 2, 0)
    edges = centre[2] - centre[1]
    lengths = np.sum(edges**2, axis=1)
    if edges.shape[1] > 1 and (kept := lengths > 0).any():
        ratios = _squares(edges + (after - here))[..., kept] / lengths[kept]
        logs = np.log(ratios + _SMOOTH**4) / 2
        squares = _winsorised(np.mean((logs - logs[0].mean()) ** 2, axis=2))
        if squares[0].mean() > _SMOOTH**2:
            yield "stretch", squares / (2 * squares[0].mean())
    # The median, which a heavy tail leaves at the size of most paths.
    unit = np.sqrt(np.median(np.mean(here[0] ** 2, axis=1), axis=0))
    bends = (before + after - 2 * here) * ratio(1, unit)
    yield "roughness", _winsorised(np.mean(np.log(_squares(bends) + _SMOOTH**2), axis=2) / 2)


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("...d,...d", vectors, vectors)


def _winsorised(pairs: Float[np.ndarray, "2 n"]) -> np.ndarray:
    """Within twice the free paths' range, so that wild bridges cannot widen the standard error."""
    low, high = np.quantile(pairs[0], [0.005, 0.995])
    return np.clip(pairs, low - (high - low) / 2, high + (high - low) / 2)
