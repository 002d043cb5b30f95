"""Paths through the principal components of a sample of specimens."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from doobridge.errors import InputError
from doobridge.numerics.formulas import spaced
from doobridge.plots.canvas import (
    GROUP_COLOURS,
    SPREAD,
    START,
    TARGET,
    Canvas,
    Parts,
    given_or_new,
    legend_below,
)
from doobridge.plots.view import View
from doobridge.results.moments import Sampled
from doobridge.shapes.alignment import Alignment
from doobridge.shapes.averaging import Morphospace, morphospace_for
from doobridge.shapes.names import suggestion

_PATHS, _TIMES, _MARKERS = 12, 51, "o^sDvP."
_OTHERS = "all others"
# The side of a small shape, as a share of the axes.
_INSET = 0.19


def morphospace(
    paths: Sampled,
    specimens: Mapping[str, np.ndarray],
    ax: Axes | None = None,
    *,
    by: str | None = None,
    names: tuple[str, str] = ("start", "target"),
    kind: str | None = None,
    keep_size: bool = False,
    reflect: bool = False,
    parts: Parts | None = None,
    view: View | None = None,
) -> Axes:
    """A few paths and the mean of all, in the first two components of the aligned `specimens`.

    `by` is a label of theirs, such as "species", to colour them by. The small shapes are those
    at the least and the greatest score on each axis, over the mean.
    """
    canvas, (_, _, points, d) = Canvas.of(paths, kind, parts, view), paths.values.shape
    groups = _groups(specimens, by)
    alike, space = morphospace_for(
        specimens, canvas.start, canvas.kind, Alignment(True, keep_size, reflect)
    )
    shown = paths.values[:, spaced(len(paths.times), _TIMES)]
    shown = np.concatenate([shown.mean(axis=0)[None], shown[:_PATHS]])
    own, scores, shares = space.own_scores, space.scores(shown.reshape(-1, points, d)), space.shares
    mean, *tracks = scores[:, :2].reshape(len(shown), -1, 2)

    axes, handles = given_or_new(ax, (6.4, 5.8)), []
    for number, (name, members) in enumerate(groups.items()):
        colour = "0.6" if by is None or name is _OTHERS else GROUP_COLOURS[number]
        x, y = own[np.isin(alike, members), :2].T
        marker = _MARKERS[number]
        handles += axes.plot(x, y, marker, color=colour, markersize=4.5, alpha=0.8, mew=0)
    axes.add_collection(LineCollection(tracks, colors=SPREAD, linewidths=0.5, alpha=0.45))
    handles += [Line2D([], [], color=SPREAD, linewidth=0.5), *axes.plot(*mean.T, color="0.1")]
    for end, colour in ((0, START), (-1, TARGET)):
        handles += axes.plot(*mean[end], "o", color=colour, markersize=8, mec="white", zorder=4)
    # An end that is a group has that group's entry already.
    ends = [
        role if name in groups else name
        for role, name in zip(("start", "target"), names, strict=True)
    ]
    legend_below(axes, handles, [*groups, "sampled paths", "mean path", *ends])
    axes.set(xlabel=f"PC 1 ({shares[0]:.0%})", ylabel=f"PC 2 ({shares[1]:.0%})")
    axes.set_aspect("equal", adjustable="datalim")
    axes.spines[["top", "right"]].set_visible(False)
    _draw_extremes(axes, canvas, space, own[:, :2])
    return axes


def _draw_extremes(axes: Axes, canvas: Canvas, space: Morphospace, scores: np.ndarray) -> None:
    """In margins beyond the ends of the axes. They take the paths' frame, to be seen alike."""
    mean, move = space.mean, None
    if mean.shape == canvas.start.shape and canvas.plane is not None:
        move = Alignment(reflect=space.alignment.reflect).fit(mean, canvas.start)
    turned = move or (lambda shape: shape)
    canvas = replace(canvas, start=turned(mean), view=replace(canvas.view, scale_bar=None))
    if mean.shape != canvas.unseen.shape + mean.shape[1:]:
        canvas = replace(canvas, parts={}, view=replace(canvas.view, links=()))
    axes.margins(0.36)
    middle, far = (1 - _INSET) / 2, 1 - _INSET
    corners = [[(0.005, middle), (far, middle)], [(middle, 0.005), (middle, far)]]
    for axis, ends in enumerate(corners):
        for corner, score in zip(ends, np.quantile(scores[:, axis], [0, 1]), strict=True):
            inset = axes.inset_axes((*corner, _INSET, _INSET))
            canvas.draw(inset, canvas.flat(canvas.start)[None], 0.4, color="0.75")
            canvas.draw(
                inset, canvas.flat(turned(space.shape(axis, score)))[None], 0.5, color="0.1"
            )
            plain = replace(canvas, view=replace(canvas.view, magnify=1))
            plain.dress(inset).set_axis_off()
    if canvas.view.warning:
        axes.set_title(f"small shapes: {canvas.view.warning}", loc="right", fontsize="small")


def _groups(specimens: Mapping[str, np.ndarray], by: str | None) -> dict[str, list[str]]:
    if by is None:
        return {"specimens": list(specimens)}
    known = getattr(specimens, "groups", {})
    if not (labels := [label for label in known if label.lower() == by.lower()]):
        advice = suggestion(by, known) if known else "give a table of metadata"
        raise InputError(f"the specimens have no groups by {by!r}; {advice}")
    largest = sorted(known[labels[0]].items(), key=lambda group: -len(group[1]))
    groups = dict(largest[: len(GROUP_COLOURS)])
    rest = set(specimens).difference(*groups.values())
    return groups | ({_OTHERS: list(rest)} if rest else {})
