"""Learn the forward guide to one end, along a path of easier problems.

First the process's noise is heated until free paths reach the end, by every route. Then the end,
at first seen through a blur, is sharpened. Last the noise is cooled. Each stage learns from the
weighted paths of the one before, and moves as far as their effective sample size allows. Heat keeps
the routes in their order of cost, where pulling harder on the end would favour the shortest.
"""

import itertools
import math
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from doobridge.guides.auxiliary import Auxiliary
from doobridge.guides.guide import End, Guide
from doobridge.guides.proposals import CHUNK, Proposals, free_paths, guided_paths, knots_of
from doobridge.inference.metropolis import effective_share
from doobridge.inference.rarity import rarity
from doobridge.operator import Operator
from doobridge.processes.splitting import Splitting
from doobridge.progress import track
from doobridge.training.control import fit_forwards

_PATHS, _FIRST_PATHS = 2 * CHUNK, 8 * CHUNK
_HEATS = 1.25 ** np.arange(16)
# The share of the free ends that must be less rare than the end, and the first stage's ESS.
_REACHED, _FIRST_SHARE = 0.98, 0.05
# What a stage with an ESS of one takes off the logs of the blur and of the heat.
_SHARPENING, _COOLING = 3.0, 0.4
_MOST_STAGES, _ITERATIONS, _RATE = 60, 200, 0.004
# A guide is polished until it has this ESS, or for this many stages.
_POLISHED, _POLISHING = 0.6, 8


def heat_to_reach(
    splitting: Splitting, start: np.ndarray, steps: int, end: End, key: PRNGKeyArray
) -> float | None:
    """How many times larger the noise must be for `end` to be typical, if any heat will do."""
    for heat in map(float, _HEATS):
        (ends,) = free_paths(splitting, start, steps, np.array([steps]), key, _FIRST_PATHS, heat)
        if np.isfinite(ends).all(axis=0).mean() < 0.5:
            break
        # Noisy ends, as that is what was seen.
        noise = heat * end.noise[:, None] * np.random.default_rng(0).normal(size=ends.shape)
        if rarity((ends + noise)[end.seen], end.values[end.seen, None], _REACHED) <= 1:
            return heat
    return None


def tempered_guide(
    splitting: Splitting,
    start: np.ndarray,
    steps: int,
    end: End,
    heat: float,
    operator: Operator,
    key: PRNGKeyArray,
    random: np.random.Generator,
    progress: bool,
) -> Guide | None:
    """From a new `operator` and a `heat` at which `end` is typical; `None` if the stages stall."""
    knots, keys = knots_of(steps), (jax.random.fold_in(key, k) for k in itertools.count())
    free = free_paths(splitting, start, steps, knots, next(keys), _PATHS, heat)
    is_whole = np.isfinite(free).all(axis=(0, 1))
    auxiliary = Auxiliary.of(splitting, knots / steps, free, 1.0 * is_whole, False)
    spread = (
        np.subtract(*np.quantile(free[-1][:, is_whole], [0.9, 0.1], axis=1))
        + np.abs(end.values - np.median(free[-1][:, is_whole], axis=1)) * end.seen
    )

    def seen_through(blur: float) -> End:
        return end._replace(noise=np.hypot(heat * end.noise, blur * spread))

    def run(guide: Guide, count: int) -> Proposals:
        origins = np.repeat(start[:, None], count, axis=1)
        return guided_paths(guide.control(splitting, heat=heat), origins, knots, next(keys), True)

    # Under so wide a blur the guide does nothing, and the paths are free.
    guide = Guide(auxiliary, operator, steps, seen_through(1e6))
    paths = run(guide, _FIRST_PATHS)
    blur = 4.0
    log_weights = paths.log_weights + _log_likelihoods(paths, seen_through(blur))
    while blur > 0.02:
        sharper = paths.log_weights + _log_likelihoods(paths, seen_through(blur / 1.2))
        if effective_share(sharper) < _FIRST_SHARE:
            break
        blur, log_weights = blur / 1.2, sharper

    best, best_share, polished = None, 0.0, 0
    for stage in track(range(_MOST_STAGES), "training for the target", _MOST_STAGES, progress):
        share, is_last = effective_share(log_weights), blur == 0 and heat == 1
        if share == 0:
            break
        if is_last:
            best, best_share = (guide, share) if share > 0.8 * best_share else (best, best_share)
            if share > _POLISHED or (polished := polished + 1) > _POLISHING * (
                1 if best_share > 0.1 else 3
            ):
                break
        weights = _clipped(log_weights)
        if polished <= 1:
            auxiliary = Auxiliary.of(splitting, knots / steps, paths.states, weights, False)
        if blur == 0:
            cooler = max(heat * math.exp(-_COOLING * share), 1.0)
            paths = paths._replace(noise=paths.mean + (paths.noise - paths.mean) * (cooler / heat))
            heat = cooler
        guide = Guide(auxiliary, guide.operator, steps, seen_through(blur))
        effort = _ITERATIONS * (2 if stage == 0 or polished else 1), _RATE / (1 + polished / 2)
        control = fit_forwards(
            guide.control(splitting, heat=heat), knots, paths, weights, share, *effort, random
        )
        blur *= math.exp(-_SHARPENING * share)
        # A blur within the noise of the last step, or of the observation, changes nothing.
        own = np.hypot(heat * end.noise, auxiliary.last_move(steps) * heat)
        blur *= bool(np.any((blur * spread > own)[end.seen]))
        guide = replace(guide, operator=control.operator, end=seen_through(blur))
        paths = run(guide, _PATHS)
        log_weights = paths.log_weights
    return best


def _log_likelihoods(paths: Proposals, end: End) -> np.ndarray:
    misses = (paths.states[-1] - end.values[:, None]) / end.noise[:, None]
    return np.nan_to_num(-np.sum(misses[end.seen].astype(float) ** 2, axis=0) / 2, nan=-np.inf)


def _clipped(log_weights: np.ndarray) -> np.ndarray:
    """Weights of mean one, whose largest are levelled so that no few paths decide a stage."""
    alive = np.sort(log_weights[np.isfinite(log_weights)])
    level = alive[-math.ceil(len(alive) ** 0.5 / 2)]
    weights = np.exp(np.minimum(log_weights - level, 0))
    return weights / weights.mean()
