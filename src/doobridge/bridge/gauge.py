"""The local size of the noise, in which deviations are measured where it varies over the grid.

Multiplicative noise can be a hundred times larger at one point than at another. In these units
every point looks alike to the known part and to the operator, so the quiet ones are right too.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.bridge.linear import ratio
from doobridge.domains import Grid
from doobridge.processes import Process

_MOST_PROBES, _FLOOR = 256, 1e-3


def local_power(
    process: Process, states: np.ndarray, grid: Grid, times: np.ndarray
) -> Float[np.ndarray, "times *grid d"]:
    """The noise's variance per unit time at each point of each state."""
    if (known := process.known_variance()) is not None:
        return np.full(states.shape, known)
    from scipy.linalg import hadamard

    # Orthogonal signs: exact for a few noises and for pointwise noise, and unbiased for the rest.
    shape = process.dw_shape(grid, states.shape[-1])
    size, random = math.prod(shape), np.random.default_rng(0)
    count = min(2 ** math.ceil(math.log2(size)), _MOST_PROBES)
    probes = hadamard(count, "f4")[:, np.arange(size) % count] * random.choice([-1, 1], size)
    return np.asarray(_power(process, states, grid, times, probes.reshape(count, *shape)), float)


def log_profile(squares: np.ndarray) -> np.ndarray:
    """For `(rows, *grid, d)` variances, the log of each deviation over its mean on the grid."""
    mean = squares.mean(axis=tuple(range(1, squares.ndim - 1)), keepdims=True)
    return np.log(ratio(squares, mean, otherwise=1.0) + _FLOOR**2) / 2


def log_gauge(
    process: Process, centre: np.ndarray, grid: Grid, dt: float
) -> Float[np.ndarray, "steps+1 *grid d"]:
    """The profile of the noise along the noise-free path, at the ends of the steps."""
    middles = centre[1::2]
    power = local_power(process, middles, grid, (np.arange(len(middles)) + 0.5) * dt)
    # While the noise is off, keep the profile of the times when it is on.
    on = np.flatnonzero(power.reshape(len(power), -1).any(axis=1))
    if len(on):
        power = power[on[np.searchsorted(on, np.arange(len(power))).clip(max=len(on) - 1)]]
    widths = [(1, 1)] + [(0, 0)] * (power.ndim - 1)
    padded = np.pad(log_profile(power), widths, "reflect", reflect_type="odd")
    return ((padded[1:] + padded[:-1]) / 2).astype(np.float32)


@jax.jit
def _power(process: Process, states: Array, grid: Grid, times: Array, probes: Array) -> Array:
    def at(inputs: tuple[Array, Array]) -> Array:
        noise = jax.vmap(lambda dw: process.noise(*inputs, grid, dw, jnp.zeros(0)))(probes)
        return jnp.mean(noise**2, axis=0)

    return jax.lax.map(at, (times, states))
