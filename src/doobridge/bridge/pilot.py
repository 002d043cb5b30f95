"""A short simulation that measures a process's scales, so that nothing needs tuning."""

import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from doobridge.bridge.coupled import CoupledLaw
from doobridge.bridge.gauge import level_of, log_profile
from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.motion import Motion
from doobridge.domains import Grid
from doobridge.errors import DivergenceError
from doobridge.numerics.formulas import ratio
from doobridge.processes import Process
from doobridge.processes.bounds import Bounds
from doobridge.processes.coupling import is_coupled
from doobridge.processes.natural_bounds import state_space
from doobridge.processes.randomness import Stream, random_key
from doobridge.processes.steered import Steered
from doobridge.runtime.devices import compiled_loop

_PATHS = 512
# The most that a step may change a deviation: by a linear drift, which is stepped exactly, by the
# linear part of any other drift, and by its explicit rest.
_EXACT_STEP, _LINEAR_STEP, _EXPLICIT_STEP = 1.0, 0.05, 0.025
_MOST_SUBSTEPS = 64
# The range of training, over that of these paths.
_MARGIN = 2.0


def measure(
    process: Process,
    start: np.ndarray,
    grid: Grid,
    duration: float,
    steps: int,
    may_couple: bool = True,
) -> LinearLaw:
    """The nearest linear law, on `steps` steps or as many times more as the drift needs."""
    if process.is_steady_noise():
        zeros = np.zeros((steps, start.shape[-1]))
        return LinearLaw(duration, zeros, np.full_like(zeros, process.known_variance()), zeros)

    free = process.free if isinstance(process, Steered) else process
    bounds = state_space(free, start, grid, duration)
    if may_couple and is_coupled(free, start, grid, duration):
        return CoupledLaw.of(process, start, grid, bounds, duration, steps)

    substeps = 1
    while substeps <= _MOST_SUBSTEPS:
        law, excess = _attempt(*process.recentred(start), grid, bounds, duration, steps * substeps)
        if excess <= 1:
            return law
        substeps *= min(math.ceil(excess), 8) if math.isfinite(excess) else 4
    raise DivergenceError(
        f"the process explodes or is too stiff, even with each step cut into {_MOST_SUBSTEPS}. "
        "Raise `steps`, or check that the drift and noise are defined wherever the paths go."
    )


def _attempt(
    process: Process,
    start: np.ndarray,
    grid: Grid,
    bounds: Bounds | None,
    duration: float,
    steps: int,
) -> tuple[LinearLaw, float]:
    """The law, and how many times too long its steps are."""
    dt = duration / steps
    motion = Motion.of(process, start, grid, dt, steps, bounds)

    def run(motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        variance, tables = _pilot(motion, random_key(0, Stream.PILOT), steps)
        return np.asarray(variance, float)[None], np.array(tables, float)

    # One row a step, so that the run with a gauge needs no compilation of its own.
    flat = np.zeros((steps + 1, *start.shape), np.float32)
    variance, tables = run(replace(motion, log_gauge=jax.device_put(flat)))
    gauged = False
    if process.known_variance() is None and np.isfinite(tables).all():
        gauge = motion.gauged(is_local=True).log_gauge
        last, profile = np.asarray(gauge)[-1], log_profile(variance, level_of(variance))[0]
        # Use it only where the paths follow it: a drift may carry the noise elsewhere.
        gauged = bool(last.std() > 0.05 and np.std(profile - last) < 0.7 * profile.std())
        tables = run(replace(motion, log_gauge=gauge))[1] if gauged else tables
    rate, power, spread, explicit, largest, *moments = tables
    speed, curvature = np.abs(rate), explicit.mean(axis=0).max()
    excess = dt * max(speed.max() / _EXACT_STEP, curvature / _EXPLICIT_STEP)
    if curvature > 0.02 * speed.mean():
        excess = max(excess, dt * speed.mean() / _LINEAR_STEP)
    law = LinearLaw(duration, rate, power, spread, gauged, bool(motion.damping), bounds=bounds)
    if not np.isfinite(tables).all():
        return law, math.inf
    if not (process.is_linear or motion.damping or process.smoothness_in_space()):
        law = replace(law, retained=_retained(*moments), extent=_MARGIN * largest)
    return law, excess


def _retained(product: np.ndarray, square: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """The regression of `G` on the nonlinear drift `r`, as Stein's `E[G r] = -E[a ∇r]` gives it.

    Where the paths cannot tell, it is one, its value over a short time.
    """
    from scipy.ndimage import gaussian_filter1d

    product, square, scatter = (
        gaussian_filter1d(x, len(x) / 20, axis=0) for x in (product, square, scatter)
    )
    trust = ratio(square**2, square**2 + scatter**2 / _PATHS)
    return np.clip(1 + trust * (ratio(product, square) - 1), 0, 2)


@partial(compiled_loop, static="steps")
def _pilot(motion: Motion, key: PRNGKeyArray, steps: int) -> tuple[Array, tuple[Array, ...]]:
    dt, known = motion.dt, motion.process.known_variance()

    def mean(values: Array) -> Array:
        return values.reshape(-1, values.shape[-1]).mean(axis=0)

    def each(factor: Array) -> Array:
        return factor.reshape((1,) * len(motion.shape) + (-1,))

    def step(z: Array, i: Array) -> tuple[Array, tuple[Array, ...]]:
        def noise(key: PRNGKeyArray) -> Array:
            draw = jax.vmap(lambda z, key: motion.noise(i, z, *motion.draw(key)))
            return draw(z, jax.random.split(key, _PATHS))

        pull = jax.vmap(partial(motion.pull, i))
        kick = noise(jax.random.fold_in(key, _PATHS + 1 + i))
        # The same probes at every step: their error then cancels in the known part.
        other = noise(key)
        power = mean(other**2) if known is None else jnp.full(z.shape[-1], known, z.dtype)
        probe = z + kick * jnp.sqrt(dt / 2)
        (probe_pull, slope), size = jax.jvp(pull, (probe,), (other,)), mean(probe**2)
        rate = jnp.where(power > 0, -ratio(mean(probe * probe_pull), size, xp=jnp), 0)
        explicit = ratio(mean((probe_pull + each(rate) * probe) ** 2), size, xp=jnp) ** 0.5

        centred, rest = (x - x.mean(axis=0, keepdims=True) for x in (probe, probe_pull))
        linear = each(ratio(mean(centred * rest), mean(centred**2), xp=jnp))
        unit = each(ratio(1, size**0.5, xp=jnp))
        products = jnp.nan_to_num(
            other * unit * (linear * other - slope) * unit, posinf=0, neginf=0
        )
        scatter = products.reshape(_PATHS, -1, z.shape[-1]).mean(axis=1).std(axis=0)
        moments = mean(products), mean(((rest - linear * centred) * unit) ** 2), scatter

        uniform = each(rate)[0]
        z = jax.vmap(partial(motion.damping.step, dt, uniform))(z, pull(z) + each(rate) * z, kick)
        z = jax.vmap(partial(motion.confined, i + 1))(z)
        largest = jnp.abs(z).reshape(-1, z.shape[-1]).max(axis=0)
        explicit = jnp.where(power > 0, explicit, 0)
        return z, (rate, power, mean(z**2) ** 0.5, explicit, largest, *moments)

    z, tables = jax.lax.scan(step, jnp.zeros((_PATHS, *motion.shape)), jnp.arange(steps))
    return jnp.mean(z**2, axis=0), tables
