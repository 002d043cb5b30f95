"""Calibration of a learned bridge against the chain that it reverses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from doobridge.bridge import Bridge
from doobridge.bridge.sampling import bridge_states, free_states
from doobridge.domains import Shape
from doobridge.errors import InputError
from doobridge.inference.calibration import Calibration, calibrate, until_conclusive, usual_steps
from doobridge.processes.randomness import Stream, random_key

Sampler = Callable[[np.ndarray, float], Any]


def checked(
    bridge: Bridge,
    grid: Shape,
    n: int | None,
    wanted: np.ndarray | None,
    seed: int,
    sampler: Sampler | None,
    progress: bool,
) -> Calibration:
    """Of the paths as the operator makes them: none is drawn again, and none is untangled."""
    steps, duration = bridge.steps, bridge.law.duration
    wanted = usual_steps(steps) if wanted is None else wanted
    keys = [random_key(seed, Stream.CHECK, index) for index in (0, 1)]
    centres, neighbours = centres_of(bridge, grid, wanted), bridge.domain.neighbours(grid)

    def bridged(ends: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        if sampler is not None:
            return from_sampler(sampler, ends, wanted * duration / steps)
        return bridge_states(bridge, ends, wanted, keys[1], progress, strict=False)

    def check(n: int) -> Calibration:
        free = partial(free_states, bridge, grid, n, key=keys[0])
        return calibrate(free, bridged, wanted, steps, duration, neighbours, centres)

    return until_conclusive(check, centres.shape[1:]) if n is None else check(n)


def centres_of(bridge: Bridge, grid: Shape, wanted: np.ndarray) -> np.ndarray:
    """The noise-free path after the `wanted` steps, and at the end."""
    inner = bridge.law.steps // bridge.steps
    return bridge.on(grid).centre(np.append(wanted, bridge.steps) * inner)


def from_sampler(sampler: Sampler, ends: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A user's bridges to `ends`, as `(n, times, *grid, d)`."""
    states = np.empty((len(ends), len(times), *ends.shape[1:]))
    for index, time in enumerate(times):
        if (own := np.asarray(sampler(ends.copy(), float(time)))).shape != ends.shape:
            raise InputError(f"the sampler must return {ends.shape}, not {own.shape}")
        states[:, index] = own
    return states
