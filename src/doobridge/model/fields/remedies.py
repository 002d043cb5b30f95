"""What to change before training again, when a bridge has failed its calibration.

Each takes the untrained bridge, and returns `None` where it does not apply.
"""

import math
from collections.abc import Callable

from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.modal import ModalScheme
from doobridge.processes.probe import is_pointwise

# The steps at which the reverse step's own error is about 1%.
_FINE_STEPS = 100
# In standard deviations: it hides the modes with under 2% of the variance.
_BLUR = 0.15
# Less than this much more training hardly changes the error.
_LONGER = 3


def _with_shorter_steps(blank: Bridge) -> Bridge | None:
    """A reverse step is Gaussian only if it is short."""
    factor = math.ceil(_FINE_STEPS / blank.law.steps)
    return blank.refined(factor) if factor > 1 else None


def _with_pointwise_operator(blank: Bridge) -> Bridge | None:
    """Under a pointwise drift and a few noises, the states lie close to a curved surface, and the
    exact reverse drift holds them there by a feedback of high gain. Each point's own needs none.
    """
    # A model has one kind of operator, so a far target's follows the typical one.
    if not _may_feed_faint_modes(blank) or blank.law.is_damped or blank.target is not None:
        return None
    is_possible = is_pointwise(blank.auxiliary.problem_on(blank.spec.training_grid))
    return blank.with_settings(pointwise=True) if is_possible else None


def _with_fainter_modes(blank: Bridge) -> Bridge | None:
    """A mode that the drift feeds strongly tells of the past of the others, so it must be seen."""
    scheme = blank.auxiliary.scheme
    if not (blank.law.is_damped and isinstance(scheme, ModalScheme)):
        return None
    return blank.changed(scheme=ModalScheme(scheme.driven / 10))


def _with_blur(blank: Bridge) -> Bridge | None:
    """A nonlinear drift moves faint modes that the noise hardly reaches. The exact reverse drift
    steers them with a feedback of high gain, and a learned one can overshoot. An operator trained
    on blurred states cannot see those modes, so it leaves them to the auxiliary bridge.
    On a double well with a mean field and three noises, that stops 4% of the paths from exploding.
    """
    is_possible = _may_feed_faint_modes(blank) and not blank.spec.settings.blur
    return blank.with_settings(blur=_BLUR) if is_possible else None


def _with_more_work(blank: Bridge) -> Bridge:
    name = "iterations" if blank.target is None else "far_iterations"
    return blank.with_settings(stops_early=False, **{name: _LONGER * blank.iterations}).refined(2)


def _may_feed_faint_modes(blank: Bridge) -> bool:
    spec = blank.spec
    return spec.problem.equation.has_drift and blank.start.size > 1 and not spec.settings.pointwise


REMEDIES: dict[str, Callable[[Bridge], Bridge | None]] = {
    "shorter steps": _with_shorter_steps,
    "a pointwise operator": _with_pointwise_operator,
    "fainter modes in view": _with_fainter_modes,
    "blur": _with_blur,
    "more iterations on half the step": _with_more_work,
}
