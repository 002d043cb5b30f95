"""The true law of a flow on a tree, from its Gaussian approximation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.errors import DivergenceError
from doobridge.inference.histories import gaussian
from doobridge.inference.histories.chains import Run
from doobridge.inference.histories.guided_flow import CLOUD, GuidedFlow, covariance
from doobridge.inference.histories.hamiltonian import Sampler
from doobridge.inference.histories.modal import flow_factor
from doobridge.inference.histories.observations import Observations
from doobridge.inference.histories.parameters import Parameters, laplace_covariance
from doobridge.inference.histories.posterior import BRANCH_STEPS, Posterior, States, likelihood
from doobridge.inference.histories.steps import Steps, rounded_up
from doobridge.inference.likelihood import Likelihood
from doobridge.processes.flows.base import Flow
from doobridge.results.diagnostics import Diagnostics
from doobridge.runtime.devices import compiled

# The variance of the relative change that one Euler step may make in a short distance.
_STRAIN = 0.025
# Past this variance from root to tip, a flow folds a shape up so that no Gaussian can guide it.
_MOST_STRAIN = 9.0


class Course(NamedTuple):
    """Histories before they are posed, with a row for every step."""

    states: Float[np.ndarray, "n rows values"]
    steps: Steps


def columns_of(seen: Observations, flow: Flow) -> int:
    """`d` if the axes share one kernel and are seen together; otherwise one."""
    points, counts = seen.centre.reshape(-1, seen.d), seen.pooled.counts.reshape(-1, seen.d)
    is_shared = len(flow_factor(flow, points[:8])) == len(points[:8])
    return seen.d if is_shared and not np.ptp(counts, axis=1).any() else 1


def posterior(solver: gaussian.Filter, columns: int, run: Run) -> tuple[Posterior, Course]:
    seen, parameters = solver.observations, solver.parameters
    mode = gaussian.mode_of(solver)
    spread = laplace_covariance(gaussian.log_posteriors(solver), mode)
    values = parameters.at(mode)
    flow = parameters.process_at(values)
    if flow.strain_rate() * seen.duration > _MOST_STRAIN:
        raise DivergenceError(
            f"a flow of amplitude {flow.amplitude:.3g} and length {flow.length:.3g} would fold the "
            f"shapes up over a time of {seen.duration:.3g}. Check the units and that the points "
            "correspond, use aligned=True for raw specimens, or bound the length in `priors`"
        )
    strains = flow.strain_rate() * seen.lengths * seen.factors(values)[seen.classes]
    steps = Steps.of(seen.parents, rounded_up(strains / _STRAIN))
    shares = ((steps.places + 1) / steps.counts[steps.nodes])[:, None]
    ends = solver.states([values] * CLOUD, Run(CLOUD, run.seed), np.arange(len(seen.parents)))
    lines = (1 - shares) * ends[:, seen.parents[steps.nodes]] + shares * ends[:, steps.nodes]
    cloud = np.concatenate([ends[:, :1], lines], axis=1) - seen.origin

    def watch(histories: np.ndarray) -> np.ndarray:
        states = seen.posed(seen.origin + histories[:, steps.rows])
        return states.reshape(len(states), -1)[:, seen.watched(parameters.is_exact)]

    guide = partial(GuidedFlow.of, seen, parameters, steps, columns)
    other = ". The flow's Gaussian approximation needs no guide: linearised=True, or --linearised"
    sampler = Sampler(guide, watch, lambda slowest: parameters.advice(slowest) + other, run)
    with jax.enable_x64(True):
        scores, histories, evidence = sampler.sample(mode, spread, cloud)
    course = Course(seen.origin + histories, steps)
    states = seen.matched(seen.posed(course.states[:, steps.rows]), parameters.is_exact)
    best = np.median(scores, axis=0)
    draws = [parameters.at(row) for row in scores]

    def inside(node: int, _: States) -> tuple[np.ndarray, States]:
        """Between its steps a path is a Brownian bridge, with the step's covariance."""
        path, parts = course.states[:, steps.along(node)], -(-BRANCH_STEPS // steps.counts[node])
        times = [seen.factors(own)[seen.classes[node]] for own in draws]
        times = np.array(times) * seen.lengths[node] / steps.counts[node]
        starts = path[:, :-1].reshape(run.n, steps.counts[node], -1, columns)
        white = run.random(5, node).normal(size=(*starts.shape, parts)) / np.sqrt(parts)
        with jax.enable_x64(True):
            free = np.asarray(_kicks(parameters, scores, starts, times, white, seen.d)).cumsum(-1)
        free = free.reshape(*starts.shape[:2], seen.size, parts).swapaxes(2, 3)
        miss = np.diff(path, axis=1)[:, :, None] - free[:, :, -1:]
        path = path[:, :-1, None] + free + np.arange(1, parts + 1)[:, None] / parts * miss
        path = path.reshape(run.n, -1, seen.size)
        return np.arange(1, path.shape[1]) / path.shape[1], seen.posed(path[:, :-1])

    def integrated() -> Likelihood:
        with jax.enable_x64(True):
            value, error = sampler.log_likelihood(best)
        return likelihood(value, parameters.at(best)["noise"], error)

    diagnostics = Diagnostics(
        "guided flow, with Hamiltonian chains", evidence | {"steps": len(shares)}
    )
    found = Posterior(
        lambda nodes: states[:, nodes], inside, draws, parameters.at(best), diagnostics, integrated
    )
    return found, course


def _kicked(
    parameters: Parameters, scores: Array, starts: Array, times: Array, white: Array, d: int
) -> Array:
    """Noise with the covariance of a step from each of the `(n, steps, rows, columns)` starts."""

    def draw(own: tuple[Array, ...]) -> Array:
        values, time = parameters.at(own[0], jnp), own[1]

        def step(own: tuple[Array, Array]) -> Array:
            factor = jnp.linalg.cholesky(covariance(parameters, values, own[0], time, d))
            return jnp.tensordot(factor, own[1], 1)

        return jax.lax.map(step, own[2:])

    return jax.lax.map(draw, (scores, times, starts, white))


_kicks: Callable[..., Array] = compiled(_kicked, "d")
