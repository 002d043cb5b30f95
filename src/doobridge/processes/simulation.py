"""Unconditioned paths, by Euler-Maruyama, or by an exponential integrator for a coupled field."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from doobridge.domains import Domain, Grid
from doobridge.errors import InputError
from doobridge.processes.base import Process
from doobridge.processes.bounds import Bounds
from doobridge.processes.confinement import clip_in_place, clipped, is_undefined, reflected
from doobridge.processes.coupling import is_coupled
from doobridge.processes.exponential import MOST_VALUES, Exponential
from doobridge.processes.natural_bounds import state_space
from doobridge.processes.paths import Paths, collect, record, room_for, slots_of, steps_at
from doobridge.processes.probe import check_process
from doobridge.processes.randomness import Stream, normal, path_keys, random_key
from doobridge.runtime.devices import compiled_loop, mapped
from doobridge.validation import arguments, limits

# A few numbers at each step would not fill a vector unit.
_DRAWN_AT_ONCE = 2048


def simulate(
    process: Process,
    start: Any,
    *,
    domain: Domain,
    duration: float = 1.0,
    steps: int = 100,
    n: int = 1,
    seed: int = 0,
    times: Any = None,
) -> Paths:
    """`n` paths of `process` from `start`, a `(*grid, d)` array; `times` keeps only those."""
    start, domain, duration, steps = checked_problem(process, start, domain, duration, steps)
    n = arguments.paths(n)
    wanted = steps_at(times, duration, steps)
    kept, rows = np.unique(wanted, return_inverse=True)
    grid = Grid.of(domain, start.shape[:-1])
    key = random_key(seed, Stream.SIMULATION)
    moved, near = process.recentred(start)
    slots = slots_of(kept, steps)
    bounds, stepper = _state_space(process, start, grid, duration), None
    can_be_exact = start.size <= MOST_VALUES or bool(process.damping(grid))
    if can_be_exact and is_coupled(process, start, grid, duration):
        stepper = Exponential.of(process, start, grid, bounds, duration, steps)

    def run(paths: np.ndarray) -> Array:
        if stepper is not None:
            return _exponential(stepper, key, paths, slots, len(kept))
        how = moved, near, grid, bounds, duration / steps, key, paths, slots, len(kept)
        rows, is_lost = _euler(*how, False)
        # Looking before each step would double the cost, and few processes need it.
        return _euler(*how, True)[0] if np.asarray(is_lost).any() else rows

    reference = np.broadcast_to(start, (len(wanted), *start.shape))
    advice = "Raise `steps`, or check that the drift and noise are defined wherever the paths go."
    values = collect(run, room_for(n, reference.shape), reference, rows, advice=advice)
    return Paths(np.linspace(0, duration, steps + 1)[wanted], clip_in_place(bounds, values))


def checked_problem(
    process: Process, start: Any, domain: Domain, duration: float, steps: int
) -> tuple[np.ndarray, Domain, float, int]:
    if not isinstance(process, Process):
        raise InputError(f"process must be one such as db.Brownian(0.1), not {process!r}")
    if not isinstance(domain, Domain):
        raise InputError(f"domain must be one such as db.Circle(), not {domain!r}")
    start, duration = domain.state("start", start), arguments.size("duration", duration)
    domain, steps = domain.holding(start), arguments.whole("steps", steps, most=limits.STEPS)
    if (bounds := process.state_space()) is not None:
        bounds.check("start", start)
    check_process(process, start, Grid.of(domain, start.shape[:-1]), duration)
    return start, domain, duration, steps


def _state_space(process: Process, start: np.ndarray, grid: Grid, duration: float) -> Bounds | None:
    """From a coarse grid where that will do, as the search could cost more than a few paths."""
    domain = grid.domain
    coarse = tuple(min(size, domain.training_sizes[0]) for size in grid.shape)
    if domain.has_every_grid and coarse != grid.shape and process.known_variance() is None:
        with suppress(InputError):
            some = domain.interpolate(start, coarse)
            if (
                bounds := state_space(process, some, Grid.of(domain, coarse), duration)
            ) is not None:
                bounds.check("start", start)
            return bounds
    return state_space(process, start, grid, duration)


@partial(compiled_loop, static="kept")
def _exponential(
    stepper: Exponential, key: PRNGKeyArray, paths: Array, slots: Array, kept: int
) -> Array:
    def share(paths: Array) -> Array:
        draws = _draws(path_keys(key, paths), len(slots) - 1, math.prod(stepper.dw_shape))

        def step(y: Array, i: Array) -> Array:
            dw = draws(i).reshape(len(y), *stepper.dw_shape)
            return jax.vmap(partial(stepper.step, i))(y, dw)

        return record(step, jnp.zeros((len(paths), *stepper.origin.shape), "f4"), slots, kept)

    return mapped(share, paths)


@partial(compiled_loop, static=("kept", "is_wary"))
def _euler(
    process: Process,
    start: Array,
    grid: Grid,
    bounds: Bounds | None,
    dt: Array,
    key: PRNGKeyArray,
    paths: Array,
    slots: Array,
    kept: int,
    is_wary: bool,
) -> tuple[Array, Array]:
    """The recorded deviations, and which paths went where the process is not defined."""
    damping = process.damping(grid)
    fading = damping.mix((jnp.expm1(-damping.rates * dt), start))

    d, steps = start.shape[-1], len(slots) - 1
    size = process.draw_size(grid, d)

    def step(deviation: Array, numbers: Array, i: Array) -> Array:
        t, x = i * dt, clipped(bounds, start + deviation)
        noise = process.noise(t, x, grid, *process.arranged(numbers, grid, d))
        after = damping.step(dt, 0.0, deviation, process.drift(t, x, grid), noise)
        after = after + fading.astype(jnp.float32) if damping else after
        after = reflected(bounds, start, after).astype(jnp.float32)
        return jnp.where(undefined(t + dt, after), deviation, after) if is_wary else after

    def undefined(t: Array, deviation: Array) -> Array:
        return is_undefined(process, t, clipped(bounds, start + deviation), grid)

    def is_lost(last: Array) -> Array:
        if process.known_variance() is not None:
            return jnp.array(False)
        t = dt * jnp.max(jnp.arange(steps + 1) * (slots < kept))
        return jnp.any(jnp.isnan(last) | undefined(t, last))

    def share(paths: Array) -> tuple[Array, Array]:
        draws = _draws(path_keys(key, paths), steps, size)
        first = jnp.zeros((len(paths), *start.shape), jnp.float32)
        rows = record(lambda z, i: jax.vmap(step, (0, 0, None))(z, draws(i), i), first, slots, kept)
        return rows, jax.vmap(is_lost)(rows[:, kept - 1])

    return mapped(share, paths)


def _draws(keys: PRNGKeyArray, steps: int, size: int) -> Callable[[Array], Array]:
    """A function from a step to `size` normal numbers for each path."""
    if steps * size > _DRAWN_AT_ONCE:
        return lambda i: jax.vmap(lambda key: normal(jax.random.fold_in(key, i), size))(keys)
    table = jax.vmap(lambda key: normal(key, steps * size).reshape(steps, size))(keys)
    return lambda i: table[:, i]
