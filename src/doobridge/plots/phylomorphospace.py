"""A tree in the principal components of its tips."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch

from doobridge.plots.canvas import (
    SPREAD,
    START,
    TARGET,
    TIME_COLOURS,
    Canvas,
    given_or_new,
    legend_below,
    literal,
)
from doobridge.plots.glyphs import BAND
from doobridge.plots.spread import region
from doobridge.runtime.devices import workers
from doobridge.shapes import Kind
from doobridge.validation import arguments

if TYPE_CHECKING:
    from doobridge.model.histories import History

# Paths are dear to sample, and show only on the longest branches. The others are drawn straight.
_BRANCHES = 16
# Sampled branches, and regions, beyond which they hide the tree.
_SAMPLED, _REGIONS = 100, 12


def components(states: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], list[str]]:
    """The map from `(..., points, d)` to the first two components of `states`, and their labels.

    A score is the RMS move of a point along the component, in the states' own units.
    """
    mean = states.mean(axis=0)
    _, spread, axes = np.linalg.svd((states - mean).reshape(len(states), -1), full_matrices=False)
    shares = np.append(spread**2 / (np.sum(spread**2) or 1), 0)
    axes = np.vstack([axes, 0 * axes[:1]])[:2].reshape(2, *mean.shape) / np.sqrt(len(mean))

    def scores(x: np.ndarray) -> np.ndarray:
        return np.tensordot(x, axes, ((-2, -1), (1, 2))) - np.sum(mean * axes, axis=(1, 2))

    return scores, [f"PC {k + 1} ({shares[k]:.0%})" for k in range(2)]


def phylomorphospace(history: "History", ax: Axes | None = None, *, level: float = 0.9) -> Axes:
    """The tree in the first two components of its tips, with the paths along its long branches.

    The mean paths are coloured by time, over a few sampled ones. The ancestors of the largest
    clades have ellipses that hold a share `level` of their draws.
    """
    tree, level = history.tree, arguments.share("level", level)
    scores, labels = components(history.values.mean(axis=0)[tree.is_tip])
    nodes, axes = scores(history.values), given_or_new(ax, (8, 7.5))
    sampled, sides, times = [], [], []
    longest = [node for node in np.argsort(tree.lengths)[-_BRANCHES:] if node]
    with workers(2) as pool:
        found = pool.map(lambda node: scores(history.branch(tree.names[node]).values), longest)
        whole = dict(zip(longest, found, strict=True))
    for node in range(1, len(tree)):
        ends = [tree.parents[node], node]
        paths = whole.get(node, nodes[:, ends])
        mean = paths.mean(axis=0)
        sampled += list(paths[: max(1, _SAMPLED // len(tree))])
        sides += list(np.stack([mean[:-1], mean[1:]], axis=1))
        times += list(np.linspace(tree.depths[ends[0]], tree.depths[node], 2 * len(mean) - 1)[1::2])

    inner = np.flatnonzero(~tree.is_tip)
    root: Any = SimpleNamespace(values=nodes[:, None, :1])
    dots = Canvas.of(root, Kind.LANDMARKS)
    largest = inner[np.argsort(inner - tree.ends[inner], kind="stable")][:_REGIONS]
    if len(nodes) > 1:
        regions = [PathPatch(region(dots, nodes[:, [node]], level)) for node in largest]
        axes.add_collection(PatchCollection(regions, facecolor=BAND, edgecolor="none", alpha=0.25))
    axes.add_collection(LineCollection(sampled, colors="0.5", linewidths=0.4, alpha=0.4))
    mean_paths = LineCollection(sides, array=times, cmap=TIME_COLOURS, capstyle="round", zorder=3)
    mean_paths.set(linewidth=1.6, clim=(0, tree.depths.max()))
    axes.add_collection(mean_paths)
    axes.figure.colorbar(mean_paths, ax=axes, label="time from the root", aspect=35, pad=0.02)
    means, style = nodes.mean(axis=0), {"linestyle": "", "zorder": 4, "mec": "white", "mew": 0.5}
    handles = axes.plot(*means[tree.is_tip].T, marker="o", color=TARGET, markersize=6, **style)
    handles += axes.plot(*means[inner].T, marker="o", color=SPREAD, markersize=4, **style)
    handles += axes.plot(*means[0], marker="s", color=START, markersize=8, **style)
    handles += [Line2D([], [], color="0.5", linewidth=0.5), Patch(color=BAND, alpha=0.5)]
    about = ["tips", "ancestors", "root", "draws", f"{level:.0%}"]
    legend_below(axes, handles, about)
    _label(axes, means[tree.is_tip], tree.tips)
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.1)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _label(axes: Axes, places: np.ndarray, names: tuple[str, ...]) -> None:
    """The outermost first, and then those that have room."""
    room, taken = np.ptp(places, axis=0).max() * np.array([0.24, 0.03]), np.zeros((0, 2))
    for tip in np.argsort(-np.linalg.norm(places, axis=1)):
        if np.all(np.any(np.abs(taken - places[tip]) >= room, axis=1)):
            taken = np.vstack([taken, places[tip]])
            where: dict[str, Any] = {
                "xytext": (0, 5),
                "textcoords": "offset points",
                "ha": "center",
                "zorder": 5,
            }
            text = axes.annotate("", places[tip], size=7, **where)
            literal(text, names[tip][:40].replace("_", " "))
