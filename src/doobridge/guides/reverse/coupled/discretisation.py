"""The discretisation of a field whose drift couples its points, as finite differences do.

Forward steps are those of an exponential integrator. A reverse step is `K z + H r(z) + T g(z) ξ`
plus the learned residual, with the matrices that `regression.py` finds. States are `(*grid, d)`.
"""

import math
from functools import partial
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.domains import Shape
from doobridge.guides.reverse.coupled.modes import Modes
from doobridge.guides.reverse.coupled.regression import Reversal
from doobridge.guides.reverse.discretisation import Discretisation, Path
from doobridge.numerics.formulas import ratio
from doobridge.processes.base import State
from doobridge.processes.randomness import normal
from doobridge.processes.steppers.exponential import Exponential


@final
class CoupledDiscretisation(Discretisation):
    """`residual_gain` is the unit of the learned residual in each step."""

    stepper: Exponential
    modes: Modes
    table: Reversal
    residual_gain: Float[Any, "steps d"]
    has_fed_modes: bool = eqx.field(static=True)

    @property
    def replays(self) -> bool:
        return self.has_fed_modes

    @property
    def steps(self) -> int:
        return len(self.residual_gain)

    @property
    def dw_shape(self) -> Shape:
        return self.stepper.dw_shape

    def draw(self, key: PRNGKeyArray, backwards: bool = False) -> tuple[Array, Array]:
        """A step's `dw`, and for a reverse step the faint noise `η`."""
        shape = self.dw_shape[backwards:]
        size = math.prod(shape)
        numbers = normal(key, size + backwards * self.table.faint[0].size)
        return numbers[:size].reshape(shape), numbers[size:]

    def forward(self, i: Array, z: State, dw: Array | None, other: Any = None) -> State:
        return self.stepper.step(i, self._centre(2 * i) + z, dw) - self._centre(2 * i + 2)

    def forward_weighted(
        self, i: Array, z: State, dw: Array, other: Any, momentum: State
    ) -> tuple[State, Array]:
        after, zeros = self.forward(i, z, dw), (jnp.zeros_like(z), jnp.zeros_like(dw))
        linear = jax.jvp(partial(self.forward, i), zeros, (z, dw))[1]
        return after, jnp.sum(momentum * (after - jnp.nan_to_num(linear))).astype(z.dtype)

    def clipped(self, i: Array, z: State) -> State:
        return jnp.clip(z, self.table.low[i], self.table.high[i])

    def backward(self, i: Array, z: State, residual: State, dw: Array, other: Array) -> State:
        row, dt = self._row(i), self.dynamics.dt
        noise = self._modal(self.stepper.noise((i + 0.5) * dt, self._centre(2 * i + 1) + z, dw))
        noise = (noise + row.faint * other.reshape(noise.shape)) @ row.noise_gain.mT
        before = (
            self._spatial(self._backward_mean(i, z) + noise) + self._residual_gain(i, z) * residual
        )
        return (i > 0) * self._admitted(
            i, z + self._centre(2 * i + 2) - self._centre(2 * i), before
        )

    def replayed(self, path: Path) -> Path:
        """A reversed path, with the modes that only the drift feeds solved again, forwards.

        They follow the past of the driven modes, which a reverse step has yet to draw. What is then
        missed of the end is added back, fading with each mode's memory. It takes a point or two off
        the error of the roughness.
        """

        def forwards(z: State, inputs: tuple[Array, State]) -> tuple[State, State]:
            i, drawn = inputs
            change = self._modal(self.forward(i, z, None) - drawn) @ self.table.unforced[i].mT
            return self._admitted(i + 1, drawn, drawn + self._spatial(change)), z

        def backwards(miss: Array, inputs: tuple[Array, State]) -> tuple[Array, State]:
            i, z = inputs
            miss *= self.table.fading[i]
            return miss, self._admitted(i, z, z + self._spatial(miss))

        steps = jnp.arange(self.steps)
        end, solved = jax.lax.scan(forwards, path[0], (steps, path[1:]))
        miss = self._modal(path[-1] - end)
        mended = jax.lax.scan(backwards, miss, (steps, solved), reverse=True)[1]
        return jnp.concatenate([path[:1], mended[1:], path[-1:]])

    def label(self, i: Array, before: State, z: State) -> State:
        return ratio(
            before - self._spatial(self._backward_mean(i, z)), self._residual_gain(i, z), xp=jnp
        )

    def auxiliary_drift(self, position: Array, z: State, isotropic: State) -> State:
        def after(i: Array) -> Array:
            row = self._row(i)
            # The reverse drift is `-f + G`, so `G` has what the step does beyond flipping `r`.
            rest = self._rest(i, z) @ (row.response + row.contraction).mT
            return (self._modal(z) - row.after) @ row.score.mT + rest / self.dynamics.dt

        # The time multiplies it, as it begins like `-z / t`.
        low = jnp.clip(jnp.floor(position), 1, max(self.steps - 1, 1)).astype(jnp.int32)
        early, late = (k * after(k - 1) for k in (low, jnp.minimum(low + 1, self.steps)))
        return self._spatial(early + (position - low) * (late - early)) / position

    def _backward_mean(self, i: Array, z: State) -> Array:
        row = self._row(i)
        rest = self._rest(i, z) @ row.response.mT
        return row.before + (self._modal(z) - row.after) @ row.contraction.mT + rest

    def _rest(self, i: Array, z: State) -> Array:
        row, seen = self._row(i), self.clipped(i, z)
        linear = row.ahead + (self._modal(seen) - row.after) @ row.slope.mT
        return self._modal(self.forward(i, seen, None)) - linear

    def _admitted(self, i: Array, safe: State, z: State) -> State:
        centre = self._centre(2 * i)
        return self.stepper.admitted(i * self.dynamics.dt, centre + safe, centre + z) - centre

    def _row(self, i: Array) -> Reversal:
        return jax.tree.map(lambda column: column[i], self.table)

    def _residual_gain(self, i: Array, z: State) -> State:
        return jnp.broadcast_to(self.residual_gain[i], z.shape)

    def _centre(self, half: Array) -> State:
        return self.dynamics.displacement[half]

    def _modal(self, z: State) -> Array:
        return self.modes.analysis(z[None].astype(jnp.float32))

    def _spatial(self, blocks: Array) -> State:
        return self.modes.synthesis(blocks, self.dynamics.shape)[0]
