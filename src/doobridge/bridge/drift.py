"""`G(t, x)` in continuous time, from the tables of the steps around `t`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.bridge.centre import row
from doobridge.bridge.chain import Chain
from doobridge.bridge.coupled import CoupledChain
from doobridge.bridge.learned import Bridge
from doobridge.bridge.view import Moment, View
from doobridge.numerics.formulas import mean_decay, ratio
from doobridge.operator import Operator
from doobridge.processes.steered import Steered
from doobridge.runtime.devices import compiled


def drift(bridges: list[Bridge], t: Array, x: Array, start: Any) -> Array:
    """The drift of the bridge whose training paths come nearest to `x`.

    `start`, on the grid of `x`, is for a bridge that serves many.
    """
    if len(bridges) == 1:
        return _of_one(bridges[0], t, x, start)[0]
    drifts, distances = zip(*(_of_one(bridge, t, x, start) for bridge in bridges), strict=True)
    return jnp.stack(drifts)[jnp.argmin(jnp.stack(distances))]


def _of_one(bridge: Bridge, t: Array, x: Array, start: Any) -> tuple[Array, Array]:
    frame = bridge.on(x.shape[:-1])
    chain, view, start = frame if start is None else frame.moved(start)
    law, motion, position = bridge.law, chain.motion, t / bridge.law.dt
    # The size of G, in the caller's units, is kept out of float32's squares.
    reach = law.spread.max(axis=0)
    power = jnp.maximum(between(ratio(law.power, reach**2), position - 0.5), 0)
    squares = between(np.vstack([np.zeros_like(reach), ratio(law.spread, reach) ** 2]), position)
    moment = Moment(
        (ratio(1, squares**0.5, xp=jnp) * view.inverse_reach)[None],
        between(np.vstack([[0, 0], law.clocks**2]), position)[None] ** 0.5,
        None if bridge.balance is None else between(bridge.balance, position - 1)[None],
    )
    gauge = jnp.exp(between(motion.log_gauge, position))
    # Take the start off first, while `x` may still be a float64 array far from the origin.
    moved = jnp.asarray(x - start, jnp.float32)
    z = (moved - between(motion.travel, 2 * position)) / gauge
    size = reach.astype(np.float32) * ratio(power, squares**0.5, xp=jnp)
    is_pointwise = bridge.settings.known_part and not law.damped
    value, distance = _scaled(bridge.operator, view, moment, size, z, is_pointwise)
    if isinstance(chain, CoupledChain):
        value += _known_if_coupled(chain, position, z)
    elif motion.damping:
        value += _known_in_modes(chain, position, z)
    elif law.retained is not None and is_pointwise:
        value += _retained(chain, position, z)
    value = gauge * value
    if isinstance(motion.process, Steered):
        value -= _steering(motion.process, t, motion.origin + moved, motion.grid)
    return value, distance


_steering = compiled(Steered.steering)
_known_if_coupled = compiled(CoupledChain.known_drift)


def between(table: Array | np.ndarray, position: Array) -> Array:
    """Linear interpolation between rows, continued beyond the ends."""
    table = jnp.asarray(table, jnp.float32)
    low = jnp.clip(jnp.floor(position), 0, max(len(table) - 2, 0)).astype(jnp.int32)
    return table[low] + (position - low).astype(table.dtype) * (row(table, low + 1) - table[low])


@compiled
def _scaled(
    operator: Operator | None, view: View, moment: Moment, size: Array, z: Array, known: Array
) -> tuple[Array, Array]:
    flat = z.reshape(1, -1, z.shape[-1])
    scores = flat * moment.inverse_spread[None]
    push = view.push(operator, moment, flat) - known * scores
    return (size[None, None] * push).reshape(z.shape), jnp.mean(scores**2)


@compiled
def _retained(chain: Chain, position: Array, z: Array) -> Array:
    """The part of the nonlinear drift that `G` holds: what the reverse step does not flip."""
    now = chain.at(step := _step(chain, position))
    return (1 + now.reverse_drift_gain / now.drift_gain) * chain.rest(step, z)


def _step(chain: Chain, position: Array) -> Array:
    return jnp.clip(jnp.ceil(position - 1e-4) - 1, 0, chain.steps - 1).astype(jnp.int32)


@compiled
def _known_in_modes(chain: Chain, position: Array, z: Array) -> Array:
    """Each mode is pulled to where the rest of the drift holds it, by its own variance."""
    motion, step = chain.motion, _step(chain, position)
    now, since = chain.at(step), (position - step) * motion.dt
    exponent = 2 * (motion.damping.rates + now.rate) * since
    earlier = jnp.where(step > 0, chain.at(step - 1).variance, 0)
    variance = jnp.exp(-exponent) * earlier + since * mean_decay(exponent, jnp)
    held = 1 + now.reverse_drift_gain / now.drift_gain
    return motion.damping.mix((-1 / variance, z), (held, chain.rest(step, z))).astype(z.dtype)
