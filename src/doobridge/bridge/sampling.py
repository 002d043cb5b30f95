"""Paths of the chain: unconditioned ones, and bridges that step back from the target."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.bridge.chain import Chain
from doobridge.bridge.coupled import CoupledChain
from doobridge.bridge.learned import Bridge, OnGrid
from doobridge.bridge.view import Moment, View
from doobridge.domains import Shape
from doobridge.operator import Operator
from doobridge.processes.confinement import clip_in_place
from doobridge.processes.paths import collect, record, room_for, slots_of
from doobridge.processes.randomness import path_keys
from doobridge.runtime.devices import compiled_loop, mapped

# On the training grid up to this many times share one compiled program, as `fit` asks for several.
_LEAST_KEPT = 7


def bridge_states(
    bridge: Bridge,
    targets: Float[np.ndarray, "targets *grid d"],
    wanted: np.ndarray,
    key: PRNGKeyArray,
    progress: bool = False,
    *,
    routes: np.ndarray | None = None,
    numbers: np.ndarray | None = None,
    out: np.ndarray | None = None,
    opposed: bool = False,
    strict: bool = True,
    mirror: np.ndarray | None = None,
) -> Float[np.ndarray, "n times *grid d"]:
    """Bridges to `targets[routes]`, after each of the `wanted` steps of the user's.

    By default there is one to each target. `numbers` pick the paths' noise. Unless `strict`,
    a path that is not finite is returned as it is. With a `mirror` they come in antithetic pairs.
    """
    routes = np.arange(len(targets)) if routes is None else routes
    numbers = np.arange(len(routes)) if numbers is None else numbers
    frame = bridge.on(targets.shape[1:-1])
    learned = frame.view, bridge.moments, bridge.operator

    def run(paths: np.ndarray, slots: np.ndarray, kept: int) -> Array:
        ends = frame.final_deviation(targets[routes[paths]])
        noise = _Noise(key, opposed) if mirror is None else _Mirrored(_Noise(key, False), mirror)
        return _reverse(frame.chain, *learned, ends, noise, numbers[paths], slots, kept)

    out = room_for(len(routes), (len(wanted), *targets.shape[1:])) if out is None else out
    states_of(bridge, frame, run, out, wanted, progress, strict)
    # The reverse path began at the target: return it with the digits that float32 dropped.
    for time in np.flatnonzero(wanted == bridge.steps):
        out[:, time] = targets if len(targets) == 1 else targets[routes]
    return out


def free_states(
    bridge: Bridge,
    grid: Shape,
    n: int,
    wanted: np.ndarray,
    key: PRNGKeyArray,
    opposed: bool = False,
) -> Float[np.ndarray, "n times *grid d"]:
    """Unconditioned paths of the chain that `bridge` reverses; if `opposed`, in opposite pairs."""
    frame = bridge.on(grid)

    run = partial(_forward, frame.chain, _Noise(key, opposed))
    out = room_for(n, (len(wanted), *frame.start.shape))
    return states_of(bridge, frame, run, out, wanted, False)


def states_of(
    bridge: Bridge,
    frame: OnGrid,
    run: Callable[[np.ndarray, np.ndarray, int], Array | np.ndarray],
    out: np.ndarray,
    wanted: np.ndarray,
    progress: bool,
    strict: bool = True,
) -> np.ndarray:
    """States in the caller's units, from `run(paths, slots, kept)`, which records deviations."""
    steps = wanted * (bridge.law.steps // bridge.steps)
    kept, rows = np.unique(steps, return_inverse=True)
    if frame.start.shape[:-1] == bridge.training_grid:
        kept = np.pad(kept, (0, max(_LEAST_KEPT - len(kept), 0)), "edge")
    slots = slots_of(kept, bridge.law.steps)
    gauge = None if frame.chain.motion.level is None else frame.gauge(np.append(kept, 0))

    def moves(paths: np.ndarray) -> np.ndarray:
        deviations = np.asarray(run(paths, slots, len(kept)))
        return deviations if gauge is None else deviations * gauge

    advice = "The target may be one that the process cannot reach, or the drift too stiff."
    centres = frame.centre(steps)
    collect(moves, out, centres, rows, advice=advice if strict else None, progress=progress)
    return clip_in_place(bridge.law.bounds, out)


class _Noise(NamedTuple):
    """If `opposed`, each odd path takes the noise of the one before, with its sign changed."""

    key: PRNGKeyArray
    opposed: bool

    def draws(
        self, chain: Chain, paths: Array, backwards: bool = False
    ) -> Callable[[Array], tuple[Array, Array]]:
        """A function from a step to each path's `dw` and basis."""
        is_second = paths % 2 * self.opposed
        keys, signs = (
            path_keys(self.key, paths - is_second),
            (1 - 2 * is_second).astype(jnp.float32),
        )

        def one(key: PRNGKeyArray, sign: Array, i: Array) -> tuple[Array, Array]:
            dw, basis = chain.draw(jax.random.fold_in(key, i), backwards)
            return sign * dw, basis

        return partial(jax.vmap(one, (0, 0, None)), keys, signs)


class _Mirrored(NamedTuple):
    """Each odd path takes the noise of the one before, reflected along the unit `normal`."""

    noise: _Noise
    normal: Float[Any, " steps"]

    def draws(self, chain: Chain, paths: Array, **how: Any) -> Callable[[Array], Any]:
        draws = self.noise.draws(chain, paths // 2, **how)
        dw, basis = draws(jnp.array(0))
        steps, signs = len(self.normal), (paths % 2).reshape(-1, *(1,) * (dw.ndim - 1))
        along = jax.lax.fori_loop(0, steps, lambda i, x: x + self.normal[i] * draws(i)[0], 0 * dw)
        # A flow keeps one basis, or the other steps could not make up for the one that is reversed.
        is_flow = chain.motion.process.smoothness_in_space() is not None

        def mirrored(i: Array) -> tuple[Array, Array]:
            dw, fresh = draws(i)
            return dw - 2 * signs * self.normal[i] * along, basis if is_flow else fresh

        return mirrored


@partial(compiled_loop, static="kept")
def _reverse(
    chain: Chain,
    view: View,
    moments: Moment,
    operator: Operator | None,
    ends: Array,
    noise: _Noise | _Mirrored,
    paths: Array,
    slots: Array,
    kept: int,
) -> Array:
    def share(paths: Array, ends: Array) -> Array:
        draws = noise.draws(chain, paths, backwards=True)

        def step(z: Array, i: Array) -> Array:
            seen = jax.vmap(partial(chain.seen, i))(z).reshape(len(z), -1, z.shape[-1])
            learned = view.push(operator, moments.at(i[None]), seen)
            return jax.vmap(partial(chain.backward, i))(z, learned.reshape(z.shape), *draws(i))

        if not (isinstance(chain, CoupledChain) and chain.replays):
            return record(step, ends, slots, kept, backwards=True)
        every = jnp.arange(len(slots))
        whole = record(step, ends, every, len(slots), backwards=True)[:, :-1]
        rows = jnp.zeros((len(ends), kept + 1, *ends.shape[1:]), ends.dtype)
        return rows.at[:, slots].set(jax.vmap(chain.replayed)(whole))

    return mapped(share, paths, ends)


@partial(compiled_loop, static="kept")
def _forward(chain: Chain, noise: _Noise, paths: Array, slots: Array, kept: int) -> Array:
    def share(paths: Array) -> Array:
        draws, first = noise.draws(chain, paths), jnp.zeros((len(paths), *chain.motion.shape), "f4")
        return record(
            lambda z, i: jax.vmap(partial(chain.forward, i))(z, *draws(i)), first, slots, kept
        )

    return mapped(share, paths)
