"""The Markov chain that is learned and reversed.

Its state is the deviation `z` from the noise-free path. The nearest linear process and any damping
are stepped exactly, and the rest by Euler-Maruyama with the time at the middle of the step.
"""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.motion import Motion
from doobridge.bridge.settings import Settings
from doobridge.domains import Shape
from doobridge.numerics.formulas import ratio
from doobridge.processes.base import State

# The noise in a mode, beside that in the loudest, below which a nonlinear drift outweighs it.
_FAINT = 1e-5


class Coefficients(eqx.Module):
    """One row a step. `Chain.at` shapes a row to multiply a state, or its modes."""

    rate: Array
    push: Array
    unpinned: Array
    decay: Array
    drift_gain: Array
    noise_gain: Array
    contraction: Array
    reverse_drift_gain: Array
    reverse_noise_gain: Array
    variance: Array
    extent: Array


class Chain(eqx.Module):
    """Methods act on one state; step `i` goes from time `i dt` to `(i + 1) dt`.

    Under damping a table has a column for each distinct rate, and `modes` picks one for each mode.
    """

    motion: Motion
    table: Coefficients
    modes: Int[Array, "*grid"] | None

    @classmethod
    def of(cls, motion: Motion, law: LinearLaw, settings: Settings) -> Self:
        damping, each, modes = motion.damping, law, None
        if damping:
            rates, power, modes = damping.distinct()
            # A mode with next to no noise is fed by the others, which are the larger the later.
            fed = _FAINT * ((np.arange(law.steps)[:, None] + 0.5) / law.steps) ** 2
            each = law.of_modes(rates, 1.0 if motion.process.is_linear else power + fed)
        remembered = ratio(each.variance[:-1], each.variance[1:], otherwise=1.0)
        contraction = each.decay * remembered if settings.known_part else 1 / each.decay
        # A damped mode follows the rest of the drift in either direction of time. The known part
        # never runs that rest backwards, which would turn a restoring force into an explosive one.
        response, times = each.response, np.arange(1, law.steps + 1)[:, None] * law.dt
        felt = np.maximum(response[:-1] - contraction * response[1:], 0) / times
        has_moved = np.concatenate([np.zeros_like(law.spread[:1]), law.spread[:-1]]) > 0
        retained = 0 if law.retained is None or not settings.known_part else law.retained
        is_bounded = law.extent is not None and settings.known_part
        columns = {
            "rate": law.rate,
            "push": ratio(law.power * law.noise_gain**2, law.spread),
            "unpinned": has_moved | settings.plain_steps,
            "decay": each.decay,
            "drift_gain": each.drift_gain,
            "noise_gain": each.noise_gain,
            "contraction": contraction,
            "reverse_drift_gain": felt if damping else (retained - 1) * each.drift_gain,
            "reverse_noise_gain": each.noise_gain
            * (1 if settings.plain_steps else remembered**0.5),
            "variance": ratio(each.variance[1:], each.power),
            "extent": law.extent if is_bounded else np.full_like(law.rate, np.inf),
        }
        shape = (law.steps, -1, law.rate.shape[1])
        table = {name: column.reshape(shape).astype("f4") for name, column in columns.items()}
        return cls(motion, Coefficients(**jax.device_put(table)), jax.device_put(modes))

    @property
    def steps(self) -> int:
        return len(self.table.rate)

    @property
    def dw_shape(self) -> Shape:
        return self.motion.process.dw_shape(self.motion.grid, self.motion.shape[-1])

    def draw(self, key: Array, backwards: bool = False) -> tuple[Array, Array]:
        return self.motion.draw(key)

    def moved(self, shift: State | None) -> Self:
        """From a start that lies `shift` away."""
        return self if shift is None else replace(self, motion=self.motion.moved(shift, self.steps))

    def at(self, i: Array) -> Coefficients:
        return jax.tree.map(lambda column: self.spread_out(column[i]), self.table)

    def spread_out(self, row: Array) -> Array:
        if self.modes is None or len(row) == 1:
            return row.reshape(*(1,) * len(self.motion.grid.shape), -1)
        return row[self.modes]

    def advance(self, i: Array, z: State, pull: State, noise: Any) -> State:
        row, mix = self.at(i), self.motion.damping.mix
        z = mix((row.decay, z), (row.drift_gain, pull + row.rate * z), (row.noise_gain, noise))
        return self.motion.confined(i + 1, z)

    def forward(self, i: Array, z: State, dw: Array, basis: Array) -> State:
        return self.advance(i, z, self.motion.pull(i, z), self.motion.noise(i, z, dw, basis))

    def weighted(
        self, i: Array, z: State, dw: Array, basis: Array, momentum: State
    ) -> tuple[State, Array]:
        """`forward` for a steered chain, and the step's part in the path's log weight."""
        motion, pull = self.motion, self.motion.pull(i, z)
        noise, still = jax.vmap(lambda z: motion.noise(i, z, dw, basis))(jnp.stack([z, 0 * z]))
        change = motion.log_weight(i, z, pull, noise - still, momentum)
        return self.advance(i, z, pull, noise), change

    def seen(self, i: Array, z: State) -> State:
        """The nearest state in the range of training. What is not linear is taken there, so it is
        bounded, and the linear part brings back a path that strays.
        """
        return jnp.clip(z, -(extent := self.at(i).extent), extent)

    def rest(self, i: Array, z: State) -> State:
        """The drift that the linear law leaves out."""
        return self.motion.pull(i, seen := self.seen(i, z)) + self.at(i).rate * seen

    def backward_mean(self, i: Array, z: State, learned: State | float) -> State:
        """The reverse drift is `-f + G`. `G` already holds the divergence of the covariance."""
        row, mix = self.at(i), self.motion.damping.mix
        known = mix((row.contraction, z), (row.reverse_drift_gain, self.rest(i, z)))
        return known + row.push * learned

    def backward(self, i: Array, z: State, learned: State, dw: Array, basis: Array) -> State:
        row = self.at(i)
        noise = self.motion.damping.mix(
            (row.reverse_noise_gain, self.motion.noise(i, z, dw, basis))
        )
        return row.unpinned * self.motion.confined(i, self.backward_mean(i, z, learned) + noise)

    def label(self, i: Array, before: State, z: State) -> State:
        """The paper's `b` less the known part: the `learned` that would step back exactly."""
        return ratio(before - self.backward_mean(i, z, 0.0), self.at(i).push, xp=jnp)
