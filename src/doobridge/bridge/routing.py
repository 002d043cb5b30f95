"""Which learned bridge serves a target; a new one is trained where none does."""

import numpy as np

from doobridge.bridge.learned import Bridge
from doobridge.bridge.learning import learn_alone, learn_far
from doobridge.bridge.population import most_central
from doobridge.bridge.sampling import bridge_states
from doobridge.processes.randomness import Stream, random_key


class Router:
    """`fitted` never changes: the bridge to typical targets, and any to a far one."""

    def __init__(self, fitted: list[Bridge]) -> None:
        self.fitted = fitted
        # Training again would give this same bridge, so keeping it changes no result.
        self._latest: Bridge | None = None

    def bridges_to(self, targets: np.ndarray) -> list[Bridge]:
        bridges, index = list(self.fitted), np.full(len(targets), -1)
        for number, bridge in enumerate(bridges):
            waiting = np.flatnonzero(index < 0)
            own = bridge.target is not None and [_is_for(bridge, end) for end in targets[waiting]]
            index[waiting[bridge.covers(targets[waiting]) | own]] = number
            if not (waiting := np.flatnonzero(index < 0)).size:
                break
            if bridge is bridges[-1]:
                bridges.append(self._learn(most_central(targets[waiting])))
        return [bridges[number] for number in index]

    def _learn(self, target: np.ndarray) -> Bridge:
        if self._latest is None or not _is_for(self._latest, target):
            # Always shown: the caller asked for a sample, and is about to wait for training.
            self._latest = learn_far(self.fitted[0], target, progress=True)
        return self._latest


def bridge_from(many: Bridge, start: np.ndarray) -> Bridge:
    """The bridge of a population from one start, or a new one if the start is unlike the others."""
    is_exact = many.operator is None and many.coverage is None
    if is_exact or (many.population is not None and many.population.covers(many.shift(start))):
        return many.from_start(start)
    return learn_alone(many, start, progress=True)


def routed_states(
    bridges: list[Bridge], targets: np.ndarray, wanted: np.ndarray, seed: int, progress: bool
) -> np.ndarray:
    """A path to each target, by its own bridge."""
    parts, order = [], []
    for number, bridge in enumerate(dict.fromkeys(bridges)):
        mine = np.flatnonzero([other is bridge for other in bridges])
        key = random_key(seed, Stream.BRIDGES, number)
        if len(mine) == len(targets):
            return bridge_states(bridge, targets, wanted, key, progress)
        parts.append(bridge_states(bridge, targets[mine], wanted, key, progress))
        order.append(mine)
    return np.concatenate(parts)[np.argsort(np.concatenate(order))]


def _is_for(bridge: Bridge, target: np.ndarray) -> bool:
    return bridge.target is not None and np.array_equal(bridge.target, target)
