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
from doobridge.processes import Process

_PAIRS_IN_GROUP = 64
# Fresh paths are what training is short of, so steady noise reaches its last step in a few longer
# ones, each of which strains space by no more than this.
_STRAIN_IN_STEP, _MERGED_STEPS = 0.08, (8, 48)
# Weights are clipped here, so that a few paths cannot take over a batch.
_LOG_WEIGHT = 2.0


class Examples(NamedTuple):
    """In families, a mirrored pair or a whole path, that must share a batch."""

    step: Int[Any, "families members"]
    deviation: Float[Any, "families members points d"]
    label: Float[Any, "families members points d"]
    weight: Float[Any, "families members"]


def mirrored_pairs(
    chain: Chain,
    law: LinearLaw,
    momentum: np.ndarray | None,
    count: int,
    key: PRNGKeyArray,
    random: np.random.Generator,
) -> Examples:
    """At least `count` pairs, which end at times spread evenly over the duration.

    `momentum` is that of a steered chain, whose paths are weighted back to the free process.
    """
    groups = -(-count // _PAIRS_IN_GROUP)
    # The first step is pinned to the start, so it has nothing to learn.
    last = 1 + ((np.arange(groups) + random.random()) / groups * (law.steps - 1)).astype(np.int32)
    most = enough_steps(chain.motion.process, law.duration, law.steps)
    mirrors = np.array([_mirror(law, step, most) for step in last], np.float32)
    counts = np.minimum(last, most) + 1
    deviation, label, log_weight = _pairs(chain, momentum, last, counts, mirrors, key)
    steps = np.repeat(last, 2 * _PAIRS_IN_GROUP).reshape(-1, 2)
    return _examples(steps, deviation, label, _clipped(np.asarray(log_weight)).reshape(-1, 2))


def enough_steps(process: Process, duration: float, steps: int) -> int:
    """The steps that a path needs if only its end matters."""
    if not process.is_steady_noise():
        return steps
    length = process.smoothness_in_space() or np.inf
    strain = np.sqrt(duration * (process.known_variance() or 0)) / length
    return min(int(np.clip((strain / _STRAIN_IN_STEP) ** 2, *_MERGED_STEPS)), steps)


def _clipped(log_weight: Float[np.ndarray, "groups pairs 2"]) -> np.ndarray:
    """Weights with mean one at each time. The ratio within a pair, which is signal, is kept."""
    shared = log_weight.mean(axis=2, keepdims=True)
    middle = np.median(shared, axis=1, keepdims=True)
    within = np.clip(log_weight - shared, -_LOG_WEIGHT, _LOG_WEIGHT)
    weight = np.exp(np.clip(shared - middle, -_LOG_WEIGHT, _LOG_WEIGHT) + within)
    return weight / weight.mean(axis=(1, 2), keepdims=True)


def whole_paths(chain: Chain, count: int, key: PRNGKeyArray) -> Examples:
    """Every step of `count` paths, as in the paper."""
    steps = np.tile(np.arange(chain.steps, dtype=np.int32), (count, 1))
    deviation, label = _paths(chain, key, count)
    return _examples(steps, deviation, label, np.ones(steps.shape, np.float32))


def _examples(step: np.ndarray, deviation: Array, label: Array, weight: np.ndarray) -> Examples:
    shape = (*step.shape, -1, deviation.shape[-1])
    return Examples(
        step, np.asarray(deviation).reshape(shape), np.asarray(label).reshape(shape), weight
    )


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
    chain: Chain,
    momentum: Array | None,
    last: Array,
    counts: Array,
    mirrors: Array,
    key: PRNGKeyArray,
) -> tuple[Array, ...]:
    motion = chain.motion

    @partial(jax.vmap, in_axes=(None, 0, 0, None))
    def forward(i: Array, z: Array, dw: Array, basis: Array) -> tuple[Array, Array]:
        pull, noise = motion.pull(i, z), motion.noise(i, z, dw, basis)
        log_weight = jnp.zeros((), jnp.float32)
        if momentum is not None:
            shake = noise - motion.noise(i, jnp.zeros(motion.shape, z.dtype), dw, basis)
            log_weight = motion.log_weight(i, z, pull, shake, momentum[i])
        return chain.advance(i, z, pull, noise), log_weight

    def pair(last: Array, count: Array, mirror: Array, key: PRNGKeyArray) -> tuple[Array, ...]:
        # Both paths keep one basis, or the earlier steps could not make up for the last.
        surprise, basis = motion.draw(key)

        def step(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            _, z, owed, log_weight = carry
            normal, slope, spread, stretch = mirror[i]
            fresh, _ = motion.draw(jax.random.fold_in(key, i + 2))
            dw = slope * owed + spread * fresh
            both = stretch * jnp.stack([dw, dw - 2 * normal * surprise])
            after, change = forward(i, z, both, basis)
            return z, after, owed - normal * dw, log_weight + change

        zeros = jnp.zeros((2, *motion.shape), jnp.float32)
        first = zeros, zeros, surprise, jnp.zeros(2, jnp.float32)
        before, z, _, log_weight = jax.lax.fori_loop(0, count, step, first)
        return z, jax.vmap(chain.label, (None, 0, 0))(last, before, z), log_weight

    keys = jax.random.split(key, (len(last), _PAIRS_IN_GROUP))
    return jax.lax.map(
        lambda group: jax.vmap(pair, (None, None, None, 0))(*group), (last, counts, mirrors, keys)
    )


@partial(jax.jit, static_argnames="count")
def _paths(chain: Chain, key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
    def path(key: PRNGKeyArray) -> tuple[Array, Array]:
        def step(before: Array, i: Array) -> tuple[Array, tuple[Array, Array]]:
            noise = chain.motion.draw(jax.random.fold_in(key, i))
            z = chain.forward(i, before, *noise)
            return z, (z, chain.label(i, before, z))

        steps = jnp.arange(chain.steps)
        return jax.lax.scan(step, jnp.zeros(chain.motion.shape, jnp.float32), steps)[1]

    return jax.vmap(path)(jax.random.split(key, count))
