"""Paths of a bridge's discretisation: free ones from the start, and bridges back from targets.

Each is a pure function of the bridge and the noise. `steps` count the bridge's own, and states are
`(n, len(steps), *grid, d)` in the caller's units.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from doobridge.domains import Shape
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.discretisation import Discretisation
from doobridge.guides.reverse.modal import ModalDiscretisation
from doobridge.guides.reverse.noise import Noise, WhiteNoise
from doobridge.guides.reverse.operator_input import Residual
from doobridge.numerics.formulas import spaced
from doobridge.processes.paths import chunk_size, collect, record, room_for, slots_of
from doobridge.processes.randomness import Stream, normal, path_keys, random_key, step_key
from doobridge.processes.simulation import enough_steps
from doobridge.processes.steppers.confinement import clip_in_place
from doobridge.runtime.devices import compiled_loop, mapped

States = Float[np.ndarray, "n times *grid d"]
Weighted = tuple[States, Float[np.ndarray, " n"]]
# From path numbers and the distinct steps to keep, to the deviations after those steps.
_Run = Callable[[np.ndarray, np.ndarray], np.ndarray]
# Deviations, `(paths, *grid, d)`, and what else their paths carry along.
_Now = tuple[Any, Any]

# One call records this many states, so that a compiled program serves any times.
_ROWS = 16
# A held residual is evaluated again once the time has shrunk by this share.
_STALE = 0.15
UNREACHABLE = "The target may be one that the process cannot reach, or the drift too stiff."


def free_states(bridge: Bridge, grid: Shape, n: int, steps: np.ndarray, noise: Noise) -> States:
    """Unconditioned paths of the chain that `bridge` reverses."""
    frame = bridge.on(grid)

    def run(paths: np.ndarray, kept: np.ndarray) -> np.ndarray:
        first = np.zeros((len(paths), *frame.start.shape), np.float32), None
        leg = partial(_forward, frame.discretisation, None, noise, paths)
        return _walked(leg, first, kept, bridge.law.steps, backwards=False)[0]

    return _filled(bridge, run, room_for(n, (len(steps), *frame.start.shape)), steps, UNREACHABLE)


def rough_free_states(bridge: Bridge, n: int, parts: int, noise: WhiteNoise) -> States:
    """`free_states` on the training grid, at the start and after each of `parts` equal times.

    Under steady noise they take a few long steps.
    """
    law, grid = bridge.law, bridge.spec.training_grid
    steps = min(
        parts * -(-enough_steps(bridge.process, law.duration, law.steps) // parts), law.steps
    )
    longer = replace(noise, size=math.sqrt(law.steps / steps))
    return free_states(bridge, grid, n, spaced(steps + 1, parts + 1), longer)


def free_ends(bridge: Bridge, n: int, key: PRNGKeyArray) -> Float[np.ndarray, "n *grid d"]:
    return rough_free_states(bridge, n, 1, WhiteNoise(key))[:, -1]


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

    def run(paths: np.ndarray, kept: np.ndarray) -> np.ndarray:
        first = np.zeros((len(paths), *frame.start.shape), "f4"), np.zeros(len(paths), "f4")
        leg = partial(_forward, frame.discretisation, momentum, noise, paths)
        rows, log_weights[paths] = _walked(leg, first, kept, bridge.law.steps, backwards=False)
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
    frame, last = bridge.on(grid := targets.shape[1:-1]), bridge.law.steps
    discretisation = frame.discretisation
    parts = discretisation, jax.device_put(bridge.residual(grid)), _evaluations(bridge), noise

    def run(paths: np.ndarray, kept: np.ndarray) -> np.ndarray:
        ends = frame.final_deviation(targets[routes[paths]])
        leg, first = partial(_reverse, *parts, numbers[paths]), (ends, np.zeros_like(ends))
        if not discretisation.replays:
            return _walked(leg, first, kept, last, backwards=True)[0]
        whole = _walked(leg, first, np.arange(last + 1), last, backwards=True)[0]
        return np.asarray(_replayed(discretisation, whole))[:, kept]

    out = room_for(len(routes), (len(steps), *targets.shape[1:])) if out is None else out
    _filled(bridge, run, out, steps, None, progress)
    # The reverse path began at the target: return it with the digits that float32 dropped.
    for time in np.flatnonzero(steps == bridge.law.steps):
        out[:, time] = targets if len(targets) == 1 else targets[routes]
    return out


def rehearse(bridge: Bridge, grid: Shape, n: int) -> None:
    """Compile what `n` free paths and `n` bridges on that grid take, and run next to none of it."""
    noise, frame = WhiteNoise(random_key(0, Stream.BRIDGES)), bridge.on(grid)
    n = chunk_size((n, 1, *frame.start.shape))
    last = np.array([bridge.law.steps])
    bridge_states(bridge, frame.end[None], last, noise, routes=np.zeros(n, int))
    free_states(bridge, grid, n, 0 * last, noise)


def residuals(bridge: Bridge, step: int, z: Float[np.ndarray, "n *grid d"]) -> np.ndarray:
    """The operator's output for deviations after `step` steps, from the program of the bridges."""
    grid, last, noise = z.shape[1:-1], bridge.law.steps, WhiteNoise(random_key(0, Stream.BRIDGES))
    parts = bridge.on(grid).discretisation, jax.device_put(bridge.residual(grid))
    stop = slots_of(np.array([step - 1]), last, _ROWS), np.int32(last - step)

    def run(paths: np.ndarray) -> np.ndarray:
        now = z[paths], np.zeros_like(z[paths])
        return _reverse(*parts, np.ones(last, bool), noise, paths, now, *stop)[1][1][:, None]

    out = room_for(len(z), (1, *z.shape[1:]))
    return collect(run, out, np.zeros(out.shape[1:]), np.array([0]), advice=None)[:, 0]


def weighted_bridge_states(
    bridge: Bridge, target: np.ndarray, n: int, steps: np.ndarray, key: PRNGKeyArray
) -> Weighted:
    """Bridges, and their log weights: the forward steps' densities over the reverse steps'.

    Weighted, they have the chain's exact law, and the mean weight is the density of `target`.
    """
    frame, residual = bridge.on(target.shape[:-1]), bridge.residual(target.shape[:-1])
    end, log_weights = frame.final_deviation(target), np.empty(n)

    def run(paths: np.ndarray, kept: np.ndarray) -> np.ndarray:
        first = np.repeat(end[None], len(paths), axis=0), np.zeros(len(paths), np.float32)
        leg = partial(_weighted, frame.discretisation, residual, key, paths)
        # A weight is whole only at the start.
        rows, log_weights[paths] = _walked(leg, first, np.union1d(0, kept), bridge.law.steps, True)
        return rows[:, -len(kept) :]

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
    frame, (kept, rows) = bridge.on(out.shape[2:-1]), np.unique(steps, return_inverse=True)
    scale = None if frame.discretisation.dynamics.level is None else frame.local_scale(kept)

    def moves(paths: np.ndarray) -> np.ndarray:
        deviations = run(paths, kept)
        return deviations if scale is None else deviations * scale

    collect(moves, out, frame.centre(steps), rows, advice=advice, progress=progress)
    return clip_in_place(bridge.law.bounds, out)


def _walked(
    leg: Callable[..., tuple[Array, _Now]], now: _Now, kept: np.ndarray, last: int, backwards: bool
) -> tuple[Float[np.ndarray, "paths kept *grid d"], Any]:
    """The deviations at the increasing steps `kept`, of `last`, and what is carried at the end."""
    rows = np.empty((len(now[0]), len(kept), *now[0].shape[1:]), np.float32)
    order, done = slice(None, None, -1 if backwards else 1), 0
    for first in range(0, len(kept), _ROWS):
        stops = kept[order][first : first + _ROWS]
        found, now = leg(now, slots_of(stops, last, _ROWS), np.int32(done))
        rows[:, order][:, first : first + _ROWS] = np.asarray(found)[:, : len(stops)]
        done = last - stops[-1] if backwards else stops[-1]
    return rows, now[1]


def _evaluations(bridge: Bridge) -> Bool[np.ndarray, " steps"]:
    """The steps at which the residual is evaluated. The others hold its last value.

    Under steady noise it changes only with the strain, and with the log of the time.
    """
    law, settings = bridge.law, bridge.spec.settings
    # Half of a free path's long step, as its error is in the very part that is learned.
    longest = law.steps // (2 * enough_steps(bridge.process, law.duration, law.steps))
    longest = max(longest, 1) if settings.known_part and not settings.plain_steps else 1
    is_due, step = np.zeros(law.steps, bool), law.steps - 1
    while step >= 0:
        is_due[step] = True
        step -= int(np.clip(_STALE * step, 1, longest))
    return is_due


def _learned(
    discretisation: Discretisation, residual: Residual | None, i: Array, z: Array
) -> Array:
    if residual is None:
        return jnp.zeros_like(z)
    return residual(i, jax.vmap(partial(discretisation.clipped, i))(z))


@compiled_loop
def _forward(
    discretisation: Discretisation,
    momentum: Array | None,
    noise: Noise,
    paths: Array,
    now: _Now,
    slots: Array,
    done: Array,
) -> tuple[Array, _Now]:
    def one(i: Array, z: Array, log_weight: Any, *draw: Array) -> _Now:
        if momentum is None:
            return discretisation.forward(i, z, *draw), None
        z, change = discretisation.forward_weighted(i, z, draw[0], draw[1], momentum[i])
        return z, log_weight + change

    def share(paths: Array, now: _Now) -> tuple[Array, _Now]:
        draws = noise.draws(discretisation, paths, backwards=False)

        def step(z: Array, log_weight: Any, i: Array) -> _Now:
            return jax.vmap(partial(one, i))(z, log_weight, *draws(i))

        return record(step, now, slots, _ROWS, False, done)

    return mapped(share, paths, now)


@compiled_loop
def _reverse(
    discretisation: Discretisation,
    residual: Residual | None,
    is_due: Array,
    noise: Noise,
    paths: Array,
    now: _Now,
    slots: Array,
    done: Array,
) -> tuple[Array, _Now]:
    def share(paths: Array, now: _Now) -> tuple[Array, _Now]:
        draws = noise.draws(discretisation, paths, backwards=True)

        def step(z: Array, held: Array, i: Array) -> _Now:
            fresh = partial(_learned, discretisation, residual, i, z)
            learned = jax.lax.cond(is_due[i], fresh, lambda: held)
            return jax.vmap(partial(discretisation.backward, i))(z, learned, *draws(i)), learned

        return record(step, now, slots, _ROWS, True, done)

    return mapped(share, paths, now)


@compiled_loop
def _replayed(discretisation: Discretisation, paths: Array) -> Array:
    return mapped(jax.vmap(discretisation.replayed), paths)


@compiled_loop
def _weighted(
    discretisation: ModalDiscretisation,
    residual: Residual | None,
    key: PRNGKeyArray,
    paths: Array,
    now: _Now,
    slots: Array,
    done: Array,
) -> tuple[Array, _Now]:
    def share(paths: Array, now: _Now) -> tuple[Array, _Now]:
        keys = path_keys(key, paths)

        def step(z: Array, log_weight: Array, i: Array) -> _Now:
            white = jax.vmap(lambda key: normal(step_key(key, i), z[0].size))(keys)
            how = z, _learned(discretisation, residual, i, z), white
            z, change = jax.vmap(partial(discretisation.backward_weighted, i))(*how)
            return z, log_weight + change

        return record(step, now, slots, _ROWS, True, done)

    return mapped(share, paths, now)
