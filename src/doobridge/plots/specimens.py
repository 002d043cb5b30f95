"""Figures of completed specimens, and of a test on what was held out."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from doobridge.errors import InputError
from doobridge.plots.canvas import GROUP_COLOURS, SPREAD, TARGET, Canvas, Parts, legend, literal
from doobridge.plots.spread import BAND, draw_region, region
from doobridge.plots.view import View
from doobridge.validation import arguments

if TYPE_CHECKING:
    from doobridge.inference.specimens.scores import HeldOut

_SEEN, _COLUMNS = "0.15", 4


def completions(
    draws: Mapping[str, np.ndarray],
    *,
    level: float = 0.95,
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
) -> Figure:
    """For each name, the `(n, points, d)` draws from `complete`: what was seen, and what was filled
    in, with its pointwise band. `view.magnify` widens the bands.
    """
    level = arguments.share("level", level)
    if not draws or min(map(len, draws.values())) < 2:
        raise InputError("a figure of completions needs one or more specimens, with 2 draws each")
    columns, rows = min(len(draws), _COLUMNS), math.ceil(len(draws) / _COLUMNS)
    side = 5.5 if columns == 1 else 3.4
    figure = Figure(figsize=(side * columns, 0.5 + side * rows), dpi=150, layout="constrained")
    for number, (name, states) in enumerate(draws.items(), 1):
        axes, missing = (
            figure.add_subplot(rows, columns, number),
            np.ptp(states, axis=0).any(axis=1),
        )
        paths: Any = SimpleNamespace(values=states[:, None])
        canvas = Canvas.of(paths, kind, parts, replace(view or View(), unseen=()))
        flat = canvas.flat(states)
        mean = flat.mean(axis=0)
        draw_region(axes, region(canvas, flat, level))
        canvas.draw(axes, mean[None], 1.2, color=TARGET, zorder=3)
        canvas.draw(
            axes, np.where(missing[:, None], np.nan, mean)[None], 1.5, color=_SEEN, zorder=4
        )
        canvas.dress(axes)
        literal(axes.set_title("", fontsize="small"), *textwrap.wrap(name, 40)[:2])
    handles = [Line2D([], [], color=_SEEN), Line2D([], [], color=TARGET), Patch(color=BAND)]
    names = "seen", "filled in", f"{level:.0%} band"
    legend(figure, handles, names, loc="outside lower center", ncols=3)
    return figure


def validation(tests: Sequence["HeldOut"]) -> Figure:
    """For each test, every method's error, and what its regions cover beside what they claim."""
    figure = Figure(figsize=(10, 0.2 + 3.8 * len(tests)), dpi=150, layout="constrained")
    rows = figure.subfigures(len(tests), squeeze=False)[:, 0]
    levels = np.linspace(0, 1, 41)
    for row, test in zip(rows, tests, strict=True):
        errors, coverage = row.subplots(1, 2, width_ratios=(1.3, 1))
        coverage.plot([0, 100], [0, 100], color="0.7", linewidth=0.8, linestyle=":")
        colours = (SPREAD, "0.55", *GROUP_COLOURS[1:])
        for (name, score), colour in zip(test.scores.items(), colours, strict=False):
            errors.bar_label(errors.barh(name, score.error, color=colour), fmt="%.3g", padding=3)
            if score.ranks:
                shares = 100 * np.array([score.coverage(level) for level in levels])
                label = f"{name}: {score.coverage():.0%} at 95%"
                coverage.plot(100 * levels, shares, color=colour, label=label)
        errors.invert_yaxis()
        errors.margins(x=0.15)
        errors.set_xlabel("RMS error, in radii")
        coverage.set(xlabel="the regions' level, %", ylabel="points covered, %", aspect="equal")
        coverage.legend(frameon=False, fontsize="x-small", loc="lower right")
        for axes in (errors, coverage):
            axes.spines[["top", "right"]].set_visible(False)
        literal(row.suptitle("", x=0.01, ha="left", fontsize="medium"), test.summary)
    return figure
