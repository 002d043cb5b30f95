"""A step of a small state that can be taken in either direction of time.

In Stratonovich's form, `dX = f° dt + g ∘ dW` with `f° = f - ½ Σⱼ (gⱼ·∇) gⱼ`. A step follows `f°`
for half its length, then the field `g w √dt` for a normal `w`, then `f°` again (Strang's splitting,
as in Ninomiya and Victoir). Its error is of second order if the noises commute. Run backwards it is
its own inverse, so the density of a path needs only the divergences, and no inverse of `g`.

States are `(values, paths)`, measured from `offset`, and time is a share of the duration.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Bool, Float

from doobridge.domains import Grid
from doobridge.numerics.formulas import total
from doobridge.processes.bounds import Bounds
from doobridge.processes.problem import Problem
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled

States = Float[Array, "values paths"]
Noises = Float[Array, "noises paths"]


class Kick(NamedTuple):
    state: States
    log_volume: Float[Array, " paths"]
    is_reflected: Bool[Array, "values paths"]


class _Chart(NamedTuple):
    """Coordinates `u` for the noise's flow: `z = wall + side u²` beside a still wall, or else `z`.

    Noise such as `√x dW` is constant in them, and carries `u` through zero, which is a reflection.
    """

    is_root: Any
    is_held: Any
    wall: Any
    side: Any
    least: Any

    def coordinate(self, z: States) -> States:
        return jnp.where(self.is_root, jnp.sqrt(jnp.abs(z - self.wall)), z * self.side)

    def state(self, u: States) -> States:
        return jnp.where(self.is_root, self.wall + self.side * u**2, u * self.side)

    def slope(self, u: States) -> States:
        return jnp.where(self.is_root, 2 * jnp.maximum(jnp.abs(u), self.least), 1)


@final
class Splitting(eqx.Module):
    """`walls` are the bounds. The noise vanishes at those that are `still`. At those that are
    `absorbing` the drift does too, and all others reflect.

    `t` may differ from path to path, and `dt` is negative for a step back.
    """

    process: Structured
    grid: Grid
    duration: float
    offset: Float[Array, " values"]
    walls: Bounds | None
    still: Bool[Array, "2 values"]
    absorbing: Bool[Array, "2 values"]
    shape: tuple[int, ...] = eqx.field(static=True)
    is_additive: bool = eqx.field(static=True)

    @classmethod
    def of(cls, problem: Problem, box: Bounds | None) -> Self:
        process, start, grid, duration = (
            problem.equation,
            problem.start,
            problem.grid,
            problem.duration,
        )
        first, none = start.ravel(), np.zeros((2, start.size), bool)
        dw: Any = np.zeros(process.dw_shape(grid, start.shape[-1]))
        noise = jax.make_jaxpr(lambda x: process.noise(jnp.zeros(()), x, grid, dw, jnp.zeros(0)))
        is_additive = not dce_jaxpr(noise(start).jaxpr, [True])[1][0]
        free = cls(process, grid, duration, first, None, none, none, start.shape, is_additive)  # type: ignore[arg-type]
        if box is None:
            return free
        ends = np.array([np.broadcast_to(end, start.shape).ravel() for end in (box.low, box.high)])
        gaps = np.where(np.isfinite(ends), ends - first, 0)
        probes = np.hstack([np.diag(gaps[0]), np.diag(gaps[1]), np.diag(gaps.sum(axis=0) / 2)])
        found = np.asarray(_sizes(free, probes)).reshape(2, start.size, 3, -1)
        drifts, sizes = found.diagonal(0, 1, 3)
        still = ~(sizes[:2] > 1e-3 * sizes[2]) & np.isfinite(ends)
        absorbing = still & (drifts[:2] <= 1e-6 * (drifts[2] + sizes[2]))
        # Near a wall, a state keeps most digits as a distance from it.
        nearest = np.take_along_axis(ends, np.abs(ends - first).argmin(axis=0)[None], 0)[0]
        offset = np.where(np.abs(nearest - first) <= 100 * sizes[2], nearest, first)
        walls = Bounds(*(ends - offset))
        return replace(free, offset=offset, walls=walls, still=still, absorbing=absorbing)  # type: ignore[arg-type]

    @property
    def values(self) -> int:
        return math.prod(self.shape)

    @property
    def noises(self) -> int:
        return math.prod(self.process.dw_shape(self.grid, self.shape[-1]))

    def is_absorbed(self, z: np.ndarray) -> Bool[np.ndarray, "values paths"]:
        if self.walls is None:
            return np.zeros(z.shape, bool)
        is_on = z == np.array([self.walls.low, self.walls.high])[..., None]
        return np.any(is_on & np.asarray(self.absorbing)[..., None], axis=0)

    def drift(self, t: Array, z: States) -> States:
        """Itô's `f`."""
        return _each(self._drift, t, z)

    def jacobian(self, t: Array, z: States) -> Float[Array, "values values paths"]:
        return _each(jax.jacfwd(self._drift, 1), t, z)

    def noise(self, t: Array, z: States) -> Float[Array, "values noises paths"]:
        """`g`."""
        units = jnp.eye(self.noises, dtype=z.dtype)
        return jax.vmap(lambda w: _each(lambda t, z: self._noise(t, z, w), t, z), out_axes=1)(units)

    def diffusion(self, t: Array, z: States) -> States:
        """The diagonal of `a = g g*`."""
        return total(self.noise(t, z) ** 2, 1)

    def ito_term(self, t: Array, z: States) -> States:
        """`Σⱼ (gⱼ·∇) gⱼ`, which is zero on a wall where `g` vanishes."""
        if self.is_additive:
            return jnp.zeros_like(z)

        def along(w: Array) -> States:
            def column(z: States) -> States:
                return _each(lambda t, z: self._noise(t, z, w), t, z)

            size = column(z)
            return jnp.where(
                size == 0, 0, jnp.nan_to_num(jax.jvp(column, (z,), (size,))[1]) + 0 * size
            )

        return total(jax.vmap(along)(jnp.eye(self.noises, dtype=z.dtype)))

    def velocity(self, t: Array, z: States) -> States:
        """`f°`."""
        return self.drift(t, z) - self.ito_term(t, z) / 2

    def half_drift(self, t: Array, dt: Array, z: States) -> States:
        """Along `f°` from `t` for `dt / 2`. The result may be outside the walls."""
        return _flow(lambda z: dt / 2 * self.velocity(t + dt / 4, self.confined(z)), z)

    def kicked(self, t: Array, z: States, dw: Noises) -> Kick:
        """Along `g dw` for a unit time."""
        if self.is_additive:
            moved, log_volume = z + _each(self._noise, t, z, dw), jnp.zeros_like(z[0])
            return Kick(inside := self.confined(moved), log_volume, inside != moved)
        chart = self._chart(z)

        def field(u: States) -> States:
            z = self.confined(chart.state(jnp.where(chart.is_root, chart.slope(u) / 2, u)))
            return chart.side * _each(self._noise, t, z, dw) / chart.slope(chart.coordinate(z))

        first = chart.coordinate(z)
        last = jnp.where(chart.is_held, first, _flow(field, first))
        width = jnp.abs(last - first) / 4 + self._rounding(z) / chart.slope(first)
        stretch = jnp.log(chart.slope(last) / chart.slope(first))
        stretch += _slopes(lambda own, u: field(u), (first + last) / 2, width)
        inside = self.confined(moved := chart.state(last))
        return Kick(inside, stretch.sum(axis=0), (inside != moved) | (chart.is_root & (last < 0)))

    def step(self, t: Array, dt: Array, z: States, w: Noises) -> tuple[States, Noises]:
        """The state at `t + dt`, and the noise that would take it back."""
        middle = self.confined(self.half_drift(t, dt, z))
        kick = self.kicked(t + dt / 2, middle, w * jnp.sqrt(jnp.abs(dt)))
        after = self.confined(self.half_drift(t + dt / 2, dt, kick.state))
        after = self.admitted(t + dt, after, z, middle)
        if self.walls is None:
            return after, -w
        moves = self.noise(t + dt / 2, middle) != 0
        return after, jnp.where(jnp.any(moves & kick.is_reflected[:, None], axis=0), w, -w)

    def admitted(self, t: Array, after: States, before: States, middle: States) -> States:
        """A step that ends where the functions are not finite is not taken.

        That keeps paths in a state space that is no box. A drift that overflows is not held back.
        """
        is_refused = ~jnp.isfinite(total(self.velocity(t, after))) & jnp.isfinite(total(middle))
        return jnp.where(is_refused[None], before, after)

    def confined(self, z: States) -> States:
        """Each value that has passed a wall, stopped on it or reflected."""
        if self.walls is None:
            return z
        low, high = self._walls(z)
        stops = jnp.where(z < low, self.absorbing[0][:, None], self.absorbing[1][:, None])
        return jnp.where(stops, jnp.clip(z, low, high), self.walls.reflect(z.T).T)

    def log_origins(self, z: States, moved: States, halves: int) -> Float[Array, " paths"]:
        """The log of how many states that many `halves` of drift take to `z`; one led to `moved`.

        A drift that points inwards leaves a gap at a wall, and one that points outwards is folded.
        """
        if self.walls is None:
            return jnp.zeros_like(z[0])
        (low, high), inwards = self._walls(z), halves * jnp.stack([moved - z, z - moved])
        folds = ~self.absorbing[..., None] & (jnp.stack([z - low, high - z]) < inwards)
        count = jnp.where((low <= moved) & (moved <= high), 1.0 + folds[0] + folds[1], 0)
        return jnp.log(count.prod(axis=0)).astype(z.dtype)

    def log_image(
        self, t: Array, dt: Array, z: States, kick: Kick, sharpness: Array, is_noisy: Array
    ) -> Float[Array, " paths"]:
        """The log of what reflection adds to the density with which a kick from `z` meets an end.

        It counts where the end's precision, its `sharpness`, is above the kick's. The image then
        stands for every reflected kick, so a noisy end gives those no weight of their own.
        """
        if self.walls is None:
            return jnp.zeros_like(z[0])
        diffusion = self.diffusion(t, z) * jnp.abs(dt)
        gaps = jnp.stack([(z - wall) * (kick.state - wall) for wall in self._walls(z)])
        counts = ~self.still[..., None] & (sharpness[:, None] * diffusion > 1)[None]
        images = total(jnp.where(counts, jnp.exp(-2 * gaps / diffusion[None]), 0))
        return total(jnp.log1p(jnp.where(is_noisy & kick.is_reflected & (images > 0), -1, images)))

    def log_volume(
        self, t: Array, dt: Array, z: States, kicked: States, displacement: States, is_odd: Array
    ) -> Float[Array, " paths"]:
        """The log determinant of the drift on both sides of a kick from `z`, at the time `t`.

        The divergence is a difference, which counts a jump of the drift where a derivative would
        miss it. It spans the drift's `displacement` in half a step, and `√(3 a dt) / 2`, over which
        it matches the derivative's mean at `z` and `kicked`. The other values take those in turn.
        """
        middle, diffusion = (z + kicked) / 2, self.diffusion(t, z)
        width = jnp.sqrt(3 * diffusion * jnp.abs(dt) / 4 + displacement**2)
        if self.walls is not None:
            low, high = self._walls(z)
            width = jnp.minimum(width, jnp.minimum(middle - low, high - middle) / 2)

        def move(own: Array, moved: States) -> States:
            others = jnp.where(is_odd, z, kicked)
            return dt * self.velocity(t, self.confined(jnp.where(own, moved, others)))

        return _slopes(move, middle, width + self._rounding(middle)).sum(axis=0)

    def _chart(self, z: States) -> "_Chart":
        if self.walls is None:
            return _Chart(np.False_, np.False_, 0.0, 1.0, 0.0)
        low, high = self._walls(z)
        is_low = z - low <= high - z
        wall = jnp.where(is_low, low, high)
        is_root, absorbs = (
            jnp.where(is_low, x[0, :, None], x[1, :, None]) for x in (self.still, self.absorbing)
        )
        wall = jnp.where(is_root, wall, 0)
        side = jnp.where(is_low, 1, -1).astype(z.dtype)
        return _Chart(is_root, absorbs & (z == wall), wall, side, self._rounding(wall) ** 0.5)

    def _rounding(self, z: States) -> States:
        """A change of the state that float32 does not lose."""
        return 16 * jnp.finfo(z.dtype).eps * (jnp.abs(z) + jnp.abs(self.offset[:, None])) + 1e-30

    def _walls(self, z: States) -> tuple[States, States]:
        assert self.walls is not None
        low, high = self.walls.like(z.T)
        return low.T, high.T

    def _drift(self, t: Array, z: Array) -> Array:
        drift = self.process.drift(
            t * self.duration, (self.offset + z).reshape(self.shape), self.grid
        )
        return (self.duration * drift).ravel().astype(z.dtype)

    def _noise(self, t: Array, z: Array, dw: Array) -> Array:
        x = (self.offset + z).reshape(self.shape)
        dw = dw.reshape(self.process.dw_shape(self.grid, self.shape[-1]))
        noise = self.process.noise(t * self.duration, x, self.grid, dw, jnp.zeros(0))
        return (self.duration**0.5 * noise).ravel().astype(z.dtype)


def _flow(field: Callable[[States], States], z: States) -> States:
    """Along `field` for a unit time, by Kutta's method of third order."""

    # A loop, as XLA would copy each stage into the next, and take far longer to compile them.
    def stage(carry: tuple[States, ...], gains: Array) -> tuple[tuple[States, ...], None]:
        moved, ahead, last = carry
        slope = field(z + ahead)
        return (moved + gains[0] * slope, gains[1] * slope + gains[2] * last, slope), None

    tableau, zeros = np.array([[1 / 6, 1 / 2, 0], [2 / 3, 2, -1], [1 / 6, 0, 0]], z.dtype), 0 * z
    first: tuple[States, ...] = zeros, zeros, zeros
    return z + jax.lax.scan(stage, first, jnp.asarray(tableau))[0][0]


def _slopes(field: Callable[[Array, States], States], z: States, width: States) -> States:
    """The difference of each value of `field(own, z)` along the coordinate that `own` marks."""
    owns = jnp.eye(len(z), dtype=bool)[..., None]
    along = jax.vmap(lambda own, shift: own * field(own, z + own * shift), (0, None))
    ahead, behind = total(jax.vmap(along, (None, 0))(owns, jnp.stack([width, -width])), 1)
    # A step of this scheme cannot stretch more; only a singular coefficient says that it does.
    return jnp.clip((ahead - behind) / (2 * width), -2, 2)


def _each(function: Callable[..., Array], t: Array, *columns: Array) -> Any:
    """With the paths last, so that every operation runs along them in vector units."""
    axes = (None if jnp.ndim(t) == 0 else 0, *(-1,) * len(columns))
    return jax.vmap(function, axes, -1)(t, *columns)


@compiled
def _sizes(splitting: Splitting, z: States) -> Float[Array, "2 values paths"]:
    t = jnp.asarray(0.37)
    return jnp.stack([jnp.abs(splitting.drift(t, z)), splitting.diffusion(t, z) ** 0.5])
