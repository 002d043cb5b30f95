"""Whole paths of a small state: free ones, and guided ones with their weights.

A guided path's weight is the density of its noise under the process over that under the guide,
times the density with which it meets its far end. Backwards, it also has the steps' change of
volume. Either way the mean weight is the likelihood of the end, and weighted paths are bridges.
"""

import math
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.guides.vectors.control import Control, apply
from doobridge.processes.randomness import normal, step_key
from doobridge.processes.steppers.splitting import Splitting, States
from doobridge.runtime.devices import compiled_along_paths, workers

# The paths that are stepped together, and the times that they keep unless more are wanted.
CHUNK, KNOTS = 1024, 256


class Proposals(NamedTuple):
    """`noise` is that of the step that leaves each state, and `mean` its mean under the guide."""

    log_weights: Float[Any, " paths"]
    states: Float[Any, "times values paths"]
    noise: Float[Any, "times noises paths"]
    mean: Float[Any, "times noises paths"]


def knots_of(steps: int) -> np.ndarray:
    """The steps at which paths are kept for learning, both ends among them."""
    return (
        np.linspace(0, steps, KNOTS).round().astype(int) if steps >= KNOTS else np.arange(steps + 1)
    )


def free_paths(
    splitting: Splitting,
    start: np.ndarray,
    steps: int,
    kept: np.ndarray,
    key: PRNGKeyArray,
    count: int,
    heat: float = 1.0,
    paired: bool = False,
) -> Float[np.ndarray, "times values paths"]:
    """Unconditioned states after the steps `kept`, with NaN once a path is lost.

    If `paired`, each step takes the noise of two, as the same call with twice the steps draws it.
    """
    slots, rows = _slots(kept, steps)
    first, mixing = (
        np.repeat(start[:, None], CHUNK, 1),
        np.array([1, paired]) * heat / math.sqrt(1 + paired),
    )

    def run(chunk: int) -> np.ndarray:
        how = mixing, 1 + paired, key, chunk, slots, rows
        return np.asarray(_free(splitting, first, steps, *how))[slots[kept]]

    return np.concatenate(_in_parallel(run, range(-(-count // CHUNK))), axis=2)[..., :count]


def guided_paths(
    control: Control,
    origins: Float[np.ndarray, "values paths"],
    kept: np.ndarray,
    key: PRNGKeyArray,
    learning: bool = False,
) -> Proposals:
    """One path from each origin, kept after the steps `kept` of forward time.

    A path that meets a value that is not finite has the weight zero.
    """
    steps, count = int(control.steps), origins.shape[1]
    visits = steps - kept if control.backwards else kept
    slots, rows = _slots(visits, steps)

    def run(chunk: int) -> list[np.ndarray]:
        first = origins[:, np.minimum(np.arange(CHUNK) + chunk * CHUNK, count - 1)]
        log_weights, *tables = map(np.asarray, _guided(control, first, key, chunk, slots, rows))
        wanted = [slots[visits], *[slots[visits] if learning else slice(0)] * 2]
        return [log_weights, *(table[at] for table, at in zip(tables, wanted, strict=True))]

    chunks = _in_parallel(run, range(-(-count // CHUNK)))
    log_weights, *tables = (
        np.concatenate(part, -1)[..., :count] for part in zip(*chunks, strict=True)
    )
    return Proposals(
        np.where(np.isfinite(log_weights), log_weights.astype(float), -np.inf), *tables
    )


def _in_parallel(run: Callable[[int], Any], chunks: Iterable[int]) -> list[Any]:
    with workers(os.cpu_count() or 1) as pool:
        return list(pool.map(run, chunks))


def _slots(kept: np.ndarray, steps: int) -> tuple[np.ndarray, int]:
    """The row for each step, and the number of rows. Both come in few sizes, to compile little."""
    distinct = np.unique(kept)
    rows = KNOTS * 2 ** max(math.ceil(math.log2(len(distinct) / KNOTS)), 0) + 1
    slots = np.full(2 ** max(math.ceil(math.log2(steps + 1)), 16), rows - 1, np.int32)
    slots[distinct] = np.arange(len(distinct))
    return slots, rows


def _normal(key: PRNGKeyArray, i: Array, shape: tuple[int, int], like: Array) -> Array:
    return normal(step_key(key, i), math.prod(shape)).reshape(shape).astype(like.dtype)


@partial(compiled_along_paths, static="rows")
def _free(
    splitting: Splitting,
    first: States,
    steps: Array,
    mixing: Array,
    stride: Array,
    key: PRNGKeyArray,
    chunk: Array,
    slots: Array,
    rows: int,
) -> Array:
    key, shape = jax.random.fold_in(key, chunk), (splitting.noises, first.shape[1])

    def step(i: Array, carry: tuple[States, Array]) -> tuple[States, Array]:
        z, states = carry
        w = sum(mixing[k] * _normal(key, stride * i + k, shape, z) for k in range(2))
        after = splitting.step(i / steps, 1 / steps, z, w)[0]  # type: ignore[arg-type]
        return after, states.at[slots[i + 1]].set(after)

    states = jnp.broadcast_to(first, (rows, *first.shape))
    return jax.lax.fori_loop(0, steps, step, (first, states))[1]


@partial(compiled_along_paths, static="rows")
def _guided(
    control: Control, first: States, key: PRNGKeyArray, chunk: Array, slots: Array, rows: int
) -> Proposals:
    splitting, key = control.splitting, jax.random.fold_in(key, chunk)
    shape = splitting.noises, first.shape[1]

    def step(i: Array, carry: tuple[States, Proposals]) -> tuple[States, Proposals]:
        (z, paths), (t, dt) = carry, control.time(i)
        middle = splitting.confined(drifted := splitting.half_drift(t, dt, z))
        law, inputs = control.look(i, z, middle)
        w, mean, change = control.propose(law, inputs, _normal(key, i, shape, z))
        kicked, stretch, _ = kick = splitting.kicked(t + dt / 2, middle, w * jnp.sqrt(jnp.abs(dt)))
        after = splitting.confined(moved := splitting.half_drift(t + dt / 2, dt, kicked))

        is_last = i + 1 == control.steps
        landing = control.log_scale - jnp.sum((law.miss + apply(law.response, w)) ** 2, axis=0) / 2
        sharpness = jnp.sum(control.table.root[i] ** 2, axis=0)
        landing += splitting.log_image(t + dt / 2, dt, middle, kick, sharpness, control.is_noisy)
        change += jnp.where(is_last, landing, 0)
        if control.backwards:
            change += stretch + splitting.log_volume(
                t + dt / 2, dt, middle, kicked, middle - z, i % 2 == 1
            )
            # No noise comes between two halves of drift, so their folds are counted together.
            change += splitting.log_origins(z, drifted, 0)
            change += jnp.where(is_last, 0, splitting.log_origins(kicked, moved, 2))
        else:
            after = splitting.admitted(t + dt, after, z, middle)
        # A state that is not finite spoils the weight.
        change += 0 * after.sum(axis=0)
        return after, Proposals(
            paths.log_weights + change,
            paths.states.at[slots[i + 1]].set(after),
            paths.noise.at[slots[i]].set(w),
            paths.mean.at[slots[i]].set(mean),
        )

    states, noise = jnp.broadcast_to(first, (rows, *first.shape)), jnp.zeros((rows, *shape))
    blank = Proposals(jnp.zeros_like(first[0]), states, noise, noise)
    return jax.lax.fori_loop(0, control.steps, step, (first, blank))[1]
