"""Training examples from unconditioned paths.

One step's label is almost all noise. A mirrored pair cancels it: the second path reverses the
surprise in the last step, and makes up for that in the earlier ones, so both end in nearly the same
state with opposite noise in their labels. The mirror is an orthogonal map of the Gaussian
increments, so each path keeps the process's law and the loss keeps its minimum.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from doobridge.bridge.chain import Chain
from doobridge.bridge.linear import LinearLaw, ratio

_PAIRS_IN_GROUP = 32
# Fresh paths are what training is short of, so steady noise reaches its last step in a few longer
# ones, each of which strains space by no more than this.
_STRAIN_IN_STEP, _MERGED_STEPS = 0.08, (8, 48)


class Examples(NamedTuple):
    """In families, a mirrored pair or a whole path, that must share a batch."""

    step: Int[Any, "families members"]
    deviation: Float[Any, "families members points d"]
    label: Float[Any, "families members points d"]


def mirrored_pairs(
    chain: Chain, law: LinearLaw, count: int, key: PRNGKeyArray, random: np.random.Generator
) -> Examples:
    """At least `count` pairs, which end at times spread evenly over the duration."""
    groups = -(-count // _PAIRS_IN_GROUP)
    # The first step is pinned to the start, so it has nothing to learn.
    last = 1 + ((np.arange(groups) + random.random()) / groups * (law.steps - 1)).astype(np.int32)
    most = law.steps
    if chain.process.is_steady_noise():
        strain = law.spread.max() / (chain.process.smoothness_in_space() or np.inf)
        most = int(np.clip((strain / _STRAIN_IN_STEP) ** 2, *_MERGED_STEPS))
    mirrors = np.array([_mirror(law, step, most) for step in last], np.float32)
    deviation, label = _pairs(chain, last, np.minimum(last, most) + 1, mirrors, key)
    return _examples(np.repeat(last, 2 * _PAIRS_IN_GROUP).reshape(-1, 2), deviation, label)


def whole_paths(
    chain: Chain, law: LinearLaw, count: int, key: PRNGKeyArray, random: np.random.Generator
) -> Examples:
    """Every step of `count` paths, as in the paper."""
    steps = np.tile(np.arange(law.steps, dtype=np.int32), (count, 1))
    return _examples(steps, *_paths(chain, key, count))


def _examples(step: np.ndarray, deviation: Array, label: Array) -> Examples:
    shape = (*step.shape, -1, deviation.shape[-1])
    return Examples(step, np.asarray(deviation).reshape(shape), np.asarray(label).reshape(shape))


def _mirror(law: LinearLaw, last: int, most: int) -> Float[np.ndarray, "most+1 4"]:
    """For each step: the mirror's unit normal, how to draw an increment given the increments' part
    along that normal, and the root of the number of steps merged into this one.

    The normal is the last step, less its part along the sum that decides where a path ends.
    """
    firsts = np.rint(np.linspace(0, last, min(last, most) + 1)).astype(int)
    influence = np.sqrt(np.add.reduceat(law.influence(last) ** 2, firsts))
    normal = np.append(-influence[:-1] * influence[-1], np.sum(influence[:-1] ** 2))
    normal = ratio(normal, np.linalg.norm(normal))
    slope = ratio(normal, np.cumsum(normal[::-1] ** 2)[::-1])
    spread, merged = np.sqrt(np.maximum(1 - slope * normal, 0)), np.diff(firsts, append=last + 1)
    columns = np.stack([normal, slope, spread, np.sqrt(merged)], axis=1)
    return np.pad(columns, [(0, most + 1 - len(firsts)), (0, 0)])


@jax.jit
def _pairs(
    chain: Chain, last: Array, counts: Array, mirrors: Array, key: PRNGKeyArray
) -> tuple[Array, Array]:
    process, shape = chain.process, chain.centre.shape[1:]
    forward = jax.vmap(chain.forward, (None, 0, 0, None))

    def pair(last: Array, count: Array, mirror: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        # Both paths keep one basis, or the earlier steps could not make up for the last.
        surprise, basis = process.draw(key, chain.grid, shape[-1])

        def step(i: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            _, z, owed = carry
            normal, slope, spread, stretch = mirror[i]
            fresh, _ = process.draw(jax.random.fold_in(key, i + 2), chain.grid, shape[-1])
            dw = slope * owed + spread * fresh
            both = stretch * jnp.stack([dw, dw - 2 * normal * surprise])
            return z, forward(i, z, both, basis), owed - normal * dw

        zeros = jnp.zeros((2, *shape), jnp.float32)
        before, z, _ = jax.lax.fori_loop(0, count, step, (zeros, zeros, surprise))
        return z, jax.vmap(chain.label, (None, 0, 0))(last, before, z)

    keys = jax.random.split(key, (len(last), _PAIRS_IN_GROUP))
    return jax.lax.map(
        lambda group: jax.vmap(pair, (None, None, None, 0))(*group), (last, counts, mirrors, keys)
    )


@partial(jax.jit, static_argnames="count")
def _paths(chain: Chain, key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
    shape = chain.centre.shape[1:]

    def path(key: PRNGKeyArray) -> tuple[Array, Array]:
        def step(before: Array, i: Array) -> tuple[Array, tuple[Array, Array]]:
            noise = chain.process.draw(jax.random.fold_in(key, i), chain.grid, shape[-1])
            z = chain.forward(i, before, *noise)
            return z, (z, chain.label(i, before, z))

        steps = jnp.arange(len(chain.table.decay))
        return jax.lax.scan(step, jnp.zeros(shape, jnp.float32), steps)[1]

    return jax.vmap(path)(jax.random.split(key, count))
