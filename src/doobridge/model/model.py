"""The model that users hold."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.domains import Domain, Shape
from doobridge.errors import InputError
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.drift import drift
from doobridge.guides.reverse.settings import Settings
from doobridge.inference.calibration import Calibration, Sampler
from doobridge.inference.likelihood import Likelihood
from doobridge.inference.observation import Observation
from doobridge.inference.weights import WeightedPaths
from doobridge.model import file
from doobridge.model.fields.bridges import FieldBridges
from doobridge.model.fields.calibrating import is_rough
from doobridge.model.fields.itinerary import Itinerary
from doobridge.model.fields.learning import learn
from doobridge.model.fields.routing import Router, bridge_from
from doobridge.model.fields.untrained import specified, untrained
from doobridge.model.fitted import Fitted
from doobridge.model.pairing import pairs_of
from doobridge.model.vectors.bridges import VectorBridges
from doobridge.model.vectors.learning import BeyondWeightsError
from doobridge.processes import Paths, Process
from doobridge.processes.between import Times
from doobridge.processes.paths import room_for, steps_at
from doobridge.processes.randomness import Stream, generator
from doobridge.validation import arguments

_Result = TypeVar("_Result")


@final
class Model:
    """The bridges of one process from its start, to any target on any grid. Made by `fit`.

    A model of many `starts` takes a `start` in each call. It need not be one of them; for one that
    is unlike them all, the model first trains anew. `notes` is data of your own, for `save`.
    """

    def __init__(self, fitted: Fitted, notes: Any = None) -> None:
        self._fitted, self._spec, self._problem = fitted, fitted.spec, fitted.spec.problem
        self._latest: Router | None = None
        self.notes: dict[str, Any] = notes or {}

    @property
    def process(self) -> Process:
        return self._problem.process

    @property
    def domain(self) -> Domain:
        return self._problem.domain

    @property
    def start(self) -> np.ndarray:
        """The start, as it was given, or the most central of many."""
        return self._problem.start.copy()

    @property
    def starts(self) -> np.ndarray | None:
        return None if self._spec.starts is None else self._spec.starts.copy()

    @property
    def duration(self) -> float:
        return self._problem.duration

    @property
    def steps(self) -> int:
        return self._problem.steps

    @property
    def points(self) -> Shape:
        """The training grid."""
        return self._spec.training_grid

    @property
    def settings(self) -> Settings:
        return self._spec.settings

    @property
    def seed(self) -> int:
        """That of training."""
        return self._spec.seed

    @property
    def is_rough(self) -> bool:
        """Whether it had less than the usual training, so that no failed calibration refuses it."""
        return is_rough(self._problem, self.settings)

    @property
    def far_target(self) -> np.ndarray | None:
        """The target given to `fit`, if it lay so far out that it needed training of its own."""
        vectors = self._fitted.vectors
        target = self._fitted.bridges[-1].target if vectors is None else vectors.far_target
        return None if target is None else target.copy()

    def sample(
        self,
        target: Any,
        n: int = 1,
        seed: int = 0,
        times: Any = None,
        *,
        start: Any = None,
        noise: float = 0.0,
        observed: Any = None,
        progress: bool = False,
    ) -> Paths:
        """`n` bridges to `target`, a `(*grid, d)` array, on its grid, at any `times`.

        If the target was measured with Gaussian `noise`, or only where the mask `observed` is
        true, each path ends at a draw from the posterior of the end state. For a target beyond
        what the model has learned, this first trains for it and leaves the model as it was.
        """
        n, wanted = arguments.paths(n), Times.of(times, self._problem, seed)
        observation = self._observe(target, noise, observed)
        room_for(
            n, (len(wanted.positions), *observation.values.shape)
        )  # refuse before any training
        how = observation, n, wanted.steps, seed, progress
        return wanted.filled(
            self._served(observation.values.shape, start, lambda own: own.sample(*how))
        )

    def stream(
        self,
        target: Any,
        n: int = 1,
        seed: int = 0,
        times: Any = None,
        *,
        memory: float = 0.5,
        start: Any = None,
        noise: float = 0.0,
        observed: Any = None,
        progress: bool = False,
    ) -> Iterator[Paths]:
        """The paths of `sample`, in consecutive blocks that are made within `memory` gigabytes.

        The budget changes no path beyond rounding. A block has at least one path.
        """
        n, observation = arguments.paths(n), self._observe(target, noise, observed)
        wanted = Times.of(times, self._problem, seed)
        how = observation, n, wanted.steps, seed, progress, _bytes(memory) * wanted.share_of_memory
        blocks = self._served(observation.values.shape, start, lambda own: own.stream(*how))
        return wanted.filled_blocks(blocks)

    def sample_each(
        self,
        targets: Any,
        seed: int = 0,
        times: Any = None,
        *,
        start: Any = None,
        progress: bool = False,
    ) -> Paths:
        """One bridge to each of `targets`, an `(n, *grid, d)` array."""
        targets = self.domain.states("targets", targets, self._problem.start.shape[-1])
        wanted = Times.of(times, self._problem, seed)
        how = targets, wanted.steps, seed, progress
        return wanted.filled(
            self._served(targets.shape[1:], start, lambda own: own.sample_each(*how))
        )

    def sample_pairs(
        self,
        starts: Any,
        targets: Any,
        *,
        pairs: Any,
        n: int | None = None,
        seed: int = 0,
        times: Any = None,
        progress: bool = False,
    ) -> Paths:
        """Bridges from one set of states to another; `paths.pairs` says which to which.

        `pairs` is "independent", to draw a start and a target for each of `n` paths; "given", for
        the first with the first and so on; or rows of two indices.
        """
        wanted = Times.of(times, self._problem, seed)
        itinerary = self._paired(starts, targets, pairs, n, seed)
        return wanted.filled(itinerary.sample(wanted.steps, seed, progress))

    def stream_pairs(
        self,
        starts: Any,
        targets: Any,
        *,
        pairs: Any,
        n: int | None = None,
        seed: int = 0,
        times: Any = None,
        memory: float = 0.5,
        progress: bool = False,
    ) -> Iterator[Paths]:
        """The paths of `sample_pairs`, in blocks as from `stream`."""
        wanted = Times.of(times, self._problem, seed)
        itinerary = self._paired(starts, targets, pairs, n, seed)
        budget = _bytes(memory) * wanted.share_of_memory
        return wanted.filled_blocks(itinerary.stream(wanted.steps, seed, budget, progress))

    def sample_weighted(
        self, target: Any, n: int = 1000, seed: int = 0, times: Any = None, *, start: Any = None
    ) -> WeightedPaths:
        """Bridges with importance weights, which remove the operator's error.

        They need a small state, or noise that moves every value in its own way.
        """
        observation = self._observe(target)
        wanted = Times.of(times, self._problem, seed)
        how = observation, arguments.paths(n), wanted.steps, seed
        shape = observation.values.shape
        return wanted.filled(self._served(shape, start, lambda own: own.sample_weighted(*how)))

    def log_likelihood(
        self,
        target: Any,
        n: int | None = None,
        seed: int = 0,
        *,
        start: Any = None,
        noise: float = 0.0,
        observed: Any = None,
    ) -> Likelihood:
        """The log density of `target` at the end, from `n` weighted paths.

        Where the noise is singular there is no density, so the target counts as observed with
        Gaussian noise: `noise`, or else the least that can be computed with. The result says which.
        """
        observation = self._observe(target, noise, observed)
        how = observation, None if n is None else arguments.paths(n, least=2), seed
        return self._served(observation.values.shape, start, lambda own: own.log_likelihood(*how))

    def check(
        self,
        n: int | None = None,
        seed: int = 0,
        *,
        start: Any = None,
        points: int | Shape | None = None,
        time: float | None = None,
        sampler: Sampler | None = None,
        progress: bool = False,
    ) -> Calibration:
        """Compare `n` unconditioned paths with one bridge to the end of each.

        By default `n` grows until there is a verdict, and `time` is early, half-way and late.
        `points` is the grid: by default that of the target given to `fit`, or else the start's.
        `sampler(ends, time)` stands in for the model, to check bridges that were made elsewhere.
        For a model of many starts, `start` is by default one of them that `seed` picks.
        """
        grid = (
            self._fitted.checking_grid
            if points is None
            else self.domain.grid_shape(points, "points")
        )
        self._check_shape("the grid to check", shape := (*grid, self._problem.start.shape[-1]))
        n = None if n is None else arguments.paths(n, least=20)
        wanted = None if time is None else np.unique(steps_at(time, self.duration, self.steps))
        if start is None and self._spec.starts is not None:
            start = generator(seed, Stream.CHECK).choice(self._spec.starts)
        how = grid, n, wanted, seed, sampler, progress
        return self._served(shape, start, lambda own: own.check(*how))

    def drift(self, t: Any, x: Any, start: Any = None) -> Array:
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
        if isinstance(start, jax.core.Tracer) and self._spec.starts is not None:
            self._check_shape("start", start.shape)
            start = _traced_interpolation(self.domain, start, x.shape[:-1])
        elif (start := self._checked_start(start)) is not None:
            start = self.domain.interpolate(start, x.shape[:-1])
        if self._fitted.vectors is not None and x.shape == self._problem.start.shape:
            return self._fitted.vectors.drift(t, x)
        return drift(self._bridges_on(x.shape[:-1]), jnp.asarray(t), x, start)

    def doob_drift(
        self,
        target: Any,
        *,
        start: Any = None,
        noise: float = 0.0,
        observed: Any = None,
        progress: bool = False,
    ) -> Callable[[Any, Any], Array]:
        """`(t, x) -> a ∇log h` of equation (2): the forward bridge's drift is `f` plus this.

        `h(t, x)` is the likelihood of `target`, seen as in `sample`, given the state `x` at a time
        `t` before the end. This may train. The function takes states on the target's grid, and
        works under `jax.jit` and `jax.vmap`.
        """
        observation = self._observe(target, noise, observed)
        shape = observation.values.shape
        guide = self._served(shape, start, lambda own: own.doob_drift(observation, progress))

        def doob_drift(t: Any, x: Any) -> Array:
            if not isinstance(x, jax.Array):
                x = arguments.finite_array("x", x)
            if x.shape != shape:
                raise InputError(f"x must have the target's shape, {shape}, not {x.shape}")
            if not isinstance(t, jax.core.Tracer):
                t = arguments.finite("t", t)
                if not 0 <= t < self.duration:
                    raise InputError(
                        f"t must be at least 0 and below the duration, {self.duration:g}, not {t:g}"
                    )
            return guide(t, x)

        return doob_drift

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `load` opens."""
        fitted = self._fitted
        if fitted.bridges:
            fitted = replace(fitted, bridges=tuple(self._router.fitted))  # with any new evidence
        file.save(fitted, self.notes, path)

    def __repr__(self) -> str:
        return f"Model({self.process}, domain={self.domain}, duration={self.duration:g})"

    @cached_property
    def _vectors(self) -> VectorBridges | None:
        """A file of an earlier format has no guides, so they are trained when first needed."""
        fitted = self._fitted
        if fitted.vectors is not None or self._spec.starts is not None:
            return fitted.vectors
        return VectorBridges.fit(self._problem, self.settings, self.seed, progress=True)

    @cached_property
    def _router(self) -> Router:
        """A small state is trained as a field only for another grid, or a target beyond weights."""
        if self._fitted.bridges:
            return Router(list(self._fitted.bridges))
        return Router(
            learn(untrained(specified(self._problem, self.settings, self.seed)), None, True)
        )

    def _bridges_on(self, grid: Shape) -> list[Bridge]:
        # These are constants even when `drift` is first called under the user's own `jax.jit`.
        with jax.core.eval_context():
            return self._router.on(grid)

    def _served(
        self, shape: Shape, start: Any, verb: Callable[[VectorBridges | FieldBridges], _Result]
    ) -> _Result:
        """`verb`, for states of that `shape`: by exact weights where they can be had."""
        start = self._checked_start(start)
        if shape == self._problem.start.shape and self._vectors is not None:
            with suppress(BeyondWeightsError):
                return verb(self._vectors)
        return verb(FieldBridges(self._router_from(start)))

    def _check_shape(self, name: str, shape: Shape) -> None:
        self.domain.check_shape(name, shape, self._problem.start.shape[-1])

    def _observe(self, target: Any, noise: float = 0.0, observed: Any = None) -> Observation:
        self._check_shape("target", arguments.real_array("target", target).shape)
        return Observation.of(target, noise, observed)

    def _checked_start(self, start: Any) -> np.ndarray | None:
        """`None` for a model's only start."""
        if start is None:
            if self._spec.starts is not None:
                raise InputError("this model was fitted to many starts: say which `start` to take")
            return None
        if self._spec.starts is not None:
            self._check_shape("start", (start := arguments.finite_array("start", start)).shape)
            return start
        if isinstance(start, jax.core.Tracer) or not np.array_equal(start, self._problem.start):
            raise InputError("this model has one start, and this is another: use fit(starts=...)")
        return None

    def _router_from(self, start: Any) -> Router:
        if (start := self._checked_start(start)) is None:
            return self._router
        # Preparing a start again would give the same bridges, so keeping them changes no result.
        if self._latest is None or not np.array_equal(self._latest.fitted[0].start, start):
            self._latest = Router([bridge_from(self._router.calibrated()[0], start)])
        return self._latest

    def _paired(self, starts: Any, targets: Any, pairs: Any, n: int | None, seed: int) -> Itinerary:
        d = self._problem.start.shape[-1]
        starts = self.domain.states("starts", starts, d)
        targets = self.domain.states("targets", targets, d)
        pairs = pairs_of(pairs, len(starts), len(targets), n, seed)
        distinct, routes = np.unique(pairs, axis=0, return_inverse=True)
        bridges, ends = [], targets[distinct[:, 1]]
        for index in np.unique(distinct[:, 0]):
            bridges += self._router_from(starts[index]).bridges_to(ends[distinct[:, 0] == index])
        return Itinerary(bridges, ends, routes.ravel(), pairs=pairs)


def _bytes(memory: float) -> float:
    return 1e9 * arguments.positive("memory", memory)


def _traced_interpolation(domain: Domain, state: Any, grid: Shape) -> Array:
    if (old := state.shape[:-1]) == grid:
        return state
    matrix = domain.interpolate(np.eye(math.prod(old)).reshape(*old, -1), grid)
    return jnp.tensordot(matrix, state.reshape(math.prod(old), -1), 1, precision="highest")
