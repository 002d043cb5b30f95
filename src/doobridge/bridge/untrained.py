"""From a process and a start to the known part, with every refusal that needs no training."""

import math
from dataclasses import replace

import numpy as np

from doobridge.bridge import pilot
from doobridge.bridge.coupled import CoupledLaw
from doobridge.bridge.learned import Bridge
from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.settings import Settings
from doobridge.bridge.training_grid import check_training_grid, choose_training_grid
from doobridge.domains import Domain, Grid, Shape
from doobridge.errors import InputError
from doobridge.processes import Process
from doobridge.validation import limits

_MOST_TRAINING_POINTS = 4096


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
    may_couple = starts is None and settings.known_part and not settings.plain_steps
    grid = training_grid or choose_training_grid(process, start, domain, duration)
    # A linear process's known part is exact on any grid.
    if training_grid is not None and not (process.is_linear and settings.known_part):
        check_training_grid(process, start, domain, duration, grid)
    if (points := math.prod(grid)) > _MOST_TRAINING_POINTS:
        raise InputError(
            f"training takes up to {_MOST_TRAINING_POINTS} points, and this needs {points}: use "
            "fewer, or give `points` if the process has the same law on a coarser grid"
        )
    settings = settings.chosen_for(points, process.smoothness_in_space() is not None)
    size = settings.bytes_to_train(points, start.shape[-1], steps)
    limits.fit_in_memory(size, "training", "lower `batch`, `width`, `points` or `steps`")

    has_own_damping = process.known_variance() is None and process.damping(Grid.of(domain, grid))
    if has_own_damping and not may_couple:
        raise InputError(
            "`diffusivity` is too stiff to reverse without `known_part`, with `plain_steps`, or "
            "from many `starts`: fit each start, with the default settings"
        )

    def measure(start: np.ndarray) -> LinearLaw:
        coarse = domain.interpolate(start, grid)
        return pilot.measure(process, coarse, Grid.of(domain, grid), duration, steps, may_couple)

    law = measure(start)
    bridge = Bridge(process, domain, start, steps, grid, settings, seed, law, starts=starts)
    if not law.power.any():
        raise InputError(
            "the process has no noise along its way from the start, so it has no bridge"
        )
    if law.damped and not settings.known_part:
        raise InputError(f"{type(process).__name__} is too stiff to reverse without `known_part`")
    if isinstance(law, CoupledLaw) and grid != start.shape[:-1]:
        own = Grid.of(domain, start.shape[:-1])
        law.chain(process, start, own, learned=True)  # refuses a grid with another law
    if starts is not None and (population := bridge.population) is not None:
        # The outlying starts may need shorter steps, or show noise that varies over the grid.
        laws = [measure(starts[k]) for k in population.distances(population.shifts).argsort()[-3:]]
        law = law.refined(-(-max(other.steps for other in laws) // law.steps))
        gauged = law.gauged or any(other.gauged for other in laws)
        bridge = bridge.variant(law=replace(law, gauged=gauged))
    return bridge


def from_one_start(many: Bridge, start: np.ndarray) -> Bridge:
    """The untrained bridge of a population's process, from this start alone."""
    how = many.law.duration, many.steps, many.training_grid, many.settings, many.seed
    return untrained(many.process, start, None, many.domain, *how)
