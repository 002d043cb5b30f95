"""A noisy or partial view of the end state, and the Gaussian that approximates its posterior."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from doobridge import arguments
from doobridge.bridge import Bridge
from doobridge.bridge.control import minimise
from doobridge.devices import compiled_loop
from doobridge.errors import InputError
from doobridge.inference.end_map import EndMap, ends, jacobian
from doobridge.numerics import ratio

# In standard deviations of the end: the slack of the first search, and the digitising noise that
# an observation with `noise=0` may be found to have.
_SLACK, _DIGITISING = 0.1, np.geomspace(1e-3, 1, 31)
_MOST_ENTRIES, _CHUNK_ENTRIES = 5e7, 2e6


@dataclass(frozen=True, eq=False)
class Observation:
    """`values` are zero where they are not `seen`."""

    values: Float[np.ndarray, "*grid d"]
    seen: Bool[np.ndarray, "*grid d"]
    noise: float

    @classmethod
    def of(cls, target: Any, noise: float, observed: Any) -> Self:
        if (noise := arguments.finite("noise", noise)) < 0:
            raise InputError(f"noise is a standard deviation and cannot be negative, as {noise} is")
        values = arguments.real_array("target", target)
        seen = np.ones(values.shape, bool) if observed is None else np.asarray(observed)
        if seen.dtype != bool or seen.shape not in (values.shape, values.shape[:-1]):
            raise InputError(
                f"observed must be a mask of True and False with shape {values.shape[:-1]} or "
                f"{values.shape}, not {seen.dtype} with shape {seen.shape}"
            )
        seen = np.broadcast_to(seen if seen.ndim == values.ndim else seen[..., None], values.shape)
        if not seen.any():
            raise InputError(
                "observed is False everywhere; for no condition at all use db.simulate"
            )
        name = "target (mark missing points with `observed`)"
        return cls(arguments.finite_array(name, np.where(seen, values, 0)), seen, noise)

    @property
    def is_exact(self) -> bool:
        return self.noise == 0 and bool(self.seen.all())


class Linearised:
    """The observation as a linear function of the lead noise, around its most probable value.

    Misfits are of the seen values alone, in units of the observation's noise. If
    `tolerant`, that noise is raised where the data show more.
    """

    inverse_noise: np.ndarray
    gains: np.ndarray
    mean: np.ndarray

    def __init__(
        self, bridge: Bridge, observation: Observation, refinement: int = 1, tolerant: bool = False
    ) -> None:
        shape = observation.values.shape
        self.centre = bridge.on(shape[:-1]).centre(bridge.law.steps)
        guess = np.where(observation.seen, observation.values, self.centre)
        self.end_map = end_map = EndMap.of(bridge, guess, refinement)
        if guess.size * end_map.lead_size > _MOST_ENTRIES:
            raise InputError(
                f"{guess.size} values and {end_map.lead_size} independent noises are too many for "
                "a noisy or partial observation: use a coarser grid"
            )
        self.seen, self.gap = observation.seen.ravel(), (guess - self.centre).ravel()
        spread = np.asarray(end_map.gauge) * np.broadcast_to(bridge.law.spread[-1], shape).ravel()
        noise = np.full_like(spread, observation.noise)
        self._linearise(np.maximum(_SLACK * spread, noise), noise if observation.noise else spread)
        level = 1.0 if observation.noise else self._least_noise()
        if tolerant:
            level = self._allowing_for_misfit(level, shape)
        noise = level * (noise if observation.noise else spread)
        if level > (1 if observation.noise else _SLACK):
            self._linearise(np.maximum(_SLACK * spread, noise), noise)
        elif not observation.noise:
            self.inverse_noise, self.gains = self.inverse_noise / level, self.gains / level

        for _ in range(3):
            self.data = self._data_at(self.mean)
            self.mean = (self.mean + self.solve(self.data)) / 2
        self.mean = self.solve(self.data)

    def _linearise(self, slack: np.ndarray, noise: np.ndarray) -> None:
        end_map, precision = self.end_map, ratio(self.seen, slack)
        first = np.zeros(end_map.lead_size, np.float32)
        lead = minimise(lambda lead: _cost(lead, end_map, self.gap, precision), first, 60)
        self.inverse_noise = ratio(1, noise[self.seen])
        slope = np.asarray(jacobian(end_map, lead), float)[self.seen] * self.inverse_noise[:, None]
        self.left, self.gains, self.right = np.linalg.svd(slope, full_matrices=False)
        self.mean = lead.astype(float)
        self.data = self._data_at(self.mean)

    def _data_at(self, lead: np.ndarray) -> np.ndarray:
        # The rest of the noise has a mean effect too, such as Itô's correction.
        rests = np.random.default_rng(0).standard_normal((16, *self.end_map.rest_shape), np.float32)
        misfits = self.misfit(np.tile(lead, (32, 1)), np.concatenate([rests, -rests]))
        return self.predict(lead) - misfits.mean(axis=0)

    def _allowing_for_misfit(self, level: float, shape: tuple[int, ...]) -> float:
        """Raise the noise until it accounts for what the process cannot fit.

        On a real outline that misfit is correlated from point to point. Taken as independent, a
        few bumps would count as firm evidence, and be extrapolated far into a gap.
        """
        for _ in range(8):
            fitted = self.left @ (
                self.data @ self.left * self.gains**2 / (level**2 + self.gains**2)
            )
            misfit = np.zeros(shape).reshape(-1, shape[-1])
            misfit[self.seen.reshape(misfit.shape)] = self.data - fitted
            power = np.abs(np.fft.rfft(misfit, 2 * len(misfit), axis=0)) ** 2
            lags = np.fft.irfft(power.sum(axis=1))[: len(misfit)] / len(self.data)
            needed = np.sqrt(2 * lags[: max(np.argmax(lags <= 0), 1)].sum() - lags[0])
            if not needed > 1.3 * level:
                break
            level = needed
        return level

    def widened(self, surprises: Float[np.ndarray, "n seen"]) -> Self:
        """With the scatter of the true misfits about the linear ones counted as more noise."""
        # Twice the deviation, as the scatter is quadratic in the noise and has heavy tails.
        wider, shrinking = copy.copy(self), (1 + np.var(2 * surprises @ self.left, axis=0)) ** -0.5
        wider.gains = self.gains * shrinking
        wider.data = self.data + self.left @ (self.data @ self.left * (shrinking - 1))
        wider.mean = wider.solve(wider.data)
        return wider

    def chunks(self, n: int) -> list[int]:
        """Equal numbers of chains that add up to at least `n`, each with room for its noise."""
        entries = max(np.prod(self.end_map.rest_shape), self.gap.size)
        count = max(int(np.ceil(n * entries / _CHUNK_ENTRIES)), 2)
        return [max(-(-n // count), 16)] * count

    def ends(self, leads: np.ndarray, rests: np.ndarray) -> Float[np.ndarray, "n values"]:
        return np.asarray(ends(self.end_map, leads.astype(np.float32), rests), float)

    def misfit(self, leads: np.ndarray, rests: np.ndarray) -> Float[np.ndarray, "n seen"]:
        return (self.ends(leads, rests) - self.gap)[:, self.seen] * self.inverse_noise

    def predict(self, leads: np.ndarray) -> np.ndarray:
        """The linear model of `misfit` is this less `data`."""
        return (leads @ self.right.T * self.gains) @ self.left.T

    def solve(self, data: np.ndarray) -> np.ndarray:
        """The most probable lead, if the linear model's data were these."""
        return (data @ self.left * (self.gains / (1 + self.gains**2))) @ self.right

    def scatter(self, white: np.ndarray) -> np.ndarray:
        """Standard normal leads, given the linear posterior's covariance."""
        return white + (white @ self.right.T * ((1 + self.gains**2) ** -0.5 - 1)) @ self.right

    def log_evidence(self) -> float:
        """The linear model's log density of the observation."""
        units = np.log(self.inverse_noise[self.inverse_noise > 0] / np.sqrt(2 * np.pi)).sum()
        return float(units - sum(self._square_and_volume(1.0)) / 2)

    def _least_noise(self) -> float:
        """The least noise that the data's roughness allows, whatever their overall size."""
        squares, volumes = np.transpose([self._square_and_volume(level) for level in _DIGITISING])
        costs = (len(self.data) * np.log(squares + 1e-300) + volumes) / 2
        return _DIGITISING[np.argmax(costs < costs.min() + 3)]

    def _square_and_volume(self, level: float) -> tuple[float, float]:
        """The data's squared distance and log determinant, with `level` times the noise."""
        inside, variance = self.data @ self.left, level**2 + self.gains**2
        outside = np.sum((self.data - self.left @ inside) ** 2) / level**2
        volume = np.log(variance).sum() + 2 * (len(self.data) - len(inside)) * np.log(level)
        return np.sum(inside**2 / variance) + outside, volume


@compiled_loop
@jax.value_and_grad
def _cost(lead: Array, end_map: EndMap, gap: Array, precision: Array) -> Array:
    misfit = (end_map(lead, jnp.zeros(end_map.rest_shape)) - gap) * precision
    return (jnp.sum(lead**2) + jnp.sum(misfit**2)) / 2
