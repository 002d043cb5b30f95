"""The evidence that goes with a learned bridge: its calibration on the training grid."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from doobridge.errors import DivergenceError
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.noise import WhiteNoise
from doobridge.guides.reverse.sampling import free_states, weighted_free_states
from doobridge.guides.reverse.settings import ITERATIONS, Settings
from doobridge.inference.calibration import Calibration, compare, usual_steps
from doobridge.inference.calibration.ranks import FAINT
from doobridge.inference.calibration.thinning import thinned
from doobridge.inference.redrawing import sound_states
from doobridge.model.fields.untrained import geometry_of
from doobridge.numerics.formulas import spaced
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, generator, random_key
from doobridge.results.evidence import Evidence

# A sign of an error gets this many times the paths, if the error would be this large.
_IF_IN_DOUBT, _LARGE = 4, 0.08
# Less than the usual training is never refused, so its calibration need only be a sketch.
_PATHS_IF_ROUGH = 512
# A little below that of `check`, which could otherwise fail on a component that chance hid here.
_FAINT = 0.8 * FAINT
# The starts of a population that are tested, and the paths that show one of them exploding.
_STARTS, _LEAST_FROM_START = 4, 256
# Thinning to equal weights keeps about one controlled path in this many; a test needs some.
_CONTROLLED_FOR_EACH, _LEAST_PATHS = 4, 20


class Trial(NamedTuple):
    """A bridge with its evidence. `error` ranks it among others for the same problem."""

    bridge: Bridge
    error: float = 0.0


def is_rough(problem: Problem, settings: Settings, is_far: bool = False) -> bool:
    """Whether the user asked for less than the usual training, and so takes what it gives."""
    asked = settings.far_iterations if is_far else settings.iterations
    usual = ITERATIONS if is_far else geometry_of(problem).iterations(settings)
    return settings.plain_steps or (asked is not None and asked < usual)


def is_refused(bridge: Bridge) -> bool:
    has_failed = (
        bridge.evidence is not None and bridge.evidence.figures.get("calibration") == "failed"
    )
    return has_failed and not _is_rough(bridge)


def calibrated(bridge: Bridge, is_linear: bool, momentum: np.ndarray | None = None) -> Trial:
    """`is_linear` is said of the process, and `momentum` is that of a far target's control."""
    settings = bridge.spec.settings
    is_known = bridge.process.is_linear or (is_linear and bridge.has_to_learn)
    if settings.plain_steps:
        evidence = Evidence(
            "baseline with plain reverse steps, uncorrected", {"calibration": "none"}
        )
    elif is_known and settings.known_part and bridge.operator is None:
        evidence = Evidence("linear bridge in closed form, exact", {})
    elif not bridge.iterations:
        evidence = Evidence("untrained baseline, uncorrected", {"calibration": "none"})
    elif bridge.spec.problem.steps == 1:
        evidence = Evidence("the two ends alone, exact", {})
    else:
        return _tested(bridge, momentum)
    return Trial(replace(bridge, evidence=evidence))


def _is_rough(bridge: Bridge) -> bool:
    return is_rough(bridge.spec.problem, bridge.spec.settings, bridge.target is not None)


def _tested(bridge: Bridge, momentum: np.ndarray | None) -> Trial:
    is_far, rough = momentum is not None, _is_rough(bridge)
    method = f"learned reverse bridge{' to a far target' * is_far}, uncorrected"
    method += " and with less than the usual training" * rough
    figures: dict[str, object]
    n = _PATHS_IF_ROUGH if rough else bridge.spec.geometry.calibration_paths() // (1 + is_far)
    n, evidence = max(n, _PATHS_IF_ROUGH), Evidence(method, {})
    for attempt, paths in enumerate([n] if rough else [n, _IF_IN_DOUBT * n]):
        members = _members(bridge)
        each = max(paths // len(members), _LEAST_FROM_START)
        free = [_free(own, momentum, each, (attempt, k)) for k, own in enumerate(members)]
        evidence = replace(evidence, reach=np.max([own.reach for own in free], axis=0).tolist())
        try:
            report = _compared([replace(own, evidence=evidence) for own in members], free, attempt)
        except DivergenceError as error:
            figures, worst = {"calibration": "failed", "worst": str(error).split(". ")[0]}, math.inf
            break
        figures, worst = _figures(report), 0.0
        if report is not None:
            worst = max(abs(row.error) for row in report.statistics)
        if report is None or not _calls_for_more(report):
            break
    return Trial(replace(bridge, evidence=replace(evidence, figures=figures)), worst)


def _calls_for_more(report: Calibration) -> bool:
    """A failure is confirmed before it costs a training, and a doubt is settled if it is large."""
    doubts = [row for row in report.rows if row.is_doubtful]
    is_large = any(row in report.scans or abs(row.error) > _LARGE for row in doubts)
    return is_large or report.verdict == "failed"


def _figures(report: Calibration | None) -> dict[str, object]:
    if report is None:
        return {"calibration": "inconclusive", "worst": "too few free paths end near the target"}
    return {
        "calibration": report.verdict,
        "calibrated_paths": report.n,
        "calibrated_points": math.prod(report.points),
        "worst": str(report.worst),
    }


def _members(bridge: Bridge) -> list[Bridge]:
    """From the start, or from the most outlying of a population's starts and a few others."""
    if (starts := bridge.spec.starts) is None or (population := bridge.spec.population) is None:
        return [bridge]
    ranked = population.distances(population.shifts).argsort()[::-1]
    return [replace(bridge, start=starts[k]) for k in ranked[spaced(len(ranked), _STARTS)]]


class _Free(NamedTuple):
    """Paths to take the ends of, of which the first `usable` have the free process's bridges."""

    states: np.ndarray
    usable: int
    reach: np.ndarray


def _free(bridge: Bridge, momentum: np.ndarray | None, n: int, index: tuple[int, int]) -> _Free:
    spec, last = bridge.spec, bridge.spec.problem.steps
    grid, steps = spec.training_grid, bridge.inner(np.append(usual_steps(last), last))
    noise = WhiteNoise(random_key(spec.seed, Stream.SURVEY, 1, *index))
    if momentum is None:
        states, rows = free_states(bridge, grid, n, steps, noise), np.arange(n)
    else:
        states, logs = weighted_free_states(
            bridge, momentum, _CONTROLLED_FOR_EACH * n, steps, noise
        )
        rows = thinned(logs, states[:, -1], generator(spec.seed, Stream.SURVEY, 1, *index))[:n]
    moves = np.abs(states - bridge.on(grid).start).max(axis=(0, 1))
    # However few are usable, their bridges can still show whether paths explode.
    taken = np.append(rows, np.setdiff1d(np.arange(_LEAST_FROM_START), rows))
    taken = taken[: max(len(rows), _LEAST_FROM_START)]
    return _Free(states[taken], len(rows), moves.reshape(-1, moves.shape[-1]).max(axis=0))


def _compared(members: list[Bridge], free: list[_Free], attempt: int) -> Calibration | None:
    """Of the paths as they are sampled, with the rare absurd one drawn again."""
    first, grid = members[0], members[0].spec.training_grid
    problem = first.spec.problem
    wanted = usual_steps(problem.steps)
    steps = first.inner(np.append(wanted, problem.steps))
    centres, truth, ours = first.on(grid).centre(steps), [], []
    for index, (bridge, (states, usable, _)) in enumerate(zip(members, free, strict=True)):
        key = random_key(bridge.spec.seed, Stream.SURVEY, 2, attempt, index)
        rows, bridges = np.arange(len(states)), np.empty_like(states[:, :-1])
        sound_states(bridge, states[:, -1], steps[:-1], key, rows, rows, bridges, len(rows))
        # Paths from different starts are compared as moves from their own noise-free paths.
        shift = centres - bridge.on(grid).centre(steps)
        truth.append(states[:usable] + shift)
        ours.append(bridges[:usable] + shift[:-1])
    if sum(map(len, truth)) < _LEAST_PATHS:
        return None
    both = np.concatenate(truth), np.concatenate(ours)
    return compare(
        *both,
        problem.times(wanted),
        problem.duration,
        problem.domain.neighbours(grid),
        centres,
        _FAINT,
    )
