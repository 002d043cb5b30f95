"""A time step of any diffusion that ends with its noise, so that a guide can aim it at the data.

An interval is half its noise, all its drift, and the other half of its noise: Strang's splitting,
of second order if the noises commute. The halves of two intervals merge, so `k` intervals are
`k + 1` steps, each a drift and then a kick. Noise that depends on the state is followed as a flow,
with Stratonovich's drift. A damping is exact. States are flat, and methods take one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Bool, Float

from doobridge.domains import Grid, Shape
from doobridge.numerics.formulas import mean_decay, ratio, total
from doobridge.processes.base import Process
from doobridge.processes.bounds import Bounds
from doobridge.processes.natural_bounds import state_space
from doobridge.processes.problem import Problem

State = Float[Array, " values"]
# Up to this many terms, a sum is written out, and then runs along the particles in vector units.
SMALL = 6


class Timing(NamedTuple):
    """A step drifts through the interval `before` that ends at `time`; `after` is the next one.

    `factor` multiplies the noise's variance.
    """

    time: Any
    before: Any
    after: Any
    factor: Any


@final
class Scheme(eqx.Module):
    """A value that passes one of the `walls` stays on it if it is `absorbing`, or is reflected."""

    grid: Grid
    walls: Bounds | None
    absorbing: Bool[np.ndarray, "2 values"]
    shape: Shape = eqx.field(static=True)
    noises: int = eqx.field(static=True)
    is_additive: bool = eqx.field(static=True)
    is_flow: bool = eqx.field(static=True)

    @classmethod
    def of(cls, problem: Problem) -> Self:
        process, start, grid, t = problem.process, problem.start, problem.grid, jnp.zeros(())
        dw: Any = np.cos(np.arange(math.prod(shape := process.dw_shape(grid, start.shape[-1]))))
        noise = jax.make_jaxpr(lambda x: process.noise(t, x, grid, dw.reshape(shape), jnp.zeros(0)))
        is_additive = not dce_jaxpr(noise(start).jaxpr, [True])[1][0]
        how = start.shape, len(dw), is_additive, not is_additive and not process.damping(grid)
        free = cls(grid, None, np.zeros((2, start.size), bool), *how)
        if (box := state_space(problem)) is None:
            return free
        ends = np.array([np.broadcast_to(end, start.shape) for end in (box.low, box.high)])
        t, absorbing = t + problem.duration / 2, np.zeros(ends.shape, bool)
        for side, axis in np.argwhere(np.isfinite(ends.reshape(2, -1, start.shape[-1])[:, 0])):
            x = jnp.asarray(np.where(np.arange(start.shape[-1]) == axis, ends[side], start))
            moves = (
                process.drift(t, x, grid),
                process.noise(t, x, grid, dw.reshape(shape), jnp.zeros(0)),
            )
            absorbing[side, ..., axis] = ~np.any(np.array(moves)[..., axis], axis=0)
        return cls(grid, Bounds(*ends.reshape(2, -1)), absorbing.reshape(2, -1), *how)

    @property
    def is_small(self) -> bool:
        return max(math.prod(self.shape), self.noises) <= SMALL

    def drifted(self, process: Process, timing: Timing, x: State) -> State:
        """By the exponential form of Heun's method."""
        dt, damping = timing.before, process.damping(self.grid)
        first = self.velocity(process, timing.time - dt, timing.factor, x)
        if not damping:
            second = self.velocity(
                process, timing.time, timing.factor, self.confined(x + dt * first)
            )
            return self.confined(x + dt / 2 * (first + second))
        z = damping.rates * dt
        bend = jnp.where(z > 0.01, (1 - mean_decay(z, jnp)) / jnp.maximum(z, 0.01), 1 / 2 - z / 6)
        terms = (jnp.expm1(-z), x), (dt * mean_decay(z + 1e-12, jnp), first)
        ahead = x + damping.mix(*((gain, y.reshape(self.shape)) for gain, y in terms)).ravel()
        second = self.velocity(process, timing.time, timing.factor, self.confined(ahead))
        return self.confined(
            ahead + damping.mix((dt * bend, (second - first).reshape(self.shape))).ravel()
        )

    def kick(self, process: Process, timing: Timing, x: State, w: Float[Array, " noises"]) -> State:
        """The kick to first order, which is linear in `w`."""
        noise, damping = self._noise(process, timing.time, x, w), process.damping(self.grid)
        if not damping:
            return jnp.sqrt(timing.factor * (timing.before + timing.after) / 2) * noise
        # With these variances, the two halves about a decay are exactly Ornstein and Uhlenbeck's.
        rates = damping.rates + 1e-6 / (timing.before + timing.after)
        variances = (jnp.tanh(rates * timing.before) + jnp.tanh(rates * timing.after)) / (2 * rates)
        return damping.mix((jnp.sqrt(timing.factor * variances), noise.reshape(self.shape))).ravel()

    def reach(self, process: Process, timing: Timing, x: State) -> Float[Array, "values noises"]:
        """The matrix of `kick`."""
        return self._columns(lambda w: self.kick(process, timing, x, w))

    def kicked(self, process: Process, timing: Timing, x: State, w: Array) -> State:
        first = self.kick(process, timing, x, w)
        if not self.is_flow:
            return self.confined(x + first)
        # Kutta's method of third order.
        second = self.kick(process, timing, self.confined(x + first / 2), w)
        third = self.kick(process, timing, self.confined(x - first + 2 * second), w)
        return self.confined(x + (first + 4 * second + third) / 6)

    def velocity(self, process: Process, t: Array, factor: Array, x: State) -> State:
        drift = process.drift(t, x.reshape(self.shape), self.grid).ravel().astype(x.dtype)
        return drift - factor * self.ito_term(process, t, x) / 2 if self.is_flow else drift

    def ito_term(self, process: Process, t: Array, x: State) -> State:
        """`Σⱼ (gⱼ·∇) gⱼ`, which is zero on a wall where `g` vanishes."""

        def along(w: Array) -> State:
            size = self._noise(process, t, x, w)
            return jnp.where(
                size == 0, 0, jax.jvp(lambda x: self._noise(process, t, x, w), (x,), (size,))[1]
            )

        terms = self._columns(along)
        return total(terms, 1) if self.is_small else terms.sum(axis=1)

    def paces(self, process: Process, timing: Timing, x: State) -> Float[Array, "6 values"]:
        """What limits a step, for each value.

        The squares of: the drift's rate, the drift and its change in time, the noise and its change
        in time; and the variance per unit time of the relative change that noise makes in itself.
        """
        t, one = timing.time, jnp.ones_like(timing.time)
        slope = jax.jacfwd(lambda x: self.velocity(process, t, timing.factor, x))(x)
        drift = jax.jvp(lambda t: self.velocity(process, t, timing.factor, x), (t,), (one,))
        noise = jax.jvp(
            lambda t: self._columns(lambda w: self._noise(process, t, x, w)), (t,), (one,)
        )
        power, change = (timing.factor * jnp.sum(part**2, axis=1) for part in noise)
        strain = ratio((timing.factor * self.ito_term(process, t, x)) ** 2, power, 0.0, jnp)
        return jnp.stack(
            [jnp.abs(slope * slope.T).sum(1), drift[0] ** 2, drift[1] ** 2, power, change, strain]
        )

    def confined(self, x: State) -> State:
        if self.walls is None:
            return x
        low, high = self.walls.like(x)
        stops = jnp.where(x < low, self.absorbing[0], self.absorbing[1])
        return jnp.where(stops, jnp.clip(x, low, high), self.walls.reflect(x))

    def _noise(self, process: Process, t: Array, x: State, w: Array) -> State:
        dw = w.reshape(process.dw_shape(self.grid, self.shape[-1]))
        return (
            process.noise(t, x.reshape(self.shape), self.grid, dw, jnp.zeros(0))
            .ravel()
            .astype(x.dtype)
        )

    def _columns(self, of: Callable[[Array], State]) -> Float[Array, "values noises"]:
        return jax.vmap(of, out_axes=1)(jnp.eye(self.noises))
