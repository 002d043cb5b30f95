"""The control of least energy that takes the noise-free process to a far target.

It minimises `½ ∫ ‖u‖² dt + ½ ‖(x(T) - target) / slack‖²`, for `dx = (f + g u) dt`.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid, Shape
from doobridge.errors import DivergenceError, InputError
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.coupled.scheme import CoupledScheme
from doobridge.guides.reverse.local_scale import local_diffusion
from doobridge.numerics.formulas import ratio
from doobridge.processes.bounds import Bounds
from doobridge.processes.controlled import Controlled
from doobridge.processes.randomness import Stream, generator
from doobridge.processes.steppers.exponential import Exponential
from doobridge.processes.steppers.runge_kutta import runge_kutta
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled_loop, workers

# How far the path may end from the target, in local standard deviations. The bridge does the rest.
_SLACK = 0.1
# L-BFGS usually settles within one round.
_ITERATIONS, _ROUNDS = 250, 8
# A search has settled if the last fifth of a round leaves this share of the cost.
_SETTLED = 0.95
# The stages in which the slack is tightened, so that the first steps do not leap past a solution.
_STAGES = 4
# In deviations of the noise: how far a search may lean to one side, and the distance between two
# controls at which the paths of one hardly ever follow the other.
_LEAN, _APART = 3.0, 4.0
# The directions in which to lean before giving up on finding one route twice.
_LEANS = 3
# A route matters if its density is this share of the likeliest one's.
_MATTERS = 0.02
# Under this curvature, the bridges spread 2.6 times as widely as the paths that training sees.
_FLAT = 0.15


class Optimum(NamedTuple):
    """`momentum` is the adjoint state along the optimal path."""

    control: Float[Array, "knots *dw"]
    momentum: Float[np.ndarray, "steps *grid d"]


class _Route(NamedTuple):
    cost: float
    whitened: Float[np.ndarray, "knots *dw"]
    adjoint: Float[np.ndarray, "knots *grid d"]

    def is_apart(self, other: "_Route") -> bool:
        return bool(np.linalg.norm(self.whitened - other.whitened) > _APART)


def least_energy_control(
    bridge: Bridge, process: Structured, driver: Structured, target: Float[np.ndarray, "*grid d"]
) -> Optimum:
    """On the grid of `target`, with the start and the scales of `bridge`.

    `driver` is the free `process` on a fixed basis.
    """
    law = bridge.law
    own = replace(bridge.auxiliary.problem_on(target.shape[:-1]), process=process, steps=law.steps)
    start, grid = own.start, own.grid
    last = np.array([law.duration - law.dt / 2])
    local = np.asarray(local_diffusion(process, target[None], grid, last), float)[0]
    if not np.isfinite(local).all():
        raise InputError("the process cannot reach the target: its noise is not finite there")
    # The time over which the noise adds up. A component with no noise has its own spread.
    memory = ratio(law.std[-1] ** 2, law.diffusion.max(axis=0))
    variance = np.where(law.diffusion.any(axis=0), local * memory, law.std[-1] ** 2)
    stepper = None
    if isinstance(bridge.auxiliary.scheme, CoupledScheme):
        # The stiff modes forget their noise at once, so the local noise overstates the spread.
        variance = np.broadcast_to(law.std[-1] ** 2, start.shape)
        stepper = Exponential.of(own, law.bounds)
    precision = ratio(1, _SLACK * np.sqrt(np.maximum(variance, 1e-6 * law.std[-1] ** 2)))

    whitened = np.zeros((law.steps + 1, *driver.dw_shape(grid, start.shape[-1])), np.float32)
    controlled = Controlled(process, driver, (jnp.asarray(whitened),), law.duration)
    problem = *controlled.recentred(start), grid, law.bounds, stepper, target - start, law.dt
    problem = jax.device_put(problem)
    nudges = jnp.zeros((law.steps + 1, *start.shape))
    distance = np.sqrt(np.mean(((target - start) * precision) ** 2))
    stages = np.geomspace(max(distance / 3, 1), 1, _STAGES)

    def search(lean: np.ndarray, known: np.ndarray | None) -> _Route:
        """While the slack is loose the energy is measured from `lean`. Then `known` repels."""
        found = lean
        *loose, weights = (jax.device_put(precision / own) for own in stages)
        for own in loose:
            found = minimise(
                partial(_leaning, (nudges, *problem, own), lean), found, _ITERATIONS // 5
            )
        cost = partial(_repelled, (nudges, *problem, weights), known)
        found = minimise(cost, found, _ITERATIONS, must_settle=True)
        value, (_, adjoint) = _cost(found, nudges, *problem, weights)
        return _Route(float(value), found, -np.asarray(adjoint))

    best = _only_route(search, whitened.shape)
    control = jax.device_put(best.whitened / np.float32(np.sqrt(law.dt)))
    return Optimum(control, (best.adjoint[1:] + best.adjoint[:-1]) / 2)


def _only_route(search: Callable[[np.ndarray, np.ndarray | None], _Route], shape: Shape) -> _Route:
    """The likeliest route, once two searches have found it, unless another one matters too.

    From no control a search keeps every symmetry, and can end on a saddle between two routes. So
    others lean to either side. They are pushed gently away from the best so far, which takes them
    along any valley of like routes, as when a barrier may be crossed at any time.
    """
    random, still = generator(0, Stream.PILOT), np.zeros(shape, np.float32)
    routes = [best := search(still, None)]
    for _ in range(_LEANS):
        lean = random.normal(0, _LEAN / math.sqrt(len(still)), (1, *shape[1:])).astype(np.float32)
        with workers(2, are_apart=True) as pool:
            for future in [pool.submit(search, still + k * lean, best.whitened) for k in (1, -1)]:
                with suppress(DivergenceError):
                    routes.append(future.result())
        known, best = best, min(routes, key=lambda route: route.cost)
        others = [route.cost for route in routes if route.is_apart(best)]
        if others and min(others) - best.cost < -math.log(_MATTERS):
            break
        if not others or (len(routes) - len(others) > 1 and not known.is_apart(best)):
            return best
    raise DivergenceError(
        "there are several likely routes to this far target, and a bridge of so many values can "
        "follow only one. Shorten `duration`, or choose a route by giving `smooth` an observation "
        "on the way"
    )


def _leaning(problem: tuple, lean: np.ndarray, whitened: np.ndarray) -> tuple[Any, Any]:
    value, (slope, _) = _cost(whitened, *problem)
    return float(value) + np.vdot(lean, lean / 2 - whitened), np.asarray(slope) - lean


def _repelled(problem: tuple, known: np.ndarray | None, whitened: np.ndarray) -> tuple[Any, Any]:
    """With a bump on `known`, which is too flat to move a minimum of any usual curvature."""
    value, (slope, _) = _cost(whitened, *problem)
    if known is None:
        return value, slope
    away, width = whitened - known, (1.5 * _APART) ** 2
    fallen = np.tanh(np.vdot(away, away) / width)
    bump = _FLAT * width / 2 * (1 - fallen)
    return float(value) + bump, np.asarray(slope) - _FLAT * (1 - fallen**2) * away


def minimise(
    cost: Callable[[np.ndarray], tuple[Array, Array]],
    guess: np.ndarray,
    iterations: int,
    must_settle: bool = False,
) -> np.ndarray:
    """L-BFGS on a compiled value and gradient.

    If it `must_settle`, it goes on while the cost is still falling, and it is an error to stop
    anywhere but near a minimum. Its own verdict cannot tell: in float32 it often fails at one.
    """
    from scipy import optimize

    costs: list[float] = []

    def flat(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = map(np.asarray, cost(values.reshape(guess.shape).astype(guess.dtype)))
        is_finite = np.isfinite(value) and np.isfinite(slope).all()
        costs.append(float(value) if is_finite else np.inf)
        if is_finite:
            return costs[-1], slope.ravel().astype(float)
        return 1e30, np.zeros_like(values)  # the line search then steps back

    best, options = guess.ravel(), {"maxiter": iterations, "maxcor": 20, "ftol": 1e-7}
    for _ in range(_ROUNDS):
        costs.clear()
        found = optimize.minimize(flat, best, jac=True, method="L-BFGS-B", options=options)
        best, least = found.x, np.minimum.accumulate(costs)
        # It also reports success when its line search has stepped back to where it was.
        is_blocked = np.inf in costs[-3:]
        if np.isinf(least[0]) or (must_settle and is_blocked and least[-1] == least[0]):
            raise DivergenceError(
                "the search for a path to the target stopped where the drift, the noise or their "
                "derivatives are not finite. Give the process its `bounds`, or raise `steps`"
            )
        is_falling = (
            least[-1] < _SETTLED * least[4 * (len(least) - 1) // 5] and found.nit >= iterations
        )
        if not (must_settle and (is_falling or is_blocked)):
            return best.reshape(guess.shape).astype(guess.dtype)
    raise DivergenceError(
        f"the search for a path to the target had not settled after {_ROUNDS * iterations} "
        "iterations. The target may be too far for a process this chaotic or this stiff"
    )


def _energy_and_miss(
    whitened: Array,
    nudges: Array,
    process: Controlled,
    start: Array,
    grid: Grid,
    bounds: Bounds | None,
    stepper: Exponential | None,
    gap: Array,
    dt: Array,
    precision: Array,
) -> Array:
    process = replace(process, controls=(whitened / jnp.sqrt(dt),))
    if stepper is None:
        displacement = runge_kutta(process, start, grid, dt, nudges, bounds)
    else:
        displacement = replace(stepper, process=process).displacement(nudges)
    miss = (displacement[-1] - gap) * precision
    energy = jnp.sum(whitened**2) - (jnp.sum(whitened[0] ** 2) + jnp.sum(whitened[-1] ** 2)) / 2
    return (energy + jnp.sum(miss**2)) / 2


_cost = compiled_loop(jax.value_and_grad(_energy_and_miss, argnums=(0, 1)))
