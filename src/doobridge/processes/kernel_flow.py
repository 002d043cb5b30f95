"""A Kunita flow on a fixed basis, for the jobs that must search over its noise."""

from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid, Shape
from doobridge.numerics import gaussian_kernel
from doobridge.processes.base import Process, State

_LOST_VARIANCE, _MOST_CENTRES, _CENTRES_TOGETHER = 1e-3, 800, 32


class KernelFlow(Process):
    """The flow's velocity field in orthonormal sums of Gaussian bumps, which cover one region."""

    amplitude: float
    length: float
    centres: Float[np.ndarray, "centres d"]
    mixing: Float[np.ndarray, "centres centres"]

    has_drift = False

    @classmethod
    def covering(cls, amplitude: float, length: float, region: Float[np.ndarray, "n d"]) -> Self:
        """Add a bump where most variance is still missing, until little is: pivoted Cholesky."""
        factor, missing = np.zeros((_MOST_CENTRES, len(region))), np.ones(len(region))
        chosen: list[int] = []
        while missing.max() > _LOST_VARIANCE and len(chosen) < _MOST_CENTRES:
            pivot, rank = int(missing.argmax()), len(chosen)
            bump = gaussian_kernel(region[pivot, None], region, length)[0]
            factor[rank] = (bump - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(missing[pivot])
            missing -= factor[rank] ** 2
            chosen.append(pivot)
        # Idle bumps round the number up, so that like targets share their compiled code.
        idle = (0, -len(chosen) % _CENTRES_TOGETHER)
        mixing = np.pad(np.linalg.inv(factor[: len(chosen), chosen]), idle)
        return cls(amplitude, length, region[np.pad(chosen, idle)], mixing)

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        d = x.shape[-1]
        points, centres = x.reshape(-1, d) / self.length, self.centres / self.length
        # With the points last, so that the exponential runs along them in vector units.
        bumps = jnp.exp(-sum((points[None, :, k] - centres[:, k, None]) ** 2 for k in range(d)) / 2)
        return (self.amplitude * (dw @ self.mixing.T) @ bumps).T.reshape(x.shape)

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        return (d, len(self.centres))

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        origin = start.reshape(-1, start.shape[-1]).mean(axis=0)
        return replace(self, centres=self.centres - origin), start - origin

    def known_variance(self) -> float:
        return self.amplitude**2

    def smoothness_in_space(self) -> float:
        return self.length
