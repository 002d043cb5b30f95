"""The linear process nearest to the user's, whose bridge is the known part of the drift.

Each component of the deviation `z` from the noise-free path is modelled as
`dz = -rate(t) z dt + √power(t) dW`, with the coefficients that give it the true variance.
For Brownian motion and the Ornstein-Uhlenbeck process the model is exact.
"""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Float

Table = Float[np.ndarray, "steps d"]


def ratio(top: Any, bottom: Any, otherwise: float = 0.0, xp: ModuleType = np) -> Any:
    """`top / bottom`, with a stated value where nothing moves and `bottom` is zero."""
    return xp.where(bottom != 0, top / xp.where(bottom != 0, bottom, 1), otherwise)


def mean_decay(exponent: Any, xp: ModuleType = np) -> Any:
    """The mean of `exp(-u)` for `u` between 0 and `exponent`."""
    return ratio(-xp.expm1(-exponent), exponent, 1.0, xp)


@dataclass(frozen=True, eq=False)
class LinearLaw:
    """Row `i` describes the step from time `i dt` to `(i + 1) dt`."""

    duration: float
    rate: Table
    power: Table
    observed_spread: Table
    gauged: bool = False

    def refined(self, factor: int) -> "LinearLaw":
        tables = self.rate, self.power, self.observed_spread
        rate, power, spread = (np.repeat(table, factor, axis=0) for table in tables)
        return LinearLaw(self.duration, rate, power, spread, self.gauged)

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
    def noise_gain(self) -> Table:
        """What multiplies the noise of a unit step: `√dt`, less the decay within the step."""
        return np.sqrt(self.dt * mean_decay(2 * self.rate * self.dt))

    @cached_property
    def variance(self) -> Float[np.ndarray, "steps+1 d"]:
        variance = [np.zeros_like(self.rate[0])]
        for decay, fresh in zip(self.decay, self.power * self.noise_gain**2, strict=True):
            variance.append(decay**2 * variance[-1] + fresh)
        return np.array(variance)

    @cached_property
    def spread(self) -> Table:
        """The deviation after each step, also of a component that only the drift moves."""
        return np.where(self.variance[1:] > 0, np.sqrt(self.variance[1:]), self.observed_spread)

    @cached_property
    def clocks(self) -> Float[np.ndarray, "steps 2"]:
        """The roots of the time and of the noise spent after each step, as shares of all."""
        spent = np.cumsum(self.power, axis=0)
        noise = ratio(spent, spent[-1]).mean(axis=1)
        return np.sqrt(np.stack([np.arange(1, self.steps + 1) / self.steps, noise], axis=1))

    def influence(self, step: int) -> Float[np.ndarray, " step+1"]:
        """How far each step's noise, up to `step`, moves the state after `step`."""
        past = slice(step + 1)
        exponent = np.cumsum(self.rate[past], axis=0) * self.dt
        share = np.exp(2 * (exponent - exponent[-1])) * (self.power * self.noise_gain**2)[past]
        return np.sqrt(ratio(share, self.variance[step + 1]).mean(axis=1))
