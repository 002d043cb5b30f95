"""From a process and a start to a learned bridge, for typical targets or for a far one.

All that can refuse a problem comes before any training.
"""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from doobridge import limits
from doobridge.bridge import pilot
from doobridge.bridge.balance import balance
from doobridge.bridge.control import steer
from doobridge.bridge.learned import Bridge
from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.settings import Settings
from doobridge.bridge.stability import stably_trained
from doobridge.bridge.support import check_reached, check_support
from doobridge.bridge.survey import surveyed
from doobridge.bridge.training import train
from doobridge.bridge.training_grid import choose_training_grid
from doobridge.domains import Domain, Grid, Shape
from doobridge.errors import InputError
from doobridge.processes import Process
from doobridge.processes.probe import is_linear

_MOST_TRAINING_POINTS = 4096

_Steered = tuple[Bridge, np.ndarray]


def untrained(
    process: Process,
    start: np.ndarray,
    starts: np.ndarray | None,
    domain: Domain,
    duration: float,
    steps: int,
    training_grid: Shape | None,
    settings: Settings,
    seed: int,
) -> Bridge:
    """The known part. `starts` is a population, if any, and `start` its most central member."""
    grid = training_grid or choose_training_grid(process, start, domain, duration)
    if (points := math.prod(grid)) > _MOST_TRAINING_POINTS:
        raise InputError(
            f"training takes up to {_MOST_TRAINING_POINTS} points, and this needs {points}: use "
            "fewer, or give `points` if the process has the same law on a coarser grid"
        )
    settings = settings.chosen_for(points, process.smoothness_in_space() is not None)
    size = settings.bytes_to_train(points, start.shape[-1], steps)
    limits.fit_in_memory(size, "training", "lower `batch`, `width`, `points` or `steps`")

    def measure(start: np.ndarray) -> LinearLaw:
        coarse = domain.interpolate(start, grid)
        return pilot.measure(process, coarse, Grid.of(domain, grid), duration, steps)

    law = measure(start)
    bridge = Bridge(process, domain, start, steps, grid, settings, seed, law, starts=starts)
    if not law.power.any():
        raise InputError(
            "the process has no noise along its way from the start, so it has no bridge"
        )
    if law.damped and not settings.known_part:
        raise InputError(f"{type(process).__name__} is too stiff to reverse without `known_part`")
    if starts is not None and (population := bridge.population) is not None:
        # The outlying starts may need shorter steps, or show noise that varies over the grid.
        laws = [measure(starts[k]) for k in population.distances(population.shifts).argsort()[-3:]]
        law = law.refined(-(-max(other.steps for other in laws) // law.steps))
        gauged = law.gauged or any(other.gauged for other in laws)
        bridge = bridge.variant(law=replace(law, gauged=gauged))
    return bridge


def learn(
    blank: Bridge, target: np.ndarray | None, progress: bool, checkpoints: Path | None = None
) -> list[Bridge]:
    """The bridge to typical targets, and one to `target` if that lies beyond them."""
    linear = _is_linear(blank)
    typical = blank if linear else surveyed(blank)
    if target is not None:
        check_support(typical, target[None])
    far = _steered_if_far(typical, target)

    typical = stably_trained(typical, progress, checkpoints)
    if typical.operator is not None and linear:
        # Coupled components: the known part alone would have served every target.
        far = _steered_if_far(typical := surveyed(typical), target)
    if typical.operator is not None and typical.settings.known_part:
        typical = replace(typical, balance=balance(typical))
    return [typical] if far is None else [typical, _trained_far(*far, progress, checkpoints)]


def from_one_start(many: Bridge, start: np.ndarray) -> Bridge:
    """The untrained bridge of a population's process, from this start alone."""
    how = many.law.duration, many.steps, many.training_grid, many.settings, many.seed
    return untrained(many.process, start, None, many.domain, *how)


def learn_far(typical: Bridge, target: np.ndarray, progress: bool) -> Bridge:
    """Train around the path of least energy to a target that `typical` does not cover."""
    if typical.central is not None:
        typical = from_one_start(typical, typical.start)
    return _trained_far(*_steered(typical, target), progress, None)


def _steered_if_far(typical: Bridge, target: np.ndarray | None) -> _Steered | None:
    return None if target is None or typical.covers(target[None])[0] else _steered(typical, target)


def _steered(typical: Bridge, target: np.ndarray) -> _Steered:
    """The untrained bridge for which `target` is typical, and the momentum at each step."""
    process, grid = typical.process, Grid.of(typical.domain, typical.training_grid)
    start, end = typical.on(grid.shape).start, typical.coarse(target[None])[0]
    driver = process.on_fixed_basis(start, end, typical.law.spread[-1])
    steered, momentum = steer(process, driver, start, end, grid, typical.law)
    law = pilot.measure(steered, start, grid, typical.law.duration, typical.steps)
    bridge = typical.variant(
        process=steered, law=law, target=target, operator=None, balance=None, coverage=None
    )
    check_reached(bridge, typical, target)
    rows = (np.arange(law.steps) + 0.5) * len(momentum) / law.steps
    return bridge, momentum[rows.astype(int)]


def _trained_far(
    bridge: Bridge, momentum: np.ndarray, progress: bool, checkpoints: Path | None
) -> Bridge:
    return surveyed(replace(bridge, operator=train(bridge, momentum, progress, checkpoints)))


def _is_linear(bridge: Bridge) -> bool:
    law, grid = bridge.law, Grid.of(bridge.domain, bridge.training_grid)
    if bridge.process.smoothness_in_space() is not None:
        return bridge.start.size == bridge.start.shape[-1]
    return is_linear(
        bridge.process, bridge.on(grid.shape).start, grid, law.duration, law.spread[-1]
    )
