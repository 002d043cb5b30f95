"""Paths of a bridge's discretisation: free ones from the start, and bridges back from targets.

Each is a pure function of the bridge and the noise. `steps` count the bridge's own, and states are
`(n, len(steps), *grid, d)` in the caller's units.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.domains import Shape
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.discretisation import Discretisation
from doobridge.guides.reverse.modal import ModalDiscretisation
from doobridge.guides.reverse.noise import Noise
from doobridge.guides.reverse.operator_input import Residual
from doobridge.processes.paths import collect, record, room_for, slots_of
from doobridge.processes.randomness import normal, path_keys
from doobridge.processes.steppers.confinement import clip_in_place
from doobridge.runtime.devices import compiled_loop, mapped

States = Float[np.ndarray, "n times *grid d"]
Weighted = tuple[States, Float[np.ndarray, " n"]]
# From path numbers, `slots` and the count of kept rows, to what `record` gives for deviations.
_Run = Callable[[np.ndarray, np.ndarray, int], Array | np.ndarray]

# On the training grid up to this many times share one compiled program, as `fit` asks for several.
_LEAST_KEPT = 7
UNREACHABLE = "The target may be one that the process cannot reach, or the drift too stiff."


def free_states(bridge: Bridge, grid: Shape, n: int, steps: np.ndarray, noise: Noise) -> States:
    """Unconditioned paths of the chain that `bridge` reverses."""
    frame = bridge.on(grid)

    def run(paths: np.ndarray, slots: np.ndarray, kept: int) -> Array:
        return _forward(frame.discretisation, None, noise, paths, slots, kept)[0]

    return _filled(bridge, run, room_for(n, (len(steps), *frame.start.shape)), steps, UNREACHABLE)


def weighted_free_states(
    bridge: Bridge,
    momentum: Float[np.ndarray, "steps *grid d"],
    n: int,
    steps: np.ndarray,
    noise: Noise,
) -> Weighted:
    """Controlled paths on the training grid, and the log weights that give them the free law.

    That holds given each path's end, which must be among the `steps`.
    """
    frame, log_weights = bridge.on(bridge.spec.training_grid), np.empty(n)

    def run(paths: np.ndarray, slots: np.ndarray, kept: int) -> Array:
        rows, logs = _forward(frame.discretisation, momentum, noise, paths, slots, kept)
        log_weights[paths] = np.asarray(logs)[:, slots[-1]]
        return rows

    out = room_for(n, (len(steps), *frame.start.shape))
    return _filled(bridge, run, out, steps, UNREACHABLE), log_weights


def bridge_states(
    bridge: Bridge,
    targets: Float[np.ndarray, "targets *grid d"],
    steps: np.ndarray,
    noise: Noise,
    *,
    routes: np.ndarray | None = None,
    numbers: np.ndarray | None = None,
    out: np.ndarray | None = None,
    progress: bool = False,
) -> States:
    """Bridges to `targets[routes]`, by default one to each. `numbers` pick the paths' noise.

    A path that is not finite is returned as it is.
    """
    routes = np.arange(len(targets)) if routes is None else routes
    numbers = np.arange(len(routes)) if numbers is None else numbers
    frame, residual = bridge.on(targets.shape[1:-1]), bridge.residual(targets.shape[1:-1])

    def run(paths: np.ndarray, slots: np.ndarray, kept: int) -> Array:
        ends = frame.final_deviation(targets[routes[paths]])
        return _reverse(frame.discretisation, residual, ends, noise, numbers[paths], slots, kept)

    out = room_for(len(routes), (len(steps), *targets.shape[1:])) if out is None else out
    _filled(bridge, run, out, steps, None, progress)
    # The reverse path began at the target: return it with the digits that float32 dropped.
    for time in np.flatnonzero(steps == bridge.law.steps):
        out[:, time] = targets if len(targets) == 1 else targets[routes]
    return out


def weighted_bridge_states(
    bridge: Bridge, target: np.ndarray, n: int, steps: np.ndarray, key: PRNGKeyArray
) -> Weighted:
    """Bridges, and their log weights: the forward steps' densities over the reverse steps'.

    Weighted, they have the chain's exact law, and the mean weight is the density of `target`.
    """
    frame, residual = bridge.on(target.shape[:-1]), bridge.residual(target.shape[:-1])
    end, log_weights = frame.final_deviation(target), np.empty(n)

    def run(paths: np.ndarray, slots: np.ndarray, kept: int) -> np.ndarray:
        # A weight is whole only at the start, so that is recorded too, in a row of its own.
        slots = np.where(slots == kept, kept + 1, slots)
        slots[0] = first = min(slots[0], kept)
        rows, logs = _weighted(frame.discretisation, residual, end, key, paths, slots, kept + 1)
        log_weights[paths] = np.asarray(logs)[:, first]
        return np.asarray(rows)[:, :-1]

    states = _filled(bridge, run, room_for(n, (len(steps), *target.shape)), steps, None)
    states[:, steps == bridge.law.steps] = target
    units = np.log(frame.local_scale(-1)).sum() + target.size * math.log(math.tau) / 2
    return states, log_weights - units


def _filled(
    bridge: Bridge,
    run: _Run,
    out: States,
    steps: np.ndarray,
    advice: str | None,
    progress: bool = False,
) -> States:
    """`out`, from the deviations of `run`. With `advice`, what is not finite is an error."""
    frame, (kept, rows) = bridge.on(grid := out.shape[2:-1]), np.unique(steps, return_inverse=True)
    if grid == bridge.spec.training_grid:
        kept = np.pad(kept, (0, max(_LEAST_KEPT - len(kept), 0)), "edge")
    slots, is_scaled = (
        slots_of(kept, bridge.law.steps),
        frame.discretisation.dynamics.level is not None,
    )
    scale = frame.local_scale(np.append(kept, 0)) if is_scaled else None

    def moves(paths: np.ndarray) -> np.ndarray:
        deviations = np.asarray(run(paths, slots, len(kept)))
        return deviations if scale is None else deviations * scale

    collect(moves, out, frame.centre(steps), rows, advice=advice, progress=progress)
    return clip_in_place(bridge.law.bounds, out)


def _learned(
    discretisation: Discretisation, residual: Residual | None, i: Array, z: Array
) -> Array:
    if residual is None:
        return jnp.zeros_like(z)
    return residual(i, jax.vmap(partial(discretisation.clipped, i))(z))


@partial(compiled_loop, static="kept")
def _forward(
    discretisation: Discretisation,
    momentum: Array | None,
    noise: Noise,
    paths: Array,
    slots: Array,
    kept: int,
) -> tuple[Array, Array | None]:
    def one(i: Array, z: Array, log_weight: Any, *draw: Array) -> tuple[Array, Array | None]:
        if momentum is None:
            return discretisation.forward(i, z, *draw), None
        z, change = discretisation.forward_weighted(i, z, draw[0], draw[1], momentum[i])
        return z, log_weight + change

    def share(paths: Array) -> tuple[Array, Array | None]:
        draws = noise.draws(discretisation, paths, backwards=False)
        z = jnp.zeros((len(paths), *discretisation.dynamics.shape), jnp.float32)
        first = z, None if momentum is None else jnp.zeros(len(paths), jnp.float32)
        return record(lambda now, i: jax.vmap(partial(one, i))(*now, *draws(i)), first, slots, kept)

    return mapped(share, paths)


@partial(compiled_loop, static="kept")
def _reverse(
    discretisation: Discretisation,
    residual: Residual | None,
    ends: Array,
    noise: Noise,
    paths: Array,
    slots: Array,
    kept: int,
) -> Array:
    def share(paths: Array, ends: Array) -> Array:
        draws = noise.draws(discretisation, paths, backwards=True)

        def step(z: Array, i: Array) -> Array:
            learned = _learned(discretisation, residual, i, z)
            return jax.vmap(partial(discretisation.backward, i))(z, learned, *draws(i))

        if not discretisation.replays:
            return record(step, ends, slots, kept, backwards=True)
        whole = record(step, ends, jnp.arange(len(slots)), len(slots), backwards=True)[:, :-1]
        rows = jnp.zeros((len(ends), kept + 1, *ends.shape[1:]), ends.dtype)
        return rows.at[:, slots].set(jax.vmap(discretisation.replayed)(whole))

    return mapped(share, paths, ends)


@partial(compiled_loop, static="kept")
def _weighted(
    discretisation: ModalDiscretisation,
    residual: Residual | None,
    end: Array,
    key: PRNGKeyArray,
    paths: Array,
    slots: Array,
    kept: int,
) -> tuple[Array, Array]:
    def share(paths: Array) -> tuple[Array, Array]:
        keys = path_keys(key, paths)

        def step(now: tuple[Array, Array], i: Array) -> tuple[Array, Array]:
            white = jax.vmap(lambda key: normal(jax.random.fold_in(key, i), end.size))(keys)
            how = now[0], _learned(discretisation, residual, i, now[0]), white
            z, change = jax.vmap(partial(discretisation.backward_weighted, i))(*how)
            return z, now[1] + change

        first = jnp.broadcast_to(end, (len(paths), *end.shape)), jnp.zeros(len(paths), jnp.float32)
        return record(step, first, slots, kept, backwards=True)

    return mapped(share, paths)
