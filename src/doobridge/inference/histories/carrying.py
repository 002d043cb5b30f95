"""Shapes of many points under a flow: a few control points are inferred, and carry the rest.

Each step moves every point with the flow's mean velocity given that of the controls, which is
smooth and does not tear an outline. What the specimens then still differ by is detail that is too
fine for the flow. It evolves as Brownian motion, with the specimens' own covariance between the
points.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Int

from doobridge.domains import Circle
from doobridge.inference.histories import gaussian
from doobridge.inference.histories.chains import Run
from doobridge.inference.histories.flow import Course
from doobridge.inference.histories.modal import Modal
from doobridge.inference.histories.observations import Observations
from doobridge.inference.histories.parameters import Parameters, Prior, Values
from doobridge.inference.histories.posterior import Posterior, States
from doobridge.numerics.geometry import farthest_first
from doobridge.processes.brownian import Brownian
from doobridge.processes.flows.base import Flow
from doobridge.runtime.devices import compiled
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
    count = min(_CONTROLS, _WHOLE // rows_a_point)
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
    origin = seen.origin.reshape(-1, seen.d)

    def moved(
        values: Values, shapes: np.ndarray, before: np.ndarray, moves: np.ndarray
    ) -> np.ndarray:
        flow = parameters.process_at(values)
        how = before.reshape(-1, seen.d), moves.reshape(-1, columns)
        with jax.enable_x64(True):
            return np.asarray(_carried(flow, shapes.reshape(-1, seen.d), *how)).ravel()

    states = np.empty((run.n, len(seen.parents), seen.size))
    for own, values, history in zip(states, few.draws, course.states, strict=True):
        own[0] = moved(values, origin, origin[points], history[0] - origin[points].ravel())
        for node, rows in enumerate(course.branches, 1):
            shape = own[seen.parents[node]]
            for start, end in zip(history[rows[:-1]], history[rows[1:]], strict=True):
                shape = moved(values, shape, start, end - start)
            own[node] = shape
        own[:] = seen.posed(own)
    _add_detail(seen, states, few.best, run)
    states = seen.matched(seen.posed(states), parameters.is_exact)

    def inside(node: int, ends: States) -> tuple[np.ndarray, States]:
        """The straight line between the ends, carried by the controls' departure from theirs."""
        own = few.states(np.array([seen.parents[node], node]))
        shares, path = few.inside(node, own)
        lines, paths = (x[:, :1] + shares[:, None] * np.diff(x, axis=1) for x in (own, ends))
        for j, i in np.ndindex(paths.shape[:2]):
            paths[j, i] = moved(few.draws[j], paths[j, i], lines[j, i], path[j, i] - lines[j, i])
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

    def inside(node: int, ends: States) -> tuple[np.ndarray, States]:
        shares, path = found.inside(node, ends)
        return shares, mended(path)

    before = found.states(np.arange(len(seen.parents)))
    states = seen.matched(mended(before), parameters.is_exact)
    states[:, 0] = states[:, 0] if seen.root is None else seen.root
    evidence = {
        **found.diagnostics.evidence,
        "untangled": int(np.any(states != before, axis=2).sum()),
    }
    evidence["crossing"] = int(outlines.crosses_itself(states.reshape(-1, *seen.shape)).sum())
    diagnostics = replace(found.diagnostics, evidence=evidence)
    return replace(
        found, states=lambda nodes: states[:, nodes], inside=inside, diagnostics=diagnostics
    )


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


@compiled
def _carried(
    flow: Flow,
    shape: Float[Array, "points d"],
    before: Float[Array, "controls d"],
    moves: Float[Array, "rows columns"],
) -> Array:
    rows = len(moves)

    def kernel(points: Array) -> Array:
        found = flow.kernel(points, before)
        return found[:, 0, :, 0] if rows == len(before) else found.reshape(points.size, rows)

    factor = jnp.linalg.cholesky(kernel(before) + _SMOOTHING * flow.amplitude**2 * jnp.eye(rows))
    weights = cho_solve((factor, True), moves)
    return shape + (kernel(shape) @ weights).reshape(shape.shape)
