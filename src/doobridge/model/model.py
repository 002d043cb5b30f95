"""The model that users hold."""

import math
import os
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge import arguments
from doobridge.bridge import Bridge, Settings
from doobridge.bridge.drift import drift
from doobridge.bridge.itinerary import Itinerary, joined
from doobridge.domains import Domain, Shape
from doobridge.errors import InputError
from doobridge.inference.calibration import Calibration
from doobridge.inference.likelihood import Likelihood, observation_density, transition_density
from doobridge.inference.observation import Observation
from doobridge.inference.posterior import posterior_ends
from doobridge.inference.weights import MOST_VALUES, WeightedPaths, has_density, weighted_states
from doobridge.model import file
from doobridge.model.checking import Sampler, checked
from doobridge.model.pairing import pairs_of
from doobridge.model.routing import Router, bridge_from
from doobridge.processes import Paths, Process
from doobridge.processes.paths import room_for, steps_at
from doobridge.processes.randomness import Stream, generator, random_key


class Model:
    """The bridges of one process from its start, to any target on any grid. Made by `fit`.

    A model of many `starts` takes a `start` in each call. It need not be one of them; for one that
    is unlike them all, the model first trains anew. `notes` is data of your own, for `save`.
    """

    def __init__(self, bridges: list[Bridge], grid: Shape, notes: Any = None) -> None:
        self._bridge, self._router, self._grid = bridges[0], Router(bridges), grid
        self._latest = self._router
        self.notes: dict[str, Any] = notes or {}

    @property
    def process(self) -> Process:
        return self._bridge.process

    @property
    def domain(self) -> Domain:
        return self._bridge.domain

    @property
    def start(self) -> np.ndarray:
        """The start, as it was given, or the most central of many."""
        return self._bridge.start.copy()

    @property
    def starts(self) -> np.ndarray | None:
        return None if self._bridge.starts is None else self._bridge.starts.copy()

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
    def seed(self) -> int:
        """That of training."""
        return self._bridge.seed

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
        start: Any = None,
        noise: float = 0.0,
        observed: Any = None,
        progress: bool = False,
    ) -> Paths:
        """`n` bridges to `target`, a `(*grid, d)` array, on its grid; `times` keeps only those.

        If the target was measured with Gaussian `noise`, or only where the mask `observed` is
        true, each path ends at a draw from the posterior of the end state. For a target beyond
        what the model has learned, this first trains for it and leaves the model as it was.
        """
        n, wanted = arguments.paths(n), self._steps_at(times)
        observation = self._observe(target, noise, observed)
        room_for(n, (len(wanted), *observation.values.shape))  # refuse before any training
        itineraries = self._itineraries(observation, n, seed, start, progress)
        return joined((each.sample(wanted, seed, progress) for each in itineraries), n)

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
        itineraries = self._itineraries(observation, n, seed, start, progress)
        return _streamed(itineraries, self._steps_at(times), seed, memory, progress)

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
        targets = self.domain.states("targets", targets, self._bridge.start.shape[-1])
        wanted, bridges = self._steps_at(times), self._router_from(start).bridges_to(targets)
        return Itinerary.to_each(bridges, targets).sample(wanted, seed, progress)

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
        wanted = self._steps_at(times)
        return self._paired(starts, targets, pairs, n, seed).sample(wanted, seed, progress)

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
        wanted = self._steps_at(times)
        itinerary = self._paired(starts, targets, pairs, n, seed)
        return _streamed([itinerary], wanted, seed, memory, progress)

    def sample_weighted(
        self, target: Any, n: int = 1000, seed: int = 0, times: Any = None, *, start: Any = None
    ) -> WeightedPaths:
        """Bridges with importance weights, which remove the operator's error.

        They need noise that moves every value in its own way, as on a few points or a vector.
        """
        target, n = self._observe(target).values, arguments.paths(n)
        wanted = self._steps_at(times)
        router = self._router_from(start)
        if not has_density(router.fitted[0], target):
            raise InputError(
                f"paths have weights only on at most {MOST_VALUES} values, with noise that is not "
                "singular on them. Use fewer points, or test the law with `check`"
            )
        key = random_key(seed, Stream.BRIDGES, 0)
        (bridge,) = router.bridges_to(target[None])
        values, log_weights = weighted_states(bridge, target, n, wanted, key)
        return WeightedPaths.of(wanted * self.duration / self.steps, values, log_weights)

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
        n = None if n is None else arguments.paths(n, least=2)
        router = self._router_from(start)
        if observation.is_exact and has_density(router.fitted[0], observation.values):
            (bridge,) = router.bridges_to(observation.values[None])
            return transition_density(bridge, observation.values, n or 2000, seed)
        return observation_density(router.fitted[0], observation, n or 256, seed)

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
        grid = self._grid if points is None else self.domain.grid_shape(points, "points")
        self._check_shape("the grid to check", (*grid, self._bridge.start.shape[-1]))
        n = None if n is None else arguments.paths(n, least=20)
        wanted = None if time is None else np.unique(self._steps_at(time))
        if start is None and self._bridge.starts is not None:
            start = generator(seed, Stream.CHECK).choice(self._bridge.starts)
        bridge = self._router_from(start).fitted[0]
        return checked(bridge, grid, n, wanted, seed, sampler, progress)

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
        if isinstance(start, jax.core.Tracer) and self._bridge.starts is not None:
            self._check_shape("start", start.shape)
            start = _traced_interpolation(self.domain, start, x.shape[:-1])
        elif (start := self._checked_start(start)) is not None:
            start = self.domain.interpolate(start, x.shape[:-1])
        return drift(self._router.fitted, jnp.asarray(t), x, start)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, which `load` opens."""
        file.save(self._router.fitted, self._grid, self.notes, path)

    def __repr__(self) -> str:
        return f"Model({self.process}, domain={self.domain}, duration={self.duration:g})"

    def _check_shape(self, name: str, shape: Shape) -> None:
        self.domain.check_shape(name, shape, self._bridge.start.shape[-1])

    def _observe(self, target: Any, noise: float = 0.0, observed: Any = None) -> Observation:
        self._check_shape("target", arguments.real_array("target", target).shape)
        return Observation.of(target, noise, observed)

    def _checked_start(self, start: Any) -> np.ndarray | None:
        """`None` for a model's only start."""
        if start is None:
            if self._bridge.starts is not None:
                raise InputError("this model was fitted to many starts: say which `start` to take")
            return None
        if self._bridge.starts is not None:
            self._check_shape("start", (start := arguments.finite_array("start", start)).shape)
            return start
        if isinstance(start, jax.core.Tracer) or not np.array_equal(start, self._bridge.start):
            raise InputError("this model has one start, and this is another: use fit(starts=...)")
        return None

    def _router_from(self, start: Any) -> Router:
        if (start := self._checked_start(start)) is None:
            return self._router
        # Preparing a start again would give the same bridges, so keeping them changes no result.
        if self._latest is self._router or not np.array_equal(self._latest.fitted[0].start, start):
            self._latest = Router([bridge_from(self._router.vouched()[0], start)])
        return self._latest

    def _steps_at(self, times: Any) -> np.ndarray:
        return steps_at(times, self.duration, self.steps)

    def _itineraries(
        self, observation: Observation, n: int, seed: int, start: Any, progress: bool
    ) -> Iterable[Itinerary]:
        router, target = self._router_from(start), observation.values[None]
        if observation.is_exact:
            return [Itinerary(router.bridges_to(target), target, np.broadcast_to(0, n))]
        return router.itineraries(posterior_ends(router.fitted[0], observation, n, seed, progress))

    def _paired(self, starts: Any, targets: Any, pairs: Any, n: int | None, seed: int) -> Itinerary:
        d = self._bridge.start.shape[-1]
        starts = self.domain.states("starts", starts, d)
        targets = self.domain.states("targets", targets, d)
        pairs = pairs_of(pairs, len(starts), len(targets), n, seed)
        distinct, routes = np.unique(pairs, axis=0, return_inverse=True)
        bridges, ends = [], targets[distinct[:, 1]]
        for index in np.unique(distinct[:, 0]):
            bridges += self._router_from(starts[index]).bridges_to(ends[distinct[:, 0] == index])
        return Itinerary(bridges, ends, routes.ravel(), pairs=pairs)


def _streamed(
    itineraries: Iterable[Itinerary], wanted: np.ndarray, seed: int, memory: float, progress: bool
) -> Iterator[Paths]:
    budget = 1e9 * arguments.positive("memory", memory)
    return (paths for each in itineraries for paths in each.stream(wanted, seed, budget, progress))


def _traced_interpolation(domain: Domain, state: Any, grid: Shape) -> Array:
    if (old := state.shape[:-1]) == grid:
        return state
    matrix = domain.interpolate(np.eye(math.prod(old)).reshape(*old, -1), grid)
    return jnp.tensordot(matrix, state.reshape(math.prod(old), -1), 1, precision="highest")
