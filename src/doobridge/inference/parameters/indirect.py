"""Indirect inference: the parameters at which fresh simulations score as the data do.

The score is that of the Gaussian fit. Its mean over simulations is extrapolated from two time steps
to a step of zero, so the parameters are those of the equation and not of its solver.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from jaxtyping import Float

from doobridge.errors import DivergenceError
from doobridge.inference.parameters.gaussian_fit import UNDETERMINED, GaussianFit, Moves, Score

# The simulations' own error is counted in the covariance; these keep it a small part.
_LEAST_PATHS, _PATHS_FOR_SHAPE, _MOST_PATHS = 8192, 10, 2**17
# It starts near the answer, so a few short steps do.
_MOST_ITERATIONS, _LONGEST_STEP = 12, 0.5
# In standard errors.
_NEGLIGIBLE = 0.25


@final
@dataclass(frozen=True, eq=False)
class Correction:
    """Of the Gaussian `fit` at its maximum `theta`. Here the last entry is the noise's variance.

    `noise` is a standard deviation to hold, or `None`.
    """

    fit: GaussianFit
    theta: np.ndarray
    score: Score
    noise: float | None
    seed: int

    def is_resolved(self) -> bool:
        """Whether the time step's error, once extrapolated, is small beside the standard error."""
        if not self._has_step_error:
            return True
        steps, scores = self.fit.family.steps, self._scores(self._first, self.fit.family.steps)
        errors = np.sqrt(np.diag(self._covariance(scores)))
        try:
            # Extrapolation leaves only a small part of the error that it removes.
            if np.all(np.abs(self.step_error()) <= errors):
                return True
            if steps < 4:
                return False
            fine, coarse = (self._expected(self._first, n)[0] for n in (steps, steps // 2))
        except DivergenceError:
            return False
        # What is left is of second order, so it is a third of what the last halving changed.
        chance = np.sqrt(14 / self._paths) * scores.std(axis=0)
        return bool(np.all(np.abs(fine - coarse) <= 3 * _NEGLIGIBLE * errors + 2 * chance))

    def step_error(self) -> np.ndarray:
        """How far the time step moved the maximum of the Gaussian fit."""
        if not self._has_step_error:
            return np.zeros_like(self.theta)
        at = self._first, self.fit.family.steps
        return self._expected(*at)[0] - self._scores(*at).mean(axis=0)

    def solve(self) -> tuple[np.ndarray, np.ndarray]:
        """The parameters and their covariance, by Newton's method with the fit's information."""
        best, inverse = self._first, self._inverse
        observed = inverse @ self.score(self.fit.moves).mean(axis=0)
        for _ in range(_MOST_ITERATIONS):
            expected, scores = self._expected(best, self.fit.family.steps)
            step, covariance = observed - expected, self._covariance(scores)
            # Along a ridge the step is arbitrary, and the interval will say so.
            ridge = np.flatnonzero(np.diag(covariance)[:-1] > UNDETERMINED**2).tolist()
            held = dict.fromkeys(ridge, 0.0)
            # The variance stops at zero, or the amplitude could grow to pay for a negative one.
            if best[-1] + _given(step, held, inverse)[-1] < 0:
                held[len(step) - 1] = -best[-1]
            step = _given(step, held, inverse)
            best = best + step / max(np.abs(step[:-1]).max(initial=0) / _LONGEST_STEP, 1)
            if np.all(np.abs(step) <= np.sqrt(np.diag(covariance))):
                return best, covariance
        raise DivergenceError(
            "no parameters were found at which simulated ends resemble these shapes. Check that "
            "the process and whatever is `fixed` suit them, or start from another guess"
        )

    @cached_property
    def _first(self) -> np.ndarray:
        noise = np.exp(self.theta[-1]) if self.noise is None else self.noise
        return np.append(self.theta[:-1], noise**2)

    @cached_property
    def _inverse(self) -> np.ndarray:
        return self.score.inverse(len(self.fit.moves), holds_noise=self.noise is not None)

    @cached_property
    def _paths(self) -> int:
        return int(np.clip(_PATHS_FOR_SHAPE * len(self.fit.moves), _LEAST_PATHS, _MOST_PATHS))

    @cached_property
    def _has_step_error(self) -> bool:
        return self.fit.family.has_step_error(self.theta)

    @cached_property
    def _white(self) -> np.ndarray:
        values = self.fit.family.seen_of(self.fit.family.problem.start).size
        return np.random.default_rng(self.seed).standard_normal((self._paths, values))

    @cached_property
    def _at_first(self) -> dict[int, np.ndarray]:
        return {}

    def _weights(self, steps: int) -> dict[int, float]:
        """Of the simulations with each number of steps: they cancel an error of first order."""
        if not self._has_step_error:
            return {steps: 1.0}
        half = steps // 2
        return {half: -half / (steps - half), steps: steps / (steps - half)}

    def _moves(self, theta: np.ndarray, steps: int) -> Moves:
        known = self._at_first if theta is self._first else {}
        if steps not in known:
            moves = self.fit.family.draw(theta, self._paths, self.seed + steps, steps)
            known[steps] = self.fit.family.observed(moves + np.sqrt(theta[-1]) * self._white)
        return known[steps]

    def _scores(self, theta: np.ndarray, steps: int) -> Float[np.ndarray, "paths parameters"]:
        """Each simulated end's score, as a change of the parameters."""
        return self.score(self._moves(theta, steps)) @ self._inverse

    def _expected(self, theta: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean of those scores at a step of zero, and the scores at `steps`."""
        runs = [(weight, self._moves(theta, n)) for n, weight in self._weights(steps).items()]
        # The score is quadratic: the square of each mean's error would count as variance.
        mean = sum(weight * moves.mean(axis=0) for weight, moves in runs)
        expected = np.zeros(len(theta))
        for weight, moves in runs:
            scores = self.score(moves - moves.mean(axis=0) + mean) @ self._inverse
            expected += weight * scores.mean(axis=0)
        return expected, scores

    def _covariance(self, scores: np.ndarray) -> np.ndarray:
        squares = sum(weight**2 for weight in self._weights(self.fit.family.steps).values())
        share = 1 / len(self.fit.moves) + squares / self._paths
        if share * np.diag(self._inverse)[:-1].max(initial=0) > UNDETERMINED**2:
            return share * self._inverse
        return share * np.atleast_2d(np.cov(scores.T))


def _given(step: np.ndarray, held: dict, inverse: np.ndarray) -> np.ndarray:
    """Newton's step, if some of its entries must have the values in `held`."""
    rows, values = list(held), list(held.values())
    step = step - inverse[:, rows] @ np.linalg.solve(
        inverse[np.ix_(rows, rows)], step[rows] - values
    )
    step[rows] = values
    return step
