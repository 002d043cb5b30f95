"""An animation of a few bridges."""

import numpy as np
from matplotlib.animation import PillowWriter
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from doobridge.domains import Domain
from doobridge.files import AnyPath, replacing
from doobridge.plots.curves import SPREAD, Canvas
from doobridge.processes import Paths

_FRAMES, _PATHS, _PAUSE = 51, 6, 6


def save_animation(paths: Paths, domain: Domain, path: AnyPath) -> None:
    """Write a GIF in which the first few paths run from the start to the target."""
    frames = np.unique(np.linspace(0, len(paths.times) - 1, _FRAMES).round().astype(int))
    canvas = Canvas.of(domain, paths.values[0, 0])
    curves = canvas.curves(paths.values[:_PATHS])
    figure = Figure(figsize=(4.8, 4.4))
    axes = figure.subplots(gridspec_kw={"left": 0.02, "right": 0.98, "bottom": 0.02, "top": 0.92})
    canvas.draw_ends(axes, paths.values[0, [0, -1]], width=1.0)
    moving = LineCollection([], colors=SPREAD, linewidths=1.0, alpha=0.7, zorder=4)
    axes.add_collection(moving)
    axes.update_datalim(curves.reshape(-1, 2))
    canvas.dress(axes)
    axes.set_axis_off()
    writer = PillowWriter(fps=15)
    with replacing(path) as draft, writer.saving(figure, draft, dpi=100):
        for frame in np.pad(frames, _PAUSE, mode="edge"):
            moving.set_segments(list(curves[:, frame]))
            axes.set_title(f"time {paths.times[frame]:.2f}")
            writer.grab_frame()
