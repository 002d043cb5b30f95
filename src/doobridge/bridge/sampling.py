"""Bridges: start at the target, step back to the start, and flip time."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge import outlines
from doobridge.bridge.chain import Chain
from doobridge.bridge.learned import Bridge
from doobridge.bridge.view import Moment, View
from doobridge.domains import Circle
from doobridge.operator import Operator
from doobridge.processes import Paths
from doobridge.processes.paths import collect, record, slots_of, steps_at
from doobridge.processes.randomness import Stream, random_key

# The size, in lengths of a flow, below which a loop cannot be the flow's own doing.
_FINE_DETAIL = 0.25


def sample_bridges(
    bridge: Bridge,
    targets: Float[np.ndarray, "n *grid d"],
    seed: int,
    times: object,
    progress: bool,
) -> Paths:
    """One path to each target."""
    law = bridge.law
    wanted = steps_at(times, law.duration, bridge.steps)
    fine = wanted * (law.steps // bridge.steps)
    kept, rows = np.unique(fine, return_inverse=True)
    key = random_key(seed, Stream.BRIDGES)
    chain, view, start, travel = bridge.on(targets.shape[1:-1])
    moments = Moment.table(law)
    slots = slots_of(kept, law.steps)[::-1]

    def run(paths: np.ndarray) -> Array:
        ends = (targets[paths] - start - travel[-1]).astype(np.float32)
        return _reverse(chain, view, moments, bridge.operator, ends, key, paths, slots, len(kept))

    reference = start + travel[np.minimum(2 * fine, len(travel) - 1)]
    advice = "The target may be one that the process cannot reach, or the drift too stiff."
    values = collect(run, len(targets), reference, rows, advice=advice, progress=progress)
    # The reverse path began at the target: return it with the digits that float32 dropped.
    values[:, wanted == bridge.steps] = targets[:, None]
    untangled = _untangle(bridge, start, targets, values)
    return Paths(np.linspace(0, law.duration, bridge.steps + 1)[wanted], values, untangled)


def _untangle(bridge: Bridge, start: np.ndarray, targets: np.ndarray, values: np.ndarray) -> int:
    """Undo the loops that the straight line makes where an edge of the outline turns round.

    A flow never makes a loop. Detail far below its length, such as a tear in a wing, travels on a
    straight line instead, which takes a reversed edge through a point.
    """
    length = bridge.process.smoothness_in_space()
    if length is None or not isinstance(bridge.domain, Circle) or start.shape[1] != 2:
        return 0
    if len(start) < 3 or outlines.crosses_itself(start):
        return 0
    edges = np.roll(start, 1, axis=0) - start
    return sum(
        outlines.untangle(path[None], _FINE_DETAIL * length)
        for path, target in zip(values, targets, strict=True)
        if np.any(np.sum(edges * (np.roll(target, 1, axis=0) - target), axis=1) < 0)
        and not outlines.crosses_itself(target)
    )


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
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, paths)
    n, d = len(ends), ends.shape[-1]

    def step(z: Array, i: Array) -> Array:
        def one(z: Array, learned: Array, key: PRNGKeyArray) -> Array:
            noise = chain.process.draw(jax.random.fold_in(key, i), chain.grid, d)
            return chain.backward(i, z, learned, *noise)

        learned = jnp.zeros_like(z)
        if operator is not None:
            learned = view.push(operator, moments.at(i[None]), z.reshape(n, -1, d))
        return jax.vmap(one)(z, learned.reshape(z.shape), keys)

    return record(step, ends, jnp.arange(len(slots) - 1)[::-1], slots, kept)
