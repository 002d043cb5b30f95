"""The noise-free path, from which the bridge's deviations are measured."""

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
    still = np.zeros((2 * steps + 1 if process.has_drift else 1, *start.shape), np.float32)
    if not process.has_drift:
        return still
    return np.asarray(runge_kutta(process, start, grid, duration / (2 * steps), still))


def row(table: Array, index: Array) -> Array:
    """A row of a table over time, which has a single row if it never changes."""
    return table[jnp.minimum(index, len(table) - 1)]


@jax.jit
def runge_kutta(process: Process, start: Array, grid: Grid, h: Array, nudges: Array) -> Array:
    """The travel at multiples of `h`. The gradient in `nudges`, added there, is the adjoint."""

    # Fourth order, because under weak noise a small error in the mean is many standard deviations.
    def step(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        i, nudge = inputs
        x = x + nudge
        # The step after the last row is not used, and must not leave the process's duration.
        size = jnp.where(i < len(nudges) - 1, h, 0)
        slope, total = jnp.zeros_like(x), jnp.zeros_like(x)
        for ahead, weight in ((0.0, 1), (0.5, 2), (0.5, 2), (1.0, 1)):
            slope = process.drift(i * h + ahead * size, start + (x + ahead * size * slope), grid)
            total += weight * slope
        return x + size / 6 * total, x

    return jax.lax.scan(step, jnp.zeros_like(start), (jnp.arange(len(nudges)), nudges))[1]
