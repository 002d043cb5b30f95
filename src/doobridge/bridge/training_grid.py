"""The default training grid: the coarsest that resolves the noise."""

import math

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from doobridge.devices import compiled
from doobridge.domains import Domain, Grid, Shape
from doobridge.errors import InputError
from doobridge.processes import Process
from doobridge.processes.probe import check_process, is_pointwise
from doobridge.processes.randomness import Stream, random_key

_DRAWS = 64
# The share of the noise's variance that may lie beyond half of the grid's modes. The other half
# is room for the products that a nonlinear drift makes.
_UNRESOLVED = 0.02


def choose_training_grid(
    process: Process, start: np.ndarray, domain: Domain, duration: float
) -> Shape:
    # Only a flow is sure to move some of its landmarks as it would with the others there.
    if not domain.has_every_grid and process.smoothness_in_space() is None:
        return start.shape[:-1]
    try:
        shape = _resolving(process, start, domain, duration)
        check_process(process, domain.interpolate(start, shape), Grid.of(domain, shape), duration)
    except InputError:
        return start.shape[:-1]  # the user's functions work on the start's grid alone
    return shape


def _resolving(process: Process, start: np.ndarray, domain: Domain, duration: float) -> Shape:
    def capped(size: int) -> Shape:
        return tuple(min(size, given) for given in start.shape[:-1])

    sizes = domain.training_sizes
    probe = capped(4 // domain.axes * sizes[-1])
    moved, near = process.recentred(domain.interpolate(start, probe))
    times = (np.arange(_DRAWS) + 0.5) / _DRAWS * duration
    draws = _draws(moved, near, Grid.of(domain, probe), times, random_key(0, Stream.PILOT))
    noise = np.asarray(draws, float).reshape(_DRAWS, -1, start.shape[-1])
    total = np.sum(noise**2, axis=(0, 1))

    def unresolved(size: int) -> float:
        analysis, synthesis = domain.transform(probe, capped(size // 2))
        lost = np.sum((noise - (synthesis @ (analysis @ noise)).real) ** 2, axis=(0, 1))
        return float(np.max(lost[total > 0] / total[total > 0], initial=0))

    is_white = unresolved(min(sizes[-1], min(probe) // 2 + 2)) > 0.5
    if is_white and process.smoothness_in_space() is None:
        # Nearly white noise: if the points do not interact, every grid looks alike. If they do,
        # each grid has a law of its own.
        own = start.shape[:-1]
        alike = is_pointwise(process, start, Grid.of(domain, own), duration)
        return capped(sizes[0]) if alike else own
    detail, places = process.finest_detail(), domain.locate(probe).reshape(math.prod(probe), -1)
    least = 0 if detail is None else np.ptp(places, axis=0).max() / detail
    fitting = (size for size in sizes if size >= least and unresolved(size) < _UNRESOLVED)
    return capped(next(fitting, sizes[-1]))


@compiled
def _draws(process: Process, x: Array, grid: Grid, times: Array, key: PRNGKeyArray) -> Array:
    keys = jax.random.split(key, len(times))
    dw, bases = jax.vmap(lambda key: process.draw(key, grid, x.shape[-1]))(keys)
    return jax.vmap(lambda t, dw, basis: process.noise(t, x, grid, dw, basis))(times, dw, bases)
