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
from doobridge.processes.between import Times
from doobridge.processes.bounds import Bounds
from doobridge.processes.checks import checked_problem
from doobridge.processes.coupling import is_coupled
from doobridge.processes.increments import as_increment, increment_size
from doobridge.processes.natural_bounds import state_space
from doobridge.processes.paths import Paths, collect, record, room_for, slots_of
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, normal, path_keys, random_key, step_key
from doobridge.processes.steppers.confinement import clip_in_place, clipped, is_undefined, reflected
from doobridge.processes.steppers.exponential import MOST_VALUES, Exponential
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled_loop, mapped
from doobridge.validation import arguments

# A few numbers at each step would not fill a vector unit.
_DRAWN_AT_ONCE = 2048
# The strain in a long step whose error is below a percent, and the range of the number of them.
_STRAIN_IN_STEP, _MERGED_STEPS = 0.08, (8, 48)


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
    problem = checked_problem(process, start, domain, duration, steps)
    n, wanted = arguments.paths(n), Times.of(times, problem, seed, Stream.SIMULATION)
    return wanted.filled(free_paths(problem, n, wanted.steps, seed))


def free_paths(problem: Problem, n: int, wanted: np.ndarray, seed: int) -> Paths:
    """`n` unconditioned paths, `(n, len(wanted), *grid, d)`, after the `wanted` steps."""
    kept, rows = np.unique(wanted, return_inverse=True)
    key, slots = random_key(seed, Stream.SIMULATION), slots_of(kept, problem.steps, len(kept))
    near, bounds, stepper = problem.recentred(), _state_space(problem), None
    can_be_exact = problem.start.size <= MOST_VALUES or bool(near.equation.damping(near.grid))
    if can_be_exact and is_coupled(problem):
        stepper = Exponential.of(problem, bounds)

    def run(paths: np.ndarray) -> Array:
        if stepper is not None:
            return _exponential(stepper, key, paths, slots, len(kept))
        how = near.equation, near.start, near.grid, bounds, near.dt, key, paths, slots, len(kept)
        rows, is_lost = _euler(*how, False)
        # Looking before each step would double the cost, and few processes need it.
        return _euler(*how, True)[0] if np.asarray(is_lost).any() else rows

    reference = np.broadcast_to(problem.start, (len(wanted), *problem.start.shape))
    advice = "Raise `steps`, or check that the drift and noise are defined wherever the paths go."
    values = collect(run, room_for(n, reference.shape), reference, rows, advice=advice)
    return Paths(problem.times(wanted), clip_in_place(bounds, values))


def enough_steps(process: Structured, duration: float, steps: int) -> int:
    """The steps, at most `steps`, that a path needs if only its end matters.

    Under steady noise a step errs only by the strain within it, so a few long ones do.
    """
    if not process.is_steady_noise():
        return steps
    needed = duration * process.strain_rate() / _STRAIN_IN_STEP**2
    return min(int(np.clip(needed, *_MERGED_STEPS)), steps)


def _state_space(problem: Problem) -> Bounds | None:
    """From a coarse grid where that will do, as the search could cost more than a few paths."""
    domain, shape = problem.domain, problem.grid.shape
    coarse = tuple(min(size, domain.training_sizes[0]) for size in shape)
    if domain.has_every_grid and coarse != shape and problem.equation.known_variance() is None:
        with suppress(InputError):
            if (bounds := state_space(problem.on(coarse))) is not None:
                bounds.check("start", problem.start)
            return bounds
    return state_space(problem)


@partial(compiled_loop, static="kept")
def _exponential(
    stepper: Exponential, key: PRNGKeyArray, paths: Array, slots: Array, kept: int
) -> Array:
    def share(paths: Array) -> Array:
        draws = _draws(path_keys(key, paths), len(slots) - 1, math.prod(stepper.dw_shape))

        def step(y: Array, _: None, i: Array) -> tuple[Array, None]:
            dw = draws(i).reshape(len(y), *stepper.dw_shape)
            return jax.vmap(partial(stepper.step, i))(y, dw), None

        first = jnp.zeros((len(paths), *stepper.origin.shape), jnp.float32)
        return record(step, (first, None), slots, kept)[0]

    return mapped(share, paths)


@partial(compiled_loop, static=("kept", "is_wary"))
def _euler(
    process: Structured,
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
    size = increment_size(process, grid, d)

    def step(deviation: Array, numbers: Array, i: Array) -> Array:
        t, x = i * dt, clipped(bounds, start + deviation)
        noise = process.noise(t, x, grid, *as_increment(process, numbers, grid, d))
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
        first = jnp.zeros((len(paths), *start.shape), jnp.float32), None
        each = jax.vmap(step, (0, 0, None))
        rows, (last, _) = record(lambda z, _, i: (each(z, draws(i), i), None), first, slots, kept)
        return rows, jax.vmap(is_lost)(last)

    return mapped(share, paths)


def _draws(keys: PRNGKeyArray, steps: int, size: int) -> Callable[[Array], Array]:
    """A function from a step to `size` normal numbers for each path."""
    if steps * size > _DRAWN_AT_ONCE:
        return lambda i: jax.vmap(lambda key: normal(step_key(key, i), size))(keys)
    table = jax.vmap(lambda key: normal(key, steps * size).reshape(steps, size))(keys)
    return lambda i: table[:, i]
