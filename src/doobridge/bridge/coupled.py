"""The chain of a field whose drift couples its points, as a user's finite differences do.

Such a drift is stiff, and has a law of its own on each grid. So on each grid the forward steps are
those of an exponential integrator, and the known part of the reverse steps is regressed on them.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.modes import Modes
from doobridge.bridge.motion import Motion
from doobridge.bridge.regression import Measured, Reversal, regressed
from doobridge.domains import Grid, Shape
from doobridge.errors import InputError
from doobridge.numerics.formulas import ratio
from doobridge.processes import Process
from doobridge.processes.base import State
from doobridge.processes.bounds import Bounds
from doobridge.processes.exponential import Exponential
from doobridge.processes.probe import is_linear
from doobridge.processes.randomness import normal
from doobridge.runtime.devices import compiled_loop
from doobridge.validation import limits

# The most that the nonlinear drift may change a deviation in one reverse step, the fewest such
# steps, and how many of them one of the user's is cut into at most to meet the first.
_CURVATURE, _LEAST_STEPS, _MOST_CUTS = 0.02, 50, 4
# A curvature below this is rounding error.
_STRAIGHT = 1e-4
# The noise in a mode, beside that in the loudest, below which the operator leaves it alone.
_SEEN = 1e-3
# The share of a step's noise that a coarser grid must hold to do for the operator.
_HELD = 0.7
# A spread that differs by more than this factor between grids is that of another law.
_SAME_LAW = 1.2


class CoupledChain(eqx.Module):
    """`Chain` for a coupled field. `push` is the unit of the learned part in each step."""

    motion: Motion
    stepper: Exponential
    modes: Modes
    table: Reversal
    push: Float[Any, "steps d"]
    replays: bool = eqx.field(static=True)

    @property
    def steps(self) -> int:
        return len(self.push)

    @property
    def dw_shape(self) -> Shape:
        return self.stepper.dw_shape

    def draw(self, key: PRNGKeyArray, backwards: bool = False) -> tuple[Array, Array]:
        """A step's `dw`, and for a reverse step the faint noise `η`."""
        shape = self.dw_shape[backwards:]
        size = math.prod(shape)
        numbers = normal(key, size + backwards * self.table.faint[0].size)
        return numbers[:size].reshape(shape), numbers[size:]

    def forward(self, i: Array, z: State, dw: Array | None, basis: Any = None) -> State:
        return self.stepper.step(i, self._centre(2 * i) + z, dw) - self._centre(2 * i + 2)

    def weighted(
        self, i: Array, z: State, dw: Array, basis: Any, momentum: State
    ) -> tuple[State, Array]:
        """As in `Motion.log_weight`, the weight has what is beyond the step's first order."""
        after, zeros = self.forward(i, z, dw), (jnp.zeros_like(z), jnp.zeros_like(dw))
        linear = jax.jvp(partial(self.forward, i), zeros, (z, dw))[1]
        return after, jnp.sum(momentum * (after - jnp.nan_to_num(linear))).astype(z.dtype)

    def seen(self, i: Array, z: State) -> State:
        """The nearest state in the range of the free paths."""
        return jnp.clip(z, self.table.low[i], self.table.high[i])

    def backward(self, i: Array, z: State, learned: State, dw: Array, faint: Array) -> State:
        row, dt = self._row(i), self.motion.dt
        noise = self._modal(self.stepper.noise((i + 0.5) * dt, self._centre(2 * i + 1) + z, dw))
        noise = (noise + row.faint * faint.reshape(noise.shape)) @ row.noise_gain.mT
        before = self._spatial(self._backward_mean(i, z) + noise) + self._push(i, z) * learned
        return (i > 0) * self._admitted(
            i, z + self._centre(2 * i + 2) - self._centre(2 * i), before
        )

    def replayed(self, path: Float[Array, "steps+1 *grid d"]) -> Float[Array, "steps+1 *grid d"]:
        """A reversed path, with the modes that only the drift feeds solved again, forwards.

        They follow the past of the driven modes, which a reverse step has yet to draw. What is then
        missed of the end is added back, fading with each mode's memory.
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
        """The `learned` that would step back exactly."""
        return ratio(before - self._spatial(self._backward_mean(i, z)), self._push(i, z), xp=jnp)

    def known_drift(self, position: Array, z: State) -> State:
        """The known part of `G`, after `position` steps."""

        def after(i: Array) -> Array:
            row = self._row(i)
            # The reverse drift is `-f + G`, so `G` has what the step does beyond flipping `r`.
            rest = self._rest(i, z) @ (row.response + row.contraction).mT
            return (self._modal(z) - row.after) @ row.score.mT + rest / self.motion.dt

        # The time multiplies it, as it begins like `-z / t`.
        low = jnp.clip(jnp.floor(position), 1, max(self.steps - 1, 1)).astype(jnp.int32)
        early, late = (k * after(k - 1) for k in (low, jnp.minimum(low + 1, self.steps)))
        return self._spatial(early + (position - low) * (late - early)) / position

    def _backward_mean(self, i: Array, z: State) -> Array:
        row = self._row(i)
        rest = self._rest(i, z) @ row.response.mT
        return row.before + (self._modal(z) - row.after) @ row.contraction.mT + rest

    def _rest(self, i: Array, z: State) -> Array:
        row, seen = self._row(i), self.seen(i, z)
        linear = row.ahead + (self._modal(seen) - row.after) @ row.slope.mT
        return self._modal(self.forward(i, seen, None)) - linear

    def _admitted(self, i: Array, safe: State, z: State) -> State:
        centre = self._centre(2 * i)
        return self.stepper.admitted(i * self.motion.dt, centre + safe, centre + z) - centre

    def _row(self, i: Array) -> Reversal:
        return jax.tree.map(lambda column: column[i], self.table)

    def _push(self, i: Array, z: State) -> State:
        return jnp.broadcast_to(self.push[i], z.shape)

    def _centre(self, half: Array) -> State:
        return self.motion.travel[half]

    def _modal(self, z: State) -> Array:
        return self.modes.analysis(z[None].astype(jnp.float32))

    def _spatial(self, blocks: Array) -> State:
        return self.modes.synthesis(blocks, self.motion.shape)[0]


@dataclass(frozen=True, eq=False)
class CoupledLaw(LinearLaw):
    """The operator's units, as measured on the training grid.

    What is left to learn is smooth, so `operator_grid` may be coarser. There `sight` projects on
    the modes that the noise drives: the exact drift steers the others by a feedback of high gain,
    and a learned one overshoots.
    """

    operator_grid: Shape = field(kw_only=True)
    sight: Float[np.ndarray, "points points"] = field(kw_only=True)
    _chains: dict[Shape, tuple[CoupledChain, np.ndarray]] = field(
        default_factory=dict, init=False, repr=False
    )

    @classmethod
    def of(
        cls,
        process: Process,
        start: np.ndarray,
        grid: Grid,
        bounds: Bounds | None,
        duration: float,
        steps: int,
    ) -> Self:
        """On `steps` steps, or as many times more as the nonlinear drift needs."""
        stepper = Exponential.of(process, start, grid, bounds, duration, steps)
        chain, rows = _measure(stepper, steps)
        if not is_linear(process, start, grid, duration, rows[-1].spread):
            excess = min(np.mean([row.curvature for row in rows]) / _CURVATURE, _MOST_CUTS)
            if (cuts := math.ceil(max(excess, _LEAST_STEPS / steps))) > 1:
                steps *= cuts
                stepper = Exponential.of(process, start, grid, bounds, duration, steps)
                chain, rows = _measure(stepper, steps)
        spread = np.array([row.spread for row in rows])
        power = np.maximum([row.renewal for row in rows], 0) * spread**2 * steps / duration
        coarse, sight = _sight(rows, grid)
        law = cls(
            duration,
            0 * power,
            power,
            spread,
            damped=True,
            bounds=bounds,
            operator_grid=coarse,
            sight=sight,
        )
        law._chains[grid.shape] = chain, spread
        return law

    def chain(self, process: Process, start: np.ndarray, grid: Grid, learned: bool) -> CoupledChain:
        """On any grid. If there is a `learned` part, only where the process has the same law."""
        if grid.shape not in self._chains:
            stepper = Exponential.of(process, start, grid, self.bounds, self.duration, self.steps)
            chain, rows = _measure(stepper, self.steps)
            self._chains[grid.shape] = chain, np.array([row.spread for row in rows])
        chain, spread = self._chains[grid.shape]
        own, trained = np.linalg.norm(spread, axis=0), np.linalg.norm(self.spread, axis=0)
        factors = ratio(own, trained, 1.0)[self.power.any(axis=0)]
        if learned and not np.all((factors < _SAME_LAW) & (factors > 1 / _SAME_LAW)):
            raise InputError(
                f"the process has another law on {grid.shape} points: its spread there is "
                f"{factors[np.abs(factors - 1).argmax()]:.2f} times that on the training grid. Fit "
                "it on this grid, or scale white noise by 1 / sqrt(dx) and differences by 1 / dx"
            )
        push = ratio(self.power * self.dt, self.spread).astype(np.float32)
        return replace(chain, push=jax.device_put(push))


_travel = compiled_loop(Exponential.travel)


def _measure(stepper: Exponential, steps: int) -> tuple[CoupledChain, list[Measured]]:
    shape, dt = stepper.origin.shape, float(stepper.h) * stepper.substeps
    modes = Modes.of(stepper)
    size = 60.0 * steps * math.prod(shape) ** 2 / len(modes.order)
    limits.fit_in_memory(size, "the reversed steps", "use a coarser grid or fewer `steps`")
    travel = np.asarray(_travel(stepper, np.zeros((steps + 1, *shape), np.float32)))
    rows = list(regressed(stepper, modes, travel))
    halves = travel.repeat(2, axis=0)
    halves, zeros = jax.device_put(((halves[1:] + halves[:-1]) / 2, 0 * travel[:1]))
    motion = Motion(
        stepper.process, stepper.grid, stepper.origin, halves, dt, zeros, stepper.bounds
    )
    table = jax.tree.map(lambda *column: np.stack(column), *(row.reversal for row in rows))
    if modes.basis is not None:
        modes = replace(modes, basis=modes.basis.astype(np.float32))
    push = np.zeros((steps, shape[-1]), np.float32)
    # A linear drift is reversed exactly, and white noise drives every mode.
    replays = max(row.curvature for row in rows) > _STRAIGHT and np.abs(table.unforced).max() > 0.1
    return jax.device_put(CoupledChain(motion, stepper, modes, table, push, bool(replays))), rows


def _sight(rows: list[Measured], grid: Grid) -> tuple[Shape, np.ndarray]:
    """The operator's grid, which is the coarser of two if that holds the noise, and its sight."""
    domain, d = grid.domain, len(rows[0].spread)
    # Each time counts alike, and each component by the share of its spread that its noise makes.
    kicks = np.array([ratio(row.kicks.reshape(len(row.kicks), -1, d), row.spread) for row in rows])
    kicks = ratio(kicks, np.sqrt(np.mean(kicks**2, axis=(1, 2, 3), keepdims=True)))
    coarse = kicks = kicks.reshape(-1, *kicks.shape[2:])
    shape, largest = grid.shape, domain.training_sizes[-domain.axes]
    for size in (largest // 2, largest) if domain.has_every_grid else ():
        shape = tuple(min(size, own) for own in grid.shape)
        coarse = kicks if shape == grid.shape else domain.transfer(grid.shape, shape)(kicks)
        if np.mean(coarse**2) > _HELD * np.mean(kicks**2):
            break
    spectrum, axes = np.linalg.eigh(np.tensordot(coarse, coarse, ([0, 2], [0, 2])))
    seen = axes[:, spectrum >= _SEEN * spectrum[-1]]
    return shape, (seen @ seen.T).astype(np.float32)
