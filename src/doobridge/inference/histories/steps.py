"""The branches of a tree, cut into time steps and put in an order that one loop can follow."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int


class Steps(NamedTuple):
    """Row 0 of a history is the root, and row `i + 1` is the state after step `i`.

    The loop keeps the states of the forks that it has yet to leave in a few slots. It takes the
    largest clade last, so there are at most `log₂ nodes + 1` of them.

    nodes: where each step's branch leads; `places` counts the steps before it on that branch.
    sources: the row that each step starts from; it is in slot `reads`, and the result goes to
    `writes`. rows: of each node.
    """

    nodes: Int[np.ndarray, " steps"]
    places: Int[np.ndarray, " steps"]
    sources: Int[np.ndarray, " steps"]
    reads: Int[np.ndarray, " steps"]
    writes: Int[np.ndarray, " steps"]
    rows: Int[np.ndarray, " nodes"]

    @classmethod
    def of(cls, parents: Int[np.ndarray, " nodes"], counts: Int[np.ndarray, " nodes"]) -> Self:
        """With `counts[node]` steps on the branch to each node but the root."""
        sizes, children = np.ones(len(parents), int), [[] for _ in parents]  # type: ignore[var-annotated]
        for node in range(len(parents) - 1, 0, -1):
            sizes[parents[node]] += sizes[node]
            children[parents[node]].append(node)
        rows, slots = np.zeros((2, len(parents)), int)
        table: list[tuple[int, ...]] = []
        waiting = [0]
        while waiting:
            node = waiting.pop()
            source, slot = rows[parents[node]], slots[parents[node]]
            for place in range(counts[node] if node else 0):
                table.append((node, place, source, slot, slots[node]))
                source, slot = len(table), slots[node]
            rows[node] = len(table)
            waiting += (own := sorted(children[node], key=lambda child: -sizes[child]))
            slots[own] = slots[node] + (np.arange(len(own)) > 0)
        return cls(*np.array(table, int).reshape(-1, 5).T, rows)  # type: ignore[call-arg]

    @property
    def slots(self) -> int:
        return int(self.writes.max(initial=0)) + 1

    @property
    def arrives(self) -> Bool[np.ndarray, " steps"]:
        """Whether each step is the last of its branch."""
        return self.rows[self.nodes] == np.arange(1, len(self.nodes) + 1)

    @property
    def counts(self) -> Int[np.ndarray, " nodes"]:
        return np.bincount(self.nodes, minlength=len(self.rows))

    def along(self, node: int) -> Int[np.ndarray, " rows"]:
        """The rows on the branch to a node, with both its ends."""
        own = np.flatnonzero(self.nodes == node)
        return np.append(self.sources[own[0]], own + 1)


def rounded_up(needs: np.ndarray) -> Int[np.ndarray, " nodes"]:
    """At least `needs[node]` steps on each branch, and a round total, so few sizes are compiled."""
    counts = np.append(0, np.maximum(np.ceil(needs[1:]), 1)).astype(int)
    unit = 2 ** max(int(counts.sum()).bit_length() - 4, 0)
    for _ in range(-counts.sum() % unit):
        counts[1 + np.argmax(needs[1:] / counts[1:])] += 1
    return counts
