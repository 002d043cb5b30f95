"""How many steps a small state needs: as many as give the law that twice as many give."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy import special

from doobridge.errors import DivergenceError
from doobridge.guides.vectors.auxiliary import Auxiliary
from doobridge.guides.vectors.proposals import free_paths, knots_of
from doobridge.processes.steppers.splitting import Splitting
from doobridge.runtime.devices import compiled_along_paths
from doobridge.validation import limits

# Paired paths that resolve the tolerance, the fewest steps worth a guide, and the times compared.
_PATHS, _LEAST_STEPS, _TIMES = 4096, 64, 8
# The most that the drift may change a deviation in a step, or the steps back are far from Gaussian.
_STRAIN = 0.25
# The error, of a normal score's mean or deviation, that does not matter.
_TOLERANCE = 0.015
# The share of the paths that may be lost, as they are where a step leaves the functions' domain.
_LOST = 0.005
# A second difference of this share of the variance, over a tiny move, is no smooth function's.
_JUMP = 0.02


def enough_steps(splitting: Splitting, start: np.ndarray, steps: int, key: PRNGKeyArray) -> int:
    """A multiple of `steps`. Each is tried against twice as many, along the same Brownian paths."""
    count = steps * math.ceil(_LEAST_STEPS / steps)
    while count <= max(limits.STEPS // 8, steps):
        knots = knots_of(count)
        coarse = free_paths(splitting, start, count, knots, key, _PATHS, paired=True)
        is_whole, factor = np.isfinite(coarse).all(axis=(0, 1)), 4.0
        if is_whole.mean() > 1 - _LOST:
            rate = Auxiliary.of(splitting, knots / count, coarse, 1.0 * is_whole, False).rate
            factor = np.sqrt(np.mean(rate**2)) / count / _STRAIN
            if factor <= 1:
                rows = np.linspace(0, len(knots) - 1, _TIMES + 1).astype(int)[1:]
                fine = free_paths(splitting, start, 2 * count, 2 * knots[rows], key, _PATHS)
                if _agree(coarse[rows], fine):
                    return count
                factor = 2
        count = steps * math.ceil(count * np.clip(factor, 1.2, 8) / steps)
    raise DivergenceError(
        f"the process explodes or is too stiff: {count:,} steps would not resolve it. Shorten "
        "`duration`, or check that the drift and noise are defined wherever the paths go"
    )


def noise_jumps(splitting: Splitting, times: np.ndarray, states: np.ndarray, steps: int) -> bool:
    """Whether `g` jumps where the paths go. The splitting needs its derivative."""
    if splitting.is_additive:
        return False
    rows = np.linspace(0, len(times) - 1, _LEAST_STEPS).astype(int)
    return bool(_largest_jump(splitting, times[rows], states[rows, :, :_PATHS], steps) > _JUMP)


@compiled_along_paths
def _largest_jump(splitting: Splitting, times: Array, states: Array, steps: Array) -> Array:
    """The second difference of the noise's variance over a twentieth of a step, beside its mean."""
    # That at the end too, as the noise may be off where the paths set out.
    usual = splitting.diffusion(times[-1], states[-1]).mean(axis=1, keepdims=True)

    def at(inputs: tuple[Array, Array]) -> Array:
        t, z = inputs
        diffusion = splitting.diffusion(t, z)
        move = jnp.sqrt(diffusion / steps) / 20
        bend = sum(
            splitting.diffusion(t, splitting.confined(y)) - diffusion for y in (z + move, z - move)
        )
        return jnp.nanmax(
            jnp.abs(bend) / (diffusion + diffusion.mean(axis=1, keepdims=True) + usual + 1e-30)
        )

    return jnp.nanmax(jax.lax.map(at, (times, states)))


def _agree(*paths: Float[np.ndarray, "times values paths"]) -> bool:
    """In the first two moments of their normal scores, to three standard errors of the pairs."""
    both = np.concatenate(paths, axis=2)
    both = both[..., np.tile(np.isfinite(paths).all(axis=(0, 1, 2)), 2)]
    # A value that the noise does not move has no law to compare.
    both = both[np.ptp(both[..., : both.shape[2] // 2], axis=2) > 0]
    ranks = np.array([np.searchsorted(np.sort(row), row) for row in both]).reshape(both.shape)
    one, other = np.split(special.ndtri((ranks + 0.5) / both.shape[1]), 2, axis=1)
    gaps = np.stack([one - other, (one**2 - other**2) / 2])
    errors = gaps.std(axis=2) / math.sqrt(gaps.shape[2])
    return bool(np.all(np.abs(gaps.mean(axis=2)) <= _TOLERANCE + 3 * errors))
