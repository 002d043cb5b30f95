"""The two ways to get a model: `fit` and `load`."""

import dataclasses
import os
from contextlib import suppress
from typing import Any

import numpy as np

from doobridge.domains import Domain, Shape
from doobridge.errors import InputError
from doobridge.guides.reverse.population import most_central
from doobridge.guides.reverse.settings import Settings
from doobridge.guides.reverse.specification import Specification
from doobridge.model import file
from doobridge.model.fields.learning import learn
from doobridge.model.fields.untrained import geometry_of, specified, untrained
from doobridge.model.fitted import Fitted
from doobridge.model.model import Model
from doobridge.model.vectors.bridges import VectorBridges
from doobridge.model.vectors.learning import BeyondWeightsError
from doobridge.processes import Process
from doobridge.processes.checks import checked_problem
from doobridge.storage.files import make_folder
from doobridge.storage.stored import Stored
from doobridge.validation import arguments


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
    checkpoint: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Model:
    """Learn the bridges of `process` from `start`, a `(*grid, d)` array on `domain`.

    `points` is the training grid; by default, the coarsest that resolves the noise. If `target`
    lies beyond the process's typical ends, the model is also trained where that bridge goes.
    In place of `start`, `starts` is an `(n, *grid, d)` population for the one model to serve.
    `checkpoint` is a folder in which training keeps its state every few seconds: the same call
    goes on from there, to the same model.
    The other keywords are the fields of `Settings`, such as `width` and `iterations`.
    """
    if (start is None) == (starts is None):
        raise InputError("give either `start`, or `starts` for a population of them")
    if starts is not None and isinstance(domain, Domain):
        if target is not None:
            raise InputError("`target` is for one start; a model of many trains for it in `sample`")
        starts = domain.states("starts", starts)
        start, starts = most_central(starts), starts if np.ptp(starts, axis=0).any() else None
    problem = checked_problem(process, start, domain, duration, steps)
    start, domain = problem.start, problem.domain
    grid = None if points is None else domain.grid_shape(points, "points")
    seed = arguments.whole("seed", seed, least=0)
    names = [field.name for field in dataclasses.fields(Settings)]
    if unknown := sorted(set(settings) - set(names)):
        raise InputError(f"fit has no setting {unknown[0]!r}; its settings are {', '.join(names)}")
    chosen = Settings(**settings)
    if target is not None:
        target = arguments.finite_array("target", target)
        domain.check_shape("target", target.shape, start.shape[-1])
    folder = None if checkpoint is None else make_folder(checkpoint)
    is_own_grid = {grid, None if target is None else target.shape[:-1]} <= {None, start.shape[:-1]}
    if starts is None and is_own_grid:
        with suppress(BeyondWeightsError):
            if vectors := VectorBridges.fit(problem, chosen, seed, progress, target, folder):
                own, used = problem.grid.shape, vectors.learned.settings
                spec = Specification(problem, geometry_of(problem), own, used, seed)
                return Model(Fitted(spec, own, vectors=vectors))
    blank = untrained(specified(problem, chosen, seed, grid, starts))
    bridges = learn(blank, target, progress, folder)
    checking_grid = (start if target is None else target).shape[:-1]
    return Model(Fitted(bridges[0].spec, checking_grid, tuple(bridges)))


def load(
    path: str | os.PathLike[str], process: Process | None = None, domain: Domain | None = None
) -> Model:
    """Open a saved model. A file holds no code, so it takes your own process or domain again."""
    return restore(Stored.read(path), process, domain)


def restore(stored: Stored, process: Process | None, domain: Domain | None = None) -> Model:
    return Model(file.load(stored, process, domain), stored.description.get("notes"))
