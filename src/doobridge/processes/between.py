"""States at any time, from those at the steps on either side.

Within a step the coefficients are constant, as the stepper has them, so given both ends the state
is Gaussian. With `s` and `r` the times since and until them, it is the Brownian bridge

    X = (r X₋ + s X₊) / (s + r) + g √(s r / (s + r)) ξ,

or for a damped mode that of its Ornstein-Uhlenbeck process.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from doobridge.domains import Grid
from doobridge.numerics.formulas import mean_decay
from doobridge.processes.bounds import Bounds
from doobridge.processes.increments import increment
from doobridge.processes.natural_bounds import state_space
from doobridge.processes.paths import Paths, positions_of, room_for
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, path_keys, random_key
from doobridge.processes.steppers.confinement import clip_in_place, clipped, reflected
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled
from doobridge.shapes.outlines import crosses_itself

_Paths = TypeVar("_Paths", bound=Paths)
# An index that no other use of a stream reaches, and the paths that are filled in together.
_INDEX, _TOGETHER = 2**20, 64


@final
@dataclass(frozen=True, eq=False)
class Times:
    """The user's times, as `positions` in steps. Sample at `steps`, and then call `filled`."""

    problem: Problem
    positions: np.ndarray
    seed: int
    stream: Stream

    @classmethod
    def of(cls, times: Any, problem: Problem, seed: int, stream: Stream = Stream.BRIDGES) -> Self:
        return cls(problem, positions_of(times, problem.duration, problem.steps), seed, stream)

    @property
    def steps(self) -> np.ndarray:
        if self._are_steps:
            return self.positions.astype(int)
        return np.union1d(np.floor(self.positions), np.ceil(self.positions)).astype(int)

    @property
    def share_of_memory(self) -> float:
        """That which is left for the states at the steps."""
        return (
            1 if self._are_steps else len(self.steps) / (len(self.steps) + 2 * len(self.positions))
        )

    def filled(self, paths: _Paths, first: int = 0) -> _Paths:
        """`first` is the number of the first of the paths, which decides its noise."""
        if self._are_steps:
            return paths
        n, _, *shape = paths.values.shape
        problem, dt = self.problem.on(tuple(shape[:-1])), self.problem.dt
        near, bounds = problem.recentred(), state_space(problem)
        known = dict(zip(self.steps.tolist(), paths.values.swapaxes(0, 1), strict=True))
        values, crossing = room_for(n, (len(self.positions), *shape)), paths.crossing
        for k, position in enumerate(np.setdiff1d(self.positions, self.steps).tolist()):
            # A second time in one step follows the first.
            before, after = max(x for x in known if x < position), int(position) + 1
            share = (position - before) / (after - before)
            known[position] = state = known[before] + share * (known[after] - known[before])
            key = random_key(self.seed, self.stream, _INDEX, k)
            times = np.array([position, position - before, after - position]) * dt
            for rows in np.split(np.arange(n), range(_TOGETHER, n, _TOGETHER)):
                some = np.resize(rows, _TOGETHER)
                ends = [known[x][some] - problem.start + near.start for x in (before, after)]
                how = near.equation, near.grid, bounds, times, key, first + some
                state[rows] += np.asarray(_off_the_line(*how, *ends))[: len(rows)]
            clip_in_place(bounds, state)
            crossing = None if crossing is None else crossing | crosses_itself(state)
        for column, position in enumerate(self.positions.tolist()):
            values[:, column] = known[position]
        return replace(paths, times=self.positions * dt, values=values, crossing=crossing)

    def filled_blocks(self, blocks: Iterable[Paths]) -> Iterator[Paths]:
        first = 0
        for block in blocks:
            yield self.filled(block, first)
            first += len(block.values)

    @property
    def _are_steps(self) -> bool:
        return not np.any(self.positions % 1)


@compiled
def _off_the_line(
    process: Structured,
    grid: Grid,
    bounds: Bounds | None,
    times: Array,
    key: PRNGKeyArray,
    paths: Array,
    before: Array,
    after: Array,
) -> Array:
    """Each state less the straight line. `times` is the time, and that since and until the ends."""
    (t, s, r), damping = times, process.damping(grid)

    def travel(u: Array, factor: int = 1) -> Array:
        return u * mean_decay(factor * damping.rates * u, jnp)

    def one(key: PRNGKeyArray, before: Array, after: Array) -> Array:
        line = clipped(bounds, before + s / (s + r) * (after - before))
        noise = process.noise(t, line, grid, *increment(process, key, grid, line.shape[-1]))
        terms = [(jnp.sqrt(travel(s, 2) * travel(r, 2) / travel(s + r, 2)), noise)]
        if damping:
            decay = [jnp.exp(-damping.rates * u) for u in (s, r, s + r)]
            gain = travel(s, 2) * decay[1] / travel(s + r, 2)
            terms += [
                (decay[0] - gain * decay[2] - r / (s + r), before),
                (gain - s / (s + r), after),
                (travel(s) - gain * travel(s + r), process.drift(t, line, grid)),
            ]
        return reflected(bounds, line, damping.mix(*terms))

    return jax.vmap(one)(path_keys(key, paths), before, after)
