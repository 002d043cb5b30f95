"""A random flow of space that carries every point along."""

import math
from typing import Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.domains import Grid, Shape
from doobridge.processes.base import State
from doobridge.processes.flows.base import Flow
from doobridge.processes.flows.kernel_flow import KernelFlow
from doobridge.processes.parameters import with_fields
from doobridge.runtime.devices import in_blocks
from doobridge.validation import arguments

# The places at which a fixed basis must have the flow's variance: in all, and along each way.
_SAMPLES, _SAMPLES_OF_WAY = 4000, 32


@final
class KunitaFlow(Flow):
    """`dX(s) = dV(X(s))`, for a Gaussian velocity field `V` that is white in time.

    The increments at points `x` and `y` of space, in any dimension, have covariance
    `amplitude² exp(-|x - y|² / (2 length²)) I dt`. Each step sums `waves` fresh random plane waves,
    which has this covariance exactly, at a cost linear in the points.
    """

    length: float
    waves: int = eqx.field(static=True, repr=False)

    is_gaussian = True

    def __init__(self, amplitude: float, length: float, *, waves: int = 16) -> None:
        self.amplitude = arguments.size("amplitude", amplitude)
        self.length = arguments.size("length", length)
        self.waves = arguments.whole("waves", waves, most=4096)

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        # With the points last, so that the polynomials run along them in vector units.
        def velocity(points: Array) -> Array:
            turns = basis.T @ points
            sine, cosine = _sine_and_cosine((turns - jnp.round(turns)).astype(jnp.float32))
            return dw[:, 0] @ sine + dw[:, 1] @ cosine

        points = x.reshape(-1, x.shape[-1]).T / (2 * math.pi * self.length)
        return (
            self.amplitude / math.sqrt(self.waves) * in_blocks(velocity, points).T.reshape(x.shape)
        )

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        return (d, 2, self.waves)

    def has_ito_correction(self) -> bool:
        return False  # that of a wave's sine cancels that of its cosine

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        return self, start - start.reshape(-1, start.shape[-1]).mean(axis=0)

    def basis_shape(self, d: int) -> Shape:
        return (d, self.waves)

    def for_one_basis(self, points: int) -> Self:
        return with_fields(self, waves=min(max(points, 64), 128))

    def on_fixed_basis(
        self, start: np.ndarray, end: np.ndarray, std: np.ndarray, lost: float = 1e-3
    ) -> KernelFlow:
        random, d = np.random.default_rng(0), start.shape[-1]
        start, gap = start.reshape(-1, d), (end - start).reshape(-1, d)
        # Points that go the same way count once, so that a lone one is not overlooked among them.
        cells = np.round(np.hstack([start - start.mean(axis=0), gap]) * (2 / self.length))
        ways = np.unique(cells, axis=0, return_index=True)[1]
        points = np.tile(ways, max(_SAMPLES_OF_WAY, _SAMPLES // len(ways)))
        # Paths bulge away from the straight lines, by the noise and by the flow's own curvature.
        margin = 3 * std + 0.2 * np.linalg.norm(gap[points], axis=1, keepdims=True)
        offsets = random.normal(size=(len(points), d + 2))  # uniform in a ball, once cut to d
        offsets = (offsets / np.linalg.norm(offsets, axis=1, keepdims=True))[:, :d]
        region = start[points] + random.random((len(points), 1)) * gap[points] + margin * offsets
        return KernelFlow.covering(self.amplitude, self.length, np.vstack([region, start]), lost)

    def on_stored_basis(self, arrays: dict[str, np.ndarray]) -> KernelFlow:
        return KernelFlow(self.amplitude, self.length, arrays["centres"], arrays["mixing"])

    def kernel(self, points: Array, others: Array) -> Array:
        gaps = (points[:, None] - others[None]) / self.length
        scalar = self.amplitude**2 * jnp.exp(-jnp.sum(gaps**2, axis=2) / 2)
        return scalar[:, None, :, None] * jnp.eye(points.shape[1])[None, :, None, :]


_NODES = np.cos(np.pi * (np.arange(64) + 0.5) / 128) / 2
_SINE = np.polyfit(_NODES**2, np.sin(2 * np.pi * _NODES) / _NODES, 6).astype(np.float32)
_COSINE = np.polyfit(_NODES**2, np.cos(2 * np.pi * _NODES), 6).astype(np.float32)


def _sine_and_cosine(turns: Array) -> tuple[Array, Array]:
    """Of `2π turns` for `|turns| ≤ 1/2`, to 1e-6. XLA's own are not vectorised on a CPU."""
    square = turns * turns
    sine, cosine = _SINE[0], _COSINE[0]
    for sine_term, cosine_term in zip(_SINE[1:], _COSINE[1:], strict=True):
        sine, cosine = sine * square + sine_term, cosine * square + cosine_term
    return turns * sine, cosine
