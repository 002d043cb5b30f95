"""The Markov chain that is learned and reversed.

Its state is the deviation `z` from the noise-free path. The nearest linear process is stepped
exactly, and the rest by Euler-Maruyama with the time at the middle of the step.
"""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.bridge.linear import LinearLaw, mean_decay, ratio
from doobridge.bridge.motion import Motion
from doobridge.bridge.settings import Settings
from doobridge.processes.base import State


class Coefficients(eqx.Module):
    """One row a step, shaped to multiply a state."""

    rate: Array
    decay: Array
    drift_gain: Array
    noise_gain: Array
    contraction: Array
    reverse_noise_gain: Array
    push: Array
    unpinned: Array


class Chain(eqx.Module):
    """Methods act on one state; step `i` goes from time `i dt` to `(i + 1) dt`."""

    motion: Motion
    table: Coefficients

    @classmethod
    def of(cls, motion: Motion, law: LinearLaw, settings: Settings) -> Self:
        remembered = ratio(law.variance[:-1], law.variance[1:], otherwise=1.0)
        has_moved = np.concatenate([np.zeros_like(law.spread[:1]), law.spread[:-1]]) > 0
        columns = {
            "rate": law.rate,
            "decay": law.decay,
            "drift_gain": law.dt * mean_decay(law.rate * law.dt),
            "noise_gain": law.noise_gain,
            "contraction": law.decay * remembered if settings.known_part else 1 / law.decay,
            "reverse_noise_gain": law.noise_gain * (1 if settings.plain_steps else remembered**0.5),
            "push": ratio(law.power * law.noise_gain**2, law.spread),
            "unpinned": has_moved | settings.plain_steps,
        }
        shape = (law.steps, *(1,) * len(motion.grid.shape), -1)
        table = {name: column.reshape(shape).astype("f4") for name, column in columns.items()}
        return cls(motion, Coefficients(**jax.device_put(table)))

    @property
    def steps(self) -> int:
        return len(self.table.rate)

    def at(self, i: Array) -> Coefficients:
        return jax.tree.map(lambda column: column[i], self.table)

    def advance(self, i: Array, z: State, pull: State, noise: State | float) -> State:
        row = self.at(i)
        return row.decay * z + row.drift_gain * (pull + row.rate * z) + row.noise_gain * noise

    def forward(self, i: Array, z: State, dw: Array, basis: Array) -> State:
        return self.advance(i, z, self.motion.pull(i, z), self.motion.noise(i, z, dw, basis))

    def backward_mean(self, i: Array, z: State, learned: State | float) -> State:
        """The reverse drift is `-f + G`. `G` already holds the divergence of the covariance."""
        row = self.at(i)
        rest = self.motion.pull(i, z) + row.rate * z
        return row.contraction * z - row.drift_gain * rest + row.push * learned

    def backward(self, i: Array, z: State, learned: State, dw: Array, basis: Array) -> State:
        row = self.at(i)
        noise = row.reverse_noise_gain * self.motion.noise(i, z, dw, basis)
        return row.unpinned * (self.backward_mean(i, z, learned) + noise)

    def label(self, i: Array, before: State, z: State) -> State:
        """The paper's `b` less the known part: the `learned` that would step back exactly."""
        return ratio(before - self.backward_mean(i, z, 0.0), self.at(i).push, xp=jnp)
