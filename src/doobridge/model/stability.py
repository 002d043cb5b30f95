"""Training that is tried out, because a low loss does not mean stable bridges.

A nonlinear drift moves faint modes that the noise hardly reaches. The exact reverse drift steers
them with a feedback of high gain, and a learned one can overshoot. An operator trained on blurred
states cannot see those modes, so it leaves them to the known part.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from doobridge.bridge.learned import Bridge
from doobridge.bridge.sampling import bridge_states, free_states
from doobridge.bridge.training import train
from doobridge.errors import DivergenceError
from doobridge.numerics import ratio
from doobridge.processes.randomness import Stream, random_key

_PATHS, _BLUR = 2048, 0.15
# Errors of the variance at half time, beyond sampling error: to train again, and to give up.
_DOUBTFUL, _GROSS = 0.03, 0.12
# Whoever trains for less than this has asked for a rough model.
_LEAST_ITERATIONS = 1000


def stably_trained(bridge: Bridge, progress: bool, checkpoints: Path | None) -> Bridge:
    settings, trained = (
        bridge.settings,
        replace(bridge, operator=train(bridge, None, progress, checkpoints)),
    )
    is_rough = (
        settings.plain_steps or (settings.iterations or 0) < _LEAST_ITERATIONS or bridge.steps < 2
    )
    # A flow's operator is smoothed in space, and a single value has no faint modes.
    is_stable = bridge.process.smoothness_in_space() is not None or bridge.start.size == 1
    if trained.operator is None or is_rough or is_stable:
        return trained
    error = _variance_error(trained)
    if error > _DOUBTFUL and not settings.blur:
        blurred = replace(bridge, settings=replace(settings, blur=_BLUR))
        blurred = replace(blurred, operator=train(blurred, None, progress, checkpoints))
        if (blurred_error := _variance_error(blurred)) < error:
            trained, error = blurred, blurred_error
    # A path that explodes is an error when it is sampled, and most targets may have none.
    if _GROSS < error < np.inf:
        raise DivergenceError(
            "the learned bridges have a variance far from that of unconditioned paths. This "
            "happens where the drift moves the state in ways that the noise cannot: give the noise "
            "those modes too, or shorten `duration`"
        )
    return trained


def _variance_error(bridge: Bridge) -> float:
    """The relative error of bridges to typical ends, less three standard errors."""
    wanted = np.array([bridge.steps // 2, bridge.steps])
    keys = [random_key(bridge.seed, Stream.SURVEY, index) for index in (1, 2)]
    free = free_states(bridge, bridge.training_grid, _PATHS, wanted, keys[0])
    try:
        both = np.stack([free[:, 0], bridge_states(bridge, free[:, 1], wanted[:1], keys[1])[:, 0]])
    except DivergenceError:
        return np.inf
    scores = ratio(both - both[0].mean(axis=0), both[0].std(axis=0))
    truth, ours = np.mean(scores.reshape(2, _PATHS, -1) ** 2, axis=2)
    # A few wild bridges must not widen their own tolerance.
    scatter = min(np.std(ours - truth), np.sqrt(2) * np.std(truth))
    return float(abs(np.mean(ours - truth)) - 3 * scatter / np.sqrt(_PATHS))
