"""The bridges of a field or a flow from one start, whose evidence is a calibration."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from doobridge.bridge.itinerary import Itinerary, joined
from doobridge.domains import Shape
from doobridge.errors import InputError
from doobridge.inference.calibration import Calibration
from doobridge.inference.likelihood import Likelihood, observation_density, transition_density
from doobridge.inference.observation import Observation
from doobridge.inference.weights import MOST_VALUES, WeightedPaths, has_density, weighted_states
from doobridge.model.checking import Sampler, checked
from doobridge.model.doob import doob_drift
from doobridge.model.observed import observed_paths
from doobridge.model.routing import Router
from doobridge.processes import Paths
from doobridge.processes.randomness import Stream, random_key


class FieldBridges:
    """It has the verbs of `VectorBridges`. `wanted` are the steps at which paths are kept."""

    def __init__(self, router: Router) -> None:
        self.router = router

    def sample(
        self, observation: Observation, n: int, wanted: np.ndarray, seed: int, progress: bool
    ) -> Paths:
        if observation.is_exact:
            return self._itinerary(observation.values, n).sample(wanted, seed, progress)
        return joined(observed_paths(self.router, observation, n, wanted, seed, progress), n)

    def stream(
        self,
        observation: Observation,
        n: int,
        wanted: np.ndarray,
        seed: int,
        progress: bool,
        memory: float,
    ) -> Iterator[Paths]:
        if observation.is_exact:
            return self._itinerary(observation.values, n).stream(wanted, seed, memory, progress)
        return observed_paths(self.router, observation, n, wanted, seed, progress, memory)

    def sample_each(
        self, targets: Float[np.ndarray, "n *grid d"], wanted: np.ndarray, seed: int, progress: bool
    ) -> Paths:
        bridges = self.router.bridges_to(targets)
        return Itinerary.to_each(bridges, targets).sample(wanted, seed, progress)

    def sample_weighted(
        self, observation: Observation, n: int, wanted: np.ndarray, seed: int
    ) -> WeightedPaths:
        target = observation.values
        if not has_density(self.router.fitted[0], target):
            raise InputError(
                f"paths have weights only on at most {MOST_VALUES} values, with noise that is not "
                "singular on them. Use fewer points, or test the law with `check`"
            )
        key = random_key(seed, Stream.BRIDGES, 0)
        (bridge,) = self.router.bridges_to(target[None])
        values, log_weights = weighted_states(bridge, target, n, wanted, key)
        return WeightedPaths.of(wanted * bridge.law.duration / bridge.steps, values, log_weights)

    def log_likelihood(self, observation: Observation, n: int | None, seed: int) -> Likelihood:
        router = self.router
        if observation.is_exact and has_density(router.fitted[0], observation.values):
            (bridge,) = router.bridges_to(observation.values[None])
            return transition_density(bridge, observation.values, n or 2000, seed)
        return observation_density(router.fitted[0], observation, n, seed)

    def doob_drift(self, observation: Observation, progress: bool) -> Callable[[Any, Any], Array]:
        return doob_drift(self.router, observation, progress)

    def check(
        self,
        grid: Shape,
        n: int | None,
        wanted: np.ndarray | None,
        seed: int,
        sampler: Sampler | None,
        progress: bool,
    ) -> Calibration:
        return checked(self.router.fitted[0], grid, n, wanted, seed, sampler, progress)

    def _itinerary(self, target: np.ndarray, n: int) -> Itinerary:
        return Itinerary(self.router.bridges_to(target[None]), target[None], np.broadcast_to(0, n))
