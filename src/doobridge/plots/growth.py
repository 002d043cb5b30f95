"""A series as a filmstrip, over its principal components against time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from doobridge.numerics.formulas import spaced
from doobridge.plots.canvas import SPREAD, TARGET, Parts, literal
from doobridge.plots.glyphs import BAND, REFERENCE, Glyphs
from doobridge.plots.phylomorphospace import components
from doobridge.plots.view import View
from doobridge.validation import arguments

if TYPE_CHECKING:
    from doobridge.model.histories import Series

# The figure's width in inches, the frames in a row of it, and the specimens drawn on a frame.
_WIDTH, _COLUMNS, _SPECIMENS = 11.0, 4, 20


def growth(
    series: "Series",
    times: Any,
    *,
    individuals: Sequence[Any] | None = None,
    frames: int = 8,
    level: float = 0.9,
    time_label: str = "time",
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
) -> Figure:
    """The mean shape and its band at several times, and its first two components at all.

    `times` and `individuals` are those that `smooth` was given. The specimens are drawn on the
    frame of their time, and the first frame's mean lies under each.
    """
    times, means = arguments.finite_array("times", times), series.values.mean(axis=0)
    seen = np.asarray(series.specimens)
    steps = np.abs(series.times[None] - times[:, None]).argmin(axis=1)
    shown = np.unique(steps)[spaced(len(np.unique(steps)), arguments.whole("frames", frames))]
    # A missing point is drawn nowhere, and scored at the mean.
    whole = np.where(np.isnan(seen), means[steps], seen)
    glyphs = Glyphs.of(np.concatenate([means, whole]), level, kind, parts, view)
    columns = min(len(shown), _COLUMNS * (1 if glyphs.height < 1.3 else 2))
    rows, row = -(-len(shown) // columns), glyphs.height + 0.17
    strip_height = min(rows * row * _WIDTH / (1.1 * max(columns, _COLUMNS)), 4.0 * rows)
    figure = Figure(figsize=(_WIDTH, strip_height + 3.3), dpi=200, layout="constrained")
    panels = figure.subplot_mosaic("aa;bc", height_ratios=(strip_height, 2.6))

    strip = panels["a"]
    for place, step in enumerate(shown):
        centre = np.array([1.1 * (place % columns), -row * (place // columns)])
        glyphs.line(strip, means[:1], centre, 1, weight=1.0, color=REFERENCE, zorder=1)
        own = seen[(steps == step) & np.isfinite(seen).any(axis=(1, 2))][:_SPECIMENS]
        glyphs.line(strip, own, centre, 1, weight=0.4, color=TARGET, alpha=0.5, zorder=2)
        glyphs.draw(strip, series.values[:, step], centre, 1, 1.1)
        caption = strip.text(centre[0], centre[1] - row / 2 + 0.04, "", ha="center", va="top")
        literal(caption, f"{time_label} {series.times[step]:.6g}")
    strip.set(xlim=(-0.55, 1.1 * columns - 0.55), ylim=(-row * (rows - 0.5) - 0.05, row / 2 - 0.05))
    strip.set_aspect("equal")
    strip.set_axis_off()
    glyphs.scale_bar(strip, 1)

    scores, labels = components(whole)
    paths, dots, tail = scores(series.values), scores(whole), (1 - glyphs.level) / 2
    dots[np.isnan(seen).all(axis=(1, 2))] = np.nan
    order, whose = np.argsort(times), np.asarray([] if individuals is None else individuals)
    for k, axes in enumerate((panels["b"], panels["c"])):
        own = np.column_stack([times, dots[:, k]])[order]
        tracks = [own[whose[order] == one] for one in np.unique(whose)]
        axes.add_collection(LineCollection(tracks, colors=TARGET, linewidths=0.4, alpha=0.35))
        axes.plot(*own.T, "o", color=TARGET, markersize=2.5, alpha=0.6, mew=0)
        low, high = np.quantile(paths[..., k], [tail, 1 - tail], axis=0)
        axes.fill_between(series.times, low, high, color=BAND, alpha=0.8, linewidth=0, zorder=2)
        axes.plot(series.times, paths[..., k].mean(axis=0), color=SPREAD, zorder=3)
        axes.set_ylabel(labels[k])
        literal(axes.xaxis.label, time_label)
        axes.spines[["top", "right"]].set_visible(False)
    names = {SPREAD: "mean", TARGET: "specimens", REFERENCE: "first mean"}
    glyphs.key(figure, names, "outside lower center")
    return figure
