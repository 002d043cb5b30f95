"""Which learned bridge serves a target; a new one is trained where none does."""

import numpy as np

from doobridge.bridge.learned import Bridge
from doobridge.bridge.population import most_central
from doobridge.bridge.support import check_support
from doobridge.bridge.untrained import from_one_start
from doobridge.model.learning import learn, learn_far, refuse_if_wrong, with_evidence


class Router:
    """`fitted` is the bridge to typical targets, and any to a far one. Their laws never change."""

    def __init__(self, fitted: list[Bridge]) -> None:
        self.fitted = fitted
        # Training again would give this same bridge, so keeping it changes no result.
        self._latest: Bridge | None = None

    def vouched(self) -> list[Bridge]:
        """`fitted`, with the evidence that an older model file lacks."""
        if self.fitted[0].evidence is None:
            self.fitted = with_evidence(self.fitted)
        return self.fitted

    def bridges_to(self, targets: np.ndarray, trained: list[Bridge] | None = None) -> list[Bridge]:
        """`trained` has those that earlier targets of the same call needed, and gains any more."""
        check_support(self.fitted[0], targets)
        trained = [] if trained is None else trained
        bridges, index = self.vouched() + trained, np.full(len(targets), -1)
        for number, bridge in enumerate(bridges):
            waiting = np.flatnonzero(index < 0)
            own = bridge.target is not None and [_is_for(bridge, end) for end in targets[waiting]]
            index[waiting[bridge.covers(targets[waiting]) | own]] = number
            if not (waiting := np.flatnonzero(index < 0)).size:
                break
            if bridge is bridges[-1]:
                trained.append(self._learn(most_central(targets[waiting])))
                bridges.append(trained[-1])
        for number in np.unique(index):
            refuse_if_wrong(bridges[number], "An earlier release made this model: fit it again")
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
    return learn(from_one_start(many, start), None, progress=True)[0]


def _is_for(bridge: Bridge, target: np.ndarray) -> bool:
    return bridge.target is not None and np.array_equal(bridge.target, target)
