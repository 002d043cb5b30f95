"""From an untrained bridge to a learned one, for typical targets or for a far one.

All that can refuse a problem comes before any training.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from doobridge.bridge import pilot
from doobridge.bridge.balance import balance
from doobridge.bridge.control import steer
from doobridge.bridge.learned import Bridge
from doobridge.bridge.support import check_reached, check_support
from doobridge.bridge.survey import surveyed
from doobridge.bridge.training import train
from doobridge.bridge.untrained import from_one_start
from doobridge.domains import Grid
from doobridge.model.stability import stably_trained
from doobridge.processes.probe import is_linear

_Steered = tuple[Bridge, np.ndarray]


def learn(
    blank: Bridge, target: np.ndarray | None, progress: bool, checkpoints: Path | None = None
) -> list[Bridge]:
    """The bridge to typical targets, and one to `target` if that lies beyond them."""
    linear = _is_linear(blank)
    typical = blank if linear else surveyed(blank)
    if target is not None:
        check_support(typical, target[None])
    far = _steered_if_far(typical, target)

    typical = stably_trained(typical, progress, checkpoints)
    if typical.operator is not None and linear:
        # Coupled components: the known part alone would have served every target.
        far = _steered_if_far(typical := surveyed(typical), target)
    if typical.operator is not None and typical.settings.known_part:
        typical = replace(typical, balance=balance(typical))
    return [typical] if far is None else [typical, _trained_far(*far, progress, checkpoints)]


def learn_far(typical: Bridge, target: np.ndarray, progress: bool) -> Bridge:
    """Train around the path of least energy to a target that `typical` does not cover."""
    if typical.central is not None:
        typical = from_one_start(typical, typical.start)
    return _trained_far(*_steered(typical, target), progress, None)


def _steered_if_far(typical: Bridge, target: np.ndarray | None) -> _Steered | None:
    return None if target is None or typical.covers(target[None])[0] else _steered(typical, target)


def _steered(typical: Bridge, target: np.ndarray) -> _Steered:
    """The untrained bridge for which `target` is typical, and the momentum at each step."""
    process, grid = typical.process, Grid.of(typical.domain, typical.training_grid)
    start, end = typical.on(grid.shape).start, typical.coarse(target[None])[0]
    driver = process.on_fixed_basis(start, end, typical.law.spread[-1])
    steered, momentum = steer(process, driver, start, end, grid, typical.law)
    law = pilot.measure(steered, start, grid, typical.law.duration, typical.steps)
    bridge = typical.variant(
        process=steered, law=law, target=target, operator=None, balance=None, coverage=None
    )
    check_reached(bridge, typical, target)
    rows = (np.arange(law.steps) + 0.5) * len(momentum) / law.steps
    return bridge, momentum[rows.astype(int)]


def _trained_far(
    bridge: Bridge, momentum: np.ndarray, progress: bool, checkpoints: Path | None
) -> Bridge:
    return surveyed(replace(bridge, operator=train(bridge, momentum, progress, checkpoints)))


def _is_linear(bridge: Bridge) -> bool:
    law, grid = bridge.law, Grid.of(bridge.domain, bridge.training_grid)
    if bridge.process.smoothness_in_space() is not None:
        return bridge.start.size == bridge.start.shape[-1]
    return is_linear(
        bridge.process, bridge.on(grid.shape).start, grid, law.duration, law.spread[-1]
    )
