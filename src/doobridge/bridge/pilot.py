"""A short simulation that measures a process's scales, so that nothing needs tuning."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from doobridge.bridge.centre import after, noise_free_path
from doobridge.bridge.linear import LinearLaw, mean_decay, ratio
from doobridge.domains import Grid
from doobridge.errors import DivergenceError
from doobridge.processes import Process
from doobridge.processes.randomness import Stream, random_key

_PATHS = 512
# The most that a step may change a deviation, by the exact linear part and by the explicit rest.
_LINEAR_STEP, _EXPLICIT_STEP = 1.0, 0.05
_MOST_SUBSTEPS = 64


def measure(
    process: Process, start: np.ndarray, grid: Grid, duration: float, steps: int
) -> LinearLaw:
    """The nearest linear law, on `steps` steps or as many times more as the drift needs."""
    if process.is_steady_noise():
        zeros = np.zeros((steps, start.shape[-1]))
        return LinearLaw(duration, zeros, np.full_like(zeros, process.known_variance()), zeros)

    (process, start), substeps = process.recentred(start), 1
    while substeps <= _MOST_SUBSTEPS:
        centre = start + noise_free_path(process, start, grid, duration, steps * substeps)
        dt, key = duration / (steps * substeps), random_key(0, Stream.PILOT)
        tables = np.array(_pilot(process, centre, grid, dt, key, steps * substeps), float)
        rate, power, spread, explicit = tables
        if not np.isfinite(tables).all():
            substeps *= 4
            continue
        excess = dt * max(np.abs(rate).max() / _LINEAR_STEP, explicit.mean() / _EXPLICIT_STEP)
        if excess <= 1:
            return LinearLaw(duration, rate, power, spread)
        substeps *= min(math.ceil(excess), 8)
    raise DivergenceError(
        f"the process explodes or is too stiff, even with each step cut into {_MOST_SUBSTEPS}. "
        "Raise `steps`, or check that the drift and noise are defined wherever the paths go."
    )


@partial(jax.jit, static_argnames="steps")
def _pilot(
    process: Process, centre: Array, grid: Grid, dt: Array, key: PRNGKeyArray, steps: int
) -> tuple[Array, ...]:
    def mean(values: Array) -> Array:
        return values.reshape(-1, values.shape[-1]).mean(axis=0)

    def each(factor: Array) -> Array:
        return factor.reshape((1,) * centre[0].ndim + (-1,))

    def step(z: Array, i: Array) -> tuple[Array, tuple[Array, ...]]:
        t, middle = (i + 0.5) * dt, after(centre, 2 * i + 1)

        def noise(key: PRNGKeyArray) -> Array:
            draw = jax.vmap(lambda z, key: process.random_noise(t, middle + z, grid, key))
            return draw(z, jax.random.split(key, _PATHS)).astype(z.dtype)

        def pull(z: Array) -> Array:
            drift = jax.vmap(lambda z: process.drift(t, middle + z, grid))
            return drift(z) - process.drift(t, middle, grid)[None]

        kick = noise(jax.random.fold_in(key, _PATHS + 1 + i))
        # The same probes at every step: their error then cancels in the known part.
        known = process.known_variance()
        power = mean(noise(key) ** 2) if known is None else jnp.full(z.shape[-1], known, z.dtype)
        probe = z + kick * jnp.sqrt(dt / 2)
        probe_pull, size = pull(probe), mean(probe**2)
        rate = jnp.where(power > 0, -ratio(mean(probe * probe_pull), size, xp=jnp), 0)
        explicit = ratio(mean((probe_pull + each(rate) * probe) ** 2), size, xp=jnp) ** 0.5

        z = (
            each(jnp.exp(-rate * dt)) * z
            + each(dt * mean_decay(rate * dt, jnp)) * (pull(z) + each(rate) * z)
            + each(jnp.sqrt(dt * mean_decay(2 * rate * dt, jnp))) * kick
        )
        return z, (rate, power, mean(z**2) ** 0.5, jnp.where(power > 0, explicit, 0))

    return jax.lax.scan(step, jnp.zeros((_PATHS, *centre.shape[1:])), jnp.arange(steps))[1]
