"""A small state's guide as a drift in continuous time.

The control `u` is the mean of a step's noise over `√dt`. Forwards, `a ∇log h = g u`. Backwards,
`G = g u + Σⱼ (gⱼ·∇) gⱼ`, as `u` already holds the divergence of `g`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.guides.vectors.control import BOUND, ROWS, Control, apply, correction
from doobridge.guides.vectors.guide import Guide
from doobridge.numerics.formulas import total
from doobridge.processes.steppers.splitting import Splitting
from doobridge.runtime.devices import compiled


def fine_control(guide: Guide, splitting: Splitting) -> Control:
    """On steps so short that the filter's mean noise is its control, or on the operator's own."""
    is_trained = np.any(guide.operator.projection.weight)
    return guide.control(splitting, 1 if is_trained else max(ROWS // guide.steps, 1))


def guiding_drift(control: Control, t: Any, x: Any) -> Array:
    """At the forward time `t` and the state `x`, both in the user's units."""
    splitting = control.splitting
    # Take the offset off first, while `x` may still be a float64 array far from the origin.
    z = x.reshape(-1) - splitting.offset
    return _drift(control, t / splitting.duration, z[:, None]).reshape(x.shape) / splitting.duration


def remoteness(control: Control, t: Any, x: Any) -> Array:
    """The squared distance of `x`, in deviations, from the paths that a guide was trained on."""
    share = t / control.splitting.duration
    i = control.steps * (1 - share if control.backwards else share)
    i = jnp.clip(i, 0, control.steps - 1).astype(jnp.int32)
    gap = x.reshape(-1) - control.splitting.offset - control.table.mean[i]
    return total(total(control.table.whitening[i] * gap[None], 1) ** 2)


@compiled
def _drift(control: Control, t: Array, z: Array) -> Array:
    splitting, steps = control.splitting, control.steps
    left = steps * (t if control.backwards else 1 - t)
    i = jnp.clip(jnp.floor(steps - left), 0, steps - 3).astype(jnp.int32)

    def scaled(i: Array) -> Array:
        """The mean noise, times the steps that are left: that is smooth up to the end."""
        middle = splitting.confined(splitting.half_drift(*control.time(i), z))
        law, inputs = control.look(i, z, middle)
        shift = correction(control.operator, control.plan, inputs)[0]
        return control.noise_for(law, shift) * (steps - i)

    early, late = jax.lax.map(scaled, jnp.stack([i, i + 1]))
    u = (early + (steps - left - i) * (late - early)) / left * jnp.sqrt(steps)
    found = apply(splitting.noise(t, z), u)
    return (
        _confining(control, t, z, found + splitting.ito_term(t, z)) if control.backwards else found
    )


def _confining(control: Control, t: Array, z: Array, reverse: Array) -> Array:
    """`G`, with a confining drift's own pull where that is steeper than any that training saw.

    There the operator knows nothing, and `-f` would throw a path out. The true reversed drift of a
    reversible process is `f` itself.
    """
    drift, (centres, scales) = control.splitting.drift(t, z), control.units[..., None]
    state, steepness = (jnp.stack([z, drift]) - centres[:2]) * scales[:2]
    outwards = state * jax.lax.rsqrt(total(state**2) + 1e-30)[None]
    own, found = (total(x * scales[0] * outwards) for x in (drift, reverse - drift))
    share = jnp.clip(total(steepness**2) ** 0.5 / BOUND - 1, 0, 1) * (own < 0)
    return reverse - (share * jnp.maximum(found - own, 0))[None] * outwards / scales[0]
