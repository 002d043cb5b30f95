"""The CT-UNO: lift, Fourier layers down and up a U, project."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.operator.layers import Field, FourierLayer, Pointwise
from doobridge.operator.plan import Plan

_FREQUENCIES = np.pi * np.array([0.5, 1.0, 2.0], np.float32)


@final
class Operator(eqx.Module):
    """Maps a function and some clocks in [0, 1] to a function on the same grid."""

    lift: Pointwise
    first: FourierLayer
    down: tuple[FourierLayer, ...]
    up: tuple[FourierLayer, ...]
    last: FourierLayer
    projection: Pointwise

    def __init__(
        self,
        inputs: int,
        outputs: int,
        clocks: int,
        width: int,
        plan: Plan,
        random: np.random.Generator,
    ) -> None:
        time = 1 + 2 * clocks * len(_FREQUENCIES)
        layers = [
            FourierLayer(width, len(way.analysis), time, random)
            for way in (plan.top, *plan.down, *plan.up, plan.top)
        ]
        levels = len(plan.down)
        self.lift = Pointwise(inputs, width, random)
        self.first, self.last = layers[0], layers[-1]
        self.down, self.up = tuple(layers[1 : 1 + levels]), tuple(layers[1 + levels : -1])
        # Zero, so that an untrained operator adds nothing to the known part.
        self.projection = Pointwise(width, outputs, random, gain=0.0)

    def __call__(self, inputs: Field, clocks: Float[Array, "clocks samples"], plan: Plan) -> Field:
        angles = (_FREQUENCIES[:, None, None] * clocks[None]).reshape(
            len(_FREQUENCIES) * len(clocks), clocks.shape[-1]
        )
        time = jnp.concatenate(
            [jnp.ones((1, clocks.shape[-1]), clocks.dtype), jnp.sin(angles), jnp.cos(angles)]
        )

        lifted = self.lift(inputs)
        values = self.first(lifted, time, plan.top)
        skips = []
        for layer, way in zip(self.down, plan.down, strict=True):
            skips.append(values)
            values = layer(values, time, way)
        for layer, way in zip(self.up, plan.up, strict=True):
            values = layer(values, time, way) + skips.pop()
        return self.projection(self.last(values, time, plan.top) + lifted)
