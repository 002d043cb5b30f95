"""Phylogenies: reading them, finding their nodes, and matching names to them. No JAX."""

from doobridge.trees.matching import Matching
from doobridge.trees.reading import parse_tree, read_tree
from doobridge.trees.tree import Tree
from doobridge.trees.writing import write_ancestors

__all__ = ["Matching", "Tree", "parse_tree", "read_tree", "write_ancestors"]
