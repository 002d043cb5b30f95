"""Shapes of many points under a flow: a few control points are inferred, and carry the rest.

Each step moves every point with the flow's mean velocity given that of the controls, which is
smooth and does not tear an outline. What the specimens then still differ by is detail that is too
fine for the flow. It evolves as Brownian motion, with the specimens' own covariance between the
points.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Int

from doobridge.domains import Circle
from doobridge.inference.histories import chains, gaussian
from doobridge.inference.histories.chains import Run
from doobridge.inference.histories.flow import Course
from doobridge.inference.histories.modal import Modal
from doobridge.inference.histories.observations import Observations
from doobridge.inference.histories.parameters import Parameters, Prior, Values
from doobridge.inference.histories.posterior import Posterior, States
from doobridge.numerics.geometry import farthest_first
from doobridge.processes.brownian import Brownian
from doobridge.processes.flows.base import Flow
from doobridge.runtime.devices import compiled_along_paths
from doobridge.shapes import outlines
from doobridge.validation import limits

# A step costs the cube of its kernel's rows. Up to the first number all points are inferred; beyond
# it, as many as make the second.
_WHOLE, _CONTROLS = 64, 48
# A velocity is fitted to the controls' within this share of its variance, so that their own rough
# noise is not amplified between them.
_SMOOTHING = 1e-3
# The move, in lengths of the flow, beyond which a crossing is no matter of fine detail.
_FINE = 0.5


def controls(seen: Observations, rows_a_point: int) -> Int[np.ndarray, " controls"] | None:
    """Points that are spread over the shape, if it has too many."""
    if seen.size // seen.d * rows_a_point <= _WHOLE:
        return None
    count = _CONTROLS // rows_a_point
    return np.sort(farthest_first(seen.centre.reshape(-1, seen.d), count))


def carried(
    seen: Observations,
    parameters: Parameters,
    points: np.ndarray,
    few: Posterior,
    course: Course,
    columns: int,
    run: Run,
) -> Posterior:
    """`few` is the posterior of the control `points`, whose histories are `course`."""
    what = f"{run.n} histories of {seen.size} values"
    limits.fit_in_memory(24 * run.n * len(seen.parents) * seen.size, what, "ask for fewer draws")
    origin, steps = seen.origin.reshape(-1, seen.d), course.steps
    # A first step takes the origin to the root.
    reads, writes = np.append(0, steps.reads), np.append(0, steps.writes)

    def moved(
        values: Values, shapes: np.ndarray, before: np.ndarray, after: np.ndarray, *slots: Any
    ) -> np.ndarray:
        how = (
            before.reshape(len(before), -1, seen.d),
            (after - before).reshape(len(before), -1, columns),
        )
        with jax.enable_x64(True):
            return np.asarray(
                _carried(parameters.process_at(values), shapes, *how, *slots)
            ).reshape(len(before), -1)

    def history(j: int) -> np.ndarray:
        path, slots = course.states[j], np.tile(origin, (steps.slots, 1, 1))
        before = np.vstack([origin[points].ravel(), path[steps.sources]])
        return seen.posed(moved(few.draws[j], slots, before, path, reads, writes)[steps.rows])

    states = np.array(chains.at_once(history, run.n))
    _add_detail(seen, states, few.best, run)
    states = seen.matched(seen.posed(states), parameters.is_exact)

    def inside(node: int, ends: States) -> tuple[np.ndarray, States]:
        """The straight line between the ends, carried by the controls' departure from theirs."""
        own = few.states(np.array([seen.parents[node], node]))
        shares, path = few.inside(node, own)
        lines, paths = (x[:, :1] + shares[:, None] * np.diff(x, axis=1) for x in (own, ends))
        each, shapes = np.arange(len(shares)), paths.reshape(*paths.shape[:2], -1, seen.d)
        for j, values in enumerate(few.draws):
            paths[j] = moved(values, shapes[j], lines[j], path[j], each, each)
        return shares, seen.posed(paths)

    evidence = {**few.diagnostics.evidence, "control_points": len(points)}
    diagnostics = replace(few.diagnostics, evidence=evidence)
    return replace(
        few,
        states=lambda nodes: states[:, nodes],
        inside=inside,
        diagnostics=diagnostics,
        moments=None,
    )


def untangled(seen: Observations, parameters: Parameters, found: Posterior) -> Posterior:
    """With outlines smoothed where their fine detail crosses itself, as a flow's never does."""
    if not isinstance(seen.domain, Circle) or seen.d != 2 or seen.shape[0] < 3:
        return found
    farthest = _FINE * parameters.process_at(found.best).length

    def mended(states: States) -> States:
        return outlines.untangled(states.reshape(-1, *seen.shape), farthest).reshape(states.shape)

    def finished(nodes: np.ndarray, states: States) -> States:
        is_known = parameters.is_exact & seen.pooled.counts[nodes].any(axis=1)
        is_known |= (nodes == 0) & (seen.root is not None)
        states[:, ~is_known] = mended(states[:, ~is_known]) if not is_known.all() else 0
        return states

    def inside(node: int, ends: States) -> tuple[np.ndarray, States]:
        shares, path = found.inside(node, ends)
        return shares, mended(path)

    return replace(found, inside=inside, finished=finished)


def _add_detail(seen: Observations, states: States, best: Values, run: Run) -> None:
    """By Matheron's rule: a free history of the detail, and the mean given what it misses."""
    typical = seen.specimens - states.mean(axis=0)[seen.hosts]
    detail = replace(
        seen, specimens=typical, root=None if seen.root is None else 0 * seen.root, reference=None
    )
    if not detail.spread:
        return
    scale = Prior.half_cauchy(detail.spread / np.sqrt(seen.duration))
    given = {"amplitude": 1.0} | {name: best[name] for name in ("noise", *seen.rates)}
    parameters = Parameters(Brownian(1.0, None), given, {"amplitude": scale}, ("amplitude",))
    solver = Modal(detail, parameters)
    values = parameters.at(gaussian.mode_of(solver))
    patterns = np.nan_to_num(typical - (detail.centre if seen.root is None else 0))
    patterns /= np.sqrt(np.sum(patterns**2) / seen.size)
    random, sizes = (
        run.random(13),
        values["amplitude"] * np.sqrt(seen.lengths * seen.factors(best)[seen.classes])[:, None],
    )
    for own in states:
        free = sizes * random.normal(size=(len(own), len(patterns))) @ patterns
        for node in range(1, len(own)):
            free[node] += free[seen.parents[node]]
        errors = best["noise"] * random.normal(size=(len(patterns),) * 2) @ patterns
        own += free
        misses = replace(detail, specimens=seen.specimens - own[seen.hosts] - errors)
        own += Modal(misses, parameters).moments(values)[0]


@compiled_along_paths
def _carried(
    flow: Flow,
    slots: Float[Array, "slots points d"],
    befores: Float[Array, "steps controls d"],
    moves: Float[Array, "steps rows columns"],
    reads: Int[Array, " steps"],
    writes: Int[Array, " steps"],
) -> Float[Array, "steps points d"]:
    """Each step takes the shape in one slot along with the controls' move, into another."""
    rows = moves.shape[1]

    def advance(slots: Any, step: Any) -> tuple[Any, Any]:
        before, move, read, write = step
        kernel = flow.kernel(jnp.vstack([before, slots[read]]), before)
        kernel = kernel[:, 0, :, 0] if rows == len(before) else kernel.reshape(-1, rows)
        factor = jnp.linalg.cholesky(kernel[:rows] + _SMOOTHING * flow.amplitude**2 * jnp.eye(rows))
        shape = slots[read] + (kernel[rows:] @ cho_solve((factor, True), move)).reshape(
            slots.shape[1:]
        )
        return slots.at[write].set(shape), shape

    return jax.lax.scan(advance, slots, (befores, moves, reads, writes))[1]
