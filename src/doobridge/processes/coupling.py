"""Whether a drift ties the points of a field to each other, as finite differences do."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid
from doobridge.numerics.formulas import spaced
from doobridge.processes.base import Process, State
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, generator
from doobridge.runtime.devices import compiled, compiled_probe

# The columns of the Jacobian that are looked at. A stencil is alike everywhere.
_PROBES = 8
# Up to this many values are a vector, whose few interactions an explicit step can take.
_VECTOR = 16
# A neighbour has more than this share of all that a point does to the others.
_STENCIL = 0.2


def is_coupled(problem: Problem) -> bool:
    """Whether the drift has a stencil, or one place moves another as far as itself in the duration.

    The places are the points, or the components of a single point. A mean over the grid does not
    count: each point's part in it is small, and it grows no stiffer on a finer grid.
    """
    process, start, grid, duration = problem.equation, problem.start, problem.grid, problem.duration
    # A built-in process declares its stiff part, and the noise in each of its modes.
    if not process.has_drift or process.known_variance() is not None:
        return False
    if process.damping(grid):
        return True
    points = math.prod(grid.shape)
    is_field = points > 1 and grid.domain.has_every_grid
    if start.size <= _VECTOR and not is_field:
        return False
    places = np.arange(start.size) // (start.shape[-1] if points > 1 else 1)
    chosen = np.resize(spaced(start.size, _PROBES), _PROBES)
    # Also as far away as the noise goes, since a product such as `x x'` is flat at zero.
    dw = generator(0, Stream.PILOT).normal(size=process.dw_shape(grid, start.shape[-1]))
    slopes = np.array(_slopes(process, start, grid, duration, dw, chosen), float)
    slopes[:, places[chosen, None] == places] = 0
    slopes = np.nan_to_num(np.abs(slopes), posinf=0)
    has_stencil = is_field and np.any(slopes.max(axis=2) > _STENCIL * slopes.sum(axis=2))
    return bool(has_stencil or slopes.max() * duration > 1)


def whole_drift(process: Process, t: Array, x: State, grid: Grid) -> State:
    """`f(t, x)`, with the damping."""
    drift, damping = process.drift(t, x, grid), process.damping(grid)
    return drift - damping.mix((damping.rates, x)) if damping else drift


@compiled
def jacobian(process: Process, t: Array, x: State, grid: Grid) -> Float[Array, "values values"]:
    return jax.jacfwd(lambda x: whole_drift(process, t, x, grid))(x).reshape(x.size, x.size)


@partial(compiled_probe, passes=32)
def _slopes(
    process: Process, start: State, grid: Grid, duration: Array, dw: Array, chosen: Array
) -> Float[Array, "states probes values"]:
    def column(t: Array, x: State, index: Array) -> Array:
        unit = (jnp.arange(x.size) == index).astype(x.dtype).reshape(x.shape)
        return jax.jvp(lambda x: process.drift(t, x, grid), (x,), (unit,))[1].ravel()

    times = duration * jnp.array([0.13, 0.71])
    kick = process.noise(times[1], start, grid, dw, jnp.zeros(0)) * jnp.sqrt(duration)
    states = jnp.stack([start, start + kick.astype(start.dtype)])
    return jax.vmap(jax.vmap(column, (None, None, 0)), (0, 0, None))(times, states, chosen)
