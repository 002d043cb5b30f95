"""An animation of a few bridges."""

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from doobridge.numerics.formulas import spaced
from doobridge.plots.canvas import SPREAD, Canvas, Parts, given_or_new
from doobridge.plots.view import View
from doobridge.results.moments import Sampled

_FRAMES, _PATHS, _PAUSE = 51, 6, 6


def animation(
    paths: Sampled,
    ax: Axes | None = None,
    *,
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
) -> FuncAnimation:
    """The first few paths running from start to target. Write it with `.save("name.gif")`."""
    canvas, axes = Canvas.of(paths, kind, parts, view), given_or_new(ax, (4.8, 4.4))
    flat = canvas.flat(paths.values[:_PATHS])
    canvas.draw_ends(axes, paths.values[0, [0, -1]], width=1.0)
    axes.update_datalim(flat.reshape(-1, 2))
    canvas.dress(axes).set_axis_off()
    still = list(axes.collections)

    def show(frame: int) -> list[Artist]:
        for moving in axes.collections[len(still) :]:
            moving.remove()
        axes.set_title(f"time {paths.times[frame]:.2f}")
        return [canvas.draw(axes, flat[:, frame], 1.0, color=SPREAD, alpha=0.7, zorder=4)]

    frames = np.pad(spaced(len(paths.times), _FRAMES), _PAUSE, mode="edge")
    return FuncAnimation(axes.figure, show, frames.tolist(), interval=1000 / 15)
