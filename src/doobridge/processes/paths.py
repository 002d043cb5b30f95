"""Sampled paths, and the loop that fills them in a few at a time."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from doobridge.errors import DivergenceError, InputError
from doobridge.results.diagnostics import Diagnostics
from doobridge.runtime.devices import is_accelerated, workers
from doobridge.runtime.progress import track
from doobridge.validation import arguments, limits

# The grid points and the paths that one device steps together: enough to fill its vector units,
# and on a CPU few enough to stay in cache.
_CPU_CHUNK, _ACCELERATOR_CHUNK = (2**14, 512), (2**20, 2**16)
# A chunk's record takes at most a quarter of a gigabyte, and each thread holds one.
_VALUES_IN_CHUNK, _MOST_THREADS = 2**26, 8
# A block, the one before it that the caller still holds, and the work on both.
_BLOCKS_IN_MEMORY = 3

Tree = TypeVar("Tree")


@dataclass(frozen=True, eq=False)
class Paths:
    """`values[j, i]` is the state of path `j` at `times[i]`, in the caller's units.

    `untangled` counts the outlines that were smoothed where fine detail crossed itself.
    `pairs` has, for paths between two sets, the position of each one's start and target in them.
    `crossing` says, for outlines under a flow, which paths still cross themselves at some time.
    `diagnostics` says how the paths were sampled, and what shows that their law is right.
    """

    times: Float[np.ndarray, " times"]
    values: Float[np.ndarray, "n times *grid d"]
    untangled: int = 0
    pairs: Int[np.ndarray, "n 2"] | None = None
    crossing: Bool[np.ndarray, " n"] | None = None
    diagnostics: Diagnostics | None = None


def positions_of(times: Any, duration: float, steps: int) -> Float[np.ndarray, " times"]:
    """The user's times, in steps. One that is a step but for rounding becomes that step."""
    if times is None:
        return np.arange(steps + 1.0)
    wanted = np.atleast_1d(arguments.finite_array("times", times))
    if wanted.ndim != 1 or wanted.size == 0:
        raise InputError("times must be a list of at least one time")
    exact = wanted / duration * steps
    positions = np.where(np.abs(exact - np.rint(exact)) <= 1e-3, np.rint(exact), exact)
    if (outside := wanted[(positions < 0) | (positions > steps)]).size:
        raise InputError(f"times must lie between 0 and {duration:g}, not at {outside[0]:g}")
    return positions


def steps_at(times: Any, duration: float, steps: int) -> Int[np.ndarray, " times"]:
    """The step that each of the user's times falls on, where only the steps will do."""
    positions, dt = positions_of(times, duration, steps), duration / steps
    if (between := positions[positions % 1 > 0]).size:
        raise InputError(
            f"the time must be a multiple of the time step, duration / steps = {dt:g}; the "
            f"nearest to {between[0] * dt:g} is {np.rint(between[0]) * dt:g}"
        )
    return positions.astype(int)


def record(
    step: Callable[[Array, Tree, Array], tuple[Array, Tree]],
    first: tuple[Array, Tree],
    slots: Array,
    kept: int,
    backwards: bool = False,
    done: Array | int = 0,
) -> tuple[Array, tuple[Array, Tree]]:
    """Apply `state, rest = step(state, rest, i)` over the steps `i`, as far as any state is wanted.

    `first` is that pair after `done` steps. Returns `(paths, kept + 1, ...)`, with the state at
    time `j` in row `slots[j]`, and the last pair.
    """
    steps, slots = len(slots) - 1, slots[::-1] if backwards else slots

    def advance(visit: Array, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        rows, now = carry
        now = step(*now, steps - 1 - visit if backwards else visit)  # type: ignore[call-arg]
        return rows.at[:, slots[visit + 1]].set(now[0]), now

    # The spare row takes the states that nobody asked for.
    rows = jnp.broadcast_to(first[0][:, None], (len(first[0]), kept + 1, *first[0].shape[1:]))
    visits = jnp.max(jnp.arange(steps + 1) * (slots < kept))
    return jax.lax.fori_loop(done, visits, advance, (rows, first))


def slots_of(kept: np.ndarray, steps: int, rows: int) -> np.ndarray:
    """The row of `record`, out of `rows`, for each step, given the distinct steps to keep."""
    slots = np.full(steps + 1, rows, np.int32)
    slots[kept] = np.arange(len(kept))
    return slots


def room_for(n: int, shape: tuple[int, ...]) -> np.ndarray:
    """An empty array for `n` paths of that shape."""
    advice = "ask for fewer paths or times, or take them in blocks from `model.stream`"
    limits.fit_in_memory(8 * n * math.prod(shape), f"{n} paths", advice)
    return np.empty((n, *shape))


def block_size(memory: float, path: int) -> int:
    """How many paths of `path` bytes can be sampled together within `memory` bytes."""
    return 2 ** int(math.log2(np.clip(memory / (_BLOCKS_IN_MEMORY * path), 1, 2**40)))


def collect(
    run: Callable[[np.ndarray], Any],
    values: Float[np.ndarray, "n times *grid d"],
    reference: Float[np.ndarray, "times *grid d"],
    rows: Int[np.ndarray, " times"],
    *,
    advice: str | None,
    progress: bool = False,
) -> Float[np.ndarray, "n times *grid d"]:
    """Fill `values` with `reference` plus the deviations that `run` records for chunks of paths.

    A value that is not finite is an error with that `advice`; with none, the caller deals with it.
    """
    n, size = len(values), chunk_size(values.shape)
    # Whole, so that NumPy adds it to a path in one run.
    reference = np.ascontiguousarray(reference) if n > size > 1 else reference
    # A slice, where the times come in order, takes no copy.
    order: Any = slice(len(rows)) if np.array_equal(rows, np.arange(len(rows))) else rows

    def fill(first: int) -> None:
        # The last chunk repeats a path, so that one compiled size serves them all.
        deviations = np.asarray(run(np.minimum(np.arange(first, first + size), n - 1)))
        if advice is not None and not np.isfinite(deviations).all():
            raise DivergenceError(f"the paths left the range of finite numbers. {advice}")
        chunk = values[first : first + size]
        np.add(deviations[: len(chunk), order], reference, out=chunk)

    firsts = range(0, n, size)
    with workers(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        for _ in track(pool.map(fill, firsts), "sampling", len(firsts), progress):
            pass
    return values


def chunk_size(shape: tuple[int, ...]) -> int:
    """The paths of `(n, times, *grid, d)` that are stepped together.

    It is a power of two, so that few sizes are ever compiled.
    """
    n, times, *grid, d = shape
    points, most = _ACCELERATOR_CHUNK if is_accelerated() else _CPU_CHUNK
    size = min(points / math.prod(grid), most, _VALUES_IN_CHUNK / (times * math.prod(grid) * d))
    size = 2 ** round(math.log2(max(size * jax.device_count(), 1)))
    return min(size, 2 ** math.ceil(math.log2(n)))
