"""Draw a path again if it is not finite, or absurd: far beyond its target and every free path.

A free path lies beyond `n` others with a chance of `1 / (n + 1)`, so this takes next to nothing
from a right law. Each attempt has noise of its own, which depends on the path's number alone.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from doobridge.errors import DivergenceError
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.noise import WhiteNoise
from doobridge.guides.reverse.sampling import UNREACHABLE, bridge_states

# Absurd is this many times the farthest of the free paths. A right law all but never goes there.
_ABSURD, _ATTEMPTS = 4, 4
# More than this many paths, and this share of them, are no accident.
_FEW, _RARE = 2, 0.01
# As many as stay in cache.
_VALUES_AT_ONCE = 2**17


def sound_states(
    bridge: Bridge,
    targets: Float[np.ndarray, "targets *grid d"],
    steps: np.ndarray,
    key: PRNGKeyArray,
    routes: Int[np.ndarray, " n"],
    numbers: Int[np.ndarray, " n"],
    out: Float[np.ndarray, "n times *grid d"],
    asked: int,
    progress: bool = False,
) -> int:
    """Fill `out` as `bridge_states` does, as part of `asked` paths. Returns the number redrawn."""
    where: dict[str, Any] = {"routes": routes, "numbers": numbers, "out": out, "progress": progress}
    bridge_states(bridge, targets, steps, WhiteNoise(key), **where)
    redrawn = len(rows := _absurd(bridge, out, targets, routes))
    refuse_many(redrawn, asked)
    for attempt in range(_ATTEMPTS):
        if not len(rows):
            break
        fresh = WhiteNoise(jax.random.fold_in(key, 2**32 - 1 - attempt))
        out[rows] = states = bridge_states(
            bridge, targets, steps, fresh, routes=routes[rows], numbers=numbers[rows]
        )
        rows = rows[_absurd(bridge, states, targets, routes[rows])]
    if len(rows):
        raise DivergenceError(
            f"the paths to a target were absurd or not finite {_ATTEMPTS + 1} times over. "
            f"{UNREACHABLE}"
        )
    return redrawn


def refuse_many(redrawn: int, n: int, is_all_lost: bool = False) -> None:
    if is_all_lost or redrawn > _FEW + _RARE * n:
        raise DivergenceError(
            f"{redrawn} of {n} paths were absurd or not finite, so no result can be trusted. "
            f"{UNREACHABLE}"
        )


def _absurd(
    bridge: Bridge, states: np.ndarray, targets: np.ndarray, routes: np.ndarray
) -> Int[np.ndarray, " rows"]:
    start = bridge.on(states.shape[2:-1]).start
    reach = np.array((bridge.evidence and bridge.evidence.reach) or 0.0)
    reach = np.where(reach > 0, reach, np.inf)

    def outside(paths: np.ndarray, reach: np.ndarray) -> np.ndarray:
        low, high = ((start + sign * _ABSURD * reach).ravel() for sign in (-1, 1))
        flat = paths.reshape(*paths.shape[:2], -1)
        return ~np.all((flat > low) & (flat < high), axis=(1, 2))

    def is_absurd(row: int) -> bool:
        gap = np.abs(targets[routes[row]] - start).reshape(-1, start.shape[-1]).max(axis=0)
        return bool(outside(states[row : row + 1], np.maximum(reach, gap))[0])

    size = max(_VALUES_AT_ONCE // states[0].size, 1)
    far = np.concatenate(
        [outside(states[k : k + size], reach) for k in range(0, len(states), size)]
    )
    return np.array([row for row in np.flatnonzero(far).tolist() if is_absurd(row)], int)
