"""The true law of any diffusion on a tree.

A cloud of histories, the guide that it gives and the parameters are first fitted to each other.
A small state is then sampled by Metropolis chains over whole particle filters, which cross barriers
freely. A field, or a series too long for that, is sampled by Hamiltonian chains.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from doobridge.errors import DivergenceError
from doobridge.inference.histories import independence
from doobridge.inference.histories.chains import Run
from doobridge.inference.histories.hamiltonian import Sampler, Target
from doobridge.inference.histories.linearisation import Cloud, Discretised
from doobridge.inference.histories.modal import Modal
from doobridge.inference.histories.observations import Observations
from doobridge.inference.histories.parameters import Parameters, laplace_covariance, maximised
from doobridge.inference.histories.particles import FEWEST, LONE, TOGETHER, Filters
from doobridge.inference.histories.posterior import Posterior, States, likelihood
from doobridge.inference.histories.scheme import Scheme
from doobridge.inference.likelihood import Likelihood
from doobridge.numerics.weights import effective_share, log_mean
from doobridge.processes.brownian import Brownian
from doobridge.processes.problem import Problem
from doobridge.results.diagnostics import Diagnostics

# The histories in a small state's cloud, and the rounds of fitting. Each round is a Gauss-Newton
# step.
_CLOUD, _ROUNDS = 64, 6
# Chains over filters are cheapest where a log likelihood has about this variance (Doucet et al.,
# 2015).
_VARIANCE = 0.8
# A rejection repeats a whole history, so chains over filters are thinned by this much more.
_SURPLUS = 3
# About the standard error of the difference between two medians of such log likelihoods.
_DOUBT = 0.2
# Halving the time step may change the log likelihood by this much, times the root of the observed
# nodes.
_STEP_ERROR, _MOST_HALVINGS = 0.05, 3
# The error in a log likelihood at which its filters stop, and the most of them.
_PRECISION, _MOST_FILTERS = 0.04, 32


class Fit(NamedTuple):
    """`unguided` is the share of such particles on the stretch to each node."""

    grid: Discretised
    scores: np.ndarray
    cloud: Cloud
    unguided: np.ndarray
    has_lattice: bool = False

    def filters(self) -> Filters:
        return Filters.of(*self)

    def on(self, grid: Discretised) -> "Fit":
        return self._replace(grid=grid, cloud=grid.resampled(self.grid, self.cloud))

    def halved(self, random: np.random.Generator) -> "Fit":
        """With half the time step, and a cloud that has settled on it."""
        fit = self.on(replace(self.grid, counts=2 * self.grid.counts))
        return fit.rerun(4 * FEWEST, random)[0].rerun(4 * FEWEST, random)[0]

    def rerun(self, particles: int, random: np.random.Generator) -> tuple["Fit", np.ndarray]:
        """With the cloud that its own filters give, and their log likelihoods."""
        seen, scores = self.grid.observations, np.tile(self.scores, (len(self.cloud), 1))
        logs, histories, shares = self.filters().run(scores, particles, random)
        alive = np.flatnonzero(np.isfinite(logs) & np.isfinite(histories).all(axis=(1, 2)))
        if not len(alive):
            raise DivergenceError(
                "every path towards the data overflows, or goes where the process is not defined. "
                "Check its parameters and their first guesses, or give a larger `noise`"
            )
        cloud = seen.origin + histories[np.resize(alive, len(logs))]
        return self._replace(cloud=cloud, unguided=np.append(0, shares)[self.grid.steps.rows]), logs


def posterior(problem: Problem, seen: Observations, parameters: Parameters, run: Run) -> Posterior:
    """`problem` starts at the root, or at a state like the data."""
    scheme, random = Scheme.of(problem), run.random(11)
    if scheme.walls is not None and parameters.is_exact:
        scheme.walls.check("the data, which have no noise,", seen.specimens)
    fit, covariance, particles = _fitted(
        problem, Discretised.coarsest(seen, parameters, scheme), random
    )
    if particles is None:
        grid, scores, histories, diagnostics, measure = _by_gradients(fit, covariance, run)
    else:
        grid, scores, histories, diagnostics, measure = _by_particles(
            fit, covariance, particles, run
        )
    histories, best = seen.origin + histories, np.median(scores, axis=0)
    if scheme.walls is not None:
        histories = np.clip(histories, scheme.walls.low, scheme.walls.high)
    states = seen.matched(seen.posed(histories[:, grid.steps.rows]), parameters.is_exact)

    def inside(node: int, _: States) -> tuple[np.ndarray, States]:
        rows = grid.steps.along(node)[2:-1]
        return grid.shares[rows - 1], seen.posed(histories[:, rows])

    draws = [parameters.at(row) for row in scores]
    return Posterior(
        lambda nodes: states[:, nodes],
        inside,
        draws,
        parameters.at(best),
        diagnostics,
        partial(measure, best),
    )


def _fitted(
    problem: Problem, grid: Discretised, random: np.random.Generator
) -> tuple[Fit, np.ndarray, int | None]:
    """Also the scores' rough covariance, and the particles that a filter needs, if it can have
    them.
    """
    seen, parameters, is_small = grid.observations, grid.parameters, grid.scheme.is_small
    cloud = grid.lines(_brownian_ends(problem, seen, parameters, _CLOUD if is_small else LONE))
    fit, particles = (
        Fit(grid, parameters.guess, cloud, np.full(len(seen.parents), 0.5)),
        4 * FEWEST if is_small else 1,
    )
    rivals = []
    for number in range(_ROUNDS):
        if number < _ROUNDS - 2:
            if parameters:
                starts = [fit.scores] if number else [fit.scores, 0 * fit.scores]
                fit = fit._replace(
                    scores=maximised(partial(fit.grid.log_posteriors, fit.cloud), starts, 0.05)
                )
            fit = fit.on(fit.grid.suited(fit.scores, fit.cloud))
        # A lattice is too coarse for a message that is sharp across it.
        trials = [fit._replace(has_lattice=has) for has in {False, is_small}]
        found = [(trial, *trial.rerun(particles, random)) for trial in trials]
        tried, fit, logs = max(found, key=lambda trial: _merit(trial[2], trial[0].has_lattice))
        if is_small and number >= _ROUNDS - 3:
            rivals.append((_merit(logs, tried.has_lattice), tried))
        if is_small and number:
            particles = min(_needed(particles, logs), 4 * particles, TOGETHER // 4)
    fit = max(rivals, key=lambda rival: rival[0])[1] if rivals else fit
    fit = _refined(fit, random) if is_small else fit
    covariance = np.zeros((0, 0))
    if parameters:
        covariance = laplace_covariance(partial(fit.grid.log_posteriors, fit.cloud), fit.scores)
    while is_small:
        scores = np.tile(fit.scores, (_CLOUD, 1))
        needed = _needed(particles, fit.filters().run(scores, particles, random)[0])
        if needed <= particles:
            return fit, covariance, needed
        if particles == TOGETHER:
            break
        particles = min(needed, 4 * particles, TOGETHER)
    return fit, covariance, None


def _merit(logs: np.ndarray, has_lattice: bool) -> float:
    """Estimates are unbiased, so a guide whose typical one is lower misses more of the posterior.

    Heavy tails hide in so few, and a lattice mends those, so it has the benefit of the doubt.
    """
    return float(np.median(np.maximum(logs, -1e30)) + _DOUBT * has_lattice)


def _needed(particles: int, logs: np.ndarray) -> int:
    """A power of two. The variance is that of a normal law with these upper quantiles.

    A filter that fails is only rejected; one that is far too lucky holds a chain up.
    """
    low, high = np.quantile(np.maximum(logs, -1e9), [0.31, 0.93])
    variance = ((high - low) / 2) ** 2 if low > -1e9 else 4 * _VARIANCE
    return max(2 ** round(np.log2(particles * np.clip(variance / _VARIANCE, 1 / 4, 1e3))), FEWEST)


def _brownian_ends(
    problem: Problem, seen: Observations, parameters: Parameters, count: int
) -> States:
    """Near the data at every node. A value that is never seen stays near the problem's start."""
    is_hidden = ~seen.pooled.counts.any(axis=0) & (seen.root is None)
    hidden = np.where(is_hidden, problem.start.ravel(), np.nan)
    seen = replace(
        seen,
        hosts=np.append(seen.hosts, 0),
        reference=None,
        specimens=np.vstack([seen.specimens, hidden]),
    )
    size = (seen.spread or 1.0) / 10
    values = {"amplitude": size / np.sqrt(seen.duration), "noise": 1e-3 * size}
    solver = Modal(seen, Parameters(Brownian(values["amplitude"], None), values, {}, ()))
    return solver.states([values], Run(count, 0), np.arange(len(seen.parents)))


def _log_likelihood(fit: Fit, random: np.random.Generator, most: int) -> tuple[float, float, float]:
    """From filters of the most particles: its value, its variance and their effective share."""
    filters, logs = fit.filters(), np.zeros(0)
    while len(logs) < most and (not len(logs) or log_mean(logs)[1] > _PRECISION**2):
        logs = np.append(logs, filters.run(np.tile(fit.scores, (6, 1)), TOGETHER, random)[0])
    return *log_mean(logs), effective_share(logs)


def _refined(fit: Fit, random: np.random.Generator) -> Fit:
    """With steps that are halved until that no longer changes the likelihood."""
    allowed = _STEP_ERROR * np.sqrt(np.count_nonzero(fit.grid.observations.freedoms))
    coarse = _log_likelihood(fit, random, 1)
    for _ in range(_MOST_HALVINGS):
        fine = _log_likelihood(finer := fit.halved(random), random, 1)
        is_noisy = min(fine[2], coarse[2]) < 0.5
        if is_noisy or abs(fine[0] - coarse[0]) <= allowed + 3 * np.sqrt(fine[1] + coarse[1]):
            break
        fit, coarse = finer, fine
    return fit


# The grid, the scores and histories that were drawn, the evidence, and the likelihood at any
# scores.
_Sampled = tuple[Discretised, np.ndarray, Cloud, Diagnostics, Callable[[np.ndarray], Likelihood]]


def _by_particles(fit: Fit, covariance: np.ndarray, particles: int, run: Run) -> _Sampled:
    grid, filters, k = fit.grid, fit.filters(), len(fit.scores)
    seen, parameters = grid.observations, grid.parameters

    def evaluate(scores: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        logs, histories, _ = filters.run(scores, particles, random)
        return logs, histories.reshape(len(logs), -1)

    def measure(scores: np.ndarray) -> Likelihood:
        own = fit._replace(scores=scores)
        coarse, fine = (
            _log_likelihood(x, run.random(12, i), _MOST_FILTERS)
            for i, x in enumerate((own, own.halved(run.random(12))))
        )
        # Richardson's extrapolation of an error that is quadratic in the step.
        step, error = (fine[0] - coarse[0]) / 3, np.sqrt(16 * fine[1] + coarse[1]) / 3
        return likelihood(fine[0] + step, parameters.at(scores)["noise"], error, fine[2], abs(step))

    nodes, places = np.divmod(seen.watched(parameters.is_exact), seen.size)
    watched = grid.steps.rows[nodes] * seen.size + places
    rows, found = independence.sample(
        evaluate, fit.scores, covariance, replace(run, surplus=_SURPLUS), watched, parameters.advice
    )
    evidence = found.as_dict() | {"particles": particles, "steps": len(grid.shares)}
    histories = rows[:, k:].reshape(run.n, -1, seen.size).astype(float)
    diagnostics = Diagnostics("Metropolis chains over guided particle filters", evidence)
    return grid, rows[:, :k].astype(float), histories, diagnostics, measure


def _by_gradients(fit: Fit, covariance: np.ndarray, run: Run) -> _Sampled:
    grid, seen, parameters = fit.grid, fit.grid.observations, fit.grid.parameters

    def watch(histories: np.ndarray) -> np.ndarray:
        states = seen.posed(seen.origin + histories[:, grid.steps.rows])
        return states.reshape(len(states), -1)[:, seen.watched(parameters.is_exact)]

    def measure(scores: np.ndarray) -> Likelihood:
        value, error = sampler.log_likelihood(scores)
        return likelihood(value, parameters.at(scores)["noise"], error)

    def guide(draws: np.ndarray, _: np.ndarray, cloud: Cloud) -> Target:
        # As many histories as before, so that nothing is compiled again.
        some = np.arange(len(fit.cloud)) * len(cloud) // len(fit.cloud)
        return grid.guide(draws.mean(axis=0), seen.origin + cloud[some])[0]

    sampler = Sampler(guide, watch, parameters.advice, run)
    scores, histories, evidence = sampler.sample(fit.scores, covariance, fit.cloud - seen.origin)
    diagnostics = Diagnostics(
        "guided diffusion, with Hamiltonian chains", evidence | {"steps": len(grid.shares)}
    )
    return grid, scores, histories, diagnostics, measure
