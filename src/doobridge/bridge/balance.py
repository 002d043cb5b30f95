"""A last, linear correction of a flow's operator, from an identity that the true drift obeys.

Integrating by parts, `E[G zᵀ] = -E[a]`: the drift's covariance with the deviation is minus the
noise's. Training barely sees a breach of this in the faint, fine modes, yet those decide how rough
and stretched the outlines are.
"""

import jax
import numpy as np
from jaxtyping import Float

from doobridge.bridge.learned import Bridge
from doobridge.bridge.view import View
from doobridge.numerics import gaussian_kernel

_PATHS = 2048
# Modes with less than this share of the largest one's variance are left alone.
_RIDGE = 1e-3


def balance(
    bridge: Bridge, steps: np.ndarray, states: Float[np.ndarray, "n steps *grid d"]
) -> Float[np.ndarray, "all_steps points points"]:
    """The matrices whose action on the scaled deviation comes off the operator's push.

    `states` are unconditioned, on the training grid, after each of `steps`, from step 0 on.
    """
    from scipy.integrate import cumulative_trapezoid
    from scipy.interpolate import make_interp_spline

    view, d = bridge.on(bridge.training_grid).view, states.shape[-1]
    states = states[:_PATHS].reshape(_PATHS, len(steps), -1, d).swapaxes(0, 1)
    kernels = np.array([_mean_kernel(x, bridge.process.smoothness_in_space() or 0) for x in states])
    # By Itô's isometry; a sample covariance would be far noisier.
    covariances = cumulative_trapezoid(kernels, steps, axis=0) / steps[1:, None, None]
    matrices = [np.zeros_like(kernels[0])]
    for step, x, kernel, covariance in zip(
        steps[1:], states[1:], kernels[1:], covariances, strict=True
    ):
        z, moment = np.float32(x - states[0]), bridge.moments.at(step[None] - 1)
        push = np.asarray(jax.jit(View.push)(view, bridge.operator, moment, z))
        leaning = np.tensordot(push, z * moment.inverse_spread, ([0, 2], [0, 2])) / (_PATHS * d)
        ridge = _RIDGE * np.linalg.norm(covariance, 2) * np.eye(len(covariance))
        matrices.append((leaning - covariance + kernel) @ np.linalg.inv(covariance + ridge))
    line = make_interp_spline(steps, np.array(matrices), k=1)
    return line(np.arange(1, bridge.law.steps + 1)).astype(np.float32)


def _mean_kernel(points: Float[np.ndarray, "n points d"], length: float) -> np.ndarray:
    return sum(gaussian_kernel(x, x, length) for x in points) / len(points)  # type: ignore[return-value]
