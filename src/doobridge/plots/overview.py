"""The main figure: one path through time, and the spread over paths."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from doobridge.domains import Domain
from doobridge.plots.curves import SPREAD, START, TARGET, TIME_COLOURS, Canvas
from doobridge.processes import Paths

_OUTLINES_IN_TIME, _MOST_PATHS = 11, 64


def overview(paths: Paths, domain: Domain, names: tuple[str, str] = ("start", "target")) -> Figure:
    """Three panels for bridges between two curves or functions; `names` label the two ends."""
    figure = Figure(figsize=(12, 4.6), dpi=200, layout="constrained")
    one, many, gaps = figure.subplots(1, 3, width_ratios=(1, 1, 0.62))
    many.sharex(one)
    many.sharey(one)
    canvas, values = Canvas.of(domain, paths.values[0, 0]), paths.values[:_MOST_PATHS]

    shown = np.unique(np.linspace(0, len(paths.times) - 1, _OUTLINES_IN_TIME).round().astype(int))
    outlines = LineCollection(
        list(canvas.curves(values[0, shown])),
        array=paths.times[shown],
        cmap=TIME_COLOURS,
        linewidths=0.7,
    )
    one.add_collection(outlines)
    figure.colorbar(outlines, ax=one, label="time", shrink=0.7, aspect=30, pad=0.01)
    one.set_title("a   One path through time", loc="left")

    half = len(paths.times) // 2
    opacity = min(1.0, 1.6 / np.sqrt(len(values)))
    cloud = list(canvas.curves(values[:, half]))
    many.add_collection(LineCollection(cloud, colors=SPREAD, linewidths=0.5, alpha=opacity))
    many.set_title(f"b   {len(values)} paths at time {paths.times[half]:.3g}", loc="left")

    ends = canvas.draw_ends(one, values[0], width=1.3)
    canvas.draw_ends(many, values[0], width=1.0)
    for axes in (one, many):
        canvas.dress(axes)
        if canvas.plane is not None:
            axes.set_adjustable("box")
    _draw_gaps(gaps, paths.times, values)

    handles = [*ends, Line2D([], [], color=SPREAD, linewidth=0.8)]
    legend = figure.legend(
        handles, ["", "", ""], loc="outside lower center", ncols=3, frameon=False
    )
    for text, name in zip(legend.get_texts(), (*names, "sampled paths"), strict=True):
        text.set(text=name, parse_math=False, usetex=False)
    return figure


def _draw_gaps(axes: Axes, times: np.ndarray, values: np.ndarray) -> None:
    for end, colour in ((0, START), (-1, TARGET)):
        gaps = [np.sqrt(np.sum((path - path[end]) ** 2, axis=2).mean(axis=1)) for path in values]
        low, median, high = np.quantile(gaps, [0.05, 0.5, 0.95], axis=0)
        axes.fill_between(times, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.plot(times, median, color=colour)
    axes.set(xlabel="time", ylabel="RMS distance: median and 90% band", ylim=(0, None))
    axes.margins(x=0)
    axes.set_box_aspect(1.25)
    axes.set_title("c   Distance to each end", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
