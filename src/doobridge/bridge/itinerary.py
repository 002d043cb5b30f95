"""Paths that are asked for, each by its own bridge to its own target, sampled a block at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from doobridge.bridge.evidence import merged
from doobridge.bridge.learned import Bridge
from doobridge.bridge.redrawing import refuse_many, sound_states
from doobridge.bridge.untangling import untangle
from doobridge.processes import Paths
from doobridge.processes.paths import room_for
from doobridge.processes.randomness import Stream, random_key
from doobridge.runtime.progress import track

# A block, the one before it that the caller still holds, and the work on both.
_BLOCKS_IN_MEMORY = 3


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
        crossing = np.zeros(len(values), bool)
        untangled, redrawn = 0, {}
        numbers = {bridge: number for number, bridge in enumerate(dict.fromkeys(self.bridges))}
        owners = np.array([numbers[bridge] for bridge in self.bridges])[self.routes]
        for bridge, number in numbers.items():
            if not len(rows := np.flatnonzero(owners == number)):
                continue
            own = values if len(rows) == len(values) else room_for(len(rows), values.shape[1:])
            where = self.routes[rows], self.first + rows, own, asked
            redrawn[bridge] = sound_states(bridge, self.targets, wanted, key, *where, progress)
            if mended := untangle(bridge, self.targets, self.routes[rows], own):
                untangled, crossing[rows] = untangled + mended[0], mended[1]
            if own is not values:
                values[rows] = own
        times = np.linspace(0, typical.law.duration, typical.steps + 1)[wanted]
        told = merged(b.evidence.diagnostics(k) for b, k in redrawn.items() if b.evidence)
        paths = Paths(times, values, untangled, self.pairs, crossing if mended else None, told)
        return paths, sum(redrawn.values())


def block_size(memory: float, path: int) -> int:
    """How many paths of `path` bytes can be sampled together within `memory` bytes."""
    return 2 ** int(math.log2(np.clip(memory / (_BLOCKS_IN_MEMORY * path), 1, 2**40)))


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
