"""Paths through the principal components of a sample of specimens."""

from collections.abc import Mapping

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
    given_or_new,
    legend_below,
)
from doobridge.results.moments import Sampled
from doobridge.shapes import Kind
from doobridge.shapes.alignment import Alignment
from doobridge.shapes.averaging import morphospace_scores
from doobridge.shapes.names import suggestion

_PATHS, _TIMES, _MARKERS = 12, 51, "o^sDvP."
_OTHERS = "all others"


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
) -> Axes:
    """A few paths and the mean of all, in the first two components of the aligned `specimens`.

    `by` is a label of theirs, such as "species", to colour them by.
    """
    canvas, (_, _, points, d) = Canvas.of(paths, kind), paths.values.shape
    groups = _groups(specimens, by)
    alike = {
        name: shape
        for name, shape in specimens.items()
        if shape.shape[1] == d and np.isfinite(shape[:, 0]).sum() > d
        if canvas.kind is not Kind.LANDMARKS or len(shape) == points
    }
    if len(alike) < 3:
        raise InputError(
            f"a morphospace needs 3 specimens like the paths' shapes, not {len(alike)}"
        )
    shown = paths.values[:, spaced(len(paths.times), _TIMES)]
    shown = np.concatenate([shown.mean(axis=0)[None], shown[:_PATHS]])
    # Functions are compared value by value.
    how = (canvas.kind, Alignment(True, keep_size, reflect))
    how = how if d > 1 else (Kind.LANDMARKS, Alignment(align=False))
    own, scores, shares = morphospace_scores(alike, shown.reshape(-1, points, d), *how)
    mean, *tracks = scores[:, :2].reshape(len(shown), -1, 2)

    axes, handles = given_or_new(ax, (6.4, 5.8)), []
    for number, (name, members) in enumerate(groups.items()):
        colour = "0.6" if by is None or name is _OTHERS else GROUP_COLOURS[number]
        x, y = own[np.isin(list(alike), members), :2].T
        marker = _MARKERS[number]
        handles += axes.plot(x, y, marker, color=colour, markersize=4.5, alpha=0.8, mew=0)
    axes.add_collection(LineCollection(tracks, colors=SPREAD, linewidths=0.5, alpha=0.45))
    handles += [Line2D([], [], color=SPREAD, linewidth=0.5), *axes.plot(*mean.T, color="0.1")]
    for end, colour in ((0, START), (-1, TARGET)):
        handles += axes.plot(*mean[end], "o", color=colour, markersize=8, mec="white", zorder=4)
    legend_below(axes, handles, [*groups, "sampled paths", "mean path", *names])
    axes.set(xlabel=f"PC 1 ({shares[0]:.0%})", ylabel=f"PC 2 ({shares[1]:.0%})")
    axes.set_aspect("equal", adjustable="datalim")
    axes.spines[["top", "right"]].set_visible(False)
    return axes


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
