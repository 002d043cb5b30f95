"""The end of a path as a function of its noise.

The noise splits into a `lead`, its few sums over time that nearly decide the end, and the `rest`.
Both are standard normal. Searching and linearising then need only the lead.
"""

import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.bridge import Bridge, pilot
from doobridge.bridge.chain import Chain
from doobridge.bridge.examples import enough_steps
from doobridge.devices import compiled_loop
from doobridge.domains import Grid

_MOST_PROFILES, _LEAD_SIZE = 4, 1024


class EndMap(eqx.Module):
    """Gives the end's distance from the noise-free path, flat, in the caller's units."""

    chain: Chain
    profiles: Float[Array, "steps profiles"]
    gauge: Float[Array, " values"]

    @classmethod
    def of(cls, bridge: Bridge, guess: np.ndarray, refinement: int) -> Self:
        """On the grid of `guess`, a state near which the paths will end."""
        process, law, shape = bridge.process, bridge.law, guess.shape[:-1]
        start = bridge.on(shape).start
        if process.is_linear or process.is_steady_noise():
            # A linear process's steps are exact, however long.
            steps = 1 if process.is_linear else enough_steps(process, law.duration, law.steps)
            law = pilot.measure(process, start, Grid.of(bridge.domain, shape), law.duration, steps)
        fixed = process.on_fixed_basis(start, guess, law.spread[-1])
        law = law.refined(refinement)
        frame = bridge.variant(process=fixed, law=law).on(shape)

        size = math.prod(fixed.dw_shape(frame.chain.motion.grid, guess.shape[-1]))
        count = np.clip(_LEAD_SIZE // size, 1, min(_MOST_PROFILES, law.steps))
        influence = law.influence(law.steps - 1)
        powers = np.vander(np.cumsum(influence**2) - 0.5, count, increasing=True)
        profiles = np.linalg.qr(influence[:, None] * powers)[0]
        return cls(frame.chain, *jax.device_put((profiles.astype("f4"), frame.gauge(-1).ravel())))

    @property
    def dw_shape(self) -> tuple[int, ...]:
        motion = self.chain.motion
        return motion.process.dw_shape(motion.grid, motion.shape[-1])

    @property
    def lead_size(self) -> int:
        return self.profiles.shape[1] * math.prod(self.dw_shape)

    @property
    def rest_shape(self) -> tuple[int, int]:
        return self.chain.steps, math.prod(self.dw_shape)

    def __call__(self, lead: Float[Array, " lead"], rest: Float[Array, "steps dw"]) -> Array:
        """The part of `rest` along the profiles is ignored."""
        sums = lead.reshape(self.profiles.shape[1], -1) - self.profiles.T @ rest
        noise = (rest + self.profiles @ sums).reshape(-1, *self.dw_shape).astype(jnp.float32)

        def step(z: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
            return self.chain.forward(inputs[0], z, inputs[1], jnp.zeros(0)), None

        first = jnp.zeros(self.chain.motion.shape, jnp.float32)
        return jax.lax.scan(step, first, (jnp.arange(len(noise)), noise))[0].ravel() * self.gauge


@compiled_loop
def ends(end_map: EndMap, leads: Array, rests: Array) -> Float[Array, "n values"]:
    return jax.vmap(end_map)(leads, rests)


@compiled_loop
def jacobian(end_map: EndMap, lead: Array) -> Float[Array, "values lead"]:
    along = jax.linearize(lambda lead: end_map(lead, jnp.zeros(end_map.rest_shape)), lead)[1]
    return jax.lax.map(along, jnp.eye(len(lead), dtype=lead.dtype), batch_size=128).T
