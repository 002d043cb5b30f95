"""From an untrained bridge to a learned one, for typical targets or for a far one.

All that can refuse a problem comes before any training. A low loss does not mean right bridges, so
each operator is calibrated, and trained again with a remedy if it fails.
"""

import math
from collections.abc import Callable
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
from doobridge.errors import DivergenceError
from doobridge.model.vouching import Trial, is_refused, vouched
from doobridge.processes.probe import is_linear, is_pointwise

_FINE_STEPS, _BLUR, _LONGER = 100, 0.15, 3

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

    typical = _trained(typical, None, linear, progress, checkpoints)
    if typical.operator is not None and linear:
        # Coupled components: the known part alone would have served every target.
        far = _steered_if_far(typical := surveyed(typical), target)
    if far is None:
        return [typical]
    return [typical, surveyed(_trained(*far, linear, progress, checkpoints))]


def learn_far(typical: Bridge, target: np.ndarray, progress: bool) -> Bridge:
    """Train around the path of least energy to a target that `typical` does not cover."""
    if typical.central is not None:
        typical = from_one_start(typical, typical.start)
    return surveyed(_trained(*_steered(typical, target), False, progress, None))


def with_evidence(fitted: list[Bridge]) -> list[Bridge]:
    """The bridges of a model whose file is too old to hold their evidence, with it."""
    typical, *far = fitted
    momenta = [_steered(typical, own.target)[1] for own in far if own.target is not None]
    trials = [vouched(typical, _is_linear(typical))]
    trials += [vouched(b, False, _by_step(b, m)) for b, m in zip(far, momenta, strict=True)]
    return [trial.bridge for trial in trials]


def refuse_if_wrong(bridge: Bridge, advice: str) -> None:
    if is_refused(bridge) and bridge.evidence is not None:
        which = "bridges" if bridge.target is None else "bridges to this far target"
        raise DivergenceError(
            f"the learned {which} fail their calibration: {bridge.evidence.figures['worst']}. "
            f"{advice}"
        )


def _trained(
    blank: Bridge,
    momentum: np.ndarray | None,
    linear: bool,
    progress: bool,
    checkpoints: Path | None,
) -> Bridge:
    def tried(bridge: Bridge) -> Trial:
        own = None if momentum is None else _by_step(bridge, momentum)
        bridge = replace(bridge, operator=train(bridge, own, progress, checkpoints))
        return vouched(bridge if momentum is not None else _balanced(bridge), linear, own)

    best, remedies = tried(blank), []
    for name, remedy in _REMEDIES.items():
        if not is_refused(best.bridge) or (changed := remedy(blank)) is None:
            continue
        remedies.append(name)
        try:
            trial = tried(changed)
        except DivergenceError:
            continue
        if not is_refused(trial.bridge) or trial.error <= best.error:
            best, blank = trial, changed
    refuse_if_wrong(
        best.bridge,
        f"Training again with {', and with '.join(remedies)}, did not mend that. It happens where "
        "the drift is steep or moves the state in ways that the noise cannot, or where the noise "
        "distorts the state too much: shorten `duration`, or change the noise",
    )
    return best.bridge


def _with_shorter_steps(blank: Bridge) -> Bridge | None:
    """A reverse step is Gaussian only if it is short."""
    factor = math.ceil(_FINE_STEPS / blank.law.steps)
    return blank.refined(factor) if factor > 1 else None


def _with_pointwise_operator(blank: Bridge) -> Bridge | None:
    """Under a pointwise drift and a few noises, the states lie close to a curved surface, and the
    exact reverse drift holds them there by a feedback of high gain. Each point's own needs none.
    """
    process, grid = blank.process, Grid.of(blank.domain, blank.training_grid)
    # A model has one kind of operator, so a far target's follows the typical one.
    if blank.law.damped or blank.target is not None or blank.settings.pointwise:
        return None
    if process.smoothness_in_space() is not None or math.prod(grid.shape) == 1:
        return None
    if not is_pointwise(process, blank.on(grid.shape).start, grid, blank.law.duration):
        return None
    return blank.variant(settings=replace(blank.settings, pointwise=True))


def _with_blur(blank: Bridge) -> Bridge | None:
    """A nonlinear drift moves faint modes that the noise hardly reaches. The exact reverse drift
    steers them with a feedback of high gain, and a learned one can overshoot. An operator trained
    on blurred states cannot see those modes, so it leaves them to the known part.
    """
    # A flow's operator is smoothed in space, and a single value has no faint modes.
    is_stable = blank.process.smoothness_in_space() is not None or blank.start.size == 1
    if is_stable or blank.settings.blur or blank.settings.pointwise:
        return None
    return replace(blank, settings=replace(blank.settings, blur=_BLUR))


def _with_more_work(blank: Bridge) -> Bridge:
    name = "iterations" if blank.target is None else "far_iterations"
    more = {name: _LONGER * getattr(blank.settings, name)}
    return replace(blank, settings=replace(blank.settings, **more)).refined(2)


_REMEDIES: dict[str, Callable[[Bridge], Bridge | None]] = {
    "shorter steps": _with_shorter_steps,
    "a pointwise operator": _with_pointwise_operator,
    "blur": _with_blur,
    "more iterations on half the step": _with_more_work,
}


def _balanced(bridge: Bridge) -> Bridge:
    is_flow = bridge.process.smoothness_in_space() is not None
    if not is_flow or bridge.operator is None or not bridge.settings.known_part:
        return bridge
    # With a correction of zero, these bridges and the calibration's share one compiled program.
    points = math.prod(bridge.training_grid)
    zeros = np.zeros((bridge.law.steps, points, points), np.float32)
    return replace(bridge, balance=balance(replace(bridge, balance=zeros, steps=bridge.law.steps)))


def _steered_if_far(typical: Bridge, target: np.ndarray | None) -> _Steered | None:
    return None if target is None or typical.covers(target[None])[0] else _steered(typical, target)


def _steered(typical: Bridge, target: np.ndarray) -> _Steered:
    """The untrained bridge for which `target` is typical, and the momentum along its way."""
    process, grid = typical.process, Grid.of(typical.domain, typical.training_grid)
    start, end = typical.on(grid.shape).start, typical.coarse(target[None])[0]
    driver = process.on_fixed_basis(start, end, typical.law.spread[-1])
    steered, momentum = steer(process, driver, start, end, grid, typical.law)
    law = pilot.measure(steered, start, grid, typical.law.duration, typical.steps)
    unlearned = dict.fromkeys(("operator", "balance", "coverage", "evidence"))
    bridge = typical.variant(process=steered, law=law, target=target, **unlearned)
    check_reached(bridge, typical, target)
    return bridge, momentum


def _by_step(bridge: Bridge, momentum: np.ndarray) -> np.ndarray:
    rows = (np.arange(bridge.law.steps) + 0.5) * len(momentum) / bridge.law.steps
    return momentum[rows.astype(int)]


def _is_linear(bridge: Bridge) -> bool:
    law, grid = bridge.law, Grid.of(bridge.domain, bridge.training_grid)
    if bridge.process.smoothness_in_space() is not None:
        return bridge.start.size == bridge.start.shape[-1]
    return is_linear(
        bridge.process, bridge.on(grid.shape).start, grid, law.duration, law.spread[-1]
    )
