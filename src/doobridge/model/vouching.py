"""The evidence that goes with a learned bridge: its calibration on the training grid."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from doobridge.bridge import Bridge, Settings
from doobridge.bridge.evidence import Evidence
from doobridge.bridge.redrawing import sound_states
from doobridge.bridge.sampling import free_states
from doobridge.bridge.unsteered import weighted_free_states
from doobridge.errors import DivergenceError
from doobridge.inference.calibration import Calibration, compare, usual_steps
from doobridge.inference.calibration.thinning import thinned
from doobridge.model.checking import centres_of
from doobridge.numerics.formulas import spaced
from doobridge.processes import Process
from doobridge.processes.randomness import Stream, generator, random_key

# A flow's paths cost more, and each has more to tell. A sign of an error gets more paths.
_PATHS, _PATHS_OF_FLOW, _IF_IN_DOUBT = 2048, 512, 4
_LARGE = 0.08
_STARTS, _LEAST_FROM_START = 4, 256
_STEERED_FOR_EACH, _LEAST_PATHS = 4, 20


class Trial(NamedTuple):
    """A bridge with its evidence. `error` ranks it among others for the same problem."""

    bridge: Bridge
    error: float = 0.0


def is_rough(process: Process, settings: Settings, is_far: bool = False) -> bool:
    """Whether the user asked for less than the usual training, and so takes what it gives."""
    is_flow = process.smoothness_in_space() is not None
    usual = replace(settings, iterations=None, far_iterations=None).chosen_for(1, is_flow)
    name = "far_iterations" if is_far else "iterations"
    asked = getattr(settings, name)
    return settings.plain_steps or (asked is not None and asked < getattr(usual, name))


def is_refused(bridge: Bridge) -> bool:
    has_failed = (
        bridge.evidence is not None and bridge.evidence.figures.get("calibration") == "failed"
    )
    return has_failed and not is_rough(bridge.process, bridge.settings, bridge.target is not None)


def vouched(bridge: Bridge, is_linear: bool, momentum: np.ndarray | None = None) -> Trial:
    """`is_linear` is said of the process, and `momentum` is that of a far target's control."""
    settings, is_far = bridge.settings, bridge.target is not None
    iterations = settings.far_iterations if is_far else settings.iterations
    is_known = bridge.process.is_linear or (is_linear and bridge.has_to_learn)
    if settings.plain_steps:
        evidence = Evidence(
            "baseline with plain reverse steps, uncorrected", {"calibration": "none"}
        )
    elif is_known and settings.known_part and bridge.operator is None:
        evidence = Evidence("linear bridge in closed form, exact", {})
    elif not iterations:
        evidence = Evidence("untrained baseline, uncorrected", {"calibration": "none"})
    elif bridge.steps == 1:
        evidence = Evidence("the two ends alone, exact", {})
    else:
        return _calibrated(bridge, momentum)
    return Trial(replace(bridge, evidence=evidence))


def _calibrated(bridge: Bridge, momentum: np.ndarray | None) -> Trial:
    is_far, is_flow = momentum is not None, bridge.process.smoothness_in_space() is not None
    rough = is_rough(bridge.process, bridge.settings, is_far)
    method = f"learned reverse bridge{' to a far target' * is_far}, uncorrected"
    method += " and with less than the usual training" * rough
    figures: dict[str, object]
    n, evidence = (
        _PATHS_OF_FLOW if is_flow or rough else _PATHS // (1 + is_far),
        Evidence(method, {}),
    )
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
    if bridge.starts is None or (population := bridge.population) is None:
        return [bridge]
    ranked = population.distances(population.shifts).argsort()[::-1]
    return [bridge.from_start(bridge.starts[k]) for k in ranked[spaced(len(ranked), _STARTS)]]


class _Free(NamedTuple):
    """Paths to take the ends of, of which the first `usable` have the free process's bridges."""

    states: np.ndarray
    usable: int
    reach: np.ndarray


def _free(bridge: Bridge, momentum: np.ndarray | None, n: int, index: tuple[int, int]) -> _Free:
    grid, key = bridge.training_grid, random_key(bridge.seed, Stream.SURVEY, 1, *index)
    wanted = np.append(usual_steps(bridge.steps), bridge.steps)
    if momentum is None:
        states, rows = free_states(bridge, grid, n, wanted, key), np.arange(n)
    else:
        states, logs = weighted_free_states(bridge, momentum, _STEERED_FOR_EACH * n, wanted, key)
        rows = thinned(logs, states[:, -1], generator(bridge.seed, Stream.SURVEY, 1, *index))[:n]
    moves = np.abs(states - bridge.on(grid).start).max(axis=(0, 1))
    # However few are usable, their bridges can still show whether paths explode.
    taken = np.append(rows, np.setdiff1d(np.arange(_LEAST_FROM_START), rows))
    taken = taken[: max(len(rows), _LEAST_FROM_START)]
    return _Free(states[taken], len(rows), moves.reshape(-1, moves.shape[-1]).max(axis=0))


def _compared(members: list[Bridge], free: list[_Free], attempt: int) -> Calibration | None:
    """Of the paths as they are sampled, with the rare absurd one drawn again."""
    first, grid = members[0], members[0].training_grid
    wanted = usual_steps(first.steps)
    centres, truth, ours = centres_of(first, grid, wanted), [], []
    for index, (bridge, (states, usable, _)) in enumerate(zip(members, free, strict=True)):
        key = random_key(bridge.seed, Stream.SURVEY, 2, attempt, index)
        rows, bridges = np.arange(len(states)), np.empty_like(states[:, :-1])
        sound_states(bridge, states[:, -1], wanted, key, rows, rows, bridges, len(rows))
        # Paths from different starts are compared as moves from their own noise-free paths.
        shift = centres - centres_of(bridge, grid, wanted)
        truth.append(states[:usable] + shift)
        ours.append(bridges[:usable] + shift[:-1])
    if sum(map(len, truth)) < _LEAST_PATHS:
        return None
    both, duration = (np.concatenate(truth), np.concatenate(ours)), first.law.duration
    times, neighbours = wanted * duration / first.steps, first.domain.neighbours(grid)
    return compare(*both, times, duration, neighbours, centres)
