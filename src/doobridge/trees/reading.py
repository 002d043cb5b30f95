"""Newick and Nexus files. DendroPy parses them; this loosens its grammar and checks the result."""

import io
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import foreign
from doobridge.shapes.names import composed, listed
from doobridge.storage.files import AnyPath, decode, read_bytes
from doobridge.trees.tree import Tree, quote
from doobridge.validation import arguments

_COMMENT = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
_QUOTED = r"'(?:[^']|'')*'"
# After a bracket or a comma: a name in quotes of any kind, or all up to the next punctuation.
_LABEL = re.compile(
    rf"""{_COMMENT}|(?<=[(),])((?:\s|{_COMMENT})*+)"""
    rf"""(?:{_QUOTED}|["“‘]([^"”’]*)["”’]|([^(),:;\[\]]+))"""
)
_DECIMAL_COMMA = re.compile(r"(:\s*\d+),(\d+(?:e[+-]?\d+)?\s*)(?=[,);\[])", re.IGNORECASE)
# Such as 0.98, 95/100 or IQ-TREE's 87.2/*/99.
_SUPPORT = re.compile(r"[\d.*/\s-]+(e-?\d+)?|NA|NaN")


def read_tree(path: AnyPath, which: int | None = None) -> Tree:
    """Read a tree with branch lengths from a Newick or Nexus file.

    Comments, annotations, support values and a length above the root are left out. The root is
    where the file has it. A file of several different trees needs `which`, counted from 1.
    """
    content = read_bytes(path)
    try:
        foreign.refuse(content, Path(path).suffix)
        return parse_tree(decode(content), which)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_tree(text: str, which: int | None = None) -> Tree:
    """`read_tree`, from the text itself."""
    trees = _trees(composed(text))
    if which is not None:
        trees = islice(trees, arguments.whole("which tree", which) - 1, which)
    with _parsing(depth=text.count("(")):
        if (first := next(trees, None)) is None:
            raise InputError("found no tree" + (f" number {which}" if which else ""))
        tree = _converted(first)
        # MrBayes writes its consensus twice, the second time without the supports.
        if any(_converted(other).newick() != tree.newick() for other in trees):
            raise InputError(
                "it holds several different trees. Choose one by its number, with `which=` or "
                "--which-tree"
            )
    return tree


def _trees(text: str) -> Iterator[Any]:
    """One at a time, as a posterior sample holds thousands."""
    import dendropy

    how: dict[str, Any] = {"preserve_underscores": True, "extract_comment_metadata": False}
    if header := re.search(r"^\s*#nexus", text, re.IGNORECASE | re.MULTILINE):
        text, schema = _strict_nexus(text[header.start() :]), "nexus"
    else:
        text, schema = _strict_newick(text), "newick"
        how["suppress_leaf_node_taxa"] = True
    yield from dendropy.Tree.yield_from_files([io.StringIO(text, newline=None)], schema, **how)


def _strict_nexus(text: str) -> str:
    """With MCMCTree's `UTREE` as `TREE`, and FigTree's double quotes as single ones."""
    text = re.sub(r"(?im)^(\s*)utree\b", r"\1tree", text)
    pattern = rf"""{_COMMENT}|{_QUOTED}|"([^"\n]*)\""""
    return re.sub(pattern, lambda found: found[0] if found[1] is None else quote(found[1]), text)


def _strict_newick(text: str) -> str:
    """Newick as people type it and R writes it, in the grammar that DendroPy asks for."""
    start = re.search(rf"^\s*(?:{_COMMENT}\s*)*\(", text, re.MULTILINE) or re.search(r"\(", text)
    if start is None or "\0" in text or text.lstrip()[0] in "<{":
        raise InputError("found no tree in Newick or Nexus format")
    # Programs that wrap long lines do so anywhere, even within a number.
    text = re.sub(r"[\r\n\x1a]", "", text[start.start() :]).replace("\xa0", " ")
    trees, semicolon, rest = text.rpartition(";")
    text = trees + semicolon + (rest + ";" if "(" in rest else "")
    # The digits after a decimal comma could only be a tip with no length, which is refused.
    if not re.search(r":\s*\d*\.\d", text):
        text = _DECIMAL_COMMA.sub(r"\1.\2", text)

    def quoted(found: re.Match[str]) -> str:
        name = (found[2] or found[3] or "").strip()
        return found[1] + quote(name) if name else found[0]

    return _LABEL.sub(quoted, text)


@contextmanager
def _parsing(depth: int) -> Iterator[None]:
    """DendroPy recurses once a level. Python's own frames are on the heap, so any depth is safe."""
    from dendropy.utility.error import DataParseError

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + depth)
    try:
        yield
    except DataParseError as error:
        raise InputError(f"not a whole Newick or Nexus tree: {_cause(error)}") from None
    finally:
        sys.setrecursionlimit(limit)


def _cause(error: Any) -> str:
    """Without DendroPy's advice on its own arguments."""
    if "Duplicate" in type(error).__name__:
        return f"more than one tip is named {error.message.rpartition(': ')[2]!r}"
    if "EndOfStream" in type(error).__name__:
        return "it ends early, or lacks a closing bracket or its last semicolon"
    return error.message.split(". ")[0][:200]


def _converted(parsed: Any) -> Tree:
    nodes = list(parsed.preorder_node_iter())
    places = {id(node): place for place, node in enumerate(nodes)}
    parents = [places.get(id(node.parent_node), -1) for node in nodes]
    lengths = np.array([0.0] + [node.edge.length for node in nodes[1:]], float)
    notes = []
    if parsed.is_rooted is False:
        notes.append("The file calls the tree unrooted; its outermost node is taken as the root")
    tree = Tree(parents, np.where(np.isnan(lengths), 0, lengths), _names(nodes), notes)
    if len(tree) < 2:
        raise InputError("found no tree with a branch")
    if len(lost := np.flatnonzero(np.isnan(lengths))) == len(tree) - 1:
        raise InputError(
            "the tree has no branch lengths, and they are the times over which shapes change. Use "
            "a dated tree, or give it lengths, as with compute.brlen in R's ape"
        )
    if len(lost):
        raise InputError(
            f"{len(lost)} of its {len(tree) - 1} branches have no length, which is the time over "
            f"which a shape changes: those to {listed([tree.describe(k) for k in lost[:9]], 4)}"
        )
    if not tree.lengths.any():
        raise InputError("every branch's length is zero, so no time passes on the tree")
    return tree


def _names(nodes: list[Any]) -> list[str | None]:
    """An inner node's label is its name, unless it is a support value or is not its alone."""
    labels = [node.taxon.label if node.taxon is not None else node.label for node in nodes]
    counts = Counter(labels)
    inner = [label for node, label in zip(nodes, labels, strict=True) if not node.is_leaf()]
    # Supports repeat, and the root has none.
    is_numbered = all(label and label.isdigit() and counts[label] == 1 for label in inner)
    return [
        label
        if node.is_leaf()
        or is_numbered
        or (label and counts[label] == 1 and not _SUPPORT.fullmatch(label))
        else None
        for node, label in zip(nodes, labels, strict=True)
    ]
