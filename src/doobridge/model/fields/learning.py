"""From an untrained bridge to a learned one, for typical targets or for a far one.

All that can refuse a problem comes before any training. A low loss does not mean right bridges, so
each operator is calibrated, and trained again with a remedy if it fails.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from jaxtyping import Float

from doobridge.domains import Grid, Shape
from doobridge.errors import DivergenceError
from doobridge.guides.reverse import pilot
from doobridge.guides.reverse.auxiliary import AuxiliaryBridge
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.coverage import PATHS, Coverage
from doobridge.guides.reverse.sampling import free_ends, rehearse
from doobridge.inference.support import check_reached, check_support
from doobridge.model.fields.calibrating import Trial, calibrated, is_refused, is_rough
from doobridge.model.fields.remedies import REMEDIES
from doobridge.model.fields.untrained import from_one_start
from doobridge.processes.controlled import Controlled
from doobridge.processes.probe import is_linear
from doobridge.processes.randomness import Stream, generator, random_key
from doobridge.runtime.devices import workers
from doobridge.training.least_energy import least_energy_control
from doobridge.training.reverse import train

# The members of a population whose free ends are pooled for its coverage.
_COVERED_STARTS = 8
# On a grid of a hundred points or more, any larger number of paths takes the same program.
_USUAL_PATHS = 128

# An untrained bridge to a far target, and the momentum of its control.
_Far = tuple[Bridge, Float[np.ndarray, "steps *grid d"]]


def learn(
    blank: Bridge, target: np.ndarray | None, progress: bool, checkpoints: Path | None = None
) -> list[Bridge]:
    """The bridge to typical targets, and one to `target` if that lies beyond them."""
    spec, linear = blank.spec, _is_linear(blank)
    # A population's programs depend on its members, and a short training hides nothing.
    rehearses = not (linear or spec.starts is not None or is_rough(spec.problem, spec.settings))
    with workers(1) as background:
        if rehearses:
            background.submit(_rehearse, blank, None)
        typical = blank if linear else _with_coverage(blank)
        if target is not None:
            check_support(typical, target[None])
        far = _controlled_if_far(typical, target)
        if rehearses and far is not None:
            background.submit(_rehearse, far[0], None)
        elif rehearses and target is not None:
            background.submit(_rehearse, blank, target.shape[:-1])
        typical = _trained(typical, None, linear, progress, checkpoints)
    if typical.operator is not None and linear:
        # Coupled components: the auxiliary bridge alone would have served every target.
        far = _controlled_if_far(typical := _with_coverage(typical), target)
    if far is None:
        return [typical]
    return [typical, _with_coverage(_trained(*far, linear, progress, checkpoints))]


def learn_far(typical: Bridge, target: np.ndarray, progress: bool) -> Bridge:
    """Train around the path of least energy to a target that `typical` does not cover."""
    if typical.spec.starts is not None:
        typical = from_one_start(typical.spec, typical.start)
    return _with_coverage(_trained(*_controlled(typical, target), False, progress, None))


def controlled_on(bridge: Bridge, grid: Shape) -> Bridge:
    """`bridge`, with a control for that grid if it has other noises than the training grid."""
    process, domain = bridge.process, bridge.spec.problem.domain
    if not isinstance(process, Controlled) or bridge.target is None:
        return bridge
    if process.control_on(Grid.of(domain, grid), bridge.start.shape[-1]) is not None:
        return bridge
    target = domain.interpolate(bridge.target, grid)
    control = least_energy_control(bridge, process.free, process.driver, target).control
    return bridge.changed(process=replace(process, controls=(*process.controls, control)))


def with_evidence(fitted: list[Bridge]) -> list[Bridge]:
    """The bridges of a model whose file is too old to hold their evidence, with it."""
    typical, *far = fitted
    momenta = [_controlled(typical, own.target)[1] for own in far if own.target is not None]
    trials = [calibrated(typical, _is_linear(typical))]
    trials += [calibrated(b, False, _by_step(b, m)) for b, m in zip(far, momenta, strict=True)]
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
        return calibrated(
            bridge.spec.geometry.finished(bridge) if own is None else bridge, linear, own
        )

    best, remedies = tried(blank), []
    for name, remedy in REMEDIES.items():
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


def _rehearse(blank: Bridge, grid: Shape | None) -> None:
    """Compile the calibration's programs, or a sample's on that `grid`, while training runs."""
    spec = blank.spec
    operator_input = blank.auxiliary.operator_input(spec.training_grid)
    operator = operator_input.new_operator(spec.settings.width, np.random.default_rng(0))
    bridge = replace(blank, operator=operator)
    bridge = spec.geometry.with_blank_correction(bridge) if blank.target is None else bridge
    rehearse(
        bridge,
        grid or spec.training_grid,
        _USUAL_PATHS if grid else spec.geometry.calibration_paths(),
    )


def _with_coverage(bridge: Bridge) -> Bridge:
    """From the ends of fresh free paths, unless it is never to be trained for a far target."""
    spec, members, ends = bridge.spec, [bridge], []
    if not (spec.settings.far_targets and bridge.has_to_learn):
        return bridge
    if spec.starts is not None:
        starts = generator(spec.seed, Stream.SURVEY).permutation(spec.starts)[:_COVERED_STARTS]
        members = [replace(bridge, start=start) for start in starts]
    for index, member in enumerate(members):
        key = random_key(spec.seed, Stream.SURVEY, 3, index)
        states = free_ends(member, PATHS // len(members), key)
        ends.append(member.on(spec.training_grid).final_deviation(states))
    return replace(bridge, coverage=Coverage.of(np.concatenate(ends), spec.geometry.gains))


def _controlled_if_far(typical: Bridge, target: np.ndarray | None) -> _Far | None:
    is_near = target is None or typical.covers(target[None])[0]
    return None if target is None or is_near else _controlled(typical, target)


def _controlled(typical: Bridge, target: np.ndarray) -> _Far:
    """The bridge of the controlled process for which `target` is typical."""
    spec, free = typical.spec, typical.process
    problem, end = typical.auxiliary.problem_on(spec.training_grid), typical.coarse(target[None])[0]
    driver = free.on_fixed_basis(problem.start, end, typical.law.std[-1])
    control, momentum = least_energy_control(typical, free, driver, end)
    process = Controlled(free, driver, (control,), problem.duration)
    measured = pilot.measure(replace(problem, process=process))
    bridge = Bridge.untrained(AuxiliaryBridge(spec, process, *measured, target))
    check_reached(bridge, typical, target)
    return bridge, momentum


def _by_step(bridge: Bridge, momentum: np.ndarray) -> np.ndarray:
    rows = (np.arange(bridge.law.steps) + 0.5) * len(momentum) / bridge.law.steps
    return momentum[rows.astype(int)]


def _is_linear(bridge: Bridge) -> bool:
    return is_linear(bridge.auxiliary.problem_on(bridge.spec.training_grid), bridge.law.std[-1])
