"""Which learned bridge serves a target; a new one is trained where none does."""

from dataclasses import replace
from functools import lru_cache
from typing import final

import numpy as np
from jaxtyping import Bool, Float

from doobridge.domains import Shape
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.population import most_central
from doobridge.inference.support import check_support
from doobridge.model.fields.learning import (
    controlled_on,
    learn,
    learn_far,
    refuse_if_wrong,
    with_evidence,
)
from doobridge.model.fields.untrained import from_one_start

# The pairs of a bridge and a grid that are kept ready.
_KEPT = 8


@final
class Router:
    """`fitted` is the bridge to typical targets, and any to a far one. Their laws never change."""

    def __init__(self, fitted: list[Bridge]) -> None:
        self.fitted = fitted
        # Making them again would give the same bridges, so keeping them changes no result.
        self._latest: Bridge | None = None
        self._on = lru_cache(_KEPT)(controlled_on)

    def calibrated(self) -> list[Bridge]:
        """`fitted`, with the evidence that an older model file lacks."""
        if self.fitted[0].evidence is None:
            self.fitted = with_evidence(self.fitted)
        return self.fitted

    def on(self, grid: Shape) -> list[Bridge]:
        """`fitted`, ready for that grid."""
        return [self._on(bridge, grid) for bridge in self.fitted]

    def bridges_to(
        self, targets: Float[np.ndarray, "n *grid d"], trained: list[Bridge] | None = None
    ) -> list[Bridge]:
        """For each target, the first bridge that covers it. Where none does, one is trained.

        `trained` has those that earlier targets of the same call needed, and gains any more.
        """
        check_support(self.fitted[0], targets)
        trained = [] if trained is None else trained
        known, chosen = iter(self.calibrated() + trained), np.empty(len(targets), object)
        waiting = np.arange(len(targets))
        while len(waiting):
            if (bridge := next(known, None)) is None:
                trained.append(bridge := self._learn(most_central(targets[waiting])))
            bridge = self._on(bridge, targets.shape[1:-1])
            is_served = bridge.covers(targets[waiting]) | _is_for(bridge, targets[waiting])
            if is_served.any():
                refuse_if_wrong(bridge, "An earlier release made this model: fit it again")
            chosen[waiting[is_served]], waiting = bridge, waiting[~is_served]
        return list(chosen)

    def _learn(self, target: np.ndarray) -> Bridge:
        if self._latest is None or not _is_for(self._latest, target[None])[0]:
            # Always shown: the caller asked for a sample, and is about to wait for training.
            self._latest = learn_far(self.fitted[0], target, progress=True)
        return self._latest


def bridge_from(many: Bridge, start: np.ndarray) -> Bridge:
    """The bridge of a population from one start, or a new one if the start is unlike the others."""
    spec, is_exact = many.spec, many.operator is None and many.coverage is None
    if is_exact or (spec.population is not None and spec.population.covers(spec.shift(start))):
        return replace(many, start=start)
    return learn(from_one_start(spec, start), None, progress=True)[0]


def _is_for(bridge: Bridge, targets: np.ndarray) -> Bool[np.ndarray, " n"]:
    """Whether each is the very target that the bridge was trained for."""
    if bridge.target is None or bridge.target.shape != targets.shape[1:]:
        return np.zeros(len(targets), bool)
    return (targets == bridge.target).reshape(len(targets), -1).all(axis=1)
