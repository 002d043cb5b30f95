"""The linear process nearest to a cloud of paths, and its Gaussian messages in both directions.

`dX = (drift(t) + slope(t) (X - mean(t))) dt + √diffusion(t) dW`. It is held at knots in time, so it
gives messages for any number of steps. Time is a share of the duration.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.guides.filter import before, whitening
from doobridge.numerics.formulas import ratio
from doobridge.processes.steppers.splitting import Splitting
from doobridge.runtime.devices import compiled_along_paths

# The paths from which it is measured, and the times that are measured together.
_PATHS, _KNOTS = 4096, 16
# An exact value is met within this share of the last step's noise.
_VANISHING = 0.03


class Messages(NamedTuple):
    """Row `i` is about the state after a path's `i`th step, in its own direction of time."""

    root: Float[np.ndarray, "steps values values"]
    centre: Float[np.ndarray, "steps values"]
    offset: Float[np.ndarray, "steps values"]
    # `root`, for a change of the state half a step before.
    reach: Float[np.ndarray, "steps values values"]
    # That of the last message, which is a density.
    log_scale: float


@final
@dataclass(frozen=True, eq=False)
class Auxiliary:
    """`covariance` and `scatter` are those of the cloud's states, and of their drifts."""

    times: Float[np.ndarray, " knots"]
    mean: Float[np.ndarray, "knots values"]
    drift: Float[np.ndarray, "knots values"]
    slope: Float[np.ndarray, "knots values values"]
    diffusion: Float[np.ndarray, "knots values values"]
    covariance: Float[np.ndarray, "knots values values"]
    scatter: Float[np.ndarray, "knots values"]
    rate: Float[np.ndarray, " knots"]

    @classmethod
    def of(
        cls,
        splitting: Splitting,
        times: np.ndarray,
        states: Float[np.ndarray, "knots values paths"],
        weights: Float[np.ndarray, " paths"],
        regressed: bool,
    ) -> Self:
        """The slope is the mean Jacobian, or if `regressed` one that gives the cloud's covariance.

        `rate` is how fast the drift changes a deviation, as a root mean square over the cloud.
        """
        chosen = np.resize(np.flatnonzero(weights > 0), _PATHS)
        weights = weights[chosen] / weights[chosen].sum()
        # In blocks of one size, which is compiled once.
        blocks = np.resize(np.arange(len(times)), (-(-len(times) // _KNOTS), _KNOTS))
        found = [_moments(splitting, times[k], states[k][..., chosen], weights) for k in blocks]
        mean, drift, slope, diffusion, covariance, cross, scatter, rate = (
            np.concatenate(parts, dtype=float)[: len(times)] for parts in zip(*found, strict=True)
        )
        if regressed:
            std = np.sqrt(covariance.diagonal(0, 1, 2))
            inverse = ratio(1, std[:, None] * std[..., None])
            # Where the cloud is flat, the Jacobian stays.
            precision = np.linalg.inv(covariance * inverse + 1e-4 * np.eye(len(mean[0]))) * inverse
            slope += (cross - slope @ covariance) @ precision
        return cls(times, mean, drift, slope, diffusion, covariance, scatter, rate)

    def at(self, table: np.ndarray, times: np.ndarray, smooth: bool = False) -> np.ndarray:
        """One of the tables between its knots. Under weak noise, only a `smooth` mean is near."""
        from scipy.interpolate import make_interp_spline

        return make_interp_spline(self.times, table, k=3 if smooth else 1)(times)

    def from_start(self, steps: int) -> Messages:
        """The process's own marginals, last first: the messages that guide a reversed path."""
        half, fresh = self._steps(steps)
        covariances = [self._landing(0, steps), fresh[0] + self._landing(0, steps)]
        for move, noise in zip((half @ half)[1:-1], fresh[1:-1], strict=True):
            covariances.append(move @ covariances[-1] @ move.T + noise)
        root = inverse_root(np.array(covariances[:steps]))
        centre = self.at(self.mean, np.arange(steps) / steps, smooth=True)
        scale = np.linalg.slogdet(root[0])[1] - len(root[0]) * math.log(math.tau) / 2
        reach = root @ np.linalg.inv(half)
        return Messages(root[::-1], centre[::-1], 0 * centre, reach[::-1], scale)

    def towards(
        self, steps: int, end: np.ndarray, seen: np.ndarray, noise: np.ndarray, heat: float
    ) -> Messages:
        """The backward filter from the values `end[seen]`, which have deviations `noise`.

        The process's own noise is `heat` times as large.
        """
        half, fresh = self._steps(steps)
        centre = self.at(self.mean, np.arange(steps + 1) / steps, smooth=True)
        # Simpson's rule for the travel that the mean drift makes, beside that of the mean.
        drift = self.at(self.drift, np.arange(2 * steps + 1) / (2 * steps), smooth=True)
        shift = (drift[:-1:2] + 4 * drift[1::2] + drift[2::2]) / (6 * steps) - np.diff(
            centre, axis=0
        )
        shift, kick = np.einsum("sij,sj->si", half, shift), heat * _root(fresh)

        covariance = heat**2 * self._landing(-1, steps) + np.diag(noise**2)
        data = (end - centre[-1])[seen]
        weights, scale = whitening(covariance[np.ix_(seen, seen)])
        found = [weights @ np.column_stack([np.eye(len(end))[seen], data])]
        for move, push, reach in zip((half @ half)[:0:-1], shift[:0:-1], kick[:0:-1], strict=True):
            found.append(before(found[-1], move, push[:, None], reach)[0])
        rows = np.pad(found[::-1], [(0, 0), (0, len(end) - len(data)), (0, 0)])
        return Messages(rows[..., :-1], centre[1:], rows[..., -1], rows[..., :-1] @ half, scale)

    def last_move(self, steps: int) -> Float[np.ndarray, " values"]:
        """The deviation that the noise of the last step gives each value."""
        return np.sqrt(np.diag(self.diffusion[-1] / steps + self._landing(-1, steps)))

    def _steps(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Each step's linear map over half its length, and the covariance that it adds."""
        from scipy.linalg import expm

        middles = (np.arange(steps) + 0.5) / steps
        half = expm(self.at(self.slope, middles) / (2 * steps))
        return half, half @ self.at(self.diffusion, middles) @ half.mT / steps

    def _landing(self, knot: int, steps: int) -> np.ndarray:
        """The covariance that a step at one end of time has beyond the splitting's.

        Within a step the drift carries the noise to the values that have none. Its Legendre terms
        are what gives a hypoelliptic process a density.
        """
        slope, term = self.slope[knot] / steps, self.diffusion[knot] / steps
        own, total = np.diag(term), np.zeros_like(term)
        for order in range(1, len(term)):
            term = slope @ term @ slope.T / (2 * (2 * order - 1)) ** 2
            total += term / (2 * order + 1)
        std = self.covariance.diagonal(0, 1, 2).max(axis=0)
        rounding = (32 * np.finfo(np.float32).eps) ** 2 * (self.mean[knot] ** 2 + std)
        return total + np.diag(_VANISHING**2 * (own + np.diag(total)) + rounding)


def inverse_root(covariances: np.ndarray) -> np.ndarray:
    """`W` with `W C Wᵀ = I`, for each `C`. It varies smoothly with `C`, in any units."""
    inverse = ratio(1, np.sqrt(covariances.diagonal(0, -2, -1)))[..., None, :]
    spectrum, axes = np.linalg.eigh(covariances * inverse * inverse.mT)
    return axes * np.maximum(spectrum, 1e-10)[..., None, :] ** -0.5 @ axes.mT * inverse


def _root(covariances: np.ndarray) -> np.ndarray:
    return covariances @ inverse_root(covariances).mT


@compiled_along_paths
def _moments(
    splitting: Splitting, times: Array, states: Array, weights: Array
) -> tuple[Array, ...]:
    def mean_of(values: Array) -> Array:
        # A derivative may be infinite on a wall.
        return jnp.nan_to_num(values, posinf=0, neginf=0) @ weights

    def product(one: Array, other: Array) -> Array:
        return mean_of(one[:, None] * other[None])

    def at(inputs: tuple[Array, Array]) -> tuple[Array, ...]:
        t, z = inputs
        drift, slope, noise = splitting.drift(t, z), splitting.jacobian(t, z), splitting.noise(t, z)
        # From one of the states, or the sum would lose the digits that weak noise is in.
        means = [x[:, 0] + mean_of(x - x[:, :1]) for x in (z, drift)]
        z, drift = z - means[0][:, None], drift - means[1][:, None]
        rate = mean_of(jnp.abs(slope * slope.swapaxes(0, 1))).sum(axis=1).max() ** 0.5
        diffusion = product(noise, noise).sum(axis=2)
        moments = product(z, z), product(drift, z), mean_of(drift**2) ** 0.5
        return *means, mean_of(slope), diffusion, *moments, rate

    return jax.lax.map(at, (times, states))
