"""Figures of a calibration and of an estimate."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from doobridge.plots.canvas import SPREAD, TARGET

if TYPE_CHECKING:
    from doobridge.inference import Calibration, Estimate


def calibration(report: "Calibration") -> Figure:
    """A statistic fails where its bar does not reach the band."""
    from doobridge.inference.calibration import STANDARD_ERRORS, TOLERANCE

    rows = report.statistics
    figure = Figure(figsize=(6.4, 1.5 + 0.32 * len(rows)), dpi=200, layout="constrained")
    axes = figure.subplots()
    axes.axvspan(-100 * TOLERANCE, 100 * TOLERANCE, color="0.92")
    axes.axvline(0, color="0.5", linewidth=0.8)
    for place, row in enumerate(rows):
        bar, style = 100 * STANDARD_ERRORS * row.standard_error, "o" if row.passed else "X"
        colour = SPREAD if row.passed else TARGET
        axes.errorbar(100 * row.error, place, xerr=bar, fmt=style, color=colour, capsize=3)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel(f"error in %, ± {STANDARD_ERRORS:g} standard errors; the band is the tolerance")
    axes.set_title(f"Calibration {report.verdict}", loc="left", fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def likelihood(estimate: "Estimate") -> Figure:
    """Each parameter's profile, with its estimate and interval."""
    from scipy import special
    from scipy.interpolate import CubicSpline

    count = max(len(estimate.profiles), 1)
    figure = Figure(figsize=(3.8 * count, 3.4), dpi=200, layout="constrained")
    panels = figure.subplots(1, count, squeeze=False, sharey=True)[0]
    for axes, (name, (values, logs)) in zip(panels, estimate.profiles.items(), strict=False):
        dense = np.linspace(values[0], values[-1], 200)
        axes.plot(dense, CubicSpline(values, logs)(dense), color=SPREAD)
        axes.plot(values, logs, ".", color=SPREAD)
        low, high = np.clip(estimate.intervals[name], values[0], values[-1])
        axes.axvspan(low, high, color="0.92", label=f"{estimate.level:.0%} interval")
        axes.axvline(estimate.values[name], color=TARGET, label="estimate")
        axes.axhline(-(special.ndtri((1 + estimate.level) / 2) ** 2) / 2, color="0.5", ls=":")
        axes.set_xlabel(name)
        axes.locator_params(nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower center")
    panels[0].set_ylabel("Gaussian profile log likelihood")
    return figure
