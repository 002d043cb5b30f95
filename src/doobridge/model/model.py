"""The model that users hold."""

import dataclasses
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge import arguments
from doobridge.bridge import Bridge, Settings, learn, sample_bridges
from doobridge.domains import Domain, Shape
from doobridge.errors import InputError
from doobridge.model import file
from doobridge.processes import Paths, Process
from doobridge.processes.simulation import checked_problem


class Model:
    """The bridges of one process from one start, to any target on any grid. Made by `fit`."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge

    @property
    def process(self) -> Process:
        return self._bridge.process

    @property
    def domain(self) -> Domain:
        return self._bridge.domain

    @property
    def start(self) -> np.ndarray:
        """The start, as it was given."""
        return self._bridge.start.copy()

    @property
    def duration(self) -> float:
        return self._bridge.law.duration

    @property
    def steps(self) -> int:
        return self._bridge.steps

    @property
    def points(self) -> Shape:
        """The training grid."""
        return self._bridge.training_grid

    @property
    def settings(self) -> Settings:
        return self._bridge.settings

    def sample(
        self, target: Any, n: int = 1, seed: int = 0, times: Any = None, *, progress: bool = False
    ) -> Paths:
        """`n` bridges to `target`, a `(*grid, d)` array, on its grid; `times` keeps only those."""
        target = arguments.finite_array("target", target)
        self._check_shape("target", target.shape)
        targets = np.broadcast_to(target, (arguments.whole("n", n), *target.shape))
        return sample_bridges(self._bridge, targets, seed, times, progress)

    def sample_each(
        self, targets: Any, seed: int = 0, times: Any = None, *, progress: bool = False
    ) -> Paths:
        """One bridge to each of `targets`, an `(n, *grid, d)` array."""
        targets = arguments.finite_array("targets", targets)
        if targets.ndim != self._bridge.start.ndim + 1 or len(targets) == 0:
            raise InputError(f"targets must have shape (n, *grid, d), not {targets.shape}")
        self._check_shape("each target", targets.shape[1:])
        return sample_bridges(self._bridge, targets, seed, times, progress)

    def drift(self, t: Any, x: Any) -> Array:
        """`G` at the forward time `t` and the state `x`: the reversed bridge's drift is `-f + G`.

        It works under `jax.jit` and `jax.vmap`.
        """
        if not isinstance(x, jax.Array):
            x = arguments.finite_array("x", x)
        self._check_shape("x", x.shape)
        if not isinstance(t, jax.core.Tracer):
            t = arguments.positive("t", t)
            if t > self.duration * (1 + 1e-6):
                raise InputError(f"t must be at most the duration, {self.duration:g}, not {t:g}")
        return self._bridge.drift(jnp.asarray(t), x)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `load` opens."""
        file.save(self._bridge, path)

    def __repr__(self) -> str:
        return f"Model({self.process}, domain={self.domain}, duration={self.duration:g})"

    def _check_shape(self, name: str, shape: Shape) -> None:
        self.domain.check_shape(name, shape)
        if shape[-1] != (d := self._bridge.start.shape[-1]):
            raise InputError(f"{name} has {shape[-1]} values at each point, but the start has {d}")


def fit(
    process: Process,
    start: Any,
    *,
    domain: Domain,
    duration: float = 1.0,
    steps: int = 100,
    points: int | Shape | None = None,
    seed: int = 0,
    progress: bool = False,
    **settings: Any,
) -> Model:
    """Learn the bridges of `process` from `start`, a `(*grid, d)` array on `domain`.

    `points` is the training grid; by default, the coarsest that resolves the noise. The other
    keywords are the fields of `Settings`, such as `width`, `iterations` and `known_part`.
    """
    start, duration, steps = checked_problem(process, start, domain, duration, steps)
    grid = None if points is None else domain.grid_shape(points, "points")
    seed = arguments.whole("seed", seed, least=0)
    names = [field.name for field in dataclasses.fields(Settings)]
    if unknown := sorted(set(settings) - set(names)):
        raise InputError(f"fit has no setting {unknown[0]!r}; its settings are {', '.join(names)}")
    chosen = Settings(**settings)
    return Model(learn(process, start, domain, duration, steps, grid, chosen, seed, progress))


def load(path: str | os.PathLike[str], process: Process | None = None) -> Model:
    """Open a saved model. A file holds no code, so a model of an `SDE` takes its process again."""
    return Model(file.load(path, process))
