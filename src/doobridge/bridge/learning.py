"""From a process and a start to a learned bridge, for typical targets or for a far one."""

import math
from dataclasses import replace

import numpy as np

from doobridge.bridge import pilot
from doobridge.bridge.balance import balance
from doobridge.bridge.control import steer
from doobridge.bridge.coverage import PATHS, Coverage
from doobridge.bridge.learned import Bridge
from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.sampling import free_states
from doobridge.bridge.settings import Settings
from doobridge.bridge.stability import stably_trained
from doobridge.bridge.training import train
from doobridge.bridge.training_grid import choose_training_grid
from doobridge.domains import Domain, Grid, Shape
from doobridge.errors import InputError
from doobridge.numerics import spaced
from doobridge.processes import Process
from doobridge.processes.probe import is_linear
from doobridge.processes.randomness import Stream, generator, random_key

_SURVEY_TIMES, _SURVEYED_STARTS, _MOST_TRAINING_POINTS = 7, 8, 4096
# A target that the best control still misses by this many standard deviations is out of reach.
_OUT_OF_REACH = 10
# Under very weak noise, the search's own error, a share of the gap, can be many deviations.
_ROUNDING = 0.02


def learn(
    process: Process,
    start: np.ndarray,
    starts: np.ndarray | None,
    domain: Domain,
    duration: float,
    steps: int,
    training_grid: Shape | None,
    settings: Settings,
    seed: int,
    progress: bool,
) -> Bridge:
    """`starts` is a population, if the bridge is for one, and `start` its most central member."""
    grid = training_grid or choose_training_grid(process, start, domain, duration)
    if (points := math.prod(grid)) > _MOST_TRAINING_POINTS:
        raise InputError(
            f"training takes up to {_MOST_TRAINING_POINTS} points, and this needs {points}: use "
            "fewer, or give `points` if the process has the same law on a coarser grid"
        )

    settings = replace(settings, batch=settings.batch_for(points))

    def measure(start: np.ndarray) -> LinearLaw:
        coarse = domain.interpolate(start, grid)
        return pilot.measure(process, coarse, Grid.of(domain, grid), duration, steps)

    law = measure(start)
    bridge = Bridge(process, domain, start, steps, grid, settings, seed, law, starts=starts)
    if law.damped and not settings.known_part:
        raise InputError(f"{type(process).__name__} is too stiff to reverse without `known_part`")
    if starts is not None and (population := bridge.population) is not None:
        # The outlying starts may need shorter steps, or show noise that varies over the grid.
        laws = [measure(starts[k]) for k in population.distances(population.shifts).argsort()[-3:]]
        law = law.refined(-(-max(other.steps for other in laws) // law.steps))
        gauged = law.gauged or any(other.gauged for other in laws)
        bridge = bridge.variant(law=replace(law, gauged=gauged))
    return _surveyed(stably_trained(bridge, progress))


def learn_alone(many: Bridge, start: np.ndarray, progress: bool) -> Bridge:
    """Train anew, for a start unlike those that `many` serves."""
    domain, duration = many.domain, many.law.duration
    how = many.steps, many.training_grid, many.settings, many.seed, progress
    return learn(many.process, start, None, domain, duration, *how)


def learn_far(typical: Bridge, target: np.ndarray, progress: bool) -> Bridge:
    """Train around the path of least energy to a target that `typical` does not cover."""
    if typical.central is not None:
        untrained = replace(typical, settings=replace(typical.settings, iterations=0))
        typical = replace(learn_alone(untrained, typical.start, False), settings=typical.settings)
    process, grid = typical.process, Grid.of(typical.domain, typical.training_grid)
    start, end = typical.on(grid.shape).start, typical.coarse(target[None])[0]
    driver = process.on_fixed_basis(start, end, typical.law.spread[-1])
    steered, momentum = steer(process, driver, start, end, grid, typical.law)
    law = pilot.measure(steered, start, grid, typical.law.duration, typical.steps)
    bridge = typical.variant(
        process=steered, law=law, target=target, operator=None, balance=None, coverage=None
    )
    miss = bridge.on(grid.shape).final_deviation(end) * bridge.moments.inverse_spread[-1]
    left, gap = (
        np.linalg.norm(end - b.on(grid.shape).centre(b.law.steps)) for b in (bridge, typical)
    )
    is_reached = np.mean(miss**2) < _OUT_OF_REACH**2 or left < _ROUNDING * gap
    # A flow can take an outline anywhere, but for digitising noise, which travels on a line.
    if process.smoothness_in_space() is None and not is_reached:
        raise InputError(
            "the process cannot reach the target: the nearest state that its noise leads to is "
            f"{np.sqrt(np.mean(miss**2)):.3g} standard deviations away. If the target was measured "
            "with error, give `noise`"
        )
    rows = (np.arange(law.steps) + 0.5) * len(momentum) / law.steps
    return _surveyed(replace(bridge, operator=train(bridge, momentum[rows.astype(int)], progress)))


def _needs_no_survey(untrained: Bridge) -> bool:
    """Weak noise leaves nothing to learn on typical paths, yet a far target may need training."""
    law, grid = untrained.law, Grid.of(untrained.domain, untrained.training_grid)
    if untrained.settings.iterations == 0 or law.steps == 1:
        return True
    start = untrained.on(grid.shape).start
    return is_linear(untrained.process, start, grid, law.duration, law.spread[-1])


def _surveyed(bridge: Bridge) -> Bridge:
    """Simulate fresh paths, to record where they end and to balance the operator on them."""
    if bridge.operator is None and bridge.target is None and _needs_no_survey(bridge):
        return bridge
    wanted = spaced(bridge.steps + 1, _SURVEY_TIMES)
    key, frame = random_key(bridge.seed, Stream.SURVEY), bridge.on(bridge.training_grid)
    states = free_states(bridge, bridge.training_grid, PATHS, wanted, key)
    is_flow = bridge.process.smoothness_in_space() is not None
    if bridge.settings.far_targets:
        ends = frame.final_deviation(states[:, -1]) if bridge.starts is None else _all_ends(bridge)
        bridge = replace(bridge, coverage=Coverage.of(ends, is_flow))
    if (
        is_flow
        and bridge.operator is not None
        and bridge.target is None
        and bridge.settings.known_part
    ):
        bridge = replace(bridge, balance=balance(bridge, wanted, states))
    return bridge


def _all_ends(many: Bridge) -> np.ndarray:
    """The final deviations of paths from several of the starts."""
    random, grid, ends = generator(many.seed, Stream.SURVEY), many.training_grid, []
    starts = random.permutation(np.asarray(many.starts))[:_SURVEYED_STARTS]
    for index, bridge in enumerate(map(many.from_start, starts)):
        key, last = random_key(many.seed, Stream.SURVEY, 3, index), np.array([many.steps])
        states = free_states(bridge, grid, PATHS // len(starts), last, key)
        ends.append(bridge.on(grid).final_deviation(states[:, 0]))
    return np.concatenate(ends)
