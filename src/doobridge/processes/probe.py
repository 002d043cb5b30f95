"""A first look at a process: it catches a wrong definition, and tells two processes apart."""

import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid
from doobridge.errors import InputError
from doobridge.processes.base import Process
from doobridge.processes.coupling import whole_drift
from doobridge.runtime.devices import compiled
from doobridge.validation import limits

# float32 must resolve the noise of the whole duration into at least this many values.
_LEAST_RESOLUTION = 8


def probe(
    process: Process, start: np.ndarray, grid: Grid, duration: float
) -> Float[np.ndarray, "2 *grid d"]:
    """The drift, and the noise for one fixed `dw`, at the start and an inner time."""
    return np.asarray(_evaluate(*process.recentred(start), grid, 0.37 * duration), float)[:2]


def fingerprint(
    process: Process, start: np.ndarray, grid: Grid, duration: float, spread: np.ndarray
) -> Float[np.ndarray, "rows *grid d"]:
    """`probe`, then the same at other times and states: many processes agree at the start."""
    nearby = [values[:2] for values in _nearby(process, start, grid, duration, spread)]
    return np.concatenate([probe(process, start, grid, duration), *nearby])


def _nearby(
    process: Process, start: np.ndarray, grid: Grid, duration: float, spread: np.ndarray
) -> Iterator[np.ndarray]:
    """At four times, and at states within two `spread` of the start. Saved models rely on these."""
    for k, share in enumerate((0.05, 0.3, 0.6, 0.95), 1):
        wave = np.cos(k + 0.7 * k * np.arange(start.size)).reshape(start.shape)
        moved = process.recentred(start + 0.5 * k * spread * wave)
        yield np.asarray(_evaluate(*moved, grid, share * duration), float)


def is_linear(
    process: Process, start: np.ndarray, grid: Grid, duration: float, spread: np.ndarray
) -> bool:
    """Whether the noise stays constant and the drift affine, far beyond where typical paths go."""
    if process.is_linear:
        return True
    if process.state_space() is not None:
        return False  # a bound reflects
    leap = np.maximum(1e3 * spread, np.abs(start).max()) * np.cos(np.arange(start.size)).reshape(
        start.shape
    )
    near, middle, far = (probe(process, start + k * leap, grid, duration) for k in (0, 1, 2))
    if not np.isfinite([middle, far]).all():
        return False
    bend, change = far[0] - 2 * middle[0] + near[0], far[1] - near[1]
    return bool(
        np.abs(bend).max() <= 1e-4 * np.abs(far[0]).max()
        and np.abs(change).max() <= 1e-4 * np.abs(near[1]).max()
    )


def is_pointwise(process: Process, start: np.ndarray, grid: Grid, duration: float) -> bool:
    """Whether moving some of the points leaves the drift and noise of the rest alone.

    It is tried away from the start too, where a product such as `x x'` is not held at zero.
    """
    size = np.abs(probe(process, start, grid, duration)[1]).max() * np.sqrt(duration)
    random = np.random.default_rng(0)
    for state in (start, start + size * random.random(start.shape)):
        is_moved = random.random(grid.shape) < 0.5
        moved = state + size * is_moved[..., None] * random.random(start.shape)
        before, after = (probe(process, x, grid, duration)[:, ~is_moved] for x in (state, moved))
        if not np.array_equal(before, after, equal_nan=True):
            return False
    return True


def check_process(process: Process, start: np.ndarray, grid: Grid, duration: float) -> None:
    process.dw_shape(grid, start.shape[-1])  # a process refuses here a domain that it has no law on
    if (largest := np.abs(start).max()) > limits.LARGEST:
        raise InputError(
            f"the start reaches {largest:.3g}, past {limits.LARGEST:g}: choose other units"
        )
    if (variance := process.known_variance()) is not None:
        if np.finfo(float).eps * largest * _LEAST_RESOLUTION > math.sqrt(variance * duration):
            raise InputError(f"the noise is lost in the rounding of states of size {largest:.3g}")
        return
    values = np.asarray(_evaluate(*process.recentred(start), grid, 0.37 * duration))
    for name, value in zip(("drift", "noise"), values, strict=False):
        if not np.isfinite(value).all():
            raise InputError(f"the process's {name} is not finite at the start")
    noise = values[1]
    nearby = _nearby(process, start, grid, duration, np.abs(noise) * math.sqrt(duration))
    for _, one, other, combined in (values, *nearby):
        # Where it is not finite, paths may never go.
        if np.abs(combined - (other - 3 * one)).max() > 1e-2 * np.abs([one, other, combined]).max():
            raise InputError(
                "noise(t, x, s, dw) must be linear in dw; move any other term to the drift"
            )
    movement, position = (np.abs(v).reshape(-1, v.shape[-1]).max(axis=0) for v in (noise, start))
    rounding = _LEAST_RESOLUTION * np.finfo(values.dtype).eps * position
    if np.any((movement > 0) & (movement * math.sqrt(duration) < rounding)):
        raise InputError(
            f"the noise is lost in {values.dtype} beside states of size {position.max():.3g}. Move "
            'the origin, or call jax.config.update("jax_enable_x64", True) first'
        )


@compiled
def _evaluate(process: Process, x: Array, grid: Grid, t: Array) -> Array:
    def pattern(shape: tuple[int, ...], phase: float) -> Array:
        # Not random numbers, so that a saved probe outlives any change of generator.
        index = jnp.arange(math.prod(shape), dtype=jnp.float32) % 101
        return jnp.cos(phase + 0.37 * index**2).reshape(shape)

    d = x.shape[-1]
    one, two = (pattern(process.dw_shape(grid, d), phase) for phase in (0.3, 1.4))
    basis = pattern(process.basis_shape(d), 2.5)
    noises = [process.noise(t, x, grid, dw, basis) for dw in (one, two, two - 3 * one)]
    # A file names a built-in process, so only a user's own damping has to be told from another.
    is_named = process.known_variance() is not None
    drift = process.drift(t, x, grid) if is_named else whole_drift(process, t, x, grid)
    return jnp.stack([drift, *noises]).astype(x.dtype)
