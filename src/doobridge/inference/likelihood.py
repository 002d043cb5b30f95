"""The log density of a target, with its sampling error and the time step's error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, final

import numpy as np

from doobridge.errors import InputError
from doobridge.guides.reverse.bridge import Bridge
from doobridge.inference.noisy_ends.linearisation import Conditioning, fit_guide
from doobridge.inference.noisy_ends.routes import with_other_routes
from doobridge.inference.observation import Observation
from doobridge.inference.weights import LEAST_EFFECTIVE, weighted_states
from doobridge.numerics.weights import effective_share, log_mean
from doobridge.processes.randomness import Stream, generator, random_key

# An extrapolation this small leaves far less than the 0.1 that matters in a log likelihood.
_STEP_ERROR = 0.03
# The noise that is assumed where there is no density and none is given, in deviations of the end.
# It is the first of these at which guided paths have a usable ESS.
_ASSUMED_NOISES, _USABLE = np.array([0.25, 0.5, 1, 2, 4]), 0.1
# Paths are added until so many are effective, which gives a standard error of about 0.1.
_EFFECTIVE, _MOST_PATHS = 100, 4096
# At most this many paths fit the guide.
_PATHS = 256


@final
@dataclass(frozen=True)
class Likelihood:
    """The result of `Model.log_likelihood`.

    value: the log density, in the caller's units, extrapolated to a time step of zero.
    standard_error: its Monte Carlo error.
    ess: the effective sample size, as a share of the paths.
    time_step_error: the size of that extrapolation, which is more than the error that it leaves.
    kind: whether this is the density of the end state, or of the end seen with Gaussian `noise`.
    """

    value: float
    standard_error: float
    ess: float
    time_step_error: float
    kind: Literal["transition density", "observation noise"]
    noise: float


def transition_density(bridge: Bridge, target: np.ndarray, n: int, seed: int) -> Likelihood:
    def log_weights(refinement: int) -> np.ndarray:
        key = random_key(seed, Stream.BRIDGES, 0, refinement)
        return weighted_states(bridge.refined(refinement), target, n, np.array([0]), key)[1]

    value = extrapolated(log_weights, (1, 4, 16), "Raise `n`, or give an observation `noise`")
    return Likelihood(*value, kind="transition density", noise=0.0)


def observation_density(
    bridge: Bridge, observation: Observation, n: int | None, seed: int
) -> Likelihood:
    """The mean weight of `n` guided paths or more; by default, until enough are effective."""
    random, std = generator(seed, Stream.POSTERIOR), np.sqrt(np.mean(bridge.law.std[-1] ** 2))
    for noise in [observation.noise] if observation.noise else std * _ASSUMED_NOISES:
        observation = replace(observation, noise=float(noise))
        proposal = fit_guide(Conditioning.of(bridge, observation, False, n or _PATHS), random)
        if proposal.ess >= _USABLE:
            break
    proposal = with_other_routes(proposal, seed, random)[0]

    advice = f"Raise `n`, raise `noise` from {observation.noise:.3g}, or observe fewer points"
    if proposal.spectrum.contradicts(1.0):
        level = observation.noise * proposal.spectrum.level(1.0, observation.seen)
        advice = (
            f"The target is rougher than the process and a `noise` of {observation.noise:.3g} "
            f"explain: a noise of {level:.2g} would fit"
        )

    def log_weights(refinement: int) -> np.ndarray:
        nonlocal proposal
        if refinement > 1:
            finer, ensemble = proposal.halved_ensemble(random)
            had_others = bool(proposal.others)
            proposal = fit_guide(finer, random, ensemble, proposal, rounds=1)
            proposal = with_other_routes(proposal, seed, random)[0] if had_others else proposal
        logs = np.zeros(0)
        runs = proposal.runs(proposal.corrections[0], seed, refinement)
        for count, particles in enumerate(runs, 1):
            logs = np.append(logs, particles.log_weights_of_families())
            is_enough = effective_share(logs) * len(logs) >= _EFFECTIVE
            # Runs come in pairs, and the second is not wasted.
            if count % 2 == 0 and len(logs) >= (n or (0 if is_enough else _MOST_PATHS)):
                break
        return logs

    refinements = (1,) if bridge.process.is_linear else (1, 2, 4, 8)
    value = extrapolated(log_weights, refinements, advice)
    return Likelihood(*value, kind="observation noise", noise=observation.noise)


def extrapolated(
    log_weights: Callable[[int], np.ndarray], refinements: tuple[int, ...], advice: str
) -> tuple[float, float, float, float]:
    """Richardson's extrapolation of an error that is linear in the time step."""

    def level(refinement: int) -> tuple[float, float, float]:
        logs = log_weights(refinement)
        ess = effective_share(logs)
        if not ess * len(logs) >= min(LEAST_EFFECTIVE, len(logs) / 2):
            raise InputError(
                f"the weights leave only {ess * len(logs):.1f} effective paths of {len(logs)}, too "
                f"few to estimate the likelihood. {advice}"
            )
        return *log_mean(logs), ess

    coarse, coarse_variance, ess = level(refinements[0])
    if len(refinements) == 1:
        return float(coarse), float(np.sqrt(coarse_variance)), ess, 0.0
    gain = 1 / (refinements[1] / refinements[0] - 1)
    for refinement in refinements[1:]:
        fine, fine_variance, ess = level(refinement)
        step = gain * (fine - coarse)
        error = np.sqrt((1 + gain) ** 2 * fine_variance + gain**2 * coarse_variance)
        if abs(step) < _STEP_ERROR + error:
            break
        coarse, coarse_variance = fine, fine_variance
    return float(fine + step), float(error), ess, float(abs(step))
