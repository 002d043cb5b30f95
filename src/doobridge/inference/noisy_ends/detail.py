"""Fine detail: what the data hold beyond the process and the given noise, such as digitising error.

    data = the process's end + detail + noise

All is in units of the given noise, or of the end's deviation where that is zero. The *level* is the
deviation of detail and noise together.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

# Data contradict a noise if they are this much rougher, and chance would do that this rarely.
_ROUGHER, _CHANCE = 1.5, 1e-6
# The data tell a level to about a quarter.
_LEVELS_IN_DECADE = 10


@final
@dataclass(frozen=True, eq=False)
class Spectrum:
    """The linearised end has the deviations `gains` along `axes`, and `data` is less its mean."""

    axes: Float[np.ndarray, "seen rows"]
    gains: Float[np.ndarray, " rows"]
    data: Float[np.ndarray, " seen"]

    def contradicts(self, level: float) -> bool:
        """Only directions that the process hardly moves count, so a far target does not."""
        weak = self.gains < level
        count = len(self.data) - np.sum(~weak)
        square = np.sum(self._inside[weak] ** 2 / (level**2 + self.gains[weak] ** 2))
        square += self._outside / level**2
        return bool(count and square > max(_ROUGHER**2 * count, special.chdtri(count, _CHANCE)))

    def level(self, least: float, seen: Bool[np.ndarray, "*grid d"]) -> float:
        """The least, from `least` up, that the data's roughness allows, whatever their size."""
        decades = np.log10(max(np.sqrt(np.mean(self.data**2)) / least, 1))
        levels = least * 10 ** (np.arange(1 + _LEVELS_IN_DECADE * decades) / _LEVELS_IN_DECADE)
        variances = levels[:, None] ** 2 + self.gains**2
        squares = np.sum(self._inside**2 / variances, axis=1) + self._outside / levels**2
        volumes = np.log(variances).sum(axis=1)
        volumes += 2 * (len(self.data) - len(self.gains)) * np.log(levels)
        costs = (len(self.data) * np.log(squares + 1e-300) + volumes) / 2
        return self._with_correlation(levels[np.argmax(costs < costs.min() + 3)], seen)

    def _with_correlation(self, level: float, seen: np.ndarray) -> float:
        """On a real outline the misfit is correlated from point to point. Taken as independent, a
        few bumps would count as firm evidence, and be extrapolated far into a gap.
        """
        seen = seen.reshape(-1, seen.shape[-1])
        for _ in range(8):
            misfit, shares = np.zeros(seen.shape), self.gains**2 / (level**2 + self.gains**2)
            misfit[seen] = self.data - self.axes @ (self._inside * shares)
            power = np.abs(np.fft.rfft(misfit, 2 * len(misfit), axis=0)) ** 2
            lags = np.fft.irfft(power.sum(axis=1))[: len(misfit)] / len(self.data)
            needed = np.sqrt(2 * lags[: max(np.argmax(lags <= 0), 1)].sum() - lags[0])
            if not needed > 1.3 * level:
                break
            level = needed
        return float(level)

    @cached_property
    def _inside(self) -> np.ndarray:
        return self.data @ self.axes

    @cached_property
    def _outside(self) -> float:
        return float(np.sum((self.data - self.axes @ self._inside) ** 2))


@final
@dataclass(frozen=True, eq=False)
class Tolerance:
    """The law of the data less the end: `level² I + axes diag(slack) axesᵀ`.

    `slack` is the error of the last time step, by which no guide could land. Of the whole, the
    observation's own noise has the deviation `noise`, which is 1 or 0.
    """

    level: float
    noise: float
    axes: Float[np.ndarray, "seen rows"]
    slack: Float[np.ndarray, " rows"]

    @property
    def size(self) -> float:
        """The largest deviation."""
        return float(np.sqrt(self.level**2 + self.slack.max()))

    def log_density(self, misfits: Float[np.ndarray, "n seen"]) -> Float[np.ndarray, " n"]:
        volume = misfits.shape[1] * np.log(2 * np.pi * self.level**2)
        volume += np.log1p(self.slack / self.level**2).sum()
        return -(np.sum(misfits * self._solve(misfits), axis=1) + volume) / 2

    def draw(self, random: np.random.Generator) -> Float[np.ndarray, " seen"]:
        white = random.normal(0, self.level, len(self.axes))
        return white + self.axes @ random.normal(0, self.slack**0.5)

    def excess(self, misfits: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A draw of the part of each misfit that is not the observation's noise."""
        noise, detail = random.standard_normal((2, *misfits.shape))
        slack = random.standard_normal((len(misfits), len(self.slack))) * self.slack**0.5
        excess = np.sqrt(self.level**2 - self.noise**2) * detail + slack @ self.axes.T
        noise *= self.noise
        return misfits - noise - self.noise**2 * self._solve(misfits - noise - excess)

    def _solve(self, misfits: np.ndarray) -> np.ndarray:
        shares = self.slack / (self.level**2 + self.slack)
        return (misfits - (misfits @ self.axes * shares) @ self.axes.T) / self.level**2
