"""Find the routes to an observation that a Gaussian guide misses, and give each its own guide.

A high ESS does not show that every route was found, as a guide never proposes what it misses. So
scouts go free for most of the way, and their weights measure the share of the posterior that the
guides rarely reach. It is incremental mixture importance sampling (Raftery and Bao).
"""

from dataclasses import replace

import numpy as np

from doobridge.guides.forward.guided import Strategy
from doobridge.inference.metropolis import TOLERANCE
from doobridge.inference.noisy_ends.linearisation import Ensemble, Proposal, fit_guide
from doobridge.numerics.weights import effective_share, log_mean

# Each guide is evaluated on every path.
_MOST_GUIDES = 8
# A path is missed if the guides propose it this many times less often than the posterior has it.
_RARELY = 30
# The effective scouts that mean something, and that are enough; and the work to spend on them.
_EFFECTIVE, _WORK = (4, 128), 1e8
# The fewest runs of scouts that can agree, and the most.
_RUNS = (2, 64)


def with_other_routes(
    proposal: Proposal, seed: int, random: np.random.Generator
) -> tuple[Proposal, dict[str, float]]:
    """Also the evidence: the guides, the effective scouts, and the share that is still missed."""
    problem = replace(proposal.problem, has_detail=False, least_level=proposal.tolerance.level)
    if not problem.solver.has_whole_paths:
        return proposal, {}
    while True:
        scouts, missed, path = _scouted(proposal, seed)
        guides = 1 + len(proposal.others)
        if scouts < _EFFECTIVE[0] or missed < TOLERANCE / 2 or guides == _MOST_GUIDES:
            return proposal, {"guides": guides, "effective_scouts": scouts, "missed": missed}
        # The first round sees one path alone, and the second has the route's own scatter.
        first = Ensemble(*(part.repeat(problem.paths, axis=1) for part in path))
        local = fit_guide(problem, random, first, proposal, rounds=1)
        local = fit_guide(problem, random, local.ensemble, local, rounds=1)
        proposal = replace(proposal, others=(*proposal.others, local.guide))


def _scouted(proposal: Proposal, seed: int) -> tuple[float, float, Ensemble]:
    """The effective scouts, the missed share, and the path that stands for most of that."""
    problem, logs, surprises = proposal.problem, np.zeros(0), np.zeros(0)
    most = np.clip(_WORK / (proposal.work * problem.paths), *_RUNS)
    enough, heaviest, path = min(problem.paths // 2, _EFFECTIVE[1]), -np.inf, None

    def missing(logs: np.ndarray, surprises: np.ndarray, evidence: float) -> np.ndarray:
        rarity = np.nan_to_num(logs + surprises - evidence - np.log(_RARELY), nan=0)
        with np.errstate(divide="ignore"):
            return logs - evidence + np.log(-np.expm1(-np.maximum(rarity, 0)))

    runs = proposal.runs(Strategy.LATE, seed, 0, problem.solver.steps, len(proposal.others))
    for count, run in enumerate(runs, 1):
        logs, surprises = np.append(logs, run.log_weights), np.append(surprises, run.surprises)
        own = missing(run.log_weights, run.surprises, proposal.log_evidence)
        if path is None or own.max() > heaviest:
            chosen, heaviest = [own.argmax()], own.max()
            path = Ensemble(run.states[:, chosen], run.noise[:, chosen])
        if (scouts := effective_share(logs) * len(logs)) >= enough or count >= most:
            break
        # Scouts that come nowhere near the guided paths' evidence never will.
        if count >= _RUNS[0] and logs.max() < proposal.log_evidence - np.log(_RARELY):
            break
    assert path is not None
    evidence = max(log_mean(logs)[0], proposal.log_evidence)
    return scouts, float(np.mean(np.exp(missing(logs, surprises, evidence)))), path
