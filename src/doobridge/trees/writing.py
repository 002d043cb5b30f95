"""A tree's ancestors as files that R reads, under names that are the same in all of them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from doobridge.shapes.formats.arrays import write_npz
from doobridge.shapes.summaries import Summary, write_summaries
from doobridge.shapes.writing import checked_suffix
from doobridge.storage.files import AnyPath, replacing
from doobridge.trees.tree import Tree
from doobridge.validation import arguments


class Reconstructed(Protocol):
    """`History`, without the JAX that its module loads."""

    @property
    def tree(self) -> Tree: ...

    @property
    def values(self) -> np.ndarray: ...

    @property
    def parameters(self) -> dict[str, np.ndarray]: ...

    @property
    def mean(self) -> np.ndarray | None: ...

    @property
    def variance(self) -> np.ndarray | None: ...


def write_ancestors(
    path: AnyPath, history: Reconstructed, *, level: float = 0.9, closed: bool = False
) -> None:
    """Write the result of `reconstruct`, in the format that the suffix names.

    - `.npz`: `values` `(n, nodes, points, d)`, and `names`, `labels`, `parents` and `lengths`.
    - `.tps`: each node's mean.
    - `.csv`: a row for each node and point, with the mean, deviation and interval at `level`.
    - `.nwk`: the tree, with a label on every node.

    The text formats call the nodes by `plain_names`. If `closed`, no mean outline crosses itself.
    """
    suffix, tree = checked_suffix(path, (".npz", ".tps", ".csv", ".nwk")), history.tree
    labels = plain_names(tree)
    if suffix in (".tps", ".csv"):
        write_summaries(path, _summaries(history, arguments.share("level", level), closed))
        return
    with replacing(path) as draft:
        if suffix == ".nwk":
            text = Tree(tree.parents, tree.lengths, labels).newick()
            Path(draft).write_text(text, "utf-8", newline="\n")
        else:
            nodes = {"names": tree.names, "labels": labels, "parents": tree.parents}
            write_npz(nodes | {"lengths": tree.lengths, "values": history.values}, draft)


def plain_names(tree: Tree) -> list[str]:
    """Names that need no quotes in Newick, as ape would keep the quotes as part of the name.

    A space becomes `_` and punctuation `-`, as in ape's own `write.tree`.
    """
    plain = [re.sub(r"[][(),:;'\"={}\\]", "-", re.sub(r"\s", "_", name)) for name in tree.names]
    # A spreadsheet would take these for formulas.
    plain = [re.sub(r"^[-+@]", "_", name) for name in plain]
    taken = {new for new, old in zip(plain, tree.names, strict=True) if new == old}
    for node, old in enumerate(tree.names):
        while plain[node] != old and plain[node] in taken:
            plain[node] += "_"
        taken.add(plain[node])
    return plain


def _summaries(history: Reconstructed, level: float, closed: bool) -> Iterator[Summary]:
    tree, unknown = history.tree, [None] * len(history.tree)
    # The exact variance is at the best parameters, and leaves out the doubt about them.
    exact = history.mean, None if history.parameters else history.variance
    mean, variance = (unknown if own is None else own for own in exact)
    for node, name in enumerate(plain_names(tree)):
        labels = {
            "ape": int(tree.numbers[node]),
            "type": "tip" if tree.is_tip[node] else "ancestor",
            "time": float(f"{tree.depths[node]:.12g}"),
        }
        draws = history.values[:, node]
        yield Summary.of(name, labels, draws, level, mean[node], variance[node], closed)
