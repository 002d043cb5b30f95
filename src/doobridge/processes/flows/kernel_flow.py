"""A Kunita flow on a fixed basis, for the jobs that must search over its noise."""

from dataclasses import replace
from typing import Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid, Shape
from doobridge.numerics.formulas import gaussian_kernel, spaced
from doobridge.processes.base import State
from doobridge.processes.structure import Structured
from doobridge.validation import limits

# The points searched for each centre, and a multiple of the centres that lets like flows share
# code.
_CANDIDATES, _CENTRES_TOGETHER = 4000, 32
# How much more may be missing at the points that were no candidates for a centre.
_BETWEEN_CANDIDATES = 10
# The factor, its next and larger copy, and the inverse.
_COPIES = 4


@final
class KernelFlow(Structured):
    """`dV(x) = amplitude k(x, centres) mixing dW`, for the Gaussian kernel `k` of that `length`.

    `mixing` whitens the kernel between the centres (Nyström's method), so near them this is
    `KunitaFlow`. `dW` is `(d, centres)`.
    """

    amplitude: float
    length: float
    centres: Float[np.ndarray, "centres d"]
    mixing: Float[np.ndarray, "centres centres"]

    has_drift = False

    @classmethod
    def covering(
        cls, amplitude: float, length: float, region: Float[np.ndarray, "n d"], lost: float
    ) -> Self:
        """With about the share `lost` of the variance missing, at worst, anywhere in `region`."""
        scaled = region / length
        candidates = spaced(len(region), max(_CANDIDATES, len(region) // 4))
        while True:
            pivots, mixing = _pivoted_cholesky(scaled[candidates], lost)
            chosen = candidates[pivots]
            blocks = np.array_split(scaled, -(-len(scaled) // _CANDIDATES))
            bases = (gaussian_kernel(block, scaled[chosen], 1.0) @ mixing for block in blocks)
            missing = 1 - np.concatenate([np.sum(basis**2, axis=1) for basis in bases])
            if not len(bare := np.flatnonzero(missing > _BETWEEN_CANDIDATES * lost)):
                break
            candidates = np.union1d(candidates, bare[spaced(len(bare), len(candidates))])
        # Idle bumps round the number up, so that like targets share their compiled code.
        idle = (0, -len(chosen) % _CENTRES_TOGETHER)
        return cls(amplitude, length, region[np.pad(chosen, idle)], np.pad(mixing, idle))

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        points, centres = x.reshape(-1, x.shape[-1]) / self.length, self.centres / self.length
        weights = self.amplitude * (dw @ self.mixing.T)
        return _velocity(weights, points.T, centres.T).T.reshape(x.shape)

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        return (d, len(self.centres))

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        origin = start.reshape(-1, start.shape[-1]).mean(axis=0)
        return replace(self, centres=self.centres - origin), start - origin

    def known_variance(self) -> float:
        return self.amplitude**2


def _pivoted_cholesky(points: np.ndarray, lost: float) -> tuple[list[int], np.ndarray]:
    """Add a bump where most variance is missing, until little is. Also the factor's inverse."""
    factor, missing = np.zeros((0, len(points))), np.ones(len(points))
    chosen: list[int] = []
    while missing.max() > lost:
        pivot, rank = int(missing.argmax()), len(chosen)
        if rank == len(factor):
            limits.fit_in_memory(
                _COPIES * factor.nbytes,
                f"a basis of more than {rank} bumps for the flow",
                "the shape is too large beside the flow's `length`: raise that, or take a part",
            )
            factor = np.pad(factor, [(0, max(rank // 2, _CENTRES_TOGETHER)), (0, 0)])
        bump = gaussian_kernel(points[pivot, None], points, 1.0)[0]
        factor[rank] = (bump - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(missing[pivot])
        missing -= factor[rank] ** 2
        chosen.append(pivot)
    return chosen, np.linalg.inv(factor[: len(chosen), chosen])


def _bumps(points: Array, centres: Array) -> Float[Array, "centres points"]:
    # With the points last, so that the exponential runs along them in vector units.
    squares = ((points[k, None] - centres[k, :, None]) ** 2 for k in range(len(points)))
    return jnp.exp(-sum(squares) / 2)


@jax.custom_jvp
def _velocity(
    weights: Float[Array, "d centres"],
    points: Float[Array, "d points"],
    centres: Float[Array, "d centres"],
) -> Float[Array, "d points"]:
    return weights @ _bumps(points, centres)


@_velocity.defjvp
def _velocity_and_change(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Through the field's gradient, which many tangents then share. The centres never move."""
    (weights, points, centres), (new_weights, moves, _) = primals, tangents
    bumps = _bumps(points, centres)
    velocity = weights @ bumps
    gradient = (centres[:, None] * weights[None]) @ bumps - points[:, None] * velocity[None]
    return velocity, new_weights @ bumps + sum(
        gradient[k] * moves[k, None] for k in range(len(moves))
    )
