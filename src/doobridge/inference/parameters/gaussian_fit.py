"""The Gaussian likelihood with a process's own mean and covariance at the end, and its maximum.

Where the end is not Gaussian its score still has mean zero at the true parameters.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, final

import numpy as np
from jaxtyping import Float

from doobridge.domains import Circle
from doobridge.errors import DivergenceError, InputError
from doobridge.processes import Process, simulate
from doobridge.processes.brownian import Pointwise
from doobridge.processes.parameters import with_fields
from doobridge.processes.problem import Problem
from doobridge.processes.simulation import enough_steps
from doobridge.processes.structure import structured
from doobridge.shapes.alignment import onto_each, shape_directions

# In logs of parameters: a difference well above float32's rounding, and a step over which the
# score is still a guide. Scoring settles in far fewer iterations than these.
_DIFFERENCE, _LONGEST_STEP, _MOST_ITERATIONS = 0.04, 0.8, 40
# A standard error of `theta` beyond which the data do not determine a parameter.
UNDETERMINED = 3.0

Moves = Float[np.ndarray, "shapes values"]


@final
@dataclass(frozen=True, eq=False)
class Family:
    """A process as a function of `theta`: its parameters over their `units`, or, where there is no
    unit, the logs of their sizes, with the signs that they have in `process`. The ends are seen at
    the points `seen`, as moves from the start. If they are `aligned`, only their shape is seen.
    """

    problem: Problem
    names: tuple[str, ...]
    units: tuple[float | None, ...]
    seen: np.ndarray
    aligned: bool = False

    @property
    def process(self) -> Process:
        return self.problem.process

    @property
    def steps(self) -> int:
        return self.problem.steps

    def changed(self, **parts: Any) -> Self:
        """With those parts of the problem replaced."""
        return replace(self, problem=replace(self.problem, **parts))

    @property
    def first(self) -> np.ndarray:
        values = (getattr(self.process, name) for name in self.names)
        pairs = zip(values, self.units, strict=True)
        return np.array([value / unit if unit else np.log(abs(value)) for value, unit in pairs])

    def parameters(self, theta: np.ndarray) -> dict[str, float]:
        triples = zip(self.names, theta, self.units, strict=False)
        return {
            name: float(x * unit) if unit else math.copysign(np.exp(x), getattr(self.process, name))
            for name, x, unit in triples
        }

    def at(self, theta: np.ndarray) -> Process:
        return with_fields(self.process, **self.parameters(theta))

    def flipped(self, name: str) -> Self:
        """With the other sign of one parameter."""
        return self.changed(
            process=with_fields(self.process, **{name: -getattr(self.process, name)})
        )

    def draw(self, theta: np.ndarray, n: int, seed: int, steps: int) -> Moves:
        process, start, seen, domain = (
            self.at(theta),
            self.problem.start,
            self.seen,
            self.problem.domain,
        )
        if (exact := self._exact_moments(process)) is not None:
            return np.random.default_rng(seed).multivariate_normal(
                *exact, n, "ignore", method="eigh"
            )
        if structured(process).is_consistent:
            start, seen, domain = self.seen_of(start), np.arange(len(seen)), Circle()
        where = {
            "duration": self.problem.duration,
            "steps": steps,
            "times": [self.problem.duration],
        }
        if 2 * steps == self.steps and not structured(process).is_steady_noise():
            # Twice as far with as many steps, which shares the compiled code of the others.
            where |= {"duration": 2 * self.problem.duration, "steps": self.steps}
        try:
            ends = simulate(process, start, domain=domain, n=n, seed=seed, **where).values[:, 0]  # type: ignore[arg-type]
        except InputError as error:  # the guess has passed, so it is the search that strayed
            raise DivergenceError(f"the search reached {process}, where {error}") from error
        return (ends - start).reshape(n, -1, start.shape[-1])[:, seen].reshape(n, -1)

    def observed(self, moves: Moves) -> Moves:
        """What is known of ends: if aligned, their Procrustes tangent coordinates at the start."""
        if not self.aligned:
            return moves
        start = self.seen_of(self.problem.start)
        ends = start + moves.reshape(len(moves), *start.shape)
        return (onto_each(ends, start)(ends) - start).reshape(len(moves), -1) @ self._contrasts.T

    @cached_property
    def _contrasts(self) -> np.ndarray:
        return shape_directions(self.seen_of(self.problem.start))

    def moments(self, theta: np.ndarray, n: int, seed: int, steps: int) -> tuple[np.ndarray, ...]:
        process = self.at(theta)
        if (exact := self._exact_moments(process)) is not None:
            if not self.aligned:
                return exact
            return self._contrasts @ exact[0], self._contrasts @ exact[1] @ self._contrasts.T
        moves = self.observed(self.draw(theta, n, seed, steps))
        mean = moves.mean(axis=0) if structured(process).has_drift else np.zeros(moves.shape[1])
        return mean, (moves - mean).T @ (moves - mean) / n

    def _exact_moments(self, process: Process) -> tuple[np.ndarray, np.ndarray] | None:
        if not isinstance(process := structured(process), Pointwise):
            return None
        law = process.end_law(self.seen_of(self.problem.start), self.problem.duration)
        rate, grid = np.eye(len(self.seen)), self.problem.start.shape[:-1]
        if process.length is not None:
            rate = self.problem.domain.correlation(grid, process.length, self.seen)
        move, memory = law
        covariance = memory * process.amplitude**2 * rate
        return move.ravel(), np.kron(covariance, np.eye(self.problem.start.shape[-1]))

    def seen_of(self, state: np.ndarray) -> np.ndarray:
        return state.reshape(-1, state.shape[-1])[self.seen]

    def steps_for(self, theta: np.ndarray) -> int:
        return enough_steps(structured(self.at(theta)), self.problem.duration, self.steps)

    def has_step_error(self, theta: np.ndarray) -> bool:
        """False for a closed form, and for steady noise that could do with fewer steps."""
        return self._exact_moments(self.at(theta)) is None and self.steps_for(theta) == self.steps


class Score(NamedTuple):
    """The derivatives of one shape's log likelihood in `theta`, then in the noise's variance."""

    mean: np.ndarray
    linear: Float[np.ndarray, "parameters values"]
    quadratic: Float[np.ndarray, "parameters values values"]
    constant: np.ndarray
    information: np.ndarray

    def __call__(self, moves: Moves) -> Float[np.ndarray, "shapes parameters"]:
        moves = moves - self.mean
        squares = np.sum(moves @ self.quadratic * moves, axis=2).T
        return moves @ self.linear.T + (squares - self.constant) / 2

    def inverse(self, shapes: int, holds_noise: bool) -> np.ndarray:
        """Of the information. A noise that is held has a row and a column of zeros."""
        count = len(self.information)
        # A vague prior, for a parameter that the data say nothing about.
        vague = np.append(np.full(count - 1, (10 * UNDETERMINED) ** -2), 0) / shapes
        information = (self.information + np.diag(vague))[
            : count - holds_noise, : count - holds_noise
        ]
        scale = np.sqrt(np.outer(np.diag(information), np.diag(information)))
        inverse = np.linalg.inv(information / scale + 1e-9 * np.eye(len(scale))) / scale
        return np.pad(inverse, (0, int(holds_noise)))


@final
@dataclass(frozen=True, eq=False)
class GaussianFit:
    """`theta` has one more entry here: the log of the noise. Every simulation shares one seed."""

    family: Family
    moves: Moves
    paths: int
    seed: int

    def log_likelihood(self, theta: np.ndarray) -> float:
        """Minus infinity where the process explodes."""
        try:
            mean, covariance = self._moments(theta, self.family.steps_for(theta))
        except DivergenceError:
            return -np.inf
        return self._log_density(mean, covariance)

    def rough_likelihood(self, theta: np.ndarray) -> tuple[float, float]:
        """With more noise, if that explains a mean that is far off. Also the total variance."""
        try:
            mean, covariance = self._moments(theta, self.family.steps_for(theta))
        except DivergenceError:
            return -np.inf, 0.0
        miss = (
            np.mean((self.moves.mean(axis=0) - mean) ** 2)
            * structured(self.family.process).has_drift
        )
        best = max(self._log_density(mean, covariance + v * np.eye(len(mean))) for v in {0, miss})
        return best, np.trace(covariance) - len(mean) * np.exp(2 * theta[-1])

    def score(self, theta: np.ndarray) -> Score:
        steps = self.family.steps_for(theta)
        mean, covariance = self._moments(theta, steps)
        nearby = [self._moments(theta + _DIFFERENCE * e, steps) for e in np.eye(len(theta))[:-1]]
        means = np.array([(m - mean) / _DIFFERENCE for m, _ in nearby] + [0 * mean])
        slopes = np.array([(c - covariance) / _DIFFERENCE for _, c in nearby] + [np.eye(len(mean))])
        precision = np.linalg.inv(covariance)
        left = precision @ slopes
        information = np.einsum("pij,qji->pq", left, left) / 2 + means @ precision @ means.T
        return Score(
            mean, means @ precision, left @ precision, np.trace(left, 0, 1, 2), information
        )

    def maximise(
        self, theta: np.ndarray, bounds: np.ndarray, prior_precision: np.ndarray, tolerance: float
    ) -> np.ndarray:
        """Fisher's scoring, within `bounds`, under a Gaussian prior around the first `theta`."""
        prior_mean, damping, previous = theta, 1.0, np.zeros_like(theta)
        for _ in range(_MOST_ITERATIONS):
            try:
                score = self.score(theta)
            except DivergenceError:
                if np.abs(previous).max() < tolerance:
                    raise
                previous = previous / 2
                theta = np.clip(theta - previous, *bounds)
                continue
            chain_rule = np.append(np.ones(len(theta) - 1), 2 * np.exp(2 * theta[-1]))
            slope = score(self.moves).sum(axis=0) * chain_rule
            slope -= prior_precision * (theta - prior_mean)
            curvature = len(self.moves) * score.information * np.outer(chain_rule, chain_rule)
            # The identity keeps a parameter that the data say nothing about where it is.
            curvature += np.diag(prior_precision + 0.1)
            free = np.where(slope > 0, theta < bounds[1], theta > bounds[0])
            step = np.zeros_like(theta)
            step[free] = np.linalg.solve(curvature[np.ix_(free, free)], slope[free])
            damping = damping / 2 if step @ previous < 0 else min(1.3 * damping, 1)
            previous = damping * step / max(np.abs(step).max() / _LONGEST_STEP, 1)
            theta = np.clip(theta + previous, *bounds)
            if np.abs(previous).max() < tolerance:
                break
        return theta

    def _log_density(self, mean: np.ndarray, covariance: np.ndarray) -> float:
        root = np.linalg.cholesky(covariance)
        white = np.linalg.solve(root, (self.moves - mean).T)
        return float(-np.sum(white**2) / 2 - len(self.moves) * np.log(np.diag(root)).sum())

    def _moments(self, theta: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        mean, covariance = self.family.moments(theta, self.paths, self.seed, steps)
        # The second term is the rounding error of a covariance that was computed in float32.
        nugget = np.exp(2 * theta[-1]) + 1e-6 * np.trace(covariance)
        return mean, covariance + nugget * np.eye(len(mean))
