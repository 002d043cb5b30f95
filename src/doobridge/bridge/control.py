"""The control of least energy that takes the noise-free process to a far target."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.bridge.centre import runge_kutta
from doobridge.bridge.gauge import local_power
from doobridge.bridge.linear import LinearLaw
from doobridge.devices import compiled_loop
from doobridge.domains import Grid
from doobridge.errors import InputError
from doobridge.numerics import ratio
from doobridge.processes import Process
from doobridge.processes.steered import Steered

# How far the path may end from the target, in local standard deviations. The bridge does the rest.
_SLACK = 0.1
_ITERATIONS = 250


class Control(NamedTuple):
    process: Steered
    momentum: Float[np.ndarray, "steps *grid d"]


def steer(
    process: Process,
    driver: Process,
    start: np.ndarray,
    target: np.ndarray,
    grid: Grid,
    law: LinearLaw,
) -> Control:
    """`driver` is `process` on a fixed basis, and `law` is that of `process`."""
    last = np.array([law.duration - law.dt / 2])
    local = np.asarray(local_power(process, target[None], grid, last), float)[0]
    if not np.isfinite(local).all():
        raise InputError("the process cannot reach the target: its noise is not finite there")
    # The time over which the noise adds up. A component with no noise has its own spread.
    memory = ratio(law.spread[-1] ** 2, law.power.max(axis=0))
    variance = np.where(law.power.any(axis=0), local * memory, law.spread[-1] ** 2)
    precision = ratio(1, _SLACK * np.sqrt(np.maximum(variance, 1e-6 * law.spread[-1] ** 2)))

    whitened = np.zeros((law.steps + 1, *driver.dw_shape(grid, start.shape[-1])), np.float32)
    steered = Steered(process, driver, jnp.asarray(whitened), law.duration)
    problem = jax.device_put((*steered.recentred(start), grid, target - start, law.dt))
    nudges = jnp.zeros((law.steps + 1, *start.shape))
    # Tighten the slack in stages, so that the first steps do not leap past the nearest solution.
    distance = np.sqrt(np.mean(((target - start) * precision) ** 2))
    for looseness in np.geomspace(max(distance / 3, 1), 1, 4):
        weights = jax.device_put(precision / looseness)

        def cost(values: np.ndarray, weights: Array = weights) -> tuple[Array, Array]:
            value, (slope, _) = _cost(values, nudges, *problem, weights)
            return value, slope

        whitened = minimise(cost, whitened, _ITERATIONS if looseness == 1 else _ITERATIONS // 5)
    adjoint = -np.asarray(_cost(whitened, nudges, *problem, weights)[1][1])
    control = jax.device_put(whitened / np.float32(np.sqrt(law.dt)))
    return Control(replace(steered, control=control), (adjoint[1:] + adjoint[:-1]) / 2)


def minimise(
    cost: Callable[[np.ndarray], tuple[Array, Array]], guess: np.ndarray, iterations: int
) -> np.ndarray:
    """L-BFGS on a compiled value and gradient."""
    from scipy import optimize

    def flat(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = map(np.asarray, cost(values.reshape(guess.shape).astype(guess.dtype)))
        if np.isfinite(value) and np.isfinite(slope).all():
            return float(value), slope.ravel().astype(float)
        return 1e30, np.zeros_like(values)  # the line search then steps back

    options = {"maxiter": iterations, "maxcor": 20, "ftol": 1e-7}
    found = optimize.minimize(flat, guess.ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(guess.shape).astype(guess.dtype)


def _energy_and_miss(
    whitened: Array,
    nudges: Array,
    process: Steered,
    start: Array,
    grid: Grid,
    gap: Array,
    dt: Array,
    precision: Array,
) -> Array:
    process = replace(process, control=whitened / jnp.sqrt(dt))
    miss = (runge_kutta(process, start, grid, dt, nudges)[-1] - gap) * precision
    energy = jnp.sum(whitened**2) - (jnp.sum(whitened[0] ** 2) + jnp.sum(whitened[-1] ** 2)) / 2
    return (energy + jnp.sum(miss**2)) / 2


_cost = compiled_loop(jax.value_and_grad(_energy_and_miss, argnums=(0, 1)))
