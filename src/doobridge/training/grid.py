"""The training grid: by default the coarsest that resolves the noise."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from doobridge.domains import Grid, Shape
from doobridge.errors import InputError
from doobridge.guides.reverse.local_scale import local_diffusion
from doobridge.processes.checks import check_process
from doobridge.processes.coupling import is_coupled
from doobridge.processes.increments import increment
from doobridge.processes.probe import is_pointwise
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, path_keys, random_key
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled_probe

# Enough to give a share of the variance to about a fifth of itself.
_DRAWS = 64
# The share of the noise's variance that may lie beyond half of the grid's modes. The other half
# is room for the products that a nonlinear drift makes.
_UNRESOLVED = 0.02
# A grid that misses this share does not resolve the noise at all.
_WHITE = 0.5


def choose_training_grid(problem: Problem) -> Shape:
    own = problem.grid.shape
    if not (problem.domain.has_every_grid or problem.equation.is_consistent):
        return own
    if is_coupled(problem):
        return own  # finite differences have a law of their own on each grid
    try:
        check_process(problem.on(shape := _resolving(problem)))
    except InputError:
        return own  # the user's functions work on the start's grid alone
    return shape


def check_training_grid(problem: Problem, grid: Shape) -> None:
    """Refuse a user's grid on which the process is not the one that will be sampled."""
    domain = problem.domain
    if min(np.subtract(grid, problem.grid.shape)) >= 0:
        return
    if min(np.subtract(grid, chosen := choose_training_grid(problem))) >= 0:
        return
    if is_coupled(problem):
        least = domain.training_sizes[len(domain.training_sizes) // 2]
        is_enough = domain.has_every_grid and min(grid) >= least
        cause = None if is_enough else "are too few for a drift that couples them"
    elif (lost := (unresolved := _unresolved(problem))(grid)) > _WHITE:
        is_alike = _is_white(unresolved, problem) and _is_alike(problem)
        cause = None if is_alike else f"miss {lost:.0%} of the noise's variance"
    else:
        is_enough = 4 * min(grid) >= _for_detail(problem, grid)
        cause = None if is_enough else "miss the fronts that the drift makes"
    if cause is not None:
        given, needed = (" × ".join(map(str, shape)) for shape in (grid, chosen))
        raise InputError(f"{given} training points {cause}: leave `points` out, to get {needed}")


def _resolving(problem: Problem) -> Shape:
    sizes, own, unresolved = problem.domain.training_sizes, problem.grid.shape, _unresolved(problem)
    if _is_white(unresolved, problem) and not problem.equation.is_consistent:
        return _capped(sizes[0], own) if _is_alike(problem) else own
    least = _for_detail(problem, _fine(problem))
    if problem.equation.strain_rate() and problem.domain.axes == 1:
        # Each size is compiled anew, which takes a flow far longer than a third more points do.
        sizes = sizes[::2]
    fitting = (
        size
        for size in sizes
        if size >= least and unresolved(_capped(size // 2, own)) < _UNRESOLVED
    )
    return _capped(next(fitting, sizes[-1]), own)


def _is_white(unresolved: Callable[[Shape], float], problem: Problem) -> bool:
    size = min(problem.domain.training_sizes[-1], min(_fine(problem)) // 2 + 2)
    return unresolved(_capped(size // 2, problem.grid.shape)) > _WHITE


def _is_alike(problem: Problem) -> bool:
    """Whether each point has a noise of its own, and nothing ties it to the others.

    Every grid then looks alike. Otherwise each has a law of its own.
    """
    process, grid, d = problem.equation, problem.grid, problem.start.shape[-1]
    if math.prod(process.dw_shape(grid, d)) < math.prod(grid.shape) or process.strain_rate():
        return False
    # Noise that is divided by the root of the spacing is not the same on two grids.
    coarse = problem.on(_capped(problem.domain.training_sizes[0], grid.shape))
    own, other = (
        np.mean(
            local_diffusion(process, each.start[None], each.grid, np.array([each.duration / 2]))
        )
        for each in (problem, coarse)
    )
    return bool(abs(own - other) <= 0.1 * own) and is_pointwise(problem)


def _capped(size: int, own: Shape) -> Shape:
    return tuple(min(size, given) for given in own)


def _fine(problem: Problem) -> Shape:
    """A grid well beyond the training grids, on which to look at the noise."""
    domain = problem.domain
    return _capped(4 // domain.axes * domain.training_sizes[-1], problem.grid.shape)


def _for_detail(problem: Problem, grid: Shape) -> float:
    """The points along an axis that resolve what the drift makes."""
    detail, places = problem.equation.finest_detail(), problem.domain.locate(grid)
    return (
        0 if detail is None else np.ptp(places.reshape(math.prod(grid), -1), axis=0).max() / detail
    )


def _unresolved(problem: Problem) -> Callable[[Shape], float]:
    """From a grid to the share of the noise's variance that lies beyond its modes."""
    domain, fine = problem.domain, _fine(problem)
    near, times = (
        problem.on(fine).recentred(),
        (np.arange(_DRAWS) + 0.5) / _DRAWS * problem.duration,
    )
    draws = _draws(near.equation, near.start, near.grid, times, random_key(0, Stream.PILOT))
    noise = np.nan_to_num(np.asarray(draws, float)).reshape(_DRAWS, -1, near.start.shape[-1])
    total = np.sum(noise**2, axis=(0, 1))

    def unresolved(band: Shape) -> float:
        analysis, synthesis = domain.transform(fine, tuple(map(min, band, fine)))
        lost = np.sum((noise - (synthesis @ (analysis @ noise)).real) ** 2, axis=(0, 1))
        return float(np.max(lost[total > 0] / total[total > 0], initial=0))

    return unresolved


@partial(compiled_probe, passes=_DRAWS)
def _draws(process: Structured, x: Array, grid: Grid, times: Array, key: PRNGKeyArray) -> Array:
    keys = path_keys(key, jnp.arange(len(times)))
    dw, bases = jax.vmap(lambda key: increment(process, key, grid, x.shape[-1]))(keys)
    return jax.vmap(lambda t, dw, basis: process.noise(t, x, grid, dw, basis))(times, dw, bases)
