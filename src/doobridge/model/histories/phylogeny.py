"""Ancestral states on a tree."""

from collections.abc import Mapping, Sequence
from typing import Any, final

import numpy as np
from jaxtyping import Float

from doobridge.domains import Domain
from doobridge.errors import InputError
from doobridge.model.histories import methods
from doobridge.model.histories.arranging import Layout, arranged, measurements
from doobridge.model.histories.options import Options, mapping, names_of
from doobridge.model.histories.result import Result
from doobridge.processes.base import Process
from doobridge.processes.paths import Paths
from doobridge.storage.files import AnyPath
from doobridge.trees import Tree


@final
class History(Result):
    """The result of `reconstruct`: `n` joint draws of the states on `tree`, and of the parameters.

    A method that takes `names` means the node of that name, or the last common ancestor of several.
    It also has `parameters`, `process`, `noise`, `diagnostics`, `specimens` and `log_likelihood`.
    """

    def __init__(self, tree: Tree, *parts: Any) -> None:
        super().__init__(*parts)
        self.tree = tree

    def __repr__(self) -> str:
        return f"History({self._run.n} draws on {self.tree!r}; {self.diagnostics})"

    def _values(self) -> Float[np.ndarray, "n nodes *grid d"]:
        return self._states(np.arange(len(self.tree)))

    @property
    def mean(self) -> Float[np.ndarray, "nodes *grid d"] | None:
        """The exact mean at every node, for the best parameters, if the law is Gaussian."""
        return self._moment(0, slice(len(self.tree)))

    @property
    def variance(self) -> Float[np.ndarray, "nodes *grid d"] | None:
        """The exact variance of every value, as for `mean`."""
        return self._moment(1, slice(len(self.tree)))

    def at(self, *names: str) -> Float[np.ndarray, "n *grid d"]:
        """The draws at a node."""
        return self._at([self.tree.node(*names)])[:, 0]

    def branch(self, *names: str) -> Paths:
        """The paths from a node's parent to the node. Their times are distances from the root."""
        if not (node := self.tree.node(*names)):
            raise InputError(f"no branch leads to {self.tree.describe(0)}, which is the root")
        return self._along([self.tree.parents[node], node])

    def lineage(self, *names: str) -> Paths:
        """The paths from the root to a node."""
        return self._along(self.tree.lineage(self.tree.node(*names)))

    def predictive(self, *names: str) -> Float[np.ndarray, "n *grid d"]:
        """New specimens of a tip. For an inner node, its draws with observation noise."""
        node = self.tree.node(*names)
        node = self._predicted[self.tree.is_tip[:node].sum()] if self.tree.is_tip[node] else node
        return self._measured(self._states([node])[:, 0], node)

    def _at(self, nodes: list[int]) -> Float[np.ndarray, "n nodes *grid d"]:
        return self.values[:, nodes] if "values" in vars(self) else self._states(nodes)

    def _along(self, nodes: Sequence[int]) -> Paths:
        states, depths = self._at(list(nodes)), self.tree.depths
        times, values = [depths[nodes[:1]]], [states[:, :1]]
        for k, node in enumerate(nodes[1:], 1):
            if length := self.tree.lengths[node]:
                ends = states[:, k - 1 : k + 1].reshape(len(states), 2, -1)
                shares, inside = self._posterior.inside(int(self._homes[node]), ends)
                times.append(depths[node] - length * (1 - shares))
                values.append(inside.reshape(*inside.shape[:2], *states.shape[2:]))
            if length or len(nodes) == 2:
                times.append(depths[[node]])
                values.append(states[:, k : k + 1])
        return Paths(np.concatenate(times), np.concatenate(values, 1), diagnostics=self.diagnostics)


def reconstruct(
    process: Process,
    tree: Tree,
    tips: Mapping[str, Any],
    *,
    domain: Domain | None = None,
    root: Any = None,
    noise: float = 0.0,
    infer: Sequence[str] = (),
    priors: Mapping[str, Any] | None = None,
    fixed: Mapping[str, float] | None = None,
    aligned: bool = False,
    clades: Mapping[str, Sequence[str]] | None = None,
    groups: Mapping[str, Sequence[str]] | None = None,
    linearised: bool = False,
    chains: bool = True,
    n: int = 200,
    seed: int = 0,
    progress: bool = False,
    checkpoint: AnyPath | None = None,
) -> History:
    """Draws of `process` on every branch of `tree`, given specimens `X(node) + noise ε`.

    Branches have independent noise, and time is in the tree's units.

    Args:
        tips: From a node's name to one `(*grid, d)` state, or to a stack of specimens. NaN is a
            value that was not seen. A tip without data is predicted.
        domain: By default, `Points()`.
        root: The state at the root. Without it, that has a flat prior.
        noise: The standard deviation of each observed value.
        infer: Parameters of the process, and "noise". Their given values are first guesses. With
            "variation", each specimen also differs from its node as the process moves in that
            percentage of the tree's height.
        priors: From an inferred name to a distribution of `scipy.stats`, or to `(low, high)`.
        fixed: Values for any parameters, such as an earlier result's `best`.
        aligned: Whether the shapes are known only up to position, rotation and size.
        clades: From a label to names. The branches below their last common ancestor have their
            variance multiplied by an inferred "rate[label]".
        groups: The same, for the branches that lead only to the tips named.
        linearised: Take a flow's kernel at the mean shape throughout. The law is then Gaussian.
        chains: If false, a closed form holds the parameters at their best values.
        checkpoint: A file in which chains are saved as they go, and from which they resume.
    """
    flags = {"aligned": aligned, "linearised": linearised, "chains": chains, "progress": progress}
    options = Options.of(
        process, domain, noise, infer, priors, fixed, n=n, seed=seed, checkpoint=checkpoint, **flags
    )
    domain = options.domain
    if not isinstance(tree, Tree):
        raise InputError(f"tree must come from db.read_tree(path), not be {tree!r}")
    if not isinstance(tips, Mapping) or not tips:
        raise InputError("tips must map the name of at least one tip to its specimens")
    nodes = tree.match(map(str, tips)).require()
    stacks = [_stack(f"tips[{name!r}]", value, domain) for name, value in tips.items()]
    for name, stack in zip(tips, stacks, strict=True):
        if stack.shape[1:] != stacks[0].shape[1:]:
            raise InputError(
                f"the points must correspond, but {next(iter(tips))!r} has shape "
                f"{stacks[0].shape[1:]} and {name!r} has {stack.shape[1:]}"
            )
    hosts = np.repeat([nodes[str(name)] for name in tips], list(map(len, stacks)))
    rates = _rates(tree, mapping("clades", clades), mapping("groups", groups))
    layout = Layout(tree.parents, tree.lengths, tree.depths, rates, tree.describe)
    data = arranged(
        layout, hosts, np.concatenate(stacks), np.flatnonzero(tree.is_tip), ("root", root), options
    )
    return History(tree, *methods.solved(data, options))


def _stack(name: str, value: Any, domain: Domain) -> np.ndarray:
    array = measurements(name, value)
    array = array if array.ndim == domain.axes + 2 else array[None]
    domain.check_shape(name, array.shape[1:])
    return array


def _rates(
    tree: Tree, clades: Mapping[str, Any], groups: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """The nodes whose branches have each rate. A set inside another keeps its own."""
    if shared := clades.keys() & groups.keys():
        raise InputError(f"{shared.pop()!r} names both a clade and a group")
    found, tips_before = {}, np.append(0, np.cumsum(tree.is_tip))
    for label, names in clades.items():
        node = tree.node(*names_of(names))
        found[label] = np.arange(node + (not tree.is_tip[node]), tree.ends[node])
    for label, names in groups.items():
        is_member = np.zeros(len(tree), bool)
        for node in tree.match(names_of(names)).require().values():
            is_member[node : tree.ends[node]] = True
        strangers = tips_before - np.append(0, np.cumsum(is_member & tree.is_tip))
        found[label] = np.flatnonzero(strangers[tree.ends] == strangers[:-1])
    return {f"rate[{label}]": found[label] for label in sorted(found, key=lambda k: -len(found[k]))}
