"""Fit a guide to an observation, by iterated statistical linearisation.

Each round linearises the end about an ensemble of paths, counts the ensemble's departures from that
linear model as more noise, filters backwards, and guides the next ensemble. The first is of free
paths, so the guide starts as wide as the process and narrows only as the weights allow.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, final

import numpy as np
from jaxtyping import Float

from doobridge.errors import DivergenceError
from doobridge.guides.forward.guided import Guide, Particles, Strategy, propose
from doobridge.guides.forward.solver import Solver
from doobridge.guides.reverse.bridge import Bridge
from doobridge.inference.noisy_ends.detail import Spectrum, Tolerance
from doobridge.inference.observation import Observation
from doobridge.numerics.formulas import ratio
from doobridge.numerics.weights import effective_share, log_mean, resampled, tempering
from doobridge.processes.randomness import Stream, generator
from doobridge.runtime.devices import workers
from doobridge.validation import limits

# In deviations of the end: the least detail of data with no noise, and that of the first round.
_LEAST_DETAIL, _FIRST_DETAIL = 1e-3, 0.1
# The guide ignores a direction whose deviation is below these shares of the noise or the largest.
_UNINFORMED, _ROUNDING = 0.03, 1e-5
# Up to this many seen values are all kept. Of more, random probes find the informed directions.
_FEW_ROWS, _PROBES = 16, 64
# The fewest paths that give a covariance, the most that help, and the memory of a run.
_PATHS, _VALUES_IN_RUN = (64, 256), 2**22
# The entries of all Jacobians in a round, which says over how many paths they can be averaged.
_JACOBIAN_WORK = 1e6
# An ESS at which chains are short, and one that keeps the next round's ensemble diverse.
_GOOD_ESS, _ENSEMBLE_ESS = 0.4, 0.25
# A round has gained if it takes the tolerance, or the weights' divergence, below these shares.
_TIGHTER, _BETTER = 0.7, 0.8
# With fewer effective paths than this in a run, only resampling can serve.
_FEW_PATHS = 8
# What halving the time step may do to the mean end, in its deviations: as a rule, and at last.
_STEP_ERROR, _GROSS_STEP_ERROR, _HALVINGS = 0.015, 0.1, 4


class Ensemble(NamedTuple):
    states: Float[np.ndarray, "steps paths values"]
    noise: Float[np.ndarray, "steps paths noises"]

    @classmethod
    def tempered(
        cls,
        states: np.ndarray,
        noise: np.ndarray,
        log_weights: np.ndarray,
        random: np.random.Generator,
    ) -> Self:
        """Resampled, by the highest power of the weights that leaves the paths diverse."""
        is_finite = np.isfinite(states[-1]).all(axis=1) & np.isfinite(log_weights)
        if not is_finite.any():
            raise DivergenceError(
                "no path towards the observation stayed finite: the process may be unable to "
                "reach it, or need more `steps`"
            )
        logs, paths = log_weights[is_finite], len(log_weights)
        power = tempering(logs, _ENSEMBLE_ESS)
        chosen = np.flatnonzero(is_finite)[resampled(power * logs, paths, random)]
        return cls(states[:, chosen], noise[:, chosen])


@final
@dataclass(frozen=True, eq=False)
class Conditioning:
    """An observation and the solver whose ends it sees.

    If `has_detail`, what the process and the noise cannot explain counts as fine detail.
    """

    solver: Solver
    observation: Observation
    has_detail: bool
    least_level: float
    most_paths: int

    @classmethod
    def of(cls, bridge: Bridge, observation: Observation, has_detail: bool, n: int) -> Self:
        seen, frame = observation.seen, bridge.on(observation.values.shape[:-1])
        centre = frame.end
        gap = (observation.values - centre)[seen]
        # Without the noise's share, which would scatter a flow's basis where no path goes.
        gap *= np.sqrt(max(1 - ratio(observation.noise**2, np.mean(gap**2)), 0))
        gap = observation.spread_out(gap[None], bridge.spec.problem.domain)
        noise = observation.noise or 10 * _LEAST_DETAIL * bridge.law.std[-1].max()
        solver = Solver.towards(bridge, centre + gap.reshape(seen.shape), seen.sum() / noise**2)
        return cls(solver, observation, has_detail, 1.0 if observation.noise else _LEAST_DETAIL, n)

    @property
    def seen(self) -> np.ndarray:
        return self.observation.seen.ravel()

    @cached_property
    def paths(self) -> int:
        """In one run: a power of two."""
        solver = self.solver
        fitting = _VALUES_IN_RUN / (solver.steps * max(self.seen.size, solver.noises))
        return 2 ** math.ceil(math.log2(np.clip(min(fitting, self.most_paths), *_PATHS)))

    @cached_property
    def std(self) -> Float[np.ndarray, " values"]:
        """The free end's deviation, or the largest where it has none."""
        std = np.broadcast_to(self.solver.bridge.law.std[-1], self.solver.shape).ravel()
        return self.solver.local_scale * np.where(std > 0, std, std.max())

    @cached_property
    def unit(self) -> Float[np.ndarray, " seen"]:
        noise = self.observation.noise
        return np.full(self.seen.sum(), noise) if noise else self.std[self.seen]

    @property
    def std_level(self) -> float:
        """The level of detail that is as large as all that the process does."""
        return float(np.sqrt(np.mean((self.std[self.seen] / self.unit) ** 2)))

    def misfits(self, z: Float[np.ndarray, "n values"]) -> Float[np.ndarray, "n seen"]:
        return (self.observation.values.ravel() - self.solver.ends(z))[:, self.seen] / self.unit


@final
@dataclass(frozen=True, eq=False)
class Proposal:
    """A fitted guide, with the evidence of one run of it. `ensemble` is resampled from that run.

    `others` are guides along other routes to the observation.
    """

    problem: Conditioning
    guide: Guide
    tolerance: Tolerance
    spectrum: Spectrum
    ensemble: Ensemble | None = None
    ess: float = 0.0
    log_evidence: float = -np.inf
    others: tuple[Guide, ...] = ()

    @property
    def work(self) -> float:
        """The cost of a path, roughly, in steps of one value."""
        return math.prod(self.guide.root.shape[::2]) * (1 + sum(self.guide.reach.shape[1:]) / 16)

    @property
    def corrections(self) -> list[Strategy]:
        """The strategies that may give exact draws, the safest first."""
        if self.others:
            return [Strategy.DEFENSIVE]
        problem = self.problem
        is_worth_trying = problem.solver.has_whole_paths and self.ess * problem.paths >= _FEW_PATHS
        return [Strategy.DEFENSIVE] * is_worth_trying + [Strategy.RESAMPLED]

    def runs(self, strategy: Strategy, seed: int, *index: int) -> Iterator[Particles]:
        """Independent runs without end, two at a time."""

        def run(number: int) -> Particles:
            return self.run(strategy, generator(seed, Stream.POSTERIOR, *index, number))

        for first in itertools.count(step=2):
            with workers(2) as pool:
                pair = list(pool.map(run, (first, first + 1)))
            yield from pair

    def run(self, strategy: Strategy, random: np.random.Generator) -> Particles:
        """Paths whose mean weight is the density of the observation."""
        problem, guides = self.problem, (self.guide, *self.others)
        particles = propose(problem.solver, guides, problem.paths, strategy, random)
        with np.errstate(all="ignore"):
            logs = self.tolerance.log_density(problem.misfits(particles.states[-1]))
            logs += particles.log_weights - np.log(problem.unit).sum()
        return particles._replace(log_weights=np.where(np.isfinite(logs), logs, -np.inf))

    def halved_ensemble(self, random: np.random.Generator) -> tuple[Conditioning, Ensemble]:
        """The same Brownian paths, solved with steps of half the length."""
        assert self.ensemble is not None
        finer = replace(self.problem, solver=self.problem.solver.halved())
        noise = self.ensemble.noise[:, : finer.paths]
        fresh = random.standard_normal(noise.shape, np.float32)
        noise = np.stack([noise + fresh, noise - fresh], 1).reshape(-1, *noise.shape[1:]) * 0.5**0.5
        return finer, Ensemble(finer.solver.solve(noise), noise)


def fit_guide(
    problem: Conditioning,
    random: np.random.Generator,
    first: Ensemble | None = None,
    like: Proposal | None = None,
    rounds: int = 8,
) -> Proposal:
    """The best of a few rounds. One `like` it lends its level and the sizes of its arrays."""
    solver, level, rows = problem.solver, problem.least_level, 0
    if like is not None:
        level, rows = like.tolerance.level, like.guide.offset.shape[1]
    elif not solver.bridge.process.is_linear:
        level = max(level, _FIRST_DETAIL * problem.std_level)
    if first is None:
        first = Ensemble(solver.solve(noise := solver.draw(problem.paths, random)), noise)
    ensemble = Ensemble.tempered(*first, np.zeros(first.noise.shape[1]), random)

    best, least, stalled, size = None, np.inf, 0, level
    for _ in range(rounds):
        if like is not None and like.problem.solver is not solver:
            axes = like.spectrum.axes  # shorter steps change them little
        else:
            axes = _informed_axes(problem, ensemble.noise.mean(axis=1), level, random)
        proposal = _linearised(problem, ensemble, axes, rows)
        particles = proposal.run(Strategy.PLAIN, random)
        logs, rows = particles.log_weights, proposal.guide.offset.shape[1]
        ensemble = Ensemble.tempered(particles.states, particles.noise, logs, random)
        ess, evidence = effective_share(logs), log_mean(logs)[0]
        proposal = replace(proposal, ensemble=ensemble, ess=ess, log_evidence=evidence)
        # Unlike the ESS, this still ranks guides when one path has all the weight.
        divergence = evidence - np.median(logs)
        before, level, size = size, proposal.tolerance.level, proposal.tolerance.size
        # A looser tolerance is another problem, and an easier one.
        is_tighter = best is None or size < _TIGHTER * best.tolerance.size
        stalled = 0 if is_tighter else stalled + (not divergence < _BETTER * least)
        if best is None or is_tighter or divergence < least:
            best, least = proposal, divergence
        is_settled = _TIGHTER < size / before < 1 / _TIGHTER or (
            0.1 * before < size < 1.05 * problem.least_level
        )
        if stalled > 1 or (is_settled and best.ess >= _GOOD_ESS):
            break
    assert best is not None
    return best


def fit_guide_and_step(
    problem: Conditioning, random: np.random.Generator
) -> tuple[Proposal, float]:
    """On steps so short that halving them no longer moves the end. Also by how much it does."""
    proposal = fit_guide(problem, random)
    if problem.solver.bridge.process.is_linear:
        return proposal, 0.0
    for halvings in range(_HALVINGS + 1):
        assert proposal.ensemble is not None
        solver, (finer, ensemble) = proposal.problem.solver, proposal.halved_ensemble(random)
        ends = solver.ends(proposal.ensemble.states[-1, : finer.paths])
        changes = finer.solver.ends(ensemble.states[-1]) - ends
        changes /= np.hypot(problem.std, ends.mean(axis=0) - solver.centre)
        changes = changes[np.isfinite(changes).all(axis=1)]
        # Less what chance gives, with as few distinct paths as the ensemble may have.
        chance = changes.var(axis=0).mean() / (_ENSEMBLE_ESS * len(ends))
        error = float(np.sqrt(np.mean(changes.mean(axis=0) ** 2)))
        if error**2 < _STEP_ERROR**2 + chance or halvings == _HALVINGS:
            break
        proposal = fit_guide(finer, random, ensemble, proposal, rounds=2)
    if not error**2 < _GROSS_STEP_ERROR**2 + chance:
        raise DivergenceError(
            f"paths to the observation still depend on the time step when there are "
            f"{solver.steps}: halving it moves their end by {error:.2g} deviations. Raise `steps`"
        )
    return proposal, error


def _linearised(problem: Conditioning, ensemble: Ensemble, axes: np.ndarray, rows: int) -> Proposal:
    solver, (steps, paths, values) = problem.solver, ensemble.states.shape
    count = axes.shape[1]
    if count > max(rows, _FEW_ROWS):
        # Idle rows round the number up, so that rounds share their compiled code.
        size = 2 ** int(math.log2(count) - 1)
        rows = min(size * math.ceil(1.1 * count / size), len(axes))
    rows = max(rows, min(_FEW_ROWS, len(axes)))
    limits.fit_in_memory(
        8.0 * steps * rows * (values + solver.noises + rows),
        f"a guide for {count} informative directions of {values} values over {steps} steps",
        "use a coarser grid, or observe fewer points",
    )
    padded, seeing = np.pad(axes, [(0, 0), (0, rows - count)]), np.zeros((rows, values))
    seeing[:, problem.seen] = padded.T * (solver.local_scale[problem.seen] / problem.unit)
    groups = 2 ** int(math.log2(np.clip(_JACOBIAN_WORK / (steps * seeing.size), 1, paths)))
    slopes, reaches, predicted = solver.adjoints(seeing, *ensemble, groups)
    if not np.isfinite(reaches).all():
        raise DivergenceError(
            "the drift or the noise has no finite derivative on the way to the observation"
        )

    # What each path leaves of the data, once the linear model has had its state and later noise.
    misfits = problem.misfits(ensemble.states[-1])
    driven = np.cumsum((ensemble.noise @ reaches.mT)[::-1], axis=0, dtype=float)[::-1]
    left = misfits @ padded + predicted + driven
    data = left.mean(axis=1)
    errors = (left - data[:, None]).mT @ (left - data[:, None]) / paths
    # An ensemble that is small beside the rows leaves the errors' correlations to chance.
    errors *= np.where(np.eye(rows), 1, paths / (paths + count))

    reach = reaches[:, :count].swapaxes(0, 1).reshape(count, -1).astype(float)
    variances, turn = np.linalg.eigh(reach @ reach.T + errors[0, :count, :count])
    free = misfits.mean(axis=0) + axes @ driven[0].mean(axis=0)[:count]
    spectrum = Spectrum(axes @ turn, np.sqrt(np.maximum(variances, 0)), free)
    level, noise = problem.least_level, float(problem.observation.noise > 0)
    if problem.has_detail and (not noise or spectrum.contradicts(level)):
        level = spectrum.level(level, problem.observation.seen)

    # With this much slack, the last step's error adds about a half to the log weights' variance.
    slack, turn = np.linalg.eigh(errors[-1, :count, :count])
    slack = np.maximum(slack, 0)
    slack *= 2 * np.sum(slack / level**2).clip(0, count)
    errors[-1] = 0
    errors[:, :count, :count] += turn * slack @ turn.T
    guide = Guide.filtered(slopes, reaches, data, errors + level**2 * np.eye(rows))
    return Proposal(problem, guide, Tolerance(level, noise, axes @ turn, slack), spectrum)


def _informed_axes(
    problem: Conditioning, noise: np.ndarray, level: float, random: np.random.Generator
) -> Float[np.ndarray, "seen rows"]:
    """The principal directions of the seen values, as far as the data say anything of them."""
    solver, seen = problem.solver, problem.seen
    if (count := int(seen.sum())) <= _FEW_ROWS:
        return np.eye(count)
    moves = np.zeros((0, count))
    while True:
        batches = range(max(len(moves) // _PROBES, 1))
        fresh = np.vstack([solver.tangents(noise, solver.draw(_PROBES, random)) for _ in batches])
        moves = np.vstack(
            [moves, np.nan_to_num(fresh * solver.local_scale)[:, seen] / problem.unit]
        )
        is_wide = len(moves) < count
        variances, axes = np.linalg.eigh(moves @ moves.T if is_wide else moves.T @ moves)
        least = max(len(moves) * (_UNINFORMED * level) ** 2, _ROUNDING**2 * variances[-1])
        kept = variances >= min(least, variances[-1])
        if 4 * kept.sum() <= 3 * len(moves):
            return np.linalg.qr(moves.T @ axes[:, kept])[0] if is_wide else axes[:, kept]
