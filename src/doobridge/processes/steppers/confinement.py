"""How a time step keeps a path where its process is defined."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from doobridge.domains import Grid
from doobridge.processes.base import State
from doobridge.processes.bounds import Bounds
from doobridge.processes.increments import as_increment, increment_size
from doobridge.processes.structure import Structured
from doobridge.validation import limits


def clipped(bounds: Bounds | None, x: State) -> State:
    """The nearest state in the box, for one that rounding or a predictor has put outside."""
    return x if bounds is None else jnp.clip(x, *bounds.like(x))


def clip_in_place(bounds: Bounds | None, values: np.ndarray) -> np.ndarray:
    """`clipped`, for paths that were put together from float32 deviations."""
    if bounds is None:
        return values
    return np.clip(values, np.asarray(bounds.low), np.asarray(bounds.high), out=values)


def reflected(bounds: Bounds | None, origin: State, z: State, unit: Array | float = 1.0) -> State:
    """The deviation `z` of the state `origin + unit z`, mirrored in any bound that it passed."""
    if bounds is None:
        return z
    return Bounds(*((end - origin) / unit for end in bounds.like(origin))).reflect(z)


def is_undefined(process: Structured, t: Array, x: State, grid: Grid) -> Bool[Array, "*grid d"]:
    """Where the drift or the noise is NaN. An overflow is no such place: it is an explosion."""
    d = x.shape[-1]
    dw, basis = as_increment(
        process, jnp.ones(increment_size(process, grid, d), jnp.float32), grid, d
    )
    lost = jnp.isnan(process.drift(t, x, grid)) | jnp.isnan(process.noise(t, x, grid, dw, basis))
    # The components at a point move together, as any of them may be the cause.
    lost = jnp.broadcast_to(lost.any(axis=-1, keepdims=True), x.shape)
    return lost & (jnp.abs(x).max() < limits.LARGEST)
