"""Simulate fresh paths, to record where they end."""

from dataclasses import replace

import numpy as np

from doobridge.bridge.coverage import PATHS, Coverage
from doobridge.bridge.learned import Bridge
from doobridge.bridge.sampling import free_states
from doobridge.processes.randomness import Stream, generator, random_key

_SURVEYED_STARTS = 8


def surveyed(bridge: Bridge) -> Bridge:
    """With its coverage, unless it is never to be trained for a far target."""
    if not (bridge.settings.far_targets and bridge.has_to_learn):
        return bridge
    members, grid, ends = [bridge], bridge.training_grid, []
    if bridge.starts is not None:
        starts = generator(bridge.seed, Stream.SURVEY).permutation(bridge.starts)
        members = [*map(bridge.from_start, starts[:_SURVEYED_STARTS])]
    for index, member in enumerate(members):
        key, last = random_key(bridge.seed, Stream.SURVEY, 3, index), np.array([bridge.steps])
        states = free_states(member, grid, PATHS // len(members), last, key)
        ends.append(member.on(grid).final_deviation(states[:, 0]))
    is_flow = bridge.process.smoothness_in_space() is not None
    return replace(bridge, coverage=Coverage.of(np.concatenate(ends), is_flow))
