"""The model that users hold."""

import dataclasses
import math
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge import arguments
from doobridge.bridge import Bridge, Settings
from doobridge.bridge.drift import drift
from doobridge.bridge.learning import learn, learn_far
from doobridge.bridge.routing import Router, routed_states
from doobridge.bridge.untangling import untangle
from doobridge.domains import Domain, Shape
from doobridge.errors import InputError
from doobridge.inference.calibration import Calibration, Sampler, calibrate
from doobridge.inference.likelihood import Likelihood, observation_density, transition_density
from doobridge.inference.observation import Observation
from doobridge.inference.posterior import posterior_ends
from doobridge.inference.weights import MOST_VALUES, WeightedPaths, has_density, weighted_states
from doobridge.model import file
from doobridge.processes import Paths, Process
from doobridge.processes.paths import steps_at
from doobridge.processes.randomness import Stream, random_key
from doobridge.processes.simulation import checked_problem

_CHECKED_POINTS = 400_000


class Model:
    """The bridges of one process from one start, to any target on any grid. Made by `fit`."""

    def __init__(self, bridges: list[Bridge], grid: Shape) -> None:
        self._bridge, self._router, self._grid = bridges[0], Router(bridges), grid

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

    @property
    def far_target(self) -> np.ndarray | None:
        """The target given to `fit`, if it lay so far out that it needed training of its own."""
        target = self._router.fitted[-1].target
        return None if target is None else target.copy()

    def sample(
        self,
        target: Any,
        n: int = 1,
        seed: int = 0,
        times: Any = None,
        *,
        noise: float = 0.0,
        observed: Any = None,
        progress: bool = False,
    ) -> Paths:
        """`n` bridges to `target`, a `(*grid, d)` array, on its grid; `times` keeps only those.

        If the target was measured with Gaussian `noise`, or only where the mask `observed` is
        true, each path ends at a draw from the posterior of the end state. For a target beyond
        what the model has learned, this first trains for it and leaves the model as it was.
        """
        observation, n = self._observe(target, noise, observed), arguments.whole("n", n)
        wanted = steps_at(times, self.duration, self.steps)
        arguments.fits_in_memory(n, len(wanted) * observation.values.nbytes)
        if observation.is_exact:
            targets = np.broadcast_to(observation.values, (n, *observation.values.shape))
            return self._sample(targets, [self._bridge_to(targets[0])] * n, wanted, seed, progress)
        ends = posterior_ends(self._bridge, observation, n, seed, progress)
        return self.sample_each(ends, seed, times, progress=progress)

    def sample_each(
        self, targets: Any, seed: int = 0, times: Any = None, *, progress: bool = False
    ) -> Paths:
        """One bridge to each of `targets`, an `(n, *grid, d)` array."""
        targets = self.domain.states("targets", targets, self._bridge.start.shape[-1])
        wanted = steps_at(times, self.duration, self.steps)
        return self._sample(targets, self._router.bridges_to(targets), wanted, seed, progress)

    def sample_weighted(
        self, target: Any, n: int = 1000, seed: int = 0, times: Any = None
    ) -> WeightedPaths:
        """Bridges with importance weights, which remove the operator's error.

        They need noise that moves every value in its own way, as on a few points or a vector.
        """
        target, n = self._observe(target).values, arguments.whole("n", n)
        wanted = steps_at(times, self.duration, self.steps)
        if not has_density(self._bridge, target):
            raise InputError(
                f"paths have weights only on at most {MOST_VALUES} values, with noise that is not "
                "singular on them. Use fewer points, or test the law with `check`"
            )
        key = random_key(seed, Stream.BRIDGES, 0)
        values, log_weights = weighted_states(self._bridge_to(target), target, n, wanted, key)
        return WeightedPaths(self._times(wanted), values, log_weights=log_weights)

    def log_likelihood(
        self,
        target: Any,
        n: int | None = None,
        seed: int = 0,
        *,
        noise: float = 0.0,
        observed: Any = None,
    ) -> Likelihood:
        """The log density of `target` at the end, from `n` weighted paths.

        Where the noise is singular there is no density, so the target counts as observed with
        Gaussian noise: `noise`, or else the least that can be computed with. The result says which.
        """
        observation = self._observe(target, noise, observed)
        n = None if n is None else arguments.whole("n", n, least=2)
        if observation.is_exact and has_density(self._bridge, observation.values):
            bridge = self._bridge_to(observation.values)
            return transition_density(bridge, observation.values, n or 2000, seed)
        return observation_density(self._bridge, observation, n or 256, seed)

    def check(
        self,
        n: int | None = None,
        seed: int = 0,
        *,
        points: int | Shape | None = None,
        time: float | None = None,
        sampler: Sampler | None = None,
        progress: bool = False,
    ) -> Calibration:
        """Compare `n` unconditioned paths with one bridge to the end of each, at `time`.

        `points` is the grid: by default that of the target given to `fit`, or else the start's.
        `sampler(ends, time)` stands in for the model, to check bridges that were made elsewhere.
        """
        grid = self._grid if points is None else self.domain.grid_shape(points, "points")
        self._check_shape("the grid to check", (*grid, self._bridge.start.shape[-1]))
        default = int(np.clip(_CHECKED_POINTS // math.prod(grid), 500, 4000))
        n = default if n is None else arguments.whole("n", n, least=20)
        step = self.steps // 2 if time is None else steps_at(time, self.duration, self.steps)[0]
        return calibrate(self._bridge, grid, n, int(step), seed, sampler, progress)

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
        return drift(self._router.fitted, jnp.asarray(t), x)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `load` opens."""
        file.save(self._router.fitted, self._grid, path)

    def __repr__(self) -> str:
        return f"Model({self.process}, domain={self.domain}, duration={self.duration:g})"

    def _check_shape(self, name: str, shape: Shape) -> None:
        self.domain.check_shape(name, shape, self._bridge.start.shape[-1])

    def _observe(self, target: Any, noise: float = 0.0, observed: Any = None) -> Observation:
        self._check_shape("target", arguments.real_array("target", target).shape)
        return Observation.of(target, noise, observed)

    def _bridge_to(self, target: np.ndarray) -> Bridge:
        return self._router.bridges_to(target[None])[0]

    def _times(self, steps: np.ndarray) -> np.ndarray:
        return np.linspace(0, self.duration, self.steps + 1)[steps]

    def _sample(
        self,
        targets: np.ndarray,
        bridges: list[Bridge],
        wanted: np.ndarray,
        seed: int,
        progress: bool,
    ) -> Paths:
        values = routed_states(bridges, targets, wanted, seed, progress)
        return Paths(self._times(wanted), values, untangle(self._bridge, targets, values))


def fit(
    process: Process,
    start: Any,
    *,
    domain: Domain,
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
    The other keywords are the fields of `Settings`, such as `width` and `iterations`.
    """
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
    typical = learn(process, start, domain, duration, steps, grid, chosen, seed, progress)
    if target is None:
        return Model([typical], start.shape[:-1])
    far = [] if typical.covers(target[None])[0] else [learn_far(typical, target, progress)]
    return Model([typical, *far], target.shape[:-1])


def load(path: str | os.PathLike[str], process: Process | None = None) -> Model:
    """Open a saved model. A file holds no code, so a model of an `SDE` takes its process again."""
    return Model(*file.load(path, process))
