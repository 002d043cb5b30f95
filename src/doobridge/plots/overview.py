"""The main figure: one path through time, and the spread over paths."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from doobridge.numerics.formulas import spaced
from doobridge.plots.canvas import (
    SPREAD,
    START,
    TARGET,
    TIME_COLOURS,
    Canvas,
    Parts,
    legend,
)
from doobridge.plots.surfaces import fields, solids
from doobridge.plots.view import View
from doobridge.results.moments import Sampled

_OUTLINES_IN_TIME, _MOST_PATHS = 11, 64


def overview(
    paths: Sampled,
    *,
    names: tuple[str, str] = ("start", "target"),
    target: np.ndarray | None = None,
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
    faces: np.ndarray | None = None,
) -> Figure:
    """Three panels for bridges between two shapes or functions; `names` label the two ends.

    Surfaces, landmarks in 3-D and fields get the figures of `solids` and `fields`.
    `target` is what was observed, with NaN for the rest; by default, the paths' mean end.
    """
    if target is not None and np.isnan(target).any():
        view = replace(view or View(), unseen=np.flatnonzero(np.isnan(target[..., 0])).tolist())
    if paths.values.shape[-1] == 3 and (faces is not None or kind == "landmarks"):
        return solids(paths, faces=faces, names=names, view=view)
    if paths.values.ndim == 5:
        return fields(paths, view=view)
    values = paths.values[:_MOST_PATHS]
    canvas = Canvas.of(paths, kind, parts, view)
    ends = np.stack([canvas.start, paths.values[:, -1].mean(axis=0) if target is None else target])
    width, height = np.ptp(canvas.flat(values[0]).reshape(-1, 2), axis=0)
    aspect = 0.75 if canvas.plane is None else np.clip(height / (width or 1), 0.6, 1.2)
    figure = Figure(figsize=(12, 1.25 + 3.6 * aspect), dpi=200, layout="constrained")
    one, many, gaps = figure.subplots(1, 3, width_ratios=(1, 1, 0.62))

    shown = spaced(len(paths.times), _OUTLINES_IN_TIME)
    outlines = canvas.draw(
        one, canvas.flat(values[0, shown]), 0.7, array=paths.times[shown], cmap=TIME_COLOURS
    )
    figure.colorbar(outlines, ax=one, label="time", aspect=30, pad=0.02)
    one.set_title("a   One path through time", loc="left")

    # Where the ends complete an observation, they are the news.
    late = -1 if canvas.unseen.any() else len(paths.times) // 2
    canvas.draw(
        many,
        canvas.flat(values[:, late]),
        0.5,
        color=SPREAD,
        alpha=min(1, 1.6 / np.sqrt(len(values))),
    )
    many.set_title(f"b   {len(values)} paths at time {paths.times[late]:.3g}", loc="left")

    lines = canvas.draw_ends(one, ends, width=1.3)
    canvas.draw_ends(many, ends, width=1.0)
    both = np.vstack([one.dataLim.get_points(), many.dataLim.get_points()])
    for axes in (one, many):
        axes.update_datalim(both)
        canvas.dress(axes)
    _draw_gaps(gaps, paths.times, values)

    handles = [*lines, Line2D([], [], color=SPREAD, linewidth=0.8)]
    if canvas.unseen.any():
        names = names[0], f"{names[1]}, as far as seen"
    legend(figure, handles, (*names, "sampled paths"), loc="outside lower center", ncols=3)
    return figure


def _draw_gaps(axes: Axes, times: np.ndarray, values: np.ndarray) -> None:
    for end, colour in ((0, START), (-1, TARGET)):
        moves = ((path - path[end]).reshape(len(path), -1) for path in values)
        gaps = [np.sqrt(np.einsum("tv,tv->t", move, move) / values.shape[2]) for move in moves]
        low, median, high = np.quantile(gaps, [0.05, 0.5, 0.95], axis=0)
        axes.fill_between(times, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.plot(times, median, color=colour)
    axes.set(xlabel="time", ylabel="RMS distance (median, 90%)", ylim=(0, None))
    axes.margins(x=0)
    axes.set_title("c   Distance to each end", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
