"""A tree with the shapes at its nodes, and an animation along one lineage."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from doobridge.plots.canvas import SPREAD, TARGET, Parts, literal
from doobridge.plots.glyphs import REFERENCE, Glyphs
from doobridge.plots.view import View
from doobridge.trees import Tree

if TYPE_CHECKING:
    from doobridge.model.histories import History

# In inches: the tree's width, its greatest height, the range of a tip's row, and a glyph's side.
_WIDTH, _HEIGHT, _ROWS, _GLYPH = 7.5, 26.0, (0.26, 1.25), 1.15
_BRANCHES = "0.35"
_FRAMES, _PATHS, _PAUSE = 41, 6, 6


def phylogeny(
    history: "History",
    *,
    level: float = 0.9,
    nodes: Sequence[str] | None = None,
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
) -> Figure:
    """The tree, with the mean shape and its band at the tips and at the named inner `nodes`.

    By default those are as many as fit, the largest clades first. The root's mean lies under each.
    """
    tree, means = history.tree, history.values.mean(axis=0)
    glyphs, tips = Glyphs.of(means, level, kind, parts, view), np.flatnonzero(tree.is_tip)
    wide = _GLYPH / max(1, glyphs.height) * (1.25 if glyphs.height < 0.6 else 1)
    box = np.array([1.1 * wide, wide * glyphs.height + 0.22])
    row = min(float(np.clip(_HEIGHT / len(tips), _ROWS[0], box[1])), _HEIGHT / len(tips))
    stride = int(np.ceil(_ROWS[0] / row - 1e-9))
    small = min(wide, 0.88 * stride * row / glyphs.height)
    places = _layout(tree) * [_WIDTH, -row]
    column = _WIDTH + box[0] / 2 + small / 2 + 0.1
    letters = min(max(len(tree.names[tip]) for tip in tips), 40)
    low = np.array([-box[0] / 2 - 0.1, places[:, 1].min() - box[1] / 2 - 0.1])
    low[1] -= 0.25 * (glyphs.canvas.view.scale_bar is not None)
    high = np.array([column + small / 2 + 0.3 + 0.07 * letters, box[1] / 2 + 0.05])

    size = high - low + [0, 1.0]
    figure = Figure(figsize=(size[0], size[1]), dpi=200)
    axes = figure.add_axes((0, 0.6 / size[1], 1, 1 - 1.0 / size[1]))
    _draw_branches(axes, tree, places, 0.9 if stride == 1 else 0.3)

    def draw(node: int, centre: Any, width: float, colour: str) -> None:
        weight = float(np.clip(0.8 * width, 0.25, 0.8))
        glyphs.line(axes, means[:1], centre, width, weight=0.7 * weight, color=REFERENCE, zorder=4)
        glyphs.moves(axes, means[[0, node]], centre, width, weight)
        glyphs.draw(axes, history.values[:, node], centre, width, weight, colour)

    shown = tips[::stride]
    leaders = [[places[tip], (column - small / 2 - 0.05, places[tip, 1])] for tip in shown]
    axes.add_collection(LineCollection(leaders, colors="0.8", linewidths=0.5, linestyles=":"))
    stripe = np.array([small + 0.1, stride * row])
    for tip in shown[::2]:
        corner = (column - stripe[0] / 2, places[tip, 1] - stripe[1] / 2)
        axes.add_artist(Rectangle(corner, high[0] - corner[0], stripe[1], color="0.96", lw=0))
    for tip in shown:
        draw(tip, (column, places[tip, 1]), small, TARGET)
        label = axes.text(column + small / 2 + 0.1, places[tip, 1], "", size=8, va="center")
        literal(label, tree.names[tip][:40].replace("_", " "))
    # Where the tips are closer than a box is high, boxes that touched would hide the branches.
    room = box * (1 if row >= box[1] else 1.5)
    for node in _with_room(tree, places, room) if nodes is None else map(tree.node, nodes):
        corner = places[node] - box / 2
        card: dict[str, Any] = {
            "facecolor": (1, 1, 1, 0.88),
            "edgecolor": "0.8",
            "linewidth": 0.5,
            "zorder": 2.5,
        }
        axes.add_artist(Rectangle(corner, *box, **card))
        draw(node, places[node] + [0, 0.06], wide, SPREAD)
        label = axes.text(places[node, 0], corner[1] + 0.03, "", size=6.5, ha="center", va="bottom")
        literal(label, tree.names[node][:22])

    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    _dress(axes, tree, _WIDTH)
    # Ancestors and tips are drawn at two sizes, so each has its bar beneath it.
    glyphs.scale_bar(axes, wide, "lower left")
    glyphs.scale_bar(axes, small)
    names = {SPREAD: "ancestor's mean", TARGET: "tip's mean", REFERENCE: "root's mean"}
    glyphs.key(figure, names, "upper center")
    return figure


def descent(
    history: "History",
    tip: str,
    *,
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
) -> FuncAnimation:
    """A few paths, and the mean of all, from the root to a tip. Write it with `.save("x.gif")`."""
    tree = history.tree
    lineage, places = tree.lineage(tree.node(tip)), _layout(tree) * [1, -1]
    times = np.linspace(0, tree.depths[lineage[-1]], _FRAMES)
    # With a node for every frame, the paths between the nodes would not show.
    if len(lineage) > _FRAMES:
        depths, values = tree.depths[lineage], history.values[:, lineage]
    else:
        paths = history.lineage(tip)
        depths, values = paths.times, paths.values
    states = np.concatenate([values.mean(axis=0)[None], values[:_PATHS]])
    # The steps of short branches and long ones differ, and time should run evenly.
    steps = np.interp(times, depths, np.arange(len(depths)))
    before, share = np.floor(steps).astype(int), (steps % 1)[None, :, None, None]
    states = (1 - share) * states[:, before] + share * states[:, np.ceil(steps).astype(int)]
    glyphs = Glyphs.of(states.reshape(-1, *states.shape[2:]), 0.9, kind, parts, view)

    figure = Figure(figsize=(8, 4), dpi=100)
    left, right = (
        figure.add_axes((0.03, 0.13, 0.36, 0.78)),
        figure.add_axes((0.42, 0.02, 0.56, 0.89)),
    )
    _draw_branches(left, tree, places, 0.6)
    route = np.concatenate([_elbow(tree, places, node) for node in lineage])
    left.plot(*route.T, color=TARGET, linewidth=1.6)
    (marker,) = left.plot([], [], "o", color=SPREAD, markersize=7, zorder=5)
    _dress(left, tree, 1)
    for end, colour in ((0, REFERENCE), (-1, TARGET)):
        glyphs.line(right, states[:1, end], (0, 0), 1, weight=0.9, color=colour)
    right.update_datalim([(-0.5, -glyphs.height / 2), (0.5, glyphs.height / 2)])
    right.autoscale_view()
    right.set_aspect("equal")
    right.set_axis_off()
    glyphs.scale_bar(right, 1)
    title = f"From the root to {tree.names[lineage[-1]]}"
    literal(figure.suptitle("", size="medium"), title, glyphs.canvas.view.warning)
    still = len(right.collections)

    def show(frame: int) -> list[Artist]:
        for moving in right.collections[still:]:
            moving.remove()
        on = lineage[min(np.searchsorted(tree.depths[lineage], times[frame]), len(lineage) - 1)]
        marker.set_data([times[frame] / tree.depths.max()], [places[on, 1]])
        glyphs.line(right, states[1:, frame], (0, 0), 1, weight=0.5, color=SPREAD, alpha=0.35)
        return [glyphs.line(right, states[:1, frame], (0, 0), 1, weight=1.6, color=SPREAD)]

    frames = np.pad(np.arange(_FRAMES), _PAUSE, mode="edge")
    return FuncAnimation(figure, show, frames.tolist(), interval=1000 / 12)


def _layout(tree: Tree) -> np.ndarray:
    """`(nodes, 2)`: the share of the tree's height, and the row, midway between the children's."""
    rows = np.cumsum(tree.is_tip) - 1.0
    first, last = np.full(len(tree), np.inf), np.full(len(tree), -np.inf)
    for node in range(len(tree) - 1, -1, -1):
        if not tree.is_tip[node]:
            rows[node] = (first[node] + last[node]) / 2
        if (parent := tree.parents[node]) >= 0:
            first[parent], last[parent] = rows[node], max(last[parent], rows[node])
    return np.column_stack([tree.depths / tree.depths.max(), rows])


def _elbow(tree: Tree, places: np.ndarray, node: int) -> np.ndarray:
    above = places[max(tree.parents[node], 0)]
    return np.array([above, (above[0], places[node, 1]), places[node]])


def _draw_branches(axes: Axes, tree: Tree, places: np.ndarray, weight: float) -> None:
    elbows = [_elbow(tree, places, node) for node in range(1, len(tree))]
    axes.add_collection(LineCollection(elbows, colors=_BRANCHES, linewidths=weight, zorder=2))


def _with_room(tree: Tree, places: np.ndarray, box: np.ndarray) -> list[int]:
    """Inner nodes whose boxes do not overlap."""
    inner, chosen = np.flatnonzero(~tree.is_tip), [0]
    for node in inner[np.argsort(inner - tree.ends[inner], kind="stable")]:
        if np.all(np.any(np.abs(places[chosen] - places[node]) > box, axis=1)):
            chosen.append(int(node))
    return chosen


def _dress(axes: Axes, tree: Tree, width: float) -> None:
    height = tree.depths.max()
    ticks = [tick for tick in MaxNLocator(5).tick_values(0, height) if 0 <= tick <= height]
    axes.set_xticks(np.array(ticks) * width / height, [f"{tick:g}" for tick in ticks])
    axes.set_yticks([])
    axes.set_xlabel("time from the root")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_bounds(0, width)
