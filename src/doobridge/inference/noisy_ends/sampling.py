"""Draws from the law of a field or a flow, given a noisy or partial observation of its end.

Guided paths are the proposals of independence Metropolis chains, one chain for each draw. The
chains run in groups whose size depends on no budget for memory.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from doobridge.errors import DivergenceError, InputError
from doobridge.guides.forward.guided import Particles, Strategy
from doobridge.guides.reverse.bridge import Bridge
from doobridge.inference import metropolis
from doobridge.inference.noisy_ends.calibration import calibrate_guide
from doobridge.inference.noisy_ends.convergence import BATCHES, Tally
from doobridge.inference.noisy_ends.linearisation import Conditioning, Proposal, fit_guide_and_step
from doobridge.inference.noisy_ends.routes import with_other_routes
from doobridge.inference.observation import Observation
from doobridge.numerics.formulas import spaced
from doobridge.processes.randomness import Stream, generator
from doobridge.processes.steppers.confinement import clip_in_place
from doobridge.results.diagnostics import Diagnostics
from doobridge.runtime.progress import track

# The effective paths below which R-hat means little, its usual limit, and the values it watches.
_LEAST_EFFECTIVE, _R_HAT, _FEATURES = 50, 1.1, 8
# The most proposals for a draw: more where they are cheap, by their values times their steps.
_PROPOSALS, _WORK_FOR_DRAW = (50, 2000), 2e6
_UNEVEN = (
    "there are routes to the observation that no guide follows well, so the paths' weights are too "
    "uneven. Give a larger `noise`, or observe fewer points"
)


class Draws(NamedTuple):
    """States at the wanted steps and then at the end; only the end unless `are_whole`."""

    values: Float[np.ndarray, "n times *grid d"]
    are_whole: bool
    diagnostics: Diagnostics


def conditioned(
    bridge: Bridge, observation: Observation, n: int, wanted: np.ndarray, seed: int, progress: bool
) -> Iterator[Draws]:
    """`n` draws in groups. The evidence of each includes that of the groups before it."""
    random = generator(seed, Stream.POSTERIOR)
    proposal, step_error = fit_guide_and_step(Conditioning.of(bridge, observation, True, n), random)
    problem, solver, detail = proposal.problem, proposal.problem.solver, _detail(proposal)
    proposal, routes = with_other_routes(proposal, seed, random)
    fixed = routes | {"time_steps": solver.steps, "time_step_error": step_error} | detail
    shares = (
        np.append(wanted / bridge.spec.problem.steps, 1.0) if solver.has_whole_paths else np.ones(1)
    )
    steps = np.rint(shares * solver.steps).astype(int)
    size = min(problem.paths, 2 ** math.ceil(math.log2(n)))

    for strategy in proposal.corrections:
        groups = _corrected(proposal, strategy, size, steps, seed, random)
        if (first := next(groups, None)) is not None:
            method = f"Metropolis chains over {strategy.value}"
            groups = itertools.chain([first], groups)
            break
    else:
        if proposal.others:
            raise InputError(_UNEVEN)
        method = f"{Strategy.PLAIN.value}, calibrated on simulated data"
        groups = _uncorrected(proposal, steps, seed, random)
        size = problem.paths // 2

    for done in track(range(0, n, size), "ends", -(-n // size), progress):
        if (group := next(groups, None)) is None:
            raise InputError(_UNEVEN)
        values = _landed(proposal, group[0][: n - done], steps, random)
        yield Draws(values, solver.has_whole_paths, Diagnostics(method, group[1] | fixed))


def _corrected(
    proposal: Proposal,
    strategy: Strategy,
    size: int,
    steps: np.ndarray,
    seed: int,
    random: np.random.Generator,
) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    """Groups of `size` draws with their evidence, for as long as good evidence is affordable."""
    solver, paths, tally = proposal.problem.solver, proposal.problem.paths, Tally()
    most = int(np.clip(_WORK_FOR_DRAW / proposal.work, *_PROPOSALS))
    runs = proposal.runs(strategy, seed, 0, list(Strategy).index(strategy))
    watched = (
        spaced(solver.steps + 1, 5)[1:] if solver.has_whole_paths else np.array([solver.steps])
    )
    columns = random.choice(math.prod(solver.shape), 4 * _FEATURES)
    # Those that the data leave most free, in their own units, are the slowest to settle.
    assert proposal.ensemble is not None
    units = (solver.local_scale / proposal.problem.std)[columns]
    order = np.argsort(proposal.ensemble.states[-1][:, columns].std(axis=0) * units)[-_FEATURES:]
    columns, units = columns[order], units[order]

    needed = max(size, BATCHES * paths)
    for drawn in itertools.count(size, size):
        states = np.zeros((size, len(steps), math.prod(solver.shape)), np.float32)
        current, proposed = np.full(size, -np.inf), 0
        while proposed < needed:
            particles = next(runs)
            lineages, proposed = particles.lineages(), proposed + paths
            features = _states(particles, lineages, watched)[..., columns] * units
            tally.add(particles.log_weights, lineages[0], features)
            offers = random.permutation(paths).reshape(size, -1)
            logs = np.column_stack([current, particles.log_weights[offers]])
            chosen = metropolis.last_accepted(logs, random)
            current, moved = logs[np.arange(size), chosen], np.flatnonzero(chosen)
            states[moved] = _states(particles, lineages[:, offers[moved, chosen[moved] - 1]], steps)
            if proposed < needed:
                continue

            logs, (ess, r_hat) = tally.log_weights[None], tally.ess_and_r_hat()
            length = metropolis.chain_length(logs, most * max(_LEAST_EFFECTIVE // size, 1))
            lacking = max(drawn, _LEAST_EFFECTIVE) / max(ess, 1e-9) - 1
            if length is None or ess * most < logs.size:
                return
            more = max(length * size - proposed, lacking * logs.size)
            if more > 0 or r_hat > _R_HAT or not np.isfinite(current).all():
                needed += int(np.clip(more, paths, logs.size))
        left = metropolis.distance_left(logs, proposed // size)
        shares = {"ess": ess / logs.size, "proposals": logs.size}
        yield states, shares | {"r_hat": r_hat, "total_variation": left}
        needed = size * math.ceil(max(length or 1, 1.1 * logs.size / ess))


def _uncorrected(
    proposal: Proposal, steps: np.ndarray, seed: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
    score, error, factor = calibrate_guide(proposal, random)
    size, kept = proposal.problem.paths // 2, []
    for particles in proposal.runs(Strategy.PLAIN, seed, 0, 0):
        finite = np.flatnonzero(np.isfinite(particles.log_weights))
        if len(finite) < (1 - 5 * metropolis.TOLERANCE) * len(particles.log_weights):
            raise DivergenceError(
                "many guided paths left the range of finite numbers: give a larger `noise`"
            )
        states = _states(particles, particles.parents[:, finite], steps)
        kept += list(states - (1 - factor) * (states - states.mean(axis=0)))
        while len(kept) >= size:
            yield np.array(kept[:size]), {"z": score, "z_error": error, "narrowed_to": factor}
            del kept[:size]


def _states(
    particles: Particles, lineages: np.ndarray, steps: np.ndarray
) -> Float[np.ndarray, "paths times values"]:
    states = particles.states[steps[None] - 1, lineages[steps - 1].T]
    return states * (steps > 0)[None, :, None]


def _detail(proposal: Proposal) -> dict[str, float]:
    """The deviation of the fine detail, in the caller's units, if the data have any."""
    problem, tolerance = proposal.problem, proposal.tolerance
    if tolerance.level == problem.least_level:
        return {}
    unit = float(np.sqrt(np.mean(problem.unit**2)))
    if tolerance.level > problem.std_level:
        raise InputError(
            "the process cannot reach the observation: what it leaves unexplained is more than its "
            f"own spread. A `noise` of {tolerance.level * unit:.2g} would fit"
        )
    return {"fine_detail": unit * math.sqrt(tolerance.level**2 - tolerance.noise**2)}


def _landed(
    proposal: Proposal, z: np.ndarray, steps: np.ndarray, random: np.random.Generator
) -> Float[np.ndarray, "n times *grid d"]:
    """In the caller's units. Detail joins on a straight line, so the ends are within the noise."""
    problem, solver = proposal.problem, proposal.problem.solver
    observation, frame = problem.observation, solver.frame
    excess = problem.unit * proposal.tolerance.excess(problem.misfits(z[:, -1]), random)
    excess = observation.spread_out(excess, solver.bridge.spec.problem.domain)[:, None]
    shares, shape = steps / solver.steps, (len(z), len(steps), *solver.shape)
    steps = np.rint(shares * frame.discretisation.steps).astype(int)
    values = frame.centre(steps) + frame.local_scale(steps) * z.reshape(shape)
    values += (shares[:, None] * excess).reshape(shape)
    clip_in_place(solver.bridge.law.bounds, values)
    if not observation.noise:
        values[:, shares == 1] = np.where(observation.seen, observation.values, values[:, -1:])
    return values
