"""The Markov chain that is learned and reversed.

Its state is the deviation `z` from the noise-free path. The nearest linear process is stepped
exactly, and the rest by Euler-Maruyama with the time at the middle of the step.
"""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.bridge.centre import after
from doobridge.bridge.linear import LinearLaw, mean_decay, ratio
from doobridge.bridge.settings import Settings
from doobridge.domains import Grid
from doobridge.processes import Process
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

    process: Process
    grid: Grid
    centre: Float[Array, "halves *grid d"]
    dt: float
    table: Coefficients

    @classmethod
    def of(
        cls, process: Process, grid: Grid, centre: np.ndarray, law: LinearLaw, settings: Settings
    ) -> Self:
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
        shape = (law.steps, *(1,) * len(grid.shape), -1)
        table = Coefficients(
            **{name: jax.device_put(c.reshape(shape).astype("f4")) for name, c in columns.items()}
        )
        return cls(process, grid, centre, law.dt, table)  # type: ignore[arg-type]

    def forward(self, i: Array, z: State, dw: Array, basis: Array) -> State:
        row = self._row(i)
        noise = self._noise(i, z, dw, basis)
        return row.decay * z + row.drift_gain * self._rest(i, z) + row.noise_gain * noise

    def backward(self, i: Array, z: State, learned: State, dw: Array, basis: Array) -> State:
        """The reverse drift is `-f + G`. `G` already holds the divergence of the covariance."""
        row = self._row(i)
        noise = self._noise(i, z, dw, basis)
        mean = self._known_backward(i, z) + row.push * learned
        return row.unpinned * (mean + row.reverse_noise_gain * noise)

    def label(self, i: Array, before: State, z: State) -> State:
        """The paper's `b` less the known part: the `learned` that would step back exactly."""
        return ratio(before - self._known_backward(i, z), self._row(i).push, xp=jnp)

    def _known_backward(self, i: Array, z: State) -> State:
        row = self._row(i)
        return row.contraction * z - row.drift_gain * self._rest(i, z)

    def _row(self, i: Array) -> Coefficients:
        return jax.tree.map(lambda column: column[i], self.table)

    def _rest(self, i: Array, z: State) -> State:
        """The drift of the deviation, less its linear part."""
        if not self.process.has_drift:
            return jnp.zeros_like(z)
        t, middle = (i + 0.5) * self.dt, after(self.centre, 2 * i + 1)
        moved, still = (self.process.drift(t, x, self.grid) for x in (middle + z, middle))
        return (moved - still).astype(z.dtype) + self._row(i).rate * z

    def _noise(self, i: Array, z: State, dw: Array, basis: Array) -> State:
        t, middle = (i + 0.5) * self.dt, after(self.centre, 2 * i + 1)
        return self.process.noise(t, middle + z, self.grid, dw, basis).astype(z.dtype)
