"""The bridges of a field or a flow from one start, whose evidence is a calibration."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, final

import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Shape
from doobridge.errors import InputError
from doobridge.guides.reverse.noise import WhiteNoise
from doobridge.guides.reverse.sampling import bridge_states, free_states
from doobridge.inference.calibration import Calibration, Sampler, calibrate, users_bridges
from doobridge.inference.likelihood import Likelihood, observation_density, transition_density
from doobridge.inference.observation import Observation
from doobridge.inference.weights import MOST_VALUES, WeightedPaths, has_density, weighted_states
from doobridge.model.fields.doob import doob_drift
from doobridge.model.fields.itinerary import Itinerary, joined
from doobridge.model.fields.observed import observed_paths
from doobridge.model.fields.routing import Router
from doobridge.processes import Paths
from doobridge.processes.randomness import Stream, random_key


@final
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
        values, log_weights = weighted_states(bridge, target, n, bridge.inner(wanted), key)
        return WeightedPaths.of(bridge.spec.problem.times(wanted), values, log_weights)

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
        """Of the paths as the operator makes them: none is drawn again, and none is untangled."""
        bridge, problem = self.router.fitted[0], self.router.fitted[0].spec.problem
        noises = [WhiteNoise(random_key(seed, Stream.CHECK, index)) for index in (0, 1)]

        def free(n: int, steps: np.ndarray) -> np.ndarray:
            return free_states(bridge, grid, n, bridge.inner(steps), noises[0])

        def own(ends: np.ndarray, steps: np.ndarray) -> np.ndarray:
            return bridge_states(bridge, ends, bridge.inner(steps), noises[1], progress=progress)

        def centres(steps: np.ndarray) -> np.ndarray:
            return bridge.on(grid).centre(bridge.inner(steps))

        bridged = own if sampler is None else partial(users_bridges, sampler, problem.dt)
        return calibrate(problem, grid, free, bridged, n, wanted, centres)

    def _itinerary(self, target: np.ndarray, n: int) -> Itinerary:
        return Itinerary(self.router.bridges_to(target[None]), target[None], np.broadcast_to(0, n))
