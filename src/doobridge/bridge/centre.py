"""The noise-free path, from which the bridge's deviations are measured."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid
from doobridge.processes import Process


def noise_free_path(
    process: Process, start: np.ndarray, grid: Grid, duration: float, steps: int
) -> Float[np.ndarray, "halves *grid d"]:
    """The distance travelled after each half step. Without a drift there is one row, of zeros."""
    if not process.has_drift:
        return np.zeros((1, *start.shape), np.float32)
    return np.asarray(_runge_kutta(process, start, grid, duration / (2 * steps), 2 * steps))


def after(centre: Array, halves: Array) -> Array:
    """The row of `noise_free_path` for a number of half steps."""
    return centre[jnp.minimum(halves, len(centre) - 1)]


@partial(jax.jit, static_argnames="steps")
def _runge_kutta(process: Process, start: Array, grid: Grid, h: Array, steps: int) -> Array:
    # Fourth order, because under weak noise a small error in the mean is many standard deviations.
    def step(x: Array, i: Array) -> tuple[Array, Array]:
        slope, total = jnp.zeros_like(x), jnp.zeros_like(x)
        for ahead, weight in ((0.0, 1), (0.5, 2), (0.5, 2), (1.0, 1)):
            slope = process.drift((i + ahead) * h, start + (x + ahead * h * slope), grid)
            total += weight * slope
        return x + h / 6 * total, x

    return jax.lax.scan(step, jnp.zeros_like(start), jnp.arange(steps + 1))[1]
