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
    SPREAD,
    SPREAD_COLOURS,
    Canvas,
    Parts,
    given_or_new,
    legend_below,
    step_at,
)
from doobridge.results.moments import Sampled
from doobridge.shapes.outlines import signed_area
from doobridge.validation import arguments

_BAND = "#b9d5dd"


def band(
    paths: Sampled,
    ax: Axes | None = None,
    *,
    time: float | None = None,
    level: float = 0.9,
    names: tuple[str, str] = ("start", "target"),
    kind: str | None = None,
    parts: Parts | None = None,
) -> Axes:
    """The mean at `time`, by default the middle, with a pointwise credible band.

    The band holds a share `level` of the paths across a curve, and in an ellipse round a landmark.
    """
    level = arguments.share("level", level)
    canvas, step, states = _at(paths, time, kind, parts)
    axes, flat = given_or_new(ax), canvas.flat(states)
    mean, (lines, dots) = flat.mean(axis=0), canvas.strokes(flat.shape[1])
    patches = [_ellipse(flat[:, dot], level) for dot in dots]
    for line in lines:
        patches += list(_strip(flat[:, line], level, canvas.plane is None))
    # One shape, all drawn the same way round, so that overlaps are neither darker nor holes.
    rings = [ring if signed_area(ring) >= 0 else ring[::-1] for ring in patches]
    region = Path.make_compound_path(*(Path([*ring, ring[0]], closed=True) for ring in rings))
    axes.add_artist(PathPatch(region, facecolor=_BAND, edgecolor=_BAND, linewidth=0.3))
    axes.update_datalim(region.vertices)
    handles = canvas.draw_ends(axes, paths.values[:, [0, -1]].mean(axis=0), 0.7)
    canvas.draw(axes, mean[None], 1.4, color=SPREAD, zorder=4)
    handles += [Line2D([], [], color=SPREAD)]
    about = f"mean at time {paths.times[step]:.3g}", f"{level:.0%} of {len(states)} paths"
    legend_below(axes, [*handles, Patch(color=_BAND)], [*names, *about])
    return canvas.dress(axes)


def uncertainty(
    paths: Sampled,
    ax: Axes | None = None,
    *,
    time: float | None = None,
    kind: str | None = None,
    parts: Parts | None = None,
) -> Axes:
    """The mean at `time`, coloured by each point's RMS distance from it."""
    canvas, step, states = _at(paths, time, kind, parts)
    axes, mean = given_or_new(ax), canvas.flat(states.mean(axis=0))
    spread = np.sqrt(states.var(axis=0, ddof=1).sum(axis=1))
    lines, dots = canvas.strokes(len(mean))
    sides = np.array([side for line in lines for side in itertools.pairwise(line)], int)
    sides = sides.reshape(-1, 2)
    coloured = LineCollection(
        list(mean[sides]), array=spread[sides].mean(axis=1), cmap=SPREAD_COLOURS, capstyle="round"
    )
    coloured.set(linewidth=3, clim=(spread.min(), spread.max()))
    axes.add_collection(LineCollection([mean[line] for line in lines], colors="0.4", linewidths=4))
    axes.add_collection(coloured)
    style = {"cmap": SPREAD_COLOURS, "norm": coloured.norm, "edgecolors": "0.4", "linewidths": 0.5}
    axes.scatter(*mean[dots].T, c=spread[dots], zorder=3, **style)
    label = f"RMS distance from the mean at time {paths.times[step]:.3g}"
    axes.figure.colorbar(coloured, ax=axes, label=label, aspect=30, pad=0.02)
    return canvas.dress(axes)


def _at(
    paths: Sampled, time: float | None, kind: str | None, parts: Parts | None
) -> tuple[Canvas, int, np.ndarray]:
    if len(paths.values) < 2:
        raise InputError("a figure of the spread needs at least 2 paths")
    step = step_at(paths, time, len(paths.times) // 2)
    return Canvas.of(paths, kind, parts), step, paths.values[:, step]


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
    low, high = (
        mean + np.quantile(across, [(1 - level) / 2, (1 + level) / 2], 0)[..., None] * normal
    )
    halves = [np.stack([mean[:-1], mean[1:], edge[1:], edge[:-1]], axis=1) for edge in (low, high)]
    return np.concatenate(halves)


def _ellipse(points: np.ndarray, level: float) -> np.ndarray:
    variances, axes = np.linalg.eigh(np.cov(points.T))
    radii = np.sqrt(-2 * np.log(1 - level) * np.maximum(variances, 0))
    angle = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    return points.mean(axis=0) + np.stack([np.cos(angle), np.sin(angle)], axis=1) * radii @ axes.T
