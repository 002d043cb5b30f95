"""Times in yardsticks, which carry over between machines better than seconds."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import psutil

import doobridge

# So that a command finds the benchmark's processes, and the package that is measured here.
_PATH = os.pathsep.join(
    str(Path(file).resolve().parents[1]) for file in (__file__, doobridge.__file__)
)


@jax.jit
def _work(x, w):
    return jax.lax.scan(lambda x, _: (jnp.tanh(x @ w), None), x, length=200)[0]


_latest = {"at": -np.inf, "seconds": 0.0}


def yardstick():
    """The median warm time of 200 steps of `x = tanh(x @ w)`, 8192 × 64 by 64 × 64.

    Short jobs share a measurement for a few seconds, or it would take longer than they do.
    """
    if time.perf_counter() - _latest["at"] < 8:
        return _latest["seconds"]
    random = np.random.default_rng(0)
    x, w = (jnp.float32(random.normal(size=(rows, 64)) / 8) for rows in (8192, 64))
    seconds = []
    for _ in range(8):
        began = time.perf_counter()
        _work(x, w).block_until_ready()
        seconds.append(time.perf_counter() - began)
    _latest.update(at=time.perf_counter(), seconds=float(np.median(seconds[1:])))
    return _latest["seconds"]


class Measured:
    """A block's cost in yardsticks, the most memory that it held, and how much of that was new.

    If `cold`, compilation is included. Unpacking it gives the first two as text.
    """

    def __init__(self, cold=True):
        self._cold = cold

    def __enter__(self):
        if self._cold:
            jax.clear_caches()
        self._before = yardstick()
        self.gigabytes = self._first = _resident()
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        self._began = time.perf_counter()
        return self

    def __exit__(self, *error):
        self.seconds = time.perf_counter() - self._began
        self._done.set()
        self._watcher.join()
        self.growth = self.gigabytes - self._first
        self.yardsticks = 2 * self.seconds / (self._before + yardstick())

    def __iter__(self):
        return iter((f"{self.yardsticks:.0f}", f"{self.gigabytes:.1f}"))

    def _watch(self):
        while not self._done.wait(0.02):
            self.gigabytes = max(self.gigabytes, _resident())


def _resident(process=None):
    return (process or psutil.Process()).memory_info().rss / 1e9


def timed(function, *arguments, **keywords):
    """The result of a call and its cost in yardsticks."""
    with Measured() as cost:
        result = function(*arguments, **keywords)
    return result, cost.yardsticks


def warm(work, repeats=3):
    """The result of `work()`, and its mean cost after a first call."""
    work()
    with Measured(cold=False) as cost:
        for _ in range(repeats):
            result = work()
    return result, cost.yardsticks / repeats


def run_command(*arguments, cache=None):
    """The peak GB and the yardsticks of a command. `cache` is a folder of compiled code."""
    command, peak = [sys.executable, "-m", "doobridge", *map(str, arguments)], 0
    with tempfile.TemporaryDirectory() as empty, Measured(cold=False) as cost:
        own = {"JAX_COMPILATION_CACHE_DIR": cache or empty, "PYTHONPATH": _PATH}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        child = psutil.Popen(command, env=os.environ | own, **quiet)
        # Not the child's own record of its peak, which starts from this process's size.
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, _resident(child))
            time.sleep(0.01)
    # A check that fails exits with 1, and has still been timed.
    if child.returncode not in ((0, 1, 3) if arguments[0] == "check" else (0,)):
        raise RuntimeError(f"{command} failed")
    return peak, cost.yardsticks
