"""A pilot simulation, which measures the auxiliary process so that nothing needs tuning.

Over 512 free paths, `rate = -E[z · f] / E[z²]` and `diffusion = E[diag a]`, for each step and
component.
"""

import math
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from doobridge.errors import DivergenceError
from doobridge.guides.reverse.coupled.scheme import CoupledScheme
from doobridge.guides.reverse.discretisation import Scheme
from doobridge.guides.reverse.dynamics import Dynamics
from doobridge.guides.reverse.law import AuxiliaryLaw
from doobridge.guides.reverse.local_scale import level_of, log_profile
from doobridge.guides.reverse.modal import ModalScheme
from doobridge.numerics.formulas import ratio
from doobridge.processes.bounds import Bounds
from doobridge.processes.controlled import uncontrolled
from doobridge.processes.coupling import is_coupled
from doobridge.processes.natural_bounds import state_space
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, path_keys, random_key, step_key
from doobridge.runtime.devices import compiled_loop

# The operator learns what these leave of the variance, a few percent.
_PATHS = 512
# The most that a step may change a deviation: by a linear drift, which is stepped exactly, by the
# linear part of any other drift, and by its explicit rest.
_EXACT_STEP, _LINEAR_STEP, _EXPLICIT_STEP = 1.0, 0.05, 0.025
# Beyond this the user had better choose `steps`, and know the cost.
_MOST_SUBSTEPS = 64
# The range of training, over that of these paths.
_MARGIN = 2.0


def measure(problem: Problem, may_couple: bool = True) -> tuple[AuxiliaryLaw, Scheme]:
    """On the problem's grid, and on its steps or as many times more as the drift needs."""
    process = problem.equation
    if process.is_steady_noise():
        zeros = np.zeros((problem.steps, problem.start.shape[-1]))
        diffusion = np.full_like(zeros, process.known_variance())
        return AuxiliaryLaw(problem.duration, zeros, diffusion, zeros), ModalScheme()

    free = replace(problem, process=uncontrolled(process))
    bounds = state_space(free)
    if may_couple and is_coupled(free):
        return CoupledScheme.measured(problem, bounds)

    substeps = 1
    while substeps <= _MOST_SUBSTEPS:
        law, excess = _attempt(replace(problem.recentred(), steps=problem.steps * substeps), bounds)
        if excess <= 1:
            return law, ModalScheme()
        substeps *= min(math.ceil(excess), 8) if math.isfinite(excess) else 4
    raise DivergenceError(
        f"the process explodes or is too stiff, even with each step cut into {_MOST_SUBSTEPS}. "
        "Raise `steps`, or check that the drift and noise are defined wherever the paths go."
    )


def _attempt(problem: Problem, bounds: Bounds | None) -> tuple[AuxiliaryLaw, float]:
    """The law, and how many times too long its steps are."""
    process, start, steps, dt = problem.equation, problem.start, problem.steps, problem.dt
    dynamics = Dynamics.of(problem, bounds)

    def run(dynamics: Dynamics) -> tuple[np.ndarray, np.ndarray]:
        variance, tables = _pilot(dynamics, random_key(0, Stream.PILOT), steps)
        return np.asarray(variance, float)[None], np.array(tables, float)

    # One row a step, so that the run with a scale needs no compilation of its own.
    flat = np.zeros((steps + 1, *start.shape), np.float32)
    variance, tables = run(replace(dynamics, log_scale=jax.device_put(flat)))
    is_scaled = False
    if process.known_variance() is None and np.isfinite(tables).all():
        local_scale = dynamics.scaled(is_local=True).log_scale
        last, profile = np.asarray(local_scale)[-1], log_profile(variance, level_of(variance))[0]
        # Use it only where the paths follow it: a drift may carry the noise elsewhere.
        is_scaled = bool(last.std() > 0.05 and np.std(profile - last) < 0.7 * profile.std())
        tables = run(replace(dynamics, log_scale=local_scale))[1] if is_scaled else tables
    rate, diffusion, std, explicit, largest, *moments = tables
    speed, curvature = np.abs(rate), explicit.mean(axis=0).max()
    excess = dt * max(speed.max() / _EXACT_STEP, curvature / _EXPLICIT_STEP)
    if curvature > 0.02 * speed.mean():
        excess = max(excess, dt * speed.mean() / _LINEAR_STEP)
    law = AuxiliaryLaw(
        problem.duration, rate, diffusion, std, is_scaled, bool(dynamics.damping), bounds=bounds
    )
    if not np.isfinite(tables).all():
        return law, math.inf
    if uncontrolled(process).has_drift and not (process.is_linear or dynamics.damping):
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
def _pilot(dynamics: Dynamics, key: PRNGKeyArray, steps: int) -> tuple[Array, tuple[Array, ...]]:
    dt, known = dynamics.dt, dynamics.process.known_variance()

    def mean(values: Array) -> Array:
        return values.reshape(-1, values.shape[-1]).mean(axis=0)

    def each(factor: Array) -> Array:
        return factor.reshape((1,) * len(dynamics.shape) + (-1,))

    def step(z: Array, i: Array) -> tuple[Array, tuple[Array, ...]]:
        def noise(key: PRNGKeyArray) -> Array:
            draw = jax.vmap(lambda z, key: dynamics.noise(i, z, *dynamics.draw(key)))
            return draw(z, path_keys(key, jnp.arange(_PATHS)))

        drift = jax.vmap(partial(dynamics.drift, i))
        kick = noise(step_key(key, i + 1))
        # The same probes at every step: their error then cancels in the auxiliary law.
        other = noise(key)
        diffusion = mean(other**2) if known is None else jnp.full(z.shape[-1], known, z.dtype)
        probe = z + kick * jnp.sqrt(dt / 2)
        (probe_drift, slope), size = jax.jvp(drift, (probe,), (other,)), mean(probe**2)
        rate = jnp.where(diffusion > 0, -ratio(mean(probe * probe_drift), size, xp=jnp), 0)
        explicit = ratio(mean((probe_drift + each(rate) * probe) ** 2), size, xp=jnp) ** 0.5

        centred, rest = (x - x.mean(axis=0, keepdims=True) for x in (probe, probe_drift))
        linear = each(ratio(mean(centred * rest), mean(centred**2), xp=jnp))
        unit = each(ratio(1, size**0.5, xp=jnp))
        products = jnp.nan_to_num(
            other * unit * (linear * other - slope) * unit, posinf=0, neginf=0
        )
        scatter = products.reshape(_PATHS, -1, z.shape[-1]).mean(axis=1).std(axis=0)
        moments = mean(products), mean(((rest - linear * centred) * unit) ** 2), scatter

        uniform = each(rate)[0]
        z = jax.vmap(partial(dynamics.damping.step, dt, uniform))(
            z, drift(z) + each(rate) * z, kick
        )
        z = jax.vmap(partial(dynamics.confined, i + 1))(z)
        largest = jnp.abs(z).reshape(-1, z.shape[-1]).max(axis=0)
        explicit = jnp.where(diffusion > 0, explicit, 0)
        return z, (rate, diffusion, mean(z**2) ** 0.5, explicit, largest, *moments)

    z, tables = jax.lax.scan(step, jnp.zeros((_PATHS, *dynamics.shape)), jnp.arange(steps))
    return jnp.mean(z**2, axis=0), tables
