"""What evaluating a process at a few states shows: its fingerprint, linearity and locality."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid
from doobridge.processes.problem import Problem
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled_probe

# A share of the duration at which no ordinary coefficient vanishes by chance.
_INNER_TIME = 0.37
# A second difference below this share of the values is float32's rounding.
_STRAIGHT = 1e-4

Probe = Float[np.ndarray, "5 *grid d"]


def probe(problem: Problem, x: np.ndarray, share: float = _INNER_TIME) -> Probe:
    """`f`, `g u`, `g v`, `g (v - 3u)` and the damping, for two fixed `u` and `v`.

    They are taken at the state `x` and at that `share` of the duration.
    """
    near = replace(problem, start=x).recentred()
    return np.asarray(_evaluate(near.equation, near.start, problem.grid, share * problem.duration))


def probes_around(problem: Problem, std: np.ndarray) -> Iterator[Probe]:
    """At the start, and at four times and states within two `std`. Saved models rely on these."""
    yield probe(problem, start := problem.start)
    for k, share in enumerate((0.05, 0.3, 0.6, 0.95), 1):
        wave = np.cos(k + 0.7 * k * np.arange(start.size)).reshape(start.shape)
        yield probe(problem, start + 0.5 * k * std * wave, share)


def fingerprint(problem: Problem, std: np.ndarray) -> Float[np.ndarray, "rows *grid d"]:
    """`f` and `g u` in turn, at each of `probes_around`; and last, the damping at one of them."""
    probes = list(probes_around(problem, std))
    return np.concatenate([*(rows[:2] for rows in probes), probes[-1][-1:]], dtype=float)


def is_linear(problem: Problem, std: np.ndarray) -> bool:
    """Whether `g` is constant and `f` affine, up to thousands of `std` from the start."""
    if problem.equation.is_linear:
        return True
    start = problem.start
    if problem.equation.is_steady_noise():
        return start.size == start.shape[-1]  # a lone point in a flow is Brownian
    if problem.equation.state_space() is not None:
        return False  # a bound reflects
    wave = np.cos(np.arange(start.size)).reshape(start.shape)
    leap = np.maximum(1e3 * std, np.abs(start).max()) * wave
    near, middle, far = (probe(problem, start + k * leap).astype(float) for k in (0, 1, 2))
    if not np.isfinite([middle, far]).all():
        return False
    bend, change = far[0] - 2 * middle[0] + near[0], far[1] - near[1]
    return bool(
        np.abs(bend).max() <= _STRAIGHT * np.abs(far[0]).max()
        and np.abs(change).max() <= _STRAIGHT * np.abs(near[1]).max()
    )


def is_pointwise(problem: Problem) -> bool:
    """Whether moving some of the points leaves `f` and `g` at the others alone.

    It is tried away from the start too, where a product such as `x x'` is not held at zero.
    """
    start, random = problem.start, np.random.default_rng(0)
    size = np.abs(probe(problem, start)[1]).max() * math.sqrt(problem.duration)
    for state in (start, start + size * random.random(start.shape)):
        is_moved = random.random(start.shape[:-1]) < 0.5
        moved = state + size * is_moved[..., None] * random.random(start.shape)
        before, after = (probe(problem, x)[:, ~is_moved] for x in (state, moved))
        if not np.array_equal(before, after, equal_nan=True):
            return False
    return True


@partial(compiled_probe, passes=64)
def _evaluate(process: Structured, x: Array, grid: Grid, t: Array) -> Array:
    def pattern(shape: tuple[int, ...], phase: float) -> Array:
        # Not random numbers, so that a saved probe outlives any change of generator.
        index = jnp.arange(math.prod(shape), dtype=jnp.float32) % 101
        return jnp.cos(phase + 0.37 * index**2).reshape(shape)

    d, damping = x.shape[-1], process.damping(grid)
    one, two = (pattern(process.dw_shape(grid, d), phase) for phase in (0.3, 1.4))
    basis = pattern(process.basis_shape(d), 2.5)
    noises = [process.noise(t, x, grid, dw, basis) for dw in (one, two, two - 3 * one)]
    rows = [process.drift(t, x, grid), *noises, damping.mix((damping.rates, x))]
    return jnp.stack(rows).astype(x.dtype)
