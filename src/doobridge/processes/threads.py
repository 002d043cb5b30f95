"""Worker threads. XLA keeps a loop of small steps on one core, so a second one is nearly free."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import jax


@contextmanager
def workers(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool with the caller's precision, which drops its queue on an error or on Ctrl-C."""
    # `jax.enable_x64` is local to a thread, and its setting ends with the thread.
    double = jax.enable_x64.value
    pool = ThreadPoolExecutor(count, initializer=lambda: jax.enable_x64(double).__enter__())
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
