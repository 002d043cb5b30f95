"""From a problem to its auxiliary bridge, with every refusal that needs no training."""

import math
from dataclasses import replace

import numpy as np

from doobridge.domains import Shape
from doobridge.errors import InputError
from doobridge.flows.geometry import FlowGeometry
from doobridge.guides.reverse import pilot
from doobridge.guides.reverse.auxiliary import AuxiliaryBridge
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.functions import FunctionGeometry
from doobridge.guides.reverse.geometry import Geometry
from doobridge.guides.reverse.settings import Settings
from doobridge.guides.reverse.specification import Specification
from doobridge.processes import Flow
from doobridge.processes.problem import Problem
from doobridge.training.grid import check_training_grid, choose_training_grid
from doobridge.validation import limits

# The operator's transforms and the loss's norm are dense matrices over the points.
_MOST_TRAINING_POINTS = 4096
# The most outlying starts of a population, which may need shorter steps or a local scale.
_OUTLIERS = 3


def geometry_of(problem: Problem) -> Geometry:
    """The one place that tells a flow from any other process."""
    process, d = problem.equation, problem.start.shape[-1]
    return FlowGeometry(process, d) if isinstance(process, Flow) else FunctionGeometry()


def specified(
    problem: Problem,
    settings: Settings,
    seed: int,
    training_grid: Shape | None = None,
    starts: np.ndarray | None = None,
) -> Specification:
    """With the training grid and the settings that the user left open chosen, and checked."""
    grid, geometry = training_grid or choose_training_grid(problem), geometry_of(problem)
    # A linear process's auxiliary bridge is exact on any grid.
    if training_grid is not None and not (problem.equation.is_linear and settings.known_part):
        check_training_grid(problem, grid)
    if (points := math.prod(grid)) > _MOST_TRAINING_POINTS:
        raise InputError(
            f"training takes up to {_MOST_TRAINING_POINTS} points, and this needs {points}: use "
            "fewer, or give `points` if the process has the same law on a coarser grid"
        )
    settings = settings.chosen_for(points, geometry.iterations(settings))
    size = settings.bytes_to_train(points, problem.start.shape[-1], problem.steps)
    limits.fit_in_memory(size, "training", "lower `batch`, `width`, `points` or `steps`")
    return Specification(problem, geometry, grid, settings, seed, starts)


def untrained(spec: Specification) -> Bridge:
    """The bridge with no residual, from a pilot simulation on the training grid."""
    problem, settings, process = spec.problem, spec.settings, spec.problem.equation
    coarse = problem.on(spec.training_grid)
    may_couple = spec.starts is None and settings.known_part and not settings.plain_steps
    if process.known_variance() is None and process.damping(coarse.grid) and not may_couple:
        raise InputError(
            "`diffusivity` is too stiff to reverse without `known_part`, with `plain_steps`, or "
            "from many `starts`: fit each start, with the default settings"
        )
    law, scheme = pilot.measure(coarse, may_couple)
    if not law.diffusion.any():
        raise InputError(
            "the process has no noise along its way from the start, so it has no bridge"
        )
    if law.is_damped and not settings.known_part:
        name = type(problem.process).__name__
        raise InputError(f"{name} is too stiff to reverse without `known_part`")
    scheme.check_same_law(problem, law)
    if spec.starts is not None and (population := spec.population) is not None:
        outliers = spec.starts[population.distances(population.shifts).argsort()[-_OUTLIERS:]]
        others = (replace(problem, start=start).on(spec.training_grid) for start in outliers)
        laws = [pilot.measure(other, may_couple)[0] for other in others]
        law = law.refined(-(-max(other.steps for other in laws) // law.steps))
        law = replace(law, is_scaled=law.is_scaled or any(other.is_scaled for other in laws))
    return Bridge.untrained(AuxiliaryBridge(spec, process, law, scheme))


def from_one_start(many: Specification, start: np.ndarray) -> Bridge:
    """The untrained bridge of a population's process, from this start alone."""
    return untrained(replace(many, problem=replace(many.problem, start=start), starts=None))
