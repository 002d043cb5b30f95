"""Sampled paths, and the loop that fills them in a few at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from doobridge import arguments
from doobridge.errors import DivergenceError, InputError
from doobridge.processes.threads import workers
from doobridge.progress import track

# Grid points stepped together: enough to fill the vector units, few enough to stay in cache.
_POINTS_IN_CHUNK = 8192

Tree = TypeVar("Tree")


@dataclass(frozen=True, eq=False)
class Paths:
    """`values[j, i]` is the state of path `j` at `times[i]`, in the caller's units.

    `untangled` counts the outlines that were smoothed where fine detail crossed itself.
    `pairs` has, for paths between two sets, the position of each one's start and target in them.
    """

    times: Float[np.ndarray, " times"]
    values: Float[np.ndarray, "n times *grid d"]
    untangled: int = 0
    pairs: Int[np.ndarray, "n 2"] | None = None


def steps_at(times: Any, duration: float, steps: int) -> Int[np.ndarray, " times"]:
    """The step that each of the user's times falls on."""
    if times is None:
        return np.arange(steps + 1)
    wanted = np.atleast_1d(arguments.finite_array("times", times))
    if wanted.ndim != 1 or wanted.size == 0:
        raise InputError("times must be a list of at least one time")
    exact = wanted / duration * steps
    nearest = np.rint(exact)
    for time, position, step in zip(wanted, exact, nearest, strict=True):
        if not 0 <= step <= steps:
            raise InputError(f"times must lie between 0 and {duration:g}, not at {time:g}")
        if abs(position - step) > 1e-3:
            raise InputError(
                f"times must be multiples of the time step, duration / steps = "
                f"{duration / steps:g}; the nearest to {time:g} is {step * duration / steps:g}"
            )
    return nearest.astype(int)


def record(
    step: Callable[[Tree, Array], Tree], first: Tree, order: Array, slots: Array, kept: int
) -> Tree:
    """Apply `step(state, i)` for each `i` of `order`; visit `j` is kept in row `slots[j]`."""

    def store(rows: Tree, slot: Array | int, state: Tree) -> Tree:
        return jax.tree.map(lambda rows, part: rows.at[slot].set(part), rows, state)

    def advance(carry: tuple[Tree, Tree], visit: tuple[Array, Array]) -> tuple[Any, None]:
        state, rows = carry
        state = step(state, visit[0])
        return (state, store(rows, visit[1], state)), None

    # A spare row takes the states that nobody asked for, and in the end the last one.
    rows = jax.tree.map(lambda part: jnp.zeros((kept + 1, *part.shape), part.dtype), first)
    rows = store(rows, slots[0], first)
    (last, rows), _ = jax.lax.scan(advance, (first, rows), (order, slots[1:]))
    return store(rows, kept, last)


def slots_of(kept: np.ndarray, steps: int) -> np.ndarray:
    """The row of `record` for each step, given the distinct steps to keep."""
    slots = np.full(steps + 1, len(kept), np.int32)
    slots[kept] = np.arange(len(kept))
    return slots


def collect(
    run: Callable[[np.ndarray], Any],
    n: int,
    reference: Float[np.ndarray, "times *grid d"],
    rows: Int[np.ndarray, " times"],
    *,
    advice: str,
    progress: bool = False,
) -> Float[np.ndarray, "n times *grid d"]:
    """`reference` plus the deviations that `run` records for each chunk of path numbers."""
    points = math.prod(reference.shape[1:-1])
    size = min(max(_POINTS_IN_CHUNK // points, 1), 512, 2 ** math.ceil(math.log2(n)))
    arguments.fits_in_memory(n, reference.nbytes)
    values = np.empty((n, *reference.shape))

    def fill(first: int) -> None:
        # The last chunk repeats a path, so that one compiled size serves them all.
        deviations = np.asarray(run(np.minimum(np.arange(first, first + size), n - 1)))
        if not np.isfinite(deviations).all():
            raise DivergenceError(f"the paths left the range of finite numbers. {advice}")
        chunk = values[first : first + size]
        np.add(deviations[rows, : len(chunk)].swapaxes(0, 1), reference, out=chunk)

    firsts = range(0, n, size)
    with workers(2) as pool:
        for _ in track(pool.map(fill, firsts), "sampling", len(firsts), progress):
            pass
    return values
