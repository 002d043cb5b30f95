"""Free paths that end near a far target: steered paths, with their Girsanov weights.

The weight `dP / dQ` is needed only up to a function of the end, which changes where paths end and
not how they get there. `Motion.log_weight` leaves out such a function, its first order.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.bridge.chain import Chain
from doobridge.bridge.learned import Bridge
from doobridge.bridge.sampling import states_of
from doobridge.processes.paths import record, room_for
from doobridge.processes.randomness import path_keys
from doobridge.runtime.devices import compiled_loop, mapped


def weighted_free_states(
    bridge: Bridge,
    momentum: Float[np.ndarray, "steps *grid d"],
    n: int,
    wanted: np.ndarray,
    key: PRNGKeyArray,
) -> tuple[Float[np.ndarray, "n times *grid d"], Float[np.ndarray, " n"]]:
    """Steered paths on the training grid, and their log weights. `wanted` has the last step."""
    frame, log_weights = bridge.on(bridge.training_grid), np.empty(n)

    def run(paths: np.ndarray, slots: np.ndarray, kept: int) -> Array:
        rows, logs = _forward(frame.chain, momentum, key, paths, slots, kept)
        log_weights[paths] = np.asarray(logs)[:, slots[-1]]
        return rows

    out = room_for(n, (len(wanted), *frame.start.shape))
    return states_of(bridge, frame, run, out, wanted, False), log_weights


@partial(compiled_loop, static="kept")
def _forward(
    chain: Chain, momentum: Array, key: PRNGKeyArray, paths: Array, slots: Array, kept: int
) -> tuple[Array, Array]:
    motion = chain.motion

    def one(i: Array, z: Array, log_weight: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        z, change = chain.weighted(i, z, *chain.draw(jax.random.fold_in(key, i)), momentum[i])
        return z, log_weight + change

    def share(paths: Array) -> tuple[Array, Array]:
        keys = path_keys(key, paths)
        first = jnp.zeros((len(paths), *motion.shape), "f4"), jnp.zeros(len(paths), "f4")
        return record(lambda state, i: jax.vmap(partial(one, i))(*state, keys), first, slots, kept)

    return mapped(share, paths)
