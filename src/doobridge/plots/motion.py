"""Figures of how a shape moves: frame by frame, point by point, and as a warp of space."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from doobridge.errors import InputError
from doobridge.numerics.formulas import spaced
from doobridge.numerics.geometry import farthest_first
from doobridge.plots.canvas import (
    SPREAD,
    TIME_COLOURS,
    Canvas,
    Parts,
    draw_field,
    given_or_new,
    legend_below,
    one_path,
    step_at,
)
from doobridge.plots.view import View
from doobridge.results.moments import Sampled
from doobridge.shapes.warping import thin_plate
from doobridge.validation import arguments

_FAINT_PATHS, _WARP_POINTS, _GRID_LINES = 12, 200, 21


def filmstrip(
    paths: Sampled,
    ax: Axes | None = None,
    *,
    frames: int = 6,
    path: int = 0,
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
) -> Axes:
    """One path at evenly spaced times, side by side, over a few of the others."""
    shown = spaced(len(paths.times), arguments.whole("frames", frames, least=2))
    if paths.values.ndim == 5:
        states, axes = one_path(paths, path)[shown, ..., 0], given_or_new(ax, (12, 3))
        spaced_out = np.pad(states, [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
        draw_field(axes, np.hstack(list(spaced_out))[:, :-1], "value", view)
        middles = (np.arange(len(shown)) + 0.5) * spaced_out.shape[2] - 1
        axes.set_xticks(middles, [f"{time:.3g}" for time in paths.times[shown]])
        axes.set_xlabel("time")
        return axes
    canvas, axes = Canvas.of(paths, kind, parts, view), given_or_new(ax, (12, 3))
    states = np.concatenate([one_path(paths, path)[None], paths.values[:_FAINT_PATHS]])
    flat = canvas.flat(states[:, shown])
    low, high = flat[..., 0].min(), flat[..., 0].max()
    offsets = 1.08 * (high - low) * np.arange(len(shown))
    flat[..., 0] += offsets[:, None]
    canvas.draw(axes, flat[1:].reshape(-1, *flat.shape[2:]), 0.5, color="0.55", alpha=0.3)
    canvas.draw(axes, flat[0], 1.3, array=paths.times[shown], cmap=TIME_COLOURS, zorder=3)
    canvas.dress(axes)
    axes.set_xticks(offsets + (low + high) / 2, [f"{time:.3g}" for time in paths.times[shown]])
    axes.set_xlabel("time")
    axes.margins(x=0.01)
    axes.set_adjustable("box")
    return axes


def trajectories(
    paths: Sampled,
    ax: Axes | None = None,
    *,
    points: int = 60,
    path: int = 0,
    names: tuple[str, str] = ("start", "target"),
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
) -> Axes:
    """The tracks of that many points along one path, coloured by time."""
    canvas, axes = Canvas.of(paths, kind, parts, view), given_or_new(ax)
    states = one_path(paths, path)
    flat = canvas.flat(states)
    chosen = farthest_first(
        canvas.flat(canvas.start), min(arguments.whole("points", points), flat.shape[1])
    )
    steps = np.stack([flat[:-1, chosen], flat[1:, chosen]], axis=2).reshape(-1, 2, 2)
    times = np.repeat((paths.times[1:] + paths.times[:-1]) / 2, len(chosen))
    tracks = LineCollection(list(steps), array=times, cmap=TIME_COLOURS, linewidths=0.7, zorder=4)
    tracks.set_clim(paths.times[0], paths.times[-1])
    axes.figure.colorbar(axes.add_collection(tracks), ax=axes, label="time", aspect=30, pad=0.02)
    legend_below(axes, canvas.draw_ends(axes, states[[0, -1]], 1.1), names)
    return canvas.dress(axes)


def deformation(
    paths: Sampled,
    ax: Axes | None = None,
    *,
    time: float | None = None,
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
) -> Axes:
    """A square grid over the start, warped by the thin-plate spline to the mean shape at `time`.

    By default that is the end.
    """
    canvas = Canvas.of(paths, kind, parts, view)
    if canvas.plane is None:
        raise InputError("a deformation grid is for shapes, not for functions")
    axes, step = given_or_new(ax), step_at(paths, time, len(paths.times) - 1)
    start, mean = paths.values[:, [0, step]].mean(axis=0)
    mean = canvas.view.magnified(mean, start)
    chosen = farthest_first(start, min(len(start), _WARP_POINTS))
    warp, flat = thin_plate(start[chosen], mean[chosen]), canvas.projected(start)

    cell = 1.15 * np.ptp(flat, axis=0).max() / (_GRID_LINES - 1)
    middle, counts = (flat.min(0) + flat.max(0)) / 2, np.ceil(np.ptp(flat, axis=0) / cell) + 2
    ticks = [np.linspace(-n / 2, n / 2, 6 * int(n) + 1) * cell for n in counts]
    nodes = middle + np.stack(np.meshgrid(*ticks), axis=-1)
    # In 3-D the grid is a slice through the centroid.
    sheet = (nodes - flat.mean(axis=0)) @ canvas.plane.T + start.mean(axis=0)
    warped = canvas.projected(warp(sheet.reshape(-1, start.shape[1]))).reshape(nodes.shape)
    lines = [*warped[::6], *warped.swapaxes(0, 1)[::6]]
    axes.add_collection(LineCollection(lines, colors="0.6", linewidths=0.5))
    canvas.draw(axes, canvas.projected(mean)[None], 1.3, color=SPREAD, zorder=3)
    axes.set_title(f"From the start to the mean at time {paths.times[step]:.3g}", loc="left")
    return canvas.dress(axes)
