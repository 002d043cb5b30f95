"""A last, linear correction of a flow's operator, from an identity that the true drift obeys.

Integrating by parts, `E[G zᵀ] = -E[a]`: the drift's covariance with the deviation is minus the
noise's. Training barely sees a breach of this in the faint, fine modes, yet those decide how rough
and stretched the outlines are.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.bridge.learned import Bridge
from doobridge.bridge.sampling import bridge_states, free_states
from doobridge.bridge.space import kernel_between
from doobridge.bridge.view import Moment, View
from doobridge.numerics.formulas import spaced
from doobridge.operator import Operator
from doobridge.processes.randomness import Stream, random_key
from doobridge.runtime.devices import compiled, compiled_loop

_FREE_PATHS, _BRIDGES, _PART, _TIMES = 2048, 512, 64, 7
# Modes with less than this share of the largest one's variance are left alone.
_RIDGE = 1e-3


def balance(bridge: Bridge) -> Float[np.ndarray, "steps points points"] | None:
    """For a flow, the matrices whose action on the scaled deviation comes off the push."""
    if (length := bridge.process.smoothness_in_space()) is None:
        return None
    from scipy.integrate import cumulative_trapezoid
    from scipy.interpolate import make_interp_spline

    grid, steps = bridge.training_grid, spaced(bridge.steps + 1, _TIMES)
    view, d = bridge.on(grid).view, bridge.start.shape[-1]
    # The push is mostly quadratic, so in opposed pairs its product with the deviation cancels.
    keys = [random_key(bridge.seed, Stream.SURVEY, 5, index) for index in (0, 1)]
    free = free_states(bridge, grid, _FREE_PATHS, steps, keys[0], opposed=True)
    # The operator will act on its own bridges, which are a little rougher than free paths.
    bridged = bridge_states(bridge, free[:_BRIDGES, -1], steps, keys[1], opposed=True)
    free, states = (x.reshape(len(x), len(steps), -1, d).swapaxes(0, 1) for x in (free, bridged))
    centred = ((free - free[0, 0].mean(axis=0)) / length).astype(np.float32)
    kernels = np.array([_mean_kernel(points) for points in centred], float)
    # By Itô's isometry; a sample covariance would be far noisier.
    covariances = cumulative_trapezoid(kernels, steps, axis=0) / steps[1:, None, None]
    matrices = [np.zeros_like(kernels[0])]
    for step, x, kernel, covariance in zip(
        steps[1:], states[1:], kernels[1:], covariances, strict=True
    ):
        z, moment = np.float32(x - states[0]), bridge.moments.at(step[None] - 1)
        push = np.asarray(_pushes(view, bridge.operator, moment, z))
        leaning = np.tensordot(push, z * moment.inverse_spread, ([0, 2], [0, 2])) / (_BRIDGES * d)
        ridge = _RIDGE * np.linalg.norm(covariance, 2) * np.eye(len(covariance))
        matrices.append((leaning - covariance + kernel) @ np.linalg.inv(covariance + ridge))
    line = make_interp_spline(steps, np.array(matrices), k=1)
    return line(np.arange(1, bridge.law.steps + 1)).astype(np.float32)


@compiled
def _mean_kernel(points: Float[Array, "n points d"]) -> Array:
    def add(total: Array, rows: Array) -> tuple[Array, None]:
        return total + kernel_between(rows, rows).sum(axis=0), None

    zeros = jnp.zeros((points.shape[1],) * 2, points.dtype)
    parts = points.mT.reshape(-1, _PART, *points.shape[:0:-1])
    return jax.lax.scan(add, zeros, parts)[0] / len(points)


@compiled_loop
def _pushes(view: View, operator: Operator, moment: Moment, z: Array) -> Array:
    parts = z.reshape(-1, _PART, *z.shape[1:])
    return jax.lax.map(partial(view.push, operator, moment), parts).reshape(z.shape)
