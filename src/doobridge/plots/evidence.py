"""Figures of a calibration and of an estimate."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from doobridge.plots.canvas import SPREAD, TARGET, literal

if TYPE_CHECKING:
    from doobridge.inference import Calibration, Estimate


def calibration(report: "Calibration") -> Figure:
    """A statistic fails where its bar does not reach the band. Scans show only what they found."""
    from doobridge.inference.calibration.report import TOLERANCE

    # A scan's bar is wide, and would hide the others.
    rows = [*report.statistics, *(row for row in report.scans if row.is_doubtful)]
    names = list(dict.fromkeys(row.name for row in rows))
    size = (4.8 + 1.6 * len(report.times), 1.9 + 0.32 * len(names))
    figure = Figure(figsize=size, dpi=200, layout="constrained")
    panels = figure.subplots(1, len(report.times), sharex=True, sharey=True, squeeze=False)[0]
    styles = {"passed": ("o", SPREAD), "inconclusive": ("s", "0.5"), "failed": ("X", TARGET)}
    for axes, time in zip(panels, report.times, strict=True):
        axes.axvspan(-100 * TOLERANCE, 100 * TOLERANCE, color="0.92")
        axes.axvline(0, color="0.5", linewidth=0.8)
        for row in (row for row in rows if row.time == time):
            (style, colour), bar = styles[row.verdict], 100 * max(row.allowed - TOLERANCE, 0)
            place = names.index(row.name)
            axes.errorbar(100 * row.error, place, xerr=bar, fmt=style, color=colour, capsize=3)
        axes.set_title(f"time {time:g}", fontsize="medium")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    figure.supxlabel(
        "error in %, ± what chance allows; the band is the tolerance, and grey is inconclusive",
        fontsize="small",
    )
    title = textwrap.fill(f"Calibration {report.summary}", int(11 * size[0]))
    figure.suptitle(title, x=0.01, ha="left", fontsize="medium")
    return figure


def likelihood(estimate: "Estimate | Mapping[str, Estimate]") -> Figure:
    """Each parameter's profile, with its estimate and interval. Named estimates get a row each."""
    from scipy import special
    from scipy.interpolate import CubicSpline

    named = estimate if isinstance(estimate, Mapping) else {"": estimate}
    count = max(len(next(iter(named.values())).profiles), 1)
    figure = Figure(figsize=(3.8 * count, 0.4 + 3 * len(named)), dpi=200, layout="constrained")
    rows = figure.subplots(len(named), count, squeeze=False, sharex="col", sharey="row")
    for panels, (title, own) in zip(rows, named.items(), strict=True):
        for axes, (name, (values, logs)) in zip(panels, own.profiles.items(), strict=False):
            dense = np.linspace(values[0], values[-1], 200)
            axes.plot(dense, CubicSpline(values, logs)(dense), color=SPREAD)
            axes.plot(values, logs, ".", color=SPREAD)
            low, high = np.clip(own.intervals[name], values[0], values[-1])
            axes.axvspan(low, high, color="0.92", label=f"{own.level:.0%} interval")
            axes.axvline(own.values[name], color=TARGET, label="estimate")
            axes.axhline(-(special.ndtri((1 + own.level) / 2) ** 2) / 2, color="0.5", ls=":")
            axes.set_xlabel(name)
            axes.locator_params(nbins=5)
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(frameon=False, loc="lower center")
        panels[0].set_ylabel("Gaussian profile log likelihood")
        literal(panels[0].set_title("", loc="left", fontsize="medium"), title)
    return figure
