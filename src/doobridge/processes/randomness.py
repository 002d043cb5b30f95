"""Random keys from a user's seed."""

import math
from collections.abc import Callable
from enum import IntEnum
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.validation import arguments


class Stream(IntEnum):
    """One seed gives independent noise to each job, so a bridge never echoes a simulation."""

    SIMULATION = 0
    PILOT = 1
    WEIGHTS = 2
    EXAMPLES = 3
    BATCHES = 4
    BRIDGES = 5
    SURVEY = 6
    CHECK = 7
    POSTERIOR = 8
    ESTIMATE = 9
    RESAMPLING = 10
    PAIRS = 11


def generator(seed: int, stream: Stream, *index: int) -> np.random.Generator:
    entropy = arguments.whole("seed", seed, least=0)
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(stream, *index)))


def random_key(seed: int, stream: Stream, *index: int) -> PRNGKeyArray:
    words = generator(seed, stream, *index).integers(2**32, size=2, dtype=np.uint32)
    return jax.random.wrap_key_data(jax.device_put(words), impl=_algorithm())


def _algorithm() -> str:
    """Philox is several times faster on a CPU. Before JAX 0.12 it cannot be partitioned."""
    is_possible = jax.device_count() == 1 or jax.__version_info__ >= (0, 12)
    return "philox4x32" if is_possible else "threefry2x32"


def path_keys(key: PRNGKeyArray, paths: Array) -> PRNGKeyArray:
    """A key for each path number, so that a path does not depend on the chunk that it is in."""
    return jax.vmap(partial(_offset, key, 0))(paths)


def step_key(key: PRNGKeyArray, step: Array | int) -> PRNGKeyArray:
    """The key of one step of a path. Step 0 has the path's own, and it is not to be nested."""
    return _offset(key, 1, step)


def _offset(key: PRNGKeyArray, word: int, number: Array | int) -> PRNGKeyArray:
    # Any two keys of a counter-based generator give independent streams (Salmon et al., "Parallel
    # random numbers: as easy as 1, 2, 3"). `fold_in` would compile the generator once more.
    change = jnp.asarray(number).astype(jnp.uint32)[None] * np.eye(2, dtype=np.uint32)[word]
    return jax.random.wrap_key_data(jax.random.key_data(key) + change, impl=_algorithm())


def normal(key: PRNGKeyArray, size: int) -> Float[Array, " size"]:
    """`jax.random.normal`, as one flat vector. Its two halves are faster apart than fused."""
    least = np.nextafter(np.float32(-1), np.float32(0))
    even = _once(lambda: jax.random.uniform(key, (size,), jnp.float32, least, 1), size)
    return _once(lambda: math.sqrt(2) * jax.lax.erf_inv(even), size)


def _once(numbers: Callable[[], Array], size: int) -> Array:
    # On a CPU, XLA would fuse the generator into each use, and run it again for every point. It
    # ignores a plain barrier, but does not fuse across a branch that it cannot predict.
    zeros = partial(jnp.zeros, size, jnp.float32)
    return jax.lax.cond(jax.lax.optimization_barrier(True), numbers, zeros)
