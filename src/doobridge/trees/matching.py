"""Which node of a tree a specimen's name means."""

import difflib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import final

from doobridge.errors import InputError
from doobridge.shapes.names import listed, loosely

# More lines than these would push the first off the screen.
_MOST_LISTED = 20


def spelling(name: str) -> str:
    """A name without its case, file suffix, quotes and kind of space.

    A full stop counts as a space, since R writes one for each space in a heading.
    """
    return " ".join(loosely(name.strip(" \t'\"")).replace(".", " ").split())


@final
class Index:
    """Finds a name as it is written, or else by its `spelling`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.exact = {name: node for node, name in enumerate(names)}
        self.loose: dict[str, list[int]] = defaultdict(list)
        for node, name in enumerate(names):
            self.loose[spelling(name)].append(node)

    def find(self, name: str) -> int | None:
        """None if no node has the name, or if several do."""
        if name in self.exact:
            return self.exact[name]
        nodes = self.loose.get(spelling(name), [])
        return nodes[0] if len(nodes) == 1 else None

    def closest(self, name: str) -> list[str]:
        """Up to three names that may have been meant."""
        typed = spelling(name)
        within = [own for own in self.loose if f" {own} " in f" {typed} "]
        close = dict.fromkeys(difflib.get_close_matches(typed, self.loose) + within)
        return [self.names[node] for own in close for node in self.loose[own]][:3]

    def doubt(self, name: str) -> str:
        """The name, and what may have been meant."""
        close = " or ".join(map(repr, self.closest(name)))
        return f"{name!r} (did you mean {close}?)" if close else repr(name)


@final
@dataclass(frozen=True)
class Matching:
    """Names matched to the nodes of a tree.

    Attributes:
        nodes: The node of each name that matched. Several names may share one.
        unmatched: The names that match no node.
        unseen: The tips that no name matches.
    """

    nodes: dict[str, int]
    unmatched: tuple[str, ...]
    unseen: tuple[str, ...]
    _index: Index

    def suggestions(self, name: str) -> list[str]:
        """The tree's names that are closest to one that did not match."""
        return self._index.closest(name)

    @property
    def complaint(self) -> str:
        """What did not match, with suggestions. It is empty if all did."""
        if not (count := len(self.unmatched)):
            return ""
        doubts = [self._index.doubt(name) for name in self.unmatched[:_MOST_LISTED]]
        if count > _MOST_LISTED:
            doubts.append(f"and {count - _MOST_LISTED} more")
        text = f"{count} {'name is' if count == 1 else 'names are'} not in the tree: "
        unseen = f". The tips without data are {listed(self.unseen)}" if self.unseen else ""
        return text + ", ".join(doubts) + unseen

    def require(self) -> dict[str, int]:
        """`nodes`, or an `InputError` that lists what did not match."""
        if self.unmatched:
            raise InputError(self.complaint)
        return self.nodes


def match(index: Index, tips: Sequence[str], names: Iterable[str]) -> Matching:
    found = {name: index.find(str(name)) for name in names}
    nodes = {name: node for name, node in found.items() if node is not None}
    seen = {index.names[node] for node in nodes.values()}
    unmatched = tuple(str(name) for name in found if name not in nodes)
    return Matching(nodes, unmatched, tuple(tip for tip in tips if tip not in seen), index)
