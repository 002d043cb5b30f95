"""An animation of a few bridges."""

from collections.abc import Callable

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from doobridge.numerics.formulas import spaced
from doobridge.plots.canvas import SPREAD, Canvas, Parts, draw_field, given_or_new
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
    """The first few paths, or one of a field. Write it with `.save("name.gif")`."""
    axes = given_or_new(ax, (4.8, 4.4))
    if paths.values.ndim == 5:
        draw = _field(axes, paths.values[0, ..., 0], view)
    else:
        draw = _shapes(axes, paths, Canvas.of(paths, kind, parts, view))

    def show(frame: int) -> list[Artist]:
        axes.set_title(f"time {paths.times[frame]:.2f}")
        return [draw(frame)]

    frames = np.pad(spaced(len(paths.times), _FRAMES), _PAUSE, mode="edge")
    return FuncAnimation(axes.figure, show, frames.tolist(), interval=1000 / 15)


def _shapes(axes: Axes, paths: Sampled, canvas: Canvas) -> Callable[[int], Artist]:
    flat = canvas.flat(paths.values[:_PATHS])
    canvas.draw_ends(axes, paths.values[:, [0, -1]].mean(axis=0), width=1.0)
    axes.update_datalim(flat.reshape(-1, 2))
    canvas.dress(axes).set_axis_off()
    still = len(axes.collections)

    def draw(frame: int) -> Artist:
        for moving in axes.collections[still:]:
            moving.remove()
        return canvas.draw(axes, flat[:, frame], 1.0, color=SPREAD, alpha=0.7, zorder=4)

    return draw


def _field(axes: Axes, path: np.ndarray, view: View | None) -> Callable[[int], Artist]:
    image = draw_field(axes, path[0], "value", view, vmin=path.min(), vmax=path.max())

    def draw(frame: int) -> Artist:
        image.set_data(path[frame])
        return image

    return draw
