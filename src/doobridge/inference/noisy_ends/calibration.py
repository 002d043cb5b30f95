"""Simulation-based calibration of guided paths, for observations that no weights can correct.

Free ends are observed as the data were, and each is ranked among the guided ends for its own data.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from doobridge.errors import InputError
from doobridge.guides.forward.guided import Strategy
from doobridge.inference.noisy_ends.linearisation import Proposal, fit_guide

# Each truth costs a guide of a few rounds, so each is ranked along many directions.
_DIRECTIONS, _TRUTHS, _ROUNDS = 16, (4, 24), 3
# Ends that are to be narrowed get this many, which give the factor to 5%.
_TRUTHS_TO_NARROW = 12
# In standard errors: a score that calls for more truths, and one that fails after them all.
_DOUBTFUL, _FAILED = 2.0, 3.5


def calibrate_guide(proposal: Proposal, random: np.random.Generator) -> tuple[float, float, float]:
    """The RMS error of the truths in their draws' own deviations, which should be 1; its standard
    error; and the factor by which the draws must be narrowed about their mean.

    A guide counts what is not linear as noise, and then makes up for it late, which widens the
    ends. That can be undone where only ends are kept. Any other error is refused.
    """
    problem = replace(proposal.problem, has_detail=False, least_level=proposal.tolerance.level)
    solver, observation, squares = problem.solver, problem.observation, []
    truths = solver.ends(solver.solve(solver.draw(problem.paths, random))[-1])
    for truth in truths[np.isfinite(truths).all(axis=1)][: _TRUTHS[1]]:
        data = np.where(problem.seen, truth, 0)
        data[problem.seen] += problem.unit * proposal.tolerance.draw(random)
        seen = replace(observation, values=data.reshape(solver.shape))
        fitted = fit_guide(
            replace(problem, observation=seen), random, like=proposal, rounds=_ROUNDS
        )
        draws = solver.ends(fitted.run(Strategy.PLAIN, random).states[-1]) - truth
        squares.append(_square_scores(draws[np.isfinite(draws).all(axis=1)] / problem.std))
        mean, error = np.mean(scores := np.concatenate(squares)), np.sqrt(2 / len(scores))
        is_wide = mean < 1 and not solver.has_whole_paths
        is_clear = is_wide or abs(np.log(mean)) < _DOUBTFUL * error
        if is_clear and len(squares) >= (_TRUTHS_TO_NARROW if is_wide else _TRUTHS[0]):
            break
    if not (is_wide or abs(np.log(mean)) < _FAILED * error):
        raise InputError(
            "the observation is too precise for so nonlinear a process: no weights can correct the "
            f"guided paths, and on simulated data their error is {np.sqrt(mean):.2f} times their "
            "own spread. Give a larger `noise`, or observe fewer points"
        )
    return (score := float(np.sqrt(mean))), float(error / 2), score if is_wide else 1.0


def _square_scores(errors: np.ndarray) -> np.ndarray:
    """Of the rank of zero among half of the `errors`, along the other half's widest directions."""
    one, other = np.array_split(errors, 2)
    _, sizes, axes = np.linalg.svd(one - one.mean(axis=0), full_matrices=False)
    axes = axes[sizes > 1e-5 * sizes[0]][:_DIRECTIONS]
    scores = special.ndtri((np.arange(len(other) + 1) + 0.5) / (len(other) + 1)) ** 2
    return scores[np.sum(other @ axes.T < 0, axis=0)] / scores.mean()
