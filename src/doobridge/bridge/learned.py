"""All that defines a learned bridge, and its drift on any grid."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.bridge.centre import after, noise_free_path
from doobridge.bridge.chain import Chain
from doobridge.bridge.linear import LinearLaw, ratio
from doobridge.bridge.settings import Settings
from doobridge.bridge.view import Moment, View
from doobridge.domains import Domain, Grid, Shape
from doobridge.errors import DivergenceError
from doobridge.operator import Operator
from doobridge.processes import Process


class OnGrid(NamedTuple):
    chain: Chain
    view: View
    start: np.ndarray
    travel: np.ndarray


@dataclass(frozen=True, eq=False)
class Bridge:
    """`operator` is `None` where the known part is all there is."""

    process: Process
    domain: Domain
    start: np.ndarray
    steps: int
    training_grid: Shape
    settings: Settings
    law: LinearLaw
    operator: Operator | None = None
    _grids: dict[Shape, OnGrid] = field(default_factory=dict, repr=False)

    def on(self, shape: Shape) -> OnGrid:
        if shape not in self._grids:
            # These are constants even when `drift` is called under the user's own `jax.jit`.
            with jax.core.eval_context():
                self._grids[shape] = self._prepare(shape)
        return self._grids[shape]

    def _prepare(self, shape: Shape) -> OnGrid:
        process, domain, law = self.process, self.domain, self.law
        grid, start = Grid.of(domain, shape), domain.interpolate(self.start, shape)
        moved, near = process.recentred(start)
        travel = noise_free_path(moved, near, grid, law.duration, law.steps)
        if not np.isfinite(travel).all():
            raise DivergenceError(
                f"the drift explodes on a grid of {shape} points: fit again with more `steps`"
            )
        levels = self.settings.levels
        return OnGrid(
            Chain.of(moved, grid, jax.device_put(near + travel), law, self.settings),
            View.of(process, domain, self.start, law, shape, self.training_grid, levels),
            start,
            travel,
        )

    def drift(self, t: Array, x: Array) -> Array:
        """`G(t, x)` in continuous time, from the tables of the steps around `t`."""
        _, view, start, travel = self.on(x.shape[:-1])
        law, position = self.law, t / self.law.dt
        # The size of G, in the caller's units, is kept out of float32's squares.
        reach = law.spread.max(axis=0)
        power = _between(ratio(law.power, reach**2), position - 0.5)
        squares = np.vstack([np.zeros_like(reach), ratio(law.spread, reach) ** 2])
        moment = Moment(
            (ratio(1, _between(squares, position) ** 0.5, xp=jnp) * view.inverse_reach)[None],
            _between(np.vstack([[0, 0], law.clocks**2]), position)[None] ** 0.5,
        )
        # Take the start off first, while `x` may still be a float64 array far from the origin.
        z = (x - start) - _between(travel, 2 * position)
        return _drift(
            self.operator,
            view,
            moment,
            jnp.maximum(power, 0) * reach.astype(np.float32),
            z.astype(jnp.float32),
            float(self.settings.known_part),
        )


def _between(table: Array | np.ndarray, row: Array) -> Array:
    """Linear interpolation between rows, continued beyond the ends."""
    table = jnp.asarray(table, jnp.float32)
    low = jnp.clip(jnp.floor(row), 0, max(len(table) - 2, 0)).astype(jnp.int32)
    return table[low] + (row - low).astype(table.dtype) * (after(table, low + 1) - table[low])


@jax.jit
def _drift(
    operator: Operator | None, view: View, moment: Moment, power: Array, z: Array, known: float
) -> Array:
    flat = z.reshape(1, -1, z.shape[-1])
    push = -known * flat * moment.inverse_spread[None]
    if operator is not None:
        push += view.push(operator, moment, flat)
    size = power[None] * ratio(moment.inverse_spread, view.inverse_reach[None], xp=jnp)
    return (size[None] * push).reshape(z.shape)
