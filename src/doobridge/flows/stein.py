"""Stein's correction: a last, linear change of a flow's operator, so that `E[G zᵀ] = -E[a]`.

The true drift obeys that identity, by parts, for the deviation `z`. Training barely sees a breach
of it in the faint, fine modes, yet those decide how rough and stretched the outlines are.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.flows.encoding import gaussian_kernels
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.noise import WhiteNoise
from doobridge.guides.reverse.sampling import bridge_states, residuals, rough_free_states
from doobridge.numerics.formulas import spaced
from doobridge.processes.randomness import Stream, random_key
from doobridge.runtime.devices import compiled

# Paths that measure the identity to about 1%, taken in parts that stay in cache, at so many times.
_FREE_PATHS, _BRIDGES, _PART, _TIMES = 2048, 512, 64, 7
# Modes with less than this share of the largest one's variance are left alone.
_RIDGE = 1e-3


def stein_corrected(bridge: Bridge, length: float) -> Bridge:
    """With `(steps, points, points)` matrices, whose action on `z / std` leaves the residual.

    Those of `bridge` are zero.
    """
    grid, steps, d = (
        bridge.spec.training_grid,
        spaced(bridge.law.steps + 1, _TIMES),
        bridge.start.shape[-1],
    )
    # The residual is mostly quadratic, so in antithetic pairs its product with `z` cancels.
    noises = [WhiteNoise(random_key(bridge.spec.seed, Stream.SURVEY, 5, k), True) for k in (0, 1)]
    free = rough_free_states(bridge, _FREE_PATHS, _TIMES - 1, noises[0])
    # The operator will act on its own bridges, which are a little rougher than free paths.
    bridged = bridge_states(bridge, free[:_BRIDGES, -1], steps, noises[1])
    free, states = (x.reshape(len(x), len(steps), -1, d).swapaxes(0, 1) for x in (free, bridged))
    centred = ((free - free[0, 0].mean(axis=0)) / length).astype(np.float32)
    kernels = np.array([_mean_kernel(points) for points in centred], float)
    # By Itô's isometry; a sample covariance would be far noisier.
    pieces = (kernels[1:] + kernels[:-1]) / 2 * np.diff(steps)[:, None, None]
    covariances = np.cumsum(pieces, axis=0) / steps[1:, None, None]
    matrices = [np.zeros_like(kernels[0])]
    for step, x, kernel, covariance in zip(
        steps[1:], states[1:], kernels[1:], covariances, strict=True
    ):
        z = np.float32(x - states[0])
        learned = residuals(bridge, step, z.reshape(-1, *grid, d)).reshape(z.shape)
        scores = z * bridge.instants.inverse_std[step - 1]
        leaning = np.tensordot(learned, scores, ([0, 2], [0, 2])) / (_BRIDGES * d)
        ridge = _RIDGE * np.linalg.norm(covariance, 2) * np.eye(len(covariance))
        matrices.append((leaning - covariance + kernel) @ np.linalg.inv(covariance + ridge))
    hats = [np.interp(np.arange(bridge.law.steps) + 1, steps, own) for own in np.eye(len(steps))]
    return replace(bridge, stein=np.tensordot(hats, matrices, (0, 0)).astype(np.float32))


@compiled
def _mean_kernel(points: Float[Array, "n points d"]) -> Array:
    def add(total: Array, rows: Array) -> tuple[Array, None]:
        return total + gaussian_kernels(rows, rows).sum(axis=0), None

    zeros = jnp.zeros((points.shape[1],) * 2, points.dtype)
    parts = points.mT.reshape(-1, _PART, *points.shape[:0:-1])
    return jax.lax.scan(add, zeros, parts)[0] / len(points)
