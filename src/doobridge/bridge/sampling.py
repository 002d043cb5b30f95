"""Paths of the chain: unconditioned ones, and bridges that step back from the target."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.bridge.chain import Chain
from doobridge.bridge.learned import Bridge, OnGrid
from doobridge.bridge.view import Moment, View
from doobridge.domains import Shape
from doobridge.operator import Operator
from doobridge.processes.paths import collect, record, slots_of
from doobridge.processes.randomness import path_keys


def bridge_states(
    bridge: Bridge,
    targets: Float[np.ndarray, "n *grid d"],
    wanted: np.ndarray,
    key: PRNGKeyArray,
    progress: bool = False,
) -> Float[np.ndarray, "n times *grid d"]:
    """One bridge to each target, after each of the `wanted` steps of the user's."""
    frame = bridge.on(targets.shape[1:-1])
    learned = frame.view, bridge.moments, bridge.operator

    def run(paths: np.ndarray, slots: np.ndarray, kept: int) -> Array:
        ends = frame.final_deviation(targets[paths])
        return _reverse(frame.chain, *learned, ends, key, paths, slots[::-1], kept)

    values = states_of(bridge, frame, run, len(targets), wanted, progress)
    # The reverse path began at the target: return it with the digits that float32 dropped.
    values[:, wanted == bridge.steps] = targets[:, None]
    return values


def free_states(
    bridge: Bridge, grid: Shape, n: int, wanted: np.ndarray, key: PRNGKeyArray
) -> Float[np.ndarray, "n times *grid d"]:
    """Unconditioned paths of the chain that `bridge` reverses."""
    frame = bridge.on(grid)
    return states_of(bridge, frame, partial(_forward, frame.chain, key), n, wanted, False)


def states_of(
    bridge: Bridge,
    frame: OnGrid,
    run: Callable[[np.ndarray, np.ndarray, int], Array],
    n: int,
    wanted: np.ndarray,
    progress: bool,
) -> np.ndarray:
    """States in the caller's units, from `run(paths, slots, kept)`, which records deviations."""
    steps = wanted * (bridge.law.steps // bridge.steps)
    kept, rows = np.unique(steps, return_inverse=True)
    slots = slots_of(kept, bridge.law.steps)
    gauge = 1 if frame.chain.motion.level is None else frame.gauge(np.append(kept, 0))[:, None]

    def moves(paths: np.ndarray) -> np.ndarray:
        return np.asarray(run(paths, slots, len(kept))) * gauge

    advice = "The target may be one that the process cannot reach, or the drift too stiff."
    return collect(moves, n, frame.centre(steps), rows, advice=advice, progress=progress)


@partial(jax.jit, static_argnames="kept")
def _reverse(
    chain: Chain,
    view: View,
    moments: Moment,
    operator: Operator | None,
    ends: Array,
    key: PRNGKeyArray,
    paths: Array,
    slots: Array,
    kept: int,
) -> Array:
    keys = path_keys(key, paths)

    def step(z: Array, i: Array) -> Array:
        def one(z: Array, learned: Array, key: PRNGKeyArray) -> Array:
            return chain.backward(i, z, learned, *chain.motion.draw(jax.random.fold_in(key, i)))

        learned = view.push(operator, moments.at(i[None]), z.reshape(len(z), -1, z.shape[-1]))
        return jax.vmap(one)(z, learned.reshape(z.shape), keys)

    return record(step, ends, jnp.arange(chain.steps)[::-1], slots, kept)


@partial(jax.jit, static_argnames="kept")
def _forward(chain: Chain, key: PRNGKeyArray, paths: Array, slots: Array, kept: int) -> Array:
    keys = path_keys(key, paths)

    def step(z: Array, i: Array) -> Array:
        def one(z: Array, key: PRNGKeyArray) -> Array:
            return chain.forward(i, z, *chain.motion.draw(jax.random.fold_in(key, i)))

        return jax.vmap(one)(z, keys)

    first = jnp.zeros((len(paths), *chain.motion.shape), jnp.float32)
    return record(step, first, jnp.arange(chain.steps), slots, kept)
