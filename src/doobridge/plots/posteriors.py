"""The posterior of each parameter."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from doobridge.errors import InputError
from doobridge.plots.canvas import SPREAD, literal
from doobridge.plots.glyphs import BAND
from doobridge.validation import arguments

_COLUMNS = 4


def posteriors(parameters: Mapping[str, np.ndarray], *, level: float = 0.9) -> Figure:
    """A histogram of each parameter's `(n,)` draws, with their median and central interval."""
    if not parameters:
        raise InputError("no parameter was inferred, so there is no posterior to draw")
    tail = (1 - arguments.share("level", level)) / 2
    columns = min(len(parameters), _COLUMNS)
    rows = -(-len(parameters) // columns)
    figure = Figure(figsize=(3 * columns, 2.6 * rows), dpi=200, layout="constrained")
    for place, (name, draws) in enumerate(parameters.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        low, median, high = np.quantile(draws, [tail, 0.5, 1 - tail])
        axes.hist(draws, bins=int(np.clip(np.sqrt(len(draws)), 5, 40)), color=BAND, density=True)
        axes.axvline(median, color=SPREAD)
        for end in (low, high):
            axes.axvline(end, color=SPREAD, linestyle=":", linewidth=1)
        axes.set_title(f"{median:.3g} ({level:.0%}: {low:.3g} to {high:.3g})", fontsize="medium")
        literal(axes.xaxis.label, name)
        axes.set_yticks([])
        axes.locator_params(axis="x", nbins=4)
        axes.spines[["top", "right", "left"]].set_visible(False)
    return figure
