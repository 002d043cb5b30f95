"""Figures of how far the paths differ at one time."""

import itertools

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path

from doobridge.errors import InputError
from doobridge.plots.canvas import (
    HEADROOM,
    SPREAD,
    SPREAD_COLOURS,
    Canvas,
    Parts,
    draw_field,
    given_or_new,
    legend_below,
    step_at,
)
from doobridge.plots.steadying import limits, variances
from doobridge.plots.view import View
from doobridge.results.moments import Sampled
from doobridge.shapes.outlines import signed_area
from doobridge.validation import arguments

BAND = "#b9d5dd"


def band(
    paths: Sampled,
    ax: Axes | None = None,
    *,
    time: float | None = None,
    level: float = 0.9,
    names: tuple[str, str] = ("start", "target"),
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
) -> Axes:
    """The mean at `time`, by default the middle, with a pointwise credible band.

    The band holds a share `level` of the paths across a curve, and in an ellipse round a landmark.
    """
    level = arguments.share("level", level)
    canvas, (step, states) = Canvas.of(paths, kind, parts, view), _at(paths, time)
    axes, flat = given_or_new(ax), canvas.flat(states)
    draw_region(axes, region(canvas, flat, level))
    handles = canvas.draw_ends(axes, paths.values[:, [0, -1]].mean(axis=0), 0.7)
    canvas.draw(axes, flat.mean(axis=0)[None], 1.4, color=SPREAD, zorder=4)
    handles += [Line2D([], [], color=SPREAD)]
    about = f"mean at time {paths.times[step]:.3g}", f"{level:.0%} of {len(states)} paths"
    legend_below(axes, [*handles, Patch(color=BAND)], [*names, *about])
    return canvas.dress(axes)


def region(canvas: Canvas, flat: np.ndarray, level: float) -> Path:
    """The pointwise band of `(n, points, 2)` states: strips along curves, ellipses round dots."""
    lines, dots = canvas.strokes(flat.shape[1])
    patches = list(_ellipses(flat[:, dots], level)) if len(dots) else []
    for line in lines:
        patches += list(_strip(flat[:, line], level, canvas.plane is None))
    # One shape, all drawn the same way round, so that overlaps are neither darker nor holes.
    rings = [ring if signed_area(ring) >= 0 else ring[::-1] for ring in patches]
    return Path.make_compound_path(*(Path([*ring, ring[0]], closed=True) for ring in rings))


def draw_region(axes: Axes, outline: Path) -> None:
    axes.add_artist(PathPatch(outline, facecolor=BAND, edgecolor=BAND, linewidth=0.3))
    axes.update_datalim(outline.vertices)


def uncertainty(
    paths: Sampled,
    ax: Axes | None = None,
    *,
    time: float | None = None,
    kind: str | None = None,
    parts: Parts | None = None,
    view: View | None = None,
) -> Axes:
    """The mean at `time`, coloured by each point's RMS distance from it, on a scale from zero."""
    step, states = _at(paths, time)
    axes, spread = (
        given_or_new(ax),
        np.sqrt(variances(states.reshape(len(states), -1, states.shape[-1]))),
    )
    label = f"RMS distance from the mean at time {paths.times[step]:.3g}"
    top = HEADROOM * spread.max() or 1
    if states.ndim == 4:
        image = spread.reshape(states.shape[1:3])
        draw_field(axes, image, label, view, cmap=SPREAD_COLOURS, vmin=0, vmax=top)
        return axes
    canvas = Canvas.of(paths, kind, parts, view)
    mean = canvas.flat(states.mean(axis=0))
    lines, dots = canvas.strokes(len(mean))
    sides = np.array([side for line in lines for side in itertools.pairwise(line)], int)
    sides = sides.reshape(-1, 2)
    coloured = LineCollection(
        list(mean[sides]), array=spread[sides].mean(axis=1), cmap=SPREAD_COLOURS, capstyle="round"
    )
    coloured.set(linewidth=3, clim=(0, top))
    axes.add_collection(LineCollection([mean[line] for line in lines], colors="0.4", linewidths=4))
    axes.add_collection(coloured)
    links = mean[np.array(canvas.view.links, int).reshape(-1, 2)]
    axes.add_collection(LineCollection(list(links), colors="0.6", linewidths=0.6))
    style = {"cmap": SPREAD_COLOURS, "norm": coloured.norm, "edgecolors": "0.4", "linewidths": 0.5}
    axes.scatter(*mean[dots].T, c=spread[dots], zorder=3, **style)
    axes.figure.colorbar(coloured, ax=axes, label=label, aspect=30, pad=0.02)
    return canvas.dress(axes)


def _at(paths: Sampled, time: float | None) -> tuple[int, np.ndarray]:
    if len(paths.values) < 2:
        raise InputError("a figure of the spread needs at least 2 paths")
    step = step_at(paths, time, len(paths.times) // 2)
    return step, paths.values[:, step]


def _strip(curves: np.ndarray, level: float, is_function: bool) -> np.ndarray:
    """Quadrilaterals between the quantiles across the mean curve."""
    from scipy.ndimage import gaussian_filter1d

    mean = curves.mean(axis=0)
    if len(mean) < 2:
        return np.zeros((0, 4, 2))
    # The normal of the curve as seen at the band's own width, not that of a pixel's edge.
    side = np.linalg.norm(np.diff(mean, axis=0), axis=1).mean() or 1
    width = np.clip(np.sqrt(curves.var(axis=0).mean()) / side, 0.3, len(mean) / 20)
    mode = "wrap" if np.array_equal(mean[0], mean[-1]) else "nearest"
    along = gaussian_filter1d(np.gradient(mean, axis=0), width, axis=0, mode=mode)
    normal = along[:, ::-1] * [1, -1] / (np.linalg.norm(along, axis=1, keepdims=True) + 1e-300)
    normal = np.broadcast_to([0.0, 1.0], mean.shape) if is_function else normal
    across = np.sum((curves - mean) * normal, axis=2)
    low, high = mean + limits(across, level)[..., None] * normal
    halves = [np.stack([mean[:-1], mean[1:], edge[1:], edge[:-1]], axis=1) for edge in (low, high)]
    return np.concatenate(halves)


def _ellipses(points: np.ndarray, level: float) -> np.ndarray:
    """`(n, dots, 2)` positions to `(dots, corners, 2)` rings."""
    moves = (points - points.mean(axis=0)).swapaxes(0, 1)
    spectrum, axes = np.linalg.eigh(moves.mT @ moves)
    shares = np.maximum(spectrum, 0) / (spectrum.sum(axis=1, keepdims=True) + 1e-300)
    radii = np.sqrt(-2 * np.log(1 - level) * shares * variances(points)[:, None])
    angle = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    circle = np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points.mean(axis=0)[:, None] + circle * radii[:, None] @ axes.mT
