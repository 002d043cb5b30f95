"""The noise-free path `dx = f(t, x) dt`, from which a bridge's deviations are measured."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid
from doobridge.processes.bounds import Bounds
from doobridge.processes.steppers.confinement import clipped, reflected
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled_probe

# Below this exponent the weights' recurrence would cancel, and their series is summed.
_SMALL, _TERMS = 0.5, 8


def noise_free_path(
    process: Structured, start: Array, grid: Grid, dt: float, steps: int, bounds: Bounds | None
) -> Float[Array, "halves *grid d"]:
    """`x(t) - x(0)` after each half step. Without a drift there is one row, of zeros."""
    if not process.has_drift:
        return jax.device_put(np.zeros((1, *start.shape), np.float32))
    still = np.zeros((2 * steps + 1, *start.shape), np.float32)
    return runge_kutta(process, start, grid, dt / 2, still, bounds)


@partial(compiled_probe, passes=8)
def runge_kutta(
    process: Structured, start: Array, grid: Grid, h: Array, nudges: Array, bounds: Bounds | None
) -> Array:
    """The displacement at multiples of `h`. The gradient in `nudges`, added there, is the adjoint.

    It is Cox and Matthews's exponential scheme, which with no damping is the classical one. Fourth
    order, because under weak noise a small error in the mean is many standard deviations.
    """
    damping = process.damping(grid)
    modal, exponent = damping.modal, damping.rates * h
    sink, decay = damping.rates * modal(start), jnp.exp(-exponent / 2)
    half, (one, two, three) = h / 2 * _weights(exponent / 2)[0], _weights(exponent)

    def step(x: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        i, nudge = inputs
        x = x + modal(nudge)
        if bounds is not None:
            x = modal(reflected(bounds, start, modal(x)))

        def slope(ahead: float, x: Array) -> Array:
            # The step after the last row is not used, and must not leave the process's duration.
            t = jnp.minimum(i + ahead, len(nudges) - 1) * h
            return modal(process.drift(t, clipped(bounds, start + modal(x)), grid)) - sink

        first = slope(0, x)
        second = slope(0.5, middle := decay * x + half * first)
        third = slope(0.5, decay * x + half * second)
        last = slope(1, decay * middle + half * (2 * third - first))
        total = (one - 3 * two + 4 * three) * first + (4 * three - two) * last
        return decay**2 * x + h * (total + (2 * two - 4 * three) * (second + third)), modal(x)

    return jax.lax.scan(step, jnp.zeros_like(start), (jnp.arange(len(nudges)), nudges))[1]


def _weights(exponent: Array) -> list[Array]:
    """`φ₁`, `φ₂` and `φ₃` of minus the exponent."""
    large, small = jnp.maximum(exponent, _SMALL), jnp.minimum(exponent, _SMALL)
    weights, previous = [], jnp.exp(-large)
    for k in (1, 2, 3):
        previous = (1 / math.factorial(k - 1) - previous) / large
        series = sum((-small) ** j / math.factorial(j + k) for j in range(_TERMS))
        weights.append(jnp.where(exponent < _SMALL, series, previous))
    return weights
