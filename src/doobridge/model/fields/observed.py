"""Paths to a noisy or partial observation of a field or a flow.

Guided paths are whole where they take the user's time steps. For a linear process and a flow they
take few, and the reversed bridge leads to each of their ends.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from doobridge.guides.reverse.bridge import Bridge
from doobridge.inference.noisy_ends.sampling import Draws, conditioned
from doobridge.inference.observation import Observation
from doobridge.model.fields.itinerary import Itinerary
from doobridge.model.fields.routing import Router
from doobridge.processes import Paths
from doobridge.processes.paths import block_size
from doobridge.results.diagnostics import Diagnostics

# Ends are routed many at a time, so that one straggler does not set off a training.
_VALUES_ROUTED_TOGETHER = 2**23


def observed_paths(
    router: Router,
    observation: Observation,
    n: int,
    wanted: np.ndarray,
    seed: int,
    progress: bool,
    memory: float = np.inf,
) -> Iterator[Paths]:
    """`n` paths, in blocks of at most `memory` bytes."""
    typical, first = router.fitted[0], 0
    times = typical.spec.problem.times(wanted)
    trained: list[Bridge] = []
    for draws in _merged(conditioned(typical, observation, n, wanted, seed, progress)):
        if draws.are_whole:
            size = block_size(memory, len(wanted) * observation.values.nbytes)
            for offset in range(0, len(draws.values), size):
                values = draws.values[offset : offset + size, :-1].copy()
                yield Paths(times, values, diagnostics=draws.diagnostics)
            continue
        ends = draws.values[:, -1]
        itinerary = Itinerary.to_each(router.bridges_to(ends, trained), ends, first)
        first += len(ends)
        for paths in itinerary.stream(wanted, seed, memory, progress):
            yield replace(paths, diagnostics=_both(draws.diagnostics, paths.diagnostics))


def _merged(groups: Iterable[Draws]) -> Iterator[Draws]:
    waiting: list[np.ndarray] = []
    for draws in groups:
        waiting.append(draws.values)
        if draws.are_whole or len(waiting) * waiting[0].size >= _VALUES_ROUTED_TOGETHER:
            yield draws._replace(values=np.concatenate(waiting))
            waiting = []
    if waiting:
        yield draws._replace(values=np.concatenate(waiting))


def _both(ends: Diagnostics, bridges: Diagnostics | None) -> Diagnostics:
    bridges = bridges or Diagnostics("reversed bridge")
    method = f"ends by {ends.method}; {bridges.method}"
    return Diagnostics(method, {**ends.evidence, **bridges.evidence})
