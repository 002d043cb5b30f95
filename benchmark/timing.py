"""Times in yardsticks, which carry over between machines better than seconds."""

import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import psutil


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


class Measured:
    """A block's cost in yardsticks, compilation included, and the most memory that it held.

    Unpacking it gives the two as text.
    """

    def __enter__(self):
        jax.clear_caches()
        self.gigabytes, self._done = 0.0, threading.Event()
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        self._before, self._began = yardstick(), time.perf_counter()
        return self

    def __exit__(self, *error):
        seconds = time.perf_counter() - self._began
        self._done.set()
        self._watcher.join()
        self.yardsticks = 2 * seconds / (self._before + yardstick())

    def __iter__(self):
        return iter((f"{self.yardsticks:.0f}", f"{self.gigabytes:.1f}"))

    def _watch(self):
        process = psutil.Process()
        while not self._done.wait(0.05):
            self.gigabytes = max(self.gigabytes, process.memory_info().rss / 1e9)


def timed(function, *arguments, **keywords):
    """The result of a call and its cost in yardsticks."""
    with Measured() as cost:
        result = function(*arguments, **keywords)
    return result, cost.yardsticks
