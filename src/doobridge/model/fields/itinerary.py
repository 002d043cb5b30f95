"""Paths that are asked for, each by its own bridge to its own target, sampled a block at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from jaxtyping import Float, Int

from doobridge.guides.reverse.bridge import Bridge
from doobridge.inference.redrawing import refuse_many, sound_states
from doobridge.processes import Paths
from doobridge.processes.paths import block_size, room_for
from doobridge.processes.randomness import Stream, random_key
from doobridge.results.evidence import merged
from doobridge.runtime.progress import track


@final
@dataclass(frozen=True, eq=False)
class Itinerary:
    """`bridges[k]` leads to `targets[k]`, and `routes` has the `k` of each path.

    Paths are numbered from `first`, and their noise depends on that number and the seed alone.
    """

    bridges: list[Bridge]
    targets: Float[np.ndarray, "routes *grid d"]
    routes: Int[np.ndarray, " n"]
    first: int = 0
    pairs: Int[np.ndarray, "n 2"] | None = None

    @classmethod
    def to_each(cls, bridges: list[Bridge], targets: np.ndarray, first: int = 0) -> "Itinerary":
        return cls(bridges, targets, np.arange(len(targets)), first)

    def stream(
        self, wanted: np.ndarray, seed: int, memory: float, progress: bool
    ) -> Iterator[Paths]:
        """In blocks that can be sampled within `memory` bytes."""
        size = block_size(memory, len(wanted) * self.targets[0].nbytes)
        n, redrawn = len(self.routes), 0
        offsets = range(0, n, size)
        for offset in track(offsets, "sampling", len(offsets), progress and len(offsets) > 1):
            rows = slice(offset, offset + size)
            pairs = None if self.pairs is None else self.pairs[rows]
            block = replace(self, routes=self.routes[rows], first=self.first + offset, pairs=pairs)
            paths, more = block._drawn(wanted, seed, progress and len(offsets) == 1, n)
            refuse_many(redrawn := redrawn + more, n)
            yield paths

    def sample(self, wanted: np.ndarray, seed: int, progress: bool) -> Paths:
        paths, redrawn = self._drawn(wanted, seed, progress, len(self.routes))
        refuse_many(redrawn, len(self.routes))
        return paths

    def _drawn(
        self, wanted: np.ndarray, seed: int, progress: bool, asked: int
    ) -> tuple[Paths, int]:
        """The paths, and how many of them had to be drawn again."""
        key, typical = random_key(seed, Stream.BRIDGES), self.bridges[0]
        values = room_for(len(self.routes), (len(wanted), *self.targets.shape[1:]))
        crossing, grid = np.zeros(len(values), bool), self.targets.shape[1:-1]
        problem, untangled, redrawn = typical.spec.problem, 0, {}
        numbers = {bridge: number for number, bridge in enumerate(dict.fromkeys(self.bridges))}
        owners = np.array([numbers[bridge] for bridge in self.bridges])[self.routes]
        for bridge, number in numbers.items():
            if not len(rows := np.flatnonzero(owners == number)):
                continue
            own = values if len(rows) == len(values) else room_for(len(rows), values.shape[1:])
            where = self.routes[rows], self.first + rows, own, asked
            redrawn[bridge] = sound_states(
                bridge, self.targets, bridge.inner(wanted), key, *where, progress
            )
            ends = bridge.on(grid).start, self.targets, self.routes[rows]
            mended, left = bridge.spec.geometry.mend(problem.domain, *ends, own)
            untangled, crossing[rows] = untangled + mended, False if left is None else left
            if own is not values:
                values[rows] = own
        times = problem.times(wanted)
        told = merged(b.evidence.diagnostics(k) for b, k in redrawn.items() if b.evidence)
        paths = Paths(
            times, values, untangled, self.pairs, None if left is None else crossing, told
        )
        return paths, sum(redrawn.values())


def joined(blocks: Iterable[Paths], n: int) -> Paths:
    """Consecutive blocks of `n` paths in all, as one."""
    rest = iter(blocks)
    first = next(rest)
    if len(first.values) == n:
        return first
    values, done = room_for(n, first.values.shape[1:]), len(first.values)
    values[:done], untangled = first.values, first.untangled
    crossings: list[Any] = [first.crossing]
    told = first.diagnostics
    for block in rest:
        values[done : (done := done + len(block.values))] = block.values
        untangled += block.untangled
        crossings.append(block.crossing)
        # Of equals the later is kept, as its figures include the blocks before it.
        told = merged([block.diagnostics, told])
    crossing = None if first.crossing is None else np.concatenate(crossings)
    return Paths(first.times, values, untangled, crossing=crossing, diagnostics=told)
