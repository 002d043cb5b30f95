"""`G(t, x) = a ∇log p_t + ∇·a` in continuous time, from the tables of the steps around `t`."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.discretisation import Discretisation
from doobridge.guides.reverse.dynamics import between
from doobridge.guides.reverse.operator_input import Instant, Residual
from doobridge.numerics.formulas import ratio
from doobridge.processes.base import State
from doobridge.processes.controlled import control_drift
from doobridge.runtime.devices import compiled


def drift(bridges: Sequence[Bridge], t: Array, x: State, start: Any) -> State:
    """That of the bridge whose training paths come nearest to `x`, which is `(*grid, d)`.

    `start`, on the grid of `x`, is for a bridge that serves many.
    """
    drifts, distances = zip(*(_of_one(bridge, t, x, start) for bridge in bridges), strict=True)
    return drifts[0] if len(bridges) == 1 else jnp.stack(drifts)[jnp.argmin(jnp.stack(distances))]


def _of_one(bridge: Bridge, t: Array, x: State, start: Any) -> tuple[State, Array]:
    law, frame = bridge.law, bridge.on(x.shape[:-1])
    frame, position = frame if start is None else frame.moved(start), t / law.dt
    # The size of G, in the caller's units, is kept out of float32's squares.
    reach = law.std.max(axis=0)
    diffusion = jnp.maximum(between(ratio(law.diffusion, reach**2), position - 0.5), 0)
    std = between(np.vstack([np.zeros_like(reach), ratio(law.std, reach) ** 2]), position) ** 0.5
    instant = Instant(
        (ratio(1, std, xp=jnp) * ratio(1, reach).astype(np.float32))[None],
        between(np.vstack([[0, 0], law.clocks**2]), position)[None] ** 0.5,
        None if bridge.stein is None else between(bridge.stein, position - 1)[None],
    )
    unit = reach.astype(np.float32) * ratio(diffusion, std, xp=jnp)
    # Take the start off first, while `x` may still be a float64 array far from the origin.
    moved = jnp.asarray(x - frame.start, jnp.float32)
    parts = frame.discretisation, bridge.residual(x.shape[:-1], start), instant, unit
    return _at(*parts, position, moved, bridge.spec.settings.known_part)


@compiled
def _at(
    discretisation: Discretisation,
    residual: Residual | None,
    instant: Instant,
    unit: Array,
    position: Array,
    moved: State,
    has_auxiliary: Array,
) -> tuple[State, Array]:
    """`G` at `moved` from the start, and that state's mean square in standard deviations."""
    dynamics = discretisation.dynamics
    scale = jnp.exp(between(dynamics.log_scale, position))
    z = (moved - between(dynamics.displacement, 2 * position)) / scale
    flat, unit = z.reshape(1, -1, z.shape[-1]), unit[None, None]
    scores = flat * instant.inverse_std[None]
    isotropic = (-unit * scores).reshape(z.shape)
    value = jnp.where(has_auxiliary, discretisation.auxiliary_drift(position, z, isotropic), 0)
    if residual is not None:
        learned = residual.operator_input.residual(residual.operator, instant, flat)
        value += (unit * learned).reshape(z.shape)
    where = position * dynamics.dt, dynamics.origin + moved, dynamics.grid
    return scale * value - control_drift(dynamics.process, *where), jnp.mean(scores**2)
