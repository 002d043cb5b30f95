"""The local scale `σ(t, s) ∝ √diag a` along the noise-free path, in which deviations are measured.

Multiplicative noise can be a hundred times larger at one point than at another, or from one start
than from another. In these units all look alike to the auxiliary process and to the operator, so
the quiet ones are right too.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid, Shape
from doobridge.numerics.formulas import ratio
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled_probe

# The floor keeps a point with no noise from having no unit.
_MOST_PROBES, _FLOOR = 256, 1e-3


def noise_probes(shape: Shape) -> Float[Array, "probes *shape"]:
    """Values of `dw` over which the mean of a square is its expectation.

    Orthogonal signs: exact for a few noises and for pointwise noise, and unbiased for the rest.
    """
    from scipy.linalg import hadamard

    size, random = math.prod(shape), np.random.default_rng(0)
    count = min(2 ** math.ceil(math.log2(size)), _MOST_PROBES)
    signs = jnp.asarray(random.choice([-1, 1], size), jnp.float32)
    probes = jnp.asarray(hadamard(count, "f4"))[:, np.arange(size) % count] * signs[None]
    return probes.reshape(count, *shape)


@partial(compiled_probe, passes=_MOST_PROBES)
def local_diffusion(
    process: Structured, states: Array, grid: Grid, times: Array
) -> Float[Array, "times *grid d"]:
    """The diagonal of `a = g g*` at each point of each state."""
    if (known := process.known_variance()) is not None:
        return jnp.full(states.shape, known)
    probes = noise_probes(process.dw_shape(grid, states.shape[-1]))

    def at(inputs: tuple[Array, Array]) -> Array:
        noise = jax.vmap(lambda dw: process.noise(*inputs, grid, dw, jnp.zeros(0)))
        return jnp.mean(noise(probes) ** 2, axis=0)

    return jax.lax.map(at, (times, states))


def level_of(squares: Any) -> Any:
    """The mean over the grid of `(rows, *grid, d)` variances."""
    return squares.mean(axis=tuple(range(1, squares.ndim - 1)), keepdims=True)


def log_profile(squares: Any, level: Any, xp: Any = np) -> Any:
    """The log of each deviation over that of `level`."""
    return xp.log(ratio(squares, level, 1.0, xp) + _FLOOR**2) / 2


def log_local_scale(
    process: Structured, centre: Array, grid: Grid, dt: float, is_local: bool, level: Array | None
) -> tuple[Float[Array, "steps+1 *grid d"], Float[Array, "steps *ones d"]]:
    """The noise along the noise-free path, at the ends of the steps, and its mean over the grid.

    It is in units of `level`, by default that mean, and is the same at all points unless
    `is_local`.
    """
    middles = centre[1::2]
    steps = jnp.arange(len(middles))
    diffusion = local_diffusion(process, middles, grid, (steps + 0.5) * dt)
    # While the noise is off, keep the profile of the times when it is on.
    on = diffusion.reshape(len(diffusion), -1).any(axis=1)
    following = jax.lax.cummin(jnp.where(on, steps, len(steps)), reverse=True)
    diffusion = diffusion[jnp.minimum(following, jnp.max(steps * on))]
    own = level_of(diffusion)
    profile = log_profile(diffusion if is_local else own, own if level is None else level, jnp)
    widths = [(1, 1)] + [(0, 0)] * (diffusion.ndim - 1)
    padded = jnp.pad(
        jnp.broadcast_to(profile, diffusion.shape), widths, "reflect", reflect_type="odd"
    )
    return ((padded[1:] + padded[:-1]) / 2).astype(jnp.float32), own
