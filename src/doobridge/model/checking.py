"""Calibration of a learned bridge against the chain that it reverses."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from doobridge.bridge import Bridge
from doobridge.bridge.sampling import bridge_states, free_states
from doobridge.domains import Shape
from doobridge.errors import InputError
from doobridge.inference.calibration import Calibration, calibrate
from doobridge.processes.randomness import Stream, random_key

Sampler = Callable[[np.ndarray, float], Any]


def checked(
    bridge: Bridge,
    grid: Shape,
    n: int,
    wanted: np.ndarray,
    seed: int,
    sampler: Sampler | None,
    progress: bool,
) -> Calibration:
    steps, duration = bridge.steps, bridge.law.duration
    free = partial(free_states, bridge, grid, n, key=random_key(seed, Stream.CHECK, 0))

    def bridged(ends: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        if sampler is not None:
            return from_sampler(sampler, ends, wanted * duration / steps)
        return bridge_states(bridge, ends, wanted, random_key(seed, Stream.CHECK, 1), progress)

    centres = bridge.on(grid).centre(np.append(wanted, steps) * (bridge.law.steps // steps))
    neighbours = bridge.domain.neighbours(grid)
    return calibrate(free, bridged, wanted, steps, duration, neighbours, centres)


def from_sampler(sampler: Sampler, ends: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A user's bridges to `ends`, as `(n, times, *grid, d)`."""
    states = np.empty((len(ends), len(times), *ends.shape[1:]))
    for index, time in enumerate(times):
        if (own := np.asarray(sampler(ends.copy(), float(time)))).shape != ends.shape:
            raise InputError(f"the sampler must return {ends.shape}, not {own.shape}")
        states[:, index] = own
    return states
