"""Learn the forward guide to one end, along a path of easier problems.

First the process's noise is heated until free paths reach the end, by every route. Then the end,
at first seen through a blur, is sharpened. Last the noise is cooled. Each stage learns from the
weighted paths of the one before, and moves as far as their effective sample size allows. Heat keeps
the routes in their order of cost, where pulling harder on the end would favour the shortest.
"""

import math
from dataclasses import dataclass, replace
from typing import final

import numpy as np
from jaxtyping import PRNGKeyArray

from doobridge.guides.vectors.auxiliary import Auxiliary
from doobridge.guides.vectors.guide import End, Guide
from doobridge.guides.vectors.proposals import CHUNK, Proposals, free_paths, guided_paths, knots_of
from doobridge.numerics.rarity import rarity
from doobridge.numerics.weights import effective_share
from doobridge.operator import Operator
from doobridge.processes.randomness import Stream, random_key
from doobridge.processes.steppers.splitting import Splitting
from doobridge.runtime.progress import track
from doobridge.training.vectors import fit_forwards

# Those of a stage, and of the first, whose weights are the most uneven.
_PATHS, _FIRST_PATHS = 2 * CHUNK, 4 * CHUNK
# The multiples of the noise, and the blurs in widths of the free ends, that are tried first.
_HEATS, _BLURS = 1.25 ** np.arange(16), np.geomspace(0.02, 4, 30)
# The share of the free ends that must be less rare than the end, and the first stage's ESS.
_REACHED, _FIRST_SHARE = 0.98, 0.08
# What a stage with an ESS of one takes off the logs of the blur and of the heat.
_SHARPENING, _COOLING = 3.0, 0.4
# A stage starts from the operator of the one before, so a short descent does.
_MOST_STAGES, _ITERATIONS, _RATE = 60, 200, 0.004


def heat_to_reach(
    splitting: Splitting, start: np.ndarray, steps: int, end: End, key: PRNGKeyArray
) -> float | None:
    """How many times larger the noise must be for `end` to be typical, if any heat will do."""
    near = None
    for heat in map(float, _HEATS):
        (ends,) = free_paths(splitting, start, steps, np.array([steps]), key, _FIRST_PATHS, heat)
        if np.isfinite(ends).all(axis=0).mean() < 0.5:
            break
        # Noisy ends, as that is what was seen.
        noise = heat * end.noise[:, None] * np.random.default_rng(0).normal(size=ends.shape)
        is_typical = rarity((ends + noise)[end.seen], end.values[end.seen, None], _REACHED) <= 1
        if is_typical.all():
            return heat
        # Against a wall, an end may rank last at any heat.
        near = near or (heat if is_typical[0] else None)
    return near


@final
@dataclass(frozen=True, eq=False)
class Tempering:
    """The stages of one training, of paths from `start`. Each takes fresh noise from `random`."""

    splitting: Splitting
    start: np.ndarray
    random: np.random.Generator

    def guide_to(
        self, end: End, steps: int, heat: float, operator: Operator, progress: bool
    ) -> Guide | None:
        """From a new `operator` and a `heat` at which `end` is typical; `None` if stages stall."""
        knots = knots_of(steps)
        free = free_paths(self.splitting, self.start, steps, knots, self._key(), _PATHS, heat)
        is_whole = np.isfinite(free).all(axis=(0, 1))
        low, middle, high = np.quantile(free[-1][:, is_whole], [0.1, 0.5, 0.9], axis=1)
        std = high - low + np.abs(end.values - middle) * end.seen

        def seen_through(blur: float) -> End:
            return end._replace(noise=np.hypot(heat * end.noise, blur * std))

        # Under so wide a blur the guide does nothing, and its paths are free.
        auxiliary = Auxiliary.of(self.splitting, knots / steps, free, 1.0 * is_whole, False)
        paths = self._run(Guide(auxiliary, operator, steps, seen_through(1e6)), heat, _FIRST_PATHS)
        for blur in _BLURS:
            logs = paths.log_weights + _log_likelihoods(paths, seen_through(blur))
            if effective_share(logs) >= _FIRST_SHARE:
                break
        paths = paths._replace(log_weights=logs)

        for stage in track(range(_MOST_STAGES), "training for the target", _MOST_STAGES, progress):
            if (share := effective_share(paths.log_weights)) == 0:
                break
            weights = _clipped(paths.log_weights)
            auxiliary = Auxiliary.of(self.splitting, knots / steps, paths.states, weights, False)
            if blur == 0:
                cooler = max(heat * math.exp(-_COOLING * share), 1.0)
                noise = paths.mean + (paths.noise - paths.mean) * (cooler / heat)
                paths, heat = paths._replace(noise=noise), cooler
            guide = Guide(auxiliary, operator, steps, seen_through(blur))
            operator = self._taught(guide, heat, paths, _ITERATIONS * (1 if stage else 2), _RATE)
            blur *= math.exp(-_SHARPENING * share)
            # A blur within the noise of the last step, or of the observation, changes nothing.
            own = heat * np.hypot(end.noise, auxiliary.last_move(steps))
            blur *= bool(np.any((blur * std > own)[end.seen]))
            guide = Guide(auxiliary, operator, steps, seen_through(blur))
            if blur == 0 and heat == 1:
                return guide
            paths = self._run(guide, heat, _PATHS)
        return None

    def polished(self, guide: Guide, enough: float, stages: int) -> Guide:
        """After further `stages` at the end itself, or as soon as the ESS is `enough`."""
        for stage in range(stages):
            paths = self._run(guide, 1.0, _PATHS)
            if not 0 < effective_share(paths.log_weights) < enough:
                break
            operator = self._taught(guide, 1.0, paths, 2 * _ITERATIONS, _RATE / (1.5 + stage / 2))
            guide = replace(guide, operator=operator)
        return guide

    def _run(self, guide: Guide, heat: float, count: int) -> Proposals:
        control, origins = (
            guide.control(self.splitting, heat=heat),
            np.repeat(self.start[:, None], count, 1),
        )
        return guided_paths(control, origins, knots_of(guide.steps), self._key(), learning=True)

    def _taught(
        self, guide: Guide, heat: float, paths: Proposals, iterations: int, rate: float
    ) -> Operator:
        control, knots = guide.control(self.splitting, heat=heat), knots_of(guide.steps)
        weights = _clipped(paths.log_weights), effective_share(paths.log_weights)
        return fit_forwards(control, knots, paths, *weights, iterations, rate, self.random).operator

    def _key(self) -> PRNGKeyArray:
        return random_key(int(self.random.integers(2**62)), Stream.EXAMPLES)


def _log_likelihoods(paths: Proposals, end: End) -> np.ndarray:
    misses = (paths.states[-1] - end.values[:, None]) / end.noise[:, None]
    return np.nan_to_num(-np.sum(misses[end.seen].astype(float) ** 2, axis=0) / 2, nan=-np.inf)


def _clipped(log_weights: np.ndarray) -> np.ndarray:
    """Weights of mean one, whose largest are levelled so that no few paths decide a stage."""
    alive = np.sort(log_weights[np.isfinite(log_weights)])
    level = alive[-math.ceil(len(alive) ** 0.5 / 2)]
    weights = np.exp(np.minimum(log_weights - level, 0))
    return weights / weights.mean()
