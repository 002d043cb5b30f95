"""A rooted tree with branch lengths, as arrays."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import final

import numpy as np
from numpy.typing import ArrayLike

from doobridge.errors import InputError
from doobridge.shapes.names import listed
from doobridge.trees.matching import Index, Matching, match


@final
class Tree:
    """A rooted tree. Its nodes are numbered in preorder, so the root is 0.

    A node may have any number of children, and a branch may have zero length.

    Attributes:
        parents: `(nodes,)`, each node's parent, and -1 for the root.
        lengths: `(nodes,)`, the length of the branch that leads to each node, and 0 for the root.
        names: A unique name for every node. A node that was given none is called `node84` if R's
            ape numbers it 84: the tips count from 1, and the inner nodes follow in preorder.
        notes: What a reader of the file should know about how it was read.
    """

    def __init__(
        self,
        parents: ArrayLike,
        lengths: ArrayLike,
        names: Sequence[str | None] | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self.parents, self.lengths = np.array(parents, int), np.array(lengths, float)
        names = [None] * self.parents.size if names is None else names
        if not (self.parents.shape == self.lengths.shape == (len(names),) and len(names)):
            raise InputError("a tree needs one parent, one length and one name for each node")
        _require_preorder(self.parents)
        self.lengths[0] = 0
        self.parents.flags.writeable = self.lengths.flags.writeable = False
        self.names, self.notes = self._completed(names), tuple(notes)
        if (bad := np.flatnonzero(~(np.isfinite(self.lengths) & (self.lengths >= 0)))).size:
            raise InputError(
                f"the branch to {self.describe(bad[0])} has length {self.lengths[bad[0]]:g}, but a "
                f"length is a time, and must be zero or more ({bad.size} in all are not)"
            )

    def _completed(self, names: Sequence[str | None]) -> tuple[str, ...]:
        given = Counter(filter(None, names))
        if repeated := [repr(name) for name, count in given.items() if count > 1]:
            raise InputError(f"the tree has more than one node named {listed(repeated)}")
        prefix = "node"
        while any(
            f"{prefix}{k}" in given for k, n in zip(self.numbers, names, strict=True) if not n
        ):
            prefix += "_"
        return tuple(name or f"{prefix}{k}" for k, name in zip(self.numbers, names, strict=True))

    def __len__(self) -> int:
        return len(self.parents)

    def __repr__(self) -> str:
        return f"Tree({len(self.tips)} tips, {len(self)} nodes, height {self.depths.max():g})"

    @cached_property
    def is_tip(self) -> np.ndarray:
        """`(nodes,)`, whether each node has no children."""
        return np.bincount(self.parents[1:], minlength=len(self)) == 0

    @cached_property
    def tips(self) -> tuple[str, ...]:
        """The tips' names as written, in the order of the file."""
        return tuple(self.names[node] for node in np.flatnonzero(self.is_tip))

    @cached_property
    def numbers(self) -> np.ndarray:
        """`(nodes,)`, the number that R's ape gives each node when it reads `newick()`."""
        inner = self.is_tip.sum() + np.cumsum(~self.is_tip)
        return np.where(self.is_tip, np.cumsum(self.is_tip), inner)

    @cached_property
    def depths(self) -> np.ndarray:
        """`(nodes,)`, each node's distance from the root."""
        depths = self.lengths.copy()
        for node in range(1, len(self)):
            depths[node] += depths[self.parents[node]]
        return depths

    @cached_property
    def ends(self) -> np.ndarray:
        """`(nodes,)`: node `k` and its descendants are the nodes `range(k, ends[k])`."""
        ends = np.arange(1, len(self) + 1)
        for node in range(len(self) - 1, 0, -1):
            ends[self.parents[node]] = max(ends[self.parents[node]], ends[node])
        return ends

    @cached_property
    def _index(self) -> Index:
        return Index(self.names)

    def match(self, names: Iterable[str]) -> Matching:
        """The node of each name, across spaces, underscores, case and file suffixes."""
        return match(self._index, self.tips, names)

    def node(self, *names: str) -> int:
        """The index of a named node, or of the last common ancestor of several."""
        if not names:
            raise InputError("name at least one node of the tree")
        nodes = [self._index.find(str(name)) for name in names]
        if lost := [str(name) for name, node in zip(names, nodes, strict=True) if node is None]:
            doubts = ", ".join(map(self._index.doubt, lost))
            raise InputError(f"the tree has no node {doubts}; its tips are {listed(self.tips)}")
        ancestor, *_, last = sorted([node for node in nodes if node is not None] * 2)
        while self.ends[ancestor] <= last:
            ancestor = self.parents[ancestor]
        return int(ancestor)

    def lineage(self, node: int) -> list[int]:
        """The nodes from the root down to `node`, both included."""
        nodes = [int(node)]
        while nodes[-1]:
            nodes.append(int(self.parents[nodes[-1]]))
        return nodes[::-1]

    def distance(self, a: str, b: str) -> float:
        """The sum of the branch lengths between two nodes."""
        between = set(self.lineage(self.node(a))) ^ set(self.lineage(self.node(b)))
        return float(self.lengths[sorted(between)].sum())

    def span(self, node: int) -> tuple[str, str]:
        """The first and the last tip below a node. A fork is their last common ancestor."""
        first = node + int(self.is_tip[node:].argmax())
        return self.names[first], self.names[self.ends[node] - 1]

    def describe(self, node: int) -> str:
        """A node, in words that find it in the file."""
        first, last = self.span(node)
        if self.is_tip[node]:
            return repr(first)
        return f"the ancestor of {first!r}" + (f" and {last!r}" if last != first else "")

    def newick(self) -> str:
        """The tree in Newick format, with every node's name."""
        parts = []
        for node in range(len(self)):
            parts.append("," if node and self.parents[node] != node - 1 else "")
            if not self.is_tip[node]:
                parts.append("(")
                continue
            closed = node
            while closed >= 0 and self.ends[closed] == node + 1:
                length = f":{float(self.lengths[closed])!r}" if closed else ""
                parts.append(("" if closed == node else ")") + quote(self.names[closed]) + length)
                closed = self.parents[closed]
        return "".join(parts) + ";\n"


def quote(name: str) -> str:
    """A name as Newick spells it."""
    is_plain = not re.search(r"[][\s(),:;'\"={}\\]", name)
    return name if is_plain else "'" + name.replace("'", "''") + "'"


def _require_preorder(parents: np.ndarray) -> None:
    lineage = [-1]
    for node, parent in enumerate(parents):
        while lineage and lineage[-1] != parent:
            lineage.pop()
        if not lineage or (parent == -1) != (node == 0):
            raise InputError(
                f"parents must be in preorder, with -1 for the root alone, but node {node} has "
                f"parent {parent}"
            )
        lineage.append(node)
