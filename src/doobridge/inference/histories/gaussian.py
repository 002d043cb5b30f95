"""A posterior from a closed form: the parameters by their exact likelihood, and then the states."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from doobridge.errors import DivergenceError
from doobridge.inference.histories import independence
from doobridge.inference.histories.chains import Run
from doobridge.inference.histories.kalman import Kalman
from doobridge.inference.histories.modal import Modal
from doobridge.inference.histories.parameters import laplace_covariance, maximised
from doobridge.inference.histories.posterior import Posterior, likelihood
from doobridge.results.diagnostics import Diagnostics

Filter = Modal | Kalman


def log_likelihoods(solver: Filter) -> Callable[[np.ndarray], np.ndarray]:
    """As a function of rows of scores."""
    if (needed := solver.observations.reduced()) is not solver.observations:
        solver = type(solver)(needed, solver.parameters)
    return lambda rows: solver.log_likelihoods([solver.parameters.at(scores) for scores in rows])


def log_posteriors(solver: Filter) -> Callable[[np.ndarray], np.ndarray]:
    evaluate = log_likelihoods(solver)
    return lambda rows: evaluate(rows) - np.sum(rows**2, axis=1) / 2


def mode_of(solver: Filter) -> np.ndarray:
    """The most probable scores, sought from the first guess and from the priors' medians."""
    guess = solver.parameters.guess
    return maximised(log_posteriors(solver), [guess, 0 * guess]) if len(guess) else guess


def posterior(solver: Filter, run: Run, method: str) -> Posterior:
    parameters, evidence = solver.parameters, {}
    best, draws = dict(parameters.given), [dict(parameters.given)] * run.n
    if parameters and not run.has_chains:
        draws = [
            best := parameters.at(maximised(log_likelihoods(solver), [mode_of(solver)]))
        ] * run.n
        solver = type(solver)(solver.observations, parameters.held(best))
        method += ", at the best parameters"
    elif parameters:
        mode, evaluate = mode_of(solver), log_likelihoods(solver)
        scores, found = independence.sample(
            lambda rows, _: (evaluate(rows), rows[:, :0]),
            mode,
            laplace_covariance(log_posteriors(solver), mode),
            run,
            np.zeros(0, int),
            parameters.advice,
        )
        best = parameters.at(maximised(evaluate, [mode]))
        draws, evidence = [parameters.at(row) for row in scores], found.as_dict()
        method += ", with Metropolis chains over the parameters"
    if not np.isfinite(value := solver.log_likelihoods([best])[0]):
        raise DivergenceError(
            "the data have no finite likelihood under this process: it overflows, or its noise "
            "cannot reach them. Give or infer `noise`"
        )
    solver.states(draws[:1], Run(1, 0), np.zeros(1, int))  # refuses a root that is not determined
    return Posterior(
        partial(solver.states, draws, run),
        partial(solver.inside, draws, run),
        draws,
        best,
        Diagnostics(method, evidence),
        lambda: likelihood(value, best["noise"]),
        cache(partial(solver.moments, best)),
    )
