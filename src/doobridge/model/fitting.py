"""The two ways to get a model: `fit` and `load`."""

import dataclasses
import os
from typing import Any

import numpy as np

from doobridge import arguments
from doobridge.bridge import Settings
from doobridge.bridge.learning import learn, learn_far
from doobridge.bridge.population import most_central
from doobridge.domains import Domain, Shape
from doobridge.errors import InputError
from doobridge.model import file
from doobridge.model.model import Model
from doobridge.processes import Process
from doobridge.processes.simulation import checked_problem


def fit(
    process: Process,
    start: Any = None,
    *,
    domain: Domain,
    starts: Any = None,
    duration: float = 1.0,
    steps: int = 100,
    points: int | Shape | None = None,
    target: Any = None,
    seed: int = 0,
    progress: bool = False,
    **settings: Any,
) -> Model:
    """Learn the bridges of `process` from `start`, a `(*grid, d)` array on `domain`.

    `points` is the training grid; by default, the coarsest that resolves the noise. If `target`
    lies beyond the process's typical ends, the model is also trained where that bridge goes.
    In place of `start`, `starts` is an `(n, *grid, d)` population for the one model to serve.
    The other keywords are the fields of `Settings`, such as `width` and `iterations`.
    """
    if (start is None) == (starts is None):
        raise InputError("give either `start`, or `starts` for a population of them")
    if starts is not None and isinstance(domain, Domain):
        if target is not None:
            raise InputError("`target` is for one start; a model of many trains for it in `sample`")
        starts = domain.states("starts", starts)
        start, starts = most_central(starts), starts if np.ptp(starts, axis=0).any() else None
    start, domain, duration, steps = checked_problem(process, start, domain, duration, steps)
    grid = None if points is None else domain.grid_shape(points, "points")
    seed = arguments.whole("seed", seed, least=0)
    names = [field.name for field in dataclasses.fields(Settings)]
    if unknown := sorted(set(settings) - set(names)):
        raise InputError(f"fit has no setting {unknown[0]!r}; its settings are {', '.join(names)}")
    chosen = Settings(**settings)
    if target is not None:
        target = arguments.finite_array("target", target)
        domain.check_shape("target", target.shape, start.shape[-1])
    typical = learn(process, start, starts, domain, duration, steps, grid, chosen, seed, progress)
    if target is None:
        return Model([typical], start.shape[:-1])
    far = [] if typical.covers(target[None])[0] else [learn_far(typical, target, progress)]
    return Model([typical, *far], target.shape[:-1])


def load(path: str | os.PathLike[str], process: Process | None = None) -> Model:
    """Open a saved model. A file holds no code, so a model of an `SDE` takes its process again."""
    return Model(*file.load(path, process))
