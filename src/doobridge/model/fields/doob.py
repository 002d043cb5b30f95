"""Make `a ∇log h` for a field or a flow: choose the filter, and train its correction."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.guides.forward.doob import DoobDrift, GuideFilter, evaluate
from doobridge.guides.forward.solver import Solver
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.modal import ModalScheme
from doobridge.guides.reverse.population import most_central
from doobridge.inference.noisy_ends.linearisation import Conditioning, fit_guide
from doobridge.inference.noisy_ends.sampling import conditioned
from doobridge.inference.observation import Observation
from doobridge.model.fields.routing import Router
from doobridge.processes.randomness import Stream, generator
from doobridge.training.forward import learn_correction

# Draws of a noisy end, more than training has groups of pairs to use.
_ENDS = 1024


def doob_drift(
    router: Router, observation: Observation, progress: bool
) -> Callable[[Any, Any], Array]:
    typical, target = router.fitted[0], observation.values
    # The modal filter needs the stiff part of the drift as a damping.
    is_modal = observation.is_exact and isinstance(typical.auxiliary.scheme, ModalScheme)
    ends = target[None] if observation.is_exact else _ends(typical, observation, progress)
    (bridge,) = router.bridges_to(most_central(ends)[None]) if typical.has_to_learn else [typical]
    filter = None if is_modal else _filter(typical, observation, bridge.law.steps)
    drift = DoobDrift.of(bridge, ends, filter)
    if bridge.has_to_learn and (bridge.operator is not None or not is_modal):
        # The modal filter serves every grid, so its correction is learned on the training grid.
        ends = bridge.coarse(ends, smoothed=True) if is_modal else ends
        operator = learn_correction(DoobDrift.of(bridge, ends, filter), bridge, ends, progress)
        drift = replace(drift, operator=operator)
    start = bridge.on(target.shape[:-1]).start

    def at(t: Any, x: Any) -> Array:
        # Take the start off first, while `x` may still be a float64 array far from the origin.
        return evaluate(drift, t, jnp.asarray(x - start, jnp.float32))

    return at


def _ends(bridge: Bridge, observation: Observation, progress: bool) -> np.ndarray:
    """Draws of the end to train on, or the bare data if there is no training."""
    if not bridge.has_to_learn:
        return observation.values[None]
    groups = conditioned(bridge, observation, _ENDS, np.zeros(0), bridge.spec.seed, progress)
    return np.concatenate([draws.values[:, -1] for draws in groups])


def _filter(bridge: Bridge, observation: Observation, steps: int) -> GuideFilter:
    problem = Conditioning.of(bridge, observation, True, _ENDS)
    if bridge.process.is_linear:
        # One step would give its end, but the drift is wanted at every time.
        solver = Solver(bridge, observation.values.shape, np.ones(bridge.law.steps))
        problem = replace(problem, solver=solver)
    proposal = fit_guide(problem, generator(bridge.spec.seed, Stream.POSTERIOR))
    return GuideFilter.of(problem.solver, proposal.guide, steps)
