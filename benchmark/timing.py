"""Times in yardsticks, which carry over between machines better than seconds."""

import time

import jax
import jax.numpy as jnp
import numpy as np


@jax.jit
def _work(x, w):
    return jax.lax.scan(lambda x, _: (jnp.tanh(x @ w), None), x, length=200)[0]


def yardstick():
    """The median warm time of 200 steps of `x = tanh(x @ w)`, 8192 × 64 by 64 × 64."""
    random = np.random.default_rng(0)
    x, w = (jnp.float32(random.normal(size=(rows, 64)) / 8) for rows in (8192, 64))
    seconds = []
    for _ in range(8):
        began = time.perf_counter()
        _work(x, w).block_until_ready()
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds[1:]))


def timed(function, *arguments, **keywords):
    """The result of a call and its cost in yardsticks, compilation included."""
    jax.clear_caches()
    before, began = yardstick(), time.perf_counter()
    result = function(*arguments, **keywords)
    seconds = time.perf_counter() - began
    return result, 2 * seconds / (before + yardstick())
