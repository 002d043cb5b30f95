"""The auxiliary process: the linear one nearest to the user's, whose bridge is known.

    dz = -rate(t) z dt + √diffusion(t) dW

holds for each component of the deviation `z` from the noise-free path, with the coefficients that
give it the true variance. For Brownian motion and the Ornstein-Uhlenbeck process it is exact.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, final

import numpy as np
from jaxtyping import Float

from doobridge.numerics.formulas import mean_decay, ratio
from doobridge.processes.bounds import Bounds

Table = Float[np.ndarray, "steps d"]
TABLES = ("rate", "diffusion", "observed_std", "retained", "extent")


@final
@dataclass(frozen=True, eq=False)
class AuxiliaryLaw:
    """Row `i` describes the step from time `i dt` to `(i + 1) dt`.

    `G` holds `retained` times the drift that this law leaves out: 0 if that drift circulates, and
    so flips in reverse, and 2 if it dissipates. Training sees deviations up to `extent`.
    If `is_scaled`, `z` is in units of the local noise. If `is_damped`, `rate` is what the rest of
    the drift adds to each mode's own damping, and the standard deviation is the observed one.
    """

    duration: float
    rate: Table
    diffusion: Table
    observed_std: Table
    is_scaled: bool = False
    is_damped: bool = False
    retained: Table | None = None
    extent: Table | None = None
    bounds: Bounds | None = None

    def refined(self, factor: int) -> Self:
        tables = {name: getattr(self, name) for name in TABLES if getattr(self, name) is not None}
        longer = {name: np.repeat(table, factor, axis=0) for name, table in tables.items()}
        return self if factor == 1 else replace(self, **longer)  # type: ignore[arg-type]

    def of_modes(self, rates: np.ndarray, diffusion: np.ndarray | float = 1.0) -> "AuxiliaryLaw":
        """A component for each of the damping's rates and each of this law's own."""
        rate = (self.rate[:, None] + rates[:, None]).reshape(self.steps, -1)
        diffusion = np.broadcast_to(diffusion, (self.steps, len(rates))).repeat(
            self.rate.shape[1], axis=1
        )
        return AuxiliaryLaw(self.duration, rate, diffusion, np.zeros_like(rate))

    @property
    def steps(self) -> int:
        return len(self.rate)

    @property
    def dt(self) -> float:
        return self.duration / self.steps

    @cached_property
    def decay(self) -> Table:
        return np.exp(-self.rate * self.dt)

    @cached_property
    def drift_gain(self) -> Table:
        """What multiplies a drift: `dt`, less the decay within the step."""
        return self.dt * mean_decay(self.rate * self.dt)

    @cached_property
    def noise_gain(self) -> Table:
        """What multiplies the noise of a unit step: `√dt`, less the decay within the step."""
        return np.sqrt(self.dt * mean_decay(2 * self.rate * self.dt))

    @cached_property
    def variance(self) -> Float[np.ndarray, "steps+1 d"]:
        variance = [np.zeros_like(self.rate[0])]
        for decay, fresh in zip(self.decay, self.diffusion * self.noise_gain**2, strict=True):
            variance.append(decay**2 * variance[-1] + fresh)
        return np.array(variance)

    @cached_property
    def response(self) -> Float[np.ndarray, "steps+1 d"]:
        """The deviation under a drift that equals the time, as one grows along a bridge."""
        response = [np.zeros_like(self.rate[0])]
        for step, (decay, gain) in enumerate(zip(self.decay, self.drift_gain, strict=True)):
            response.append(decay * response[-1] + gain * (step + 0.5) * self.dt)
        return np.array(response)

    @cached_property
    def std(self) -> Table:
        """The standard deviation after each step, also of a component that only the drift moves."""
        return np.where(
            (self.variance[1:] > 0) & (not self.is_damped),
            np.sqrt(self.variance[1:]),
            self.observed_std,
        )

    @cached_property
    def clocks(self) -> Float[np.ndarray, "steps 2"]:
        """The roots of the time and of the noise spent after each step, as shares of all."""
        spent = np.cumsum(self.diffusion, axis=0)
        noise = ratio(spent, spent[-1]).mean(axis=1)
        return np.sqrt(np.stack([np.arange(1, self.steps + 1) / self.steps, noise], axis=1))

    def influence(self, step: int, each: bool = False) -> np.ndarray:
        """How far each step's noise, up to `step`, moves the state (or `each` component) then."""
        past = slice(step + 1)
        exponent = np.cumsum(self.rate[past], axis=0) * self.dt
        share = np.exp(2 * (exponent - exponent[-1])) * (self.diffusion * self.noise_gain**2)[past]
        share = ratio(share, self.variance[step + 1])
        return np.sqrt(share if each else share.mean(axis=1))
