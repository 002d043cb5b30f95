"""The training grid: by default the coarsest that resolves the noise."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from doobridge.bridge.gauge import local_power
from doobridge.domains import Domain, Grid, Shape
from doobridge.errors import InputError
from doobridge.processes import Process
from doobridge.processes.coupling import is_coupled
from doobridge.processes.probe import check_process, is_pointwise
from doobridge.processes.randomness import Stream, random_key
from doobridge.runtime.devices import compiled

_DRAWS = 64
# The share of the noise's variance that may lie beyond half of the grid's modes. The other half
# is room for the products that a nonlinear drift makes.
_UNRESOLVED = 0.02
# A grid that misses this share does not resolve the noise at all.
_WHITE = 0.5


def choose_training_grid(
    process: Process, start: np.ndarray, domain: Domain, duration: float
) -> Shape:
    # Only a flow is sure to move some of its landmarks as it would with the others there.
    if not domain.has_every_grid and process.smoothness_in_space() is None:
        return start.shape[:-1]
    if is_coupled(process, start, Grid.of(domain, start.shape[:-1]), duration):
        return start.shape[:-1]  # finite differences have a law of their own on each grid
    try:
        shape = _resolving(process, start, domain, duration)
        check_process(process, domain.interpolate(start, shape), Grid.of(domain, shape), duration)
    except InputError:
        return start.shape[:-1]  # the user's functions work on the start's grid alone
    return shape


def check_training_grid(
    process: Process, start: np.ndarray, domain: Domain, duration: float, grid: Shape
) -> None:
    """Refuse a user's grid on which the process is not the one that will be sampled."""
    if min(np.subtract(grid, start.shape[:-1])) >= 0:
        return
    if (
        min(np.subtract(grid, chosen := choose_training_grid(process, start, domain, duration)))
        >= 0
    ):
        return
    if is_coupled(process, start, Grid.of(domain, start.shape[:-1]), duration):
        least = domain.training_sizes[len(domain.training_sizes) // 2]
        is_enough = domain.has_every_grid and min(grid) >= least
        cause = None if is_enough else "are too few for a drift that couples them"
    elif (lost := (unresolved := _unresolved(process, start, domain, duration))(grid)) > _WHITE:
        is_alike = _is_white(unresolved, start, domain) and _is_alike(
            process, start, domain, duration
        )
        cause = None if is_alike else f"miss {lost:.0%} of the noise's variance"
    else:
        is_enough = 4 * min(grid) >= _for_detail(process, domain, grid)
        cause = None if is_enough else "miss the fronts that the drift makes"
    if cause is not None:
        given, needed = (" × ".join(map(str, shape)) for shape in (grid, chosen))
        raise InputError(f"{given} training points {cause}: leave `points` out, to get {needed}")


def _resolving(process: Process, start: np.ndarray, domain: Domain, duration: float) -> Shape:
    sizes, own = domain.training_sizes, start.shape[:-1]
    unresolved, probe = _unresolved(process, start, domain, duration), _probe(start, domain)
    if _is_white(unresolved, start, domain) and process.smoothness_in_space() is None:
        is_alike = _is_alike(process, start, domain, duration)
        return _capped(sizes[0], own) if is_alike else own
    least = _for_detail(process, domain, probe)
    fitting = (
        size
        for size in sizes
        if size >= least and unresolved(_capped(size // 2, own)) < _UNRESOLVED
    )
    return _capped(next(fitting, sizes[-1]), own)


def _is_white(unresolved: Callable[[Shape], float], start: np.ndarray, domain: Domain) -> bool:
    size = min(domain.training_sizes[-1], min(_probe(start, domain)) // 2 + 2)
    return unresolved(_capped(size // 2, start.shape[:-1])) > _WHITE


def _is_alike(process: Process, start: np.ndarray, domain: Domain, duration: float) -> bool:
    """Whether each point has a noise of its own, and nothing ties it to the others.

    Every grid then looks alike. Otherwise each has a law of its own.
    """
    grid = Grid.of(domain, start.shape[:-1])
    has_own = math.prod(process.dw_shape(grid, start.shape[-1])) >= math.prod(grid.shape)
    if not has_own or process.smoothness_in_space() is not None:
        return False
    # Noise that is divided by the root of the spacing is not the same on two grids.
    coarse, middle = _capped(domain.training_sizes[0], grid.shape), np.array([duration / 2])
    own, other = (
        np.mean(
            local_power(process, domain.interpolate(start, g)[None], Grid.of(domain, g), middle)
        )
        for g in (grid.shape, coarse)
    )
    return bool(abs(own - other) <= 0.1 * own) and is_pointwise(process, start, grid, duration)


def _capped(size: int, own: Shape) -> Shape:
    return tuple(min(size, given) for given in own)


def _probe(start: np.ndarray, domain: Domain) -> Shape:
    return _capped(4 // domain.axes * domain.training_sizes[-1], start.shape[:-1])


def _for_detail(process: Process, domain: Domain, grid: Shape) -> float:
    """The points along an axis that resolve what the drift makes."""
    detail, places = process.finest_detail(), domain.locate(grid).reshape(math.prod(grid), -1)
    return 0 if detail is None else np.ptp(places, axis=0).max() / detail


def _unresolved(
    process: Process, start: np.ndarray, domain: Domain, duration: float
) -> Callable[[Shape], float]:
    """From a grid to the share of the noise's variance that lies beyond its modes."""
    probe = _probe(start, domain)
    moved, near = process.recentred(domain.interpolate(start, probe))
    times = (np.arange(_DRAWS) + 0.5) / _DRAWS * duration
    draws = _draws(moved, near, Grid.of(domain, probe), times, random_key(0, Stream.PILOT))
    noise = np.nan_to_num(np.asarray(draws, float)).reshape(_DRAWS, -1, start.shape[-1])
    total = np.sum(noise**2, axis=(0, 1))

    def unresolved(band: Shape) -> float:
        analysis, synthesis = domain.transform(probe, tuple(map(min, band, probe)))
        lost = np.sum((noise - (synthesis @ (analysis @ noise)).real) ** 2, axis=(0, 1))
        return float(np.max(lost[total > 0] / total[total > 0], initial=0))

    return unresolved


@compiled
def _draws(process: Process, x: Array, grid: Grid, times: Array, key: PRNGKeyArray) -> Array:
    keys = jax.random.split(key, len(times))
    dw, bases = jax.vmap(lambda key: process.draw(key, grid, x.shape[-1]))(keys)
    return jax.vmap(lambda t, dw, basis: process.noise(t, x, grid, dw, basis))(times, dw, bases)
