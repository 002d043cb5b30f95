"""Newick and Nexus files."""

import re
import sys
from collections import Counter
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats.text import decode
from doobridge.storage.files import AnyPath, read_bytes
from doobridge.trees.tree import Tree


def read_tree(path: AnyPath) -> Tree:
    """Read a tree with branch lengths from a Newick or Nexus file."""
    content = read_bytes(path)
    try:
        return parse_tree("\n".join(decode(content)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_tree(text: str) -> Tree:
    """`read_tree`, from the text itself."""
    import dendropy

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 4 * text.count("("))
    try:
        schema = "nexus" if text.lstrip().upper().startswith("#NEXUS") else "newick"
        tree = dendropy.Tree.get(data=text, schema=schema, preserve_underscores=True)
    except dendropy.utility.error.DataParseError as error:
        raise InputError(str(error)) from None
    finally:
        sys.setrecursionlimit(limit)
    return _converted(list(tree.preorder_node_iter()))


def _converted(nodes: list[Any]) -> Tree:
    places = {id(node): place for place, node in enumerate(nodes)}
    parents = [places.get(id(node.parent_node), -1) for node in nodes]
    labels = [node.taxon.label if node.taxon else node.label for node in nodes]
    counts = Counter(labels)
    names = [
        label
        if node.is_leaf() or (label and counts[label] == 1 and not re.fullmatch(r"[\d./]+", label))
        else None
        for node, label in zip(nodes, labels, strict=True)
    ]
    lengths = np.array([node.edge.length for node in nodes], float)
    if np.isnan(lengths[1:]).any():
        raise InputError("the tree has branches with no length")
    return Tree(parents, lengths, names)
