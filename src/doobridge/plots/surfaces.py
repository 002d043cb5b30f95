"""Figures of shapes in 3-D and of fields on a grid."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure

from doobridge.numerics.formulas import spaced
from doobridge.plots.canvas import (
    HEADROOM,
    SPREAD,
    SPREAD_COLOURS,
    START,
    TARGET,
    literal,
    unseen_of,
)
from doobridge.plots.steadying import variances
from doobridge.plots.view import View, round_length
from doobridge.results.moments import Sampled

_FRAMES = 5


def solids(
    paths: Sampled,
    *,
    faces: Any = None,
    names: tuple[str, str] = ("start", "target"),
    view: View | None = None,
) -> Figure:
    """One path of a surface or of landmarks in 3-D, and the mean, coloured by the spread."""
    shown = spaced(len(paths.times), _FRAMES)
    values = paths.values[:, shown].reshape(len(paths.values), len(shown), -1, 3)
    view, start = view or View(), values[:, 0].mean(axis=0)
    view.check(*start.shape)
    spread = np.sqrt([variances(states) for states in values.swapaxes(0, 1)])
    scale = ScalarMappable(Normalize(0, HEADROOM * spread.max() or 1), SPREAD_COLOURS)
    frame = view.frame(start) * [1, -1 if view.flip_y else 1, 1]
    values = (view.magnified(values, start) - start.mean(axis=0)) @ frame
    mean, unseen = values.mean(axis=0), unseen_of(paths, view)
    low, high = mean.min(axis=(0, 1)), mean.max(axis=(0, 1))
    margin = 0.04 * np.max(high - low)

    figure = Figure(figsize=(13, 5.4), dpi=200, layout="constrained")
    panels = figure.subplots(2, len(shown), squeeze=False, subplot_kw={"projection": "3d"})
    for column, (top, bottom) in enumerate(panels.T):
        ends = {0: (START, names[0]), len(shown) - 1: (TARGET, names[1])}
        colour, name = ends.get(column, (SPREAD, ""))
        tint = np.broadcast_to(0.25 + 0.75 * np.array(to_rgb(colour)), values[0, column].shape)
        if column == len(shown) - 1 and unseen.any():
            tint = np.where(unseen[:, None], 0.25 + 0.75 * np.array(to_rgb(SPREAD)), tint)
            name = f"{name[:20]}; blue is filled in"
        _draw(top, values[0, column], faces, tint, view)
        _draw(bottom, mean[column], faces, scale.to_rgba(spread[column])[:, :3], view)
        literal(
            top.set_title("", fontsize="medium"),
            f"time {paths.times[shown[column]]:.3g}",
            name[:40],
        )
        for axes in (top, bottom):
            axes.auto_scale_xyz(*np.transpose([low - margin, high + margin]))
            axes.set_box_aspect(high - low + 2 * margin, zoom=1.25)
            # By default a little from the side, which shows depth.
            axes.view_init(*((50, -65) if view.plane is None else (90, -90)))
            axes.set_proj_type("ortho")
            axes.set_axis_off()
    for axes, label in zip(panels[:, 0], ("one path", f"mean of {len(values)}"), strict=True):
        axes.text2D(0, 0.5, label, transform=axes.transAxes, rotation=90, va="center", ha="right")
    if view.scale_bar is not None:
        length, (x, y, z) = round_length(high[0] - low[0]), low - margin
        panels[1, -1].plot([x, x + length], [y, y], [z, z], color="k")
        literal(panels[1, -1].text(x, y - margin, z, "", va="top"), f"{length:g} {view.scale_bar}")
    if view.warning:
        figure.suptitle(view.warning, x=0.01, ha="left", fontsize="medium")
    figure.colorbar(scale, ax=panels, label="RMS distance from the mean", shrink=0.6, pad=0.01)
    return figure


def _draw(axes: Any, points: np.ndarray, faces: Any, colours: np.ndarray, view: View) -> None:
    from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection

    if len(view.links):
        sides = points[np.array(view.links)]
        axes.add_collection3d(Line3DCollection(sides, colors="0.5", linewidths=0.6))
    if faces is None:
        size = np.clip(250 / np.sqrt(len(points)), 1, 30)
        axes.scatter(*points.T, c=colours, s=size, edgecolors="0.3", linewidths=0.2)
        return
    corners = points[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    # Both sides are lit alike, as a file's faces may run either way round.
    light = np.abs(normals @ [0.1, -0.6, 0.79]) / (np.linalg.norm(normals, axis=1) + 1e-300)
    shaded = colours[faces].mean(axis=1) * (0.45 + 0.55 * light[:, None])
    surface = Poly3DCollection(corners, facecolors=shaded, edgecolors=shaded, linewidths=0.2)
    surface.set_rasterized(True)
    axes.add_collection3d(surface)


def fields(paths: Sampled, *, component: int = 0, view: View | None = None) -> Figure:
    """One path, the mean and the standard deviation of a field on a 2-D grid, at five times."""
    shown = spaced(len(paths.times), _FRAMES)
    values, view = paths.values[..., component][:, shown], view or View()
    spreads = [variances(x.reshape(len(x), -1, 1)) for x in values.swapaxes(0, 1)]
    values = view.magnified(values, values[:, 0].mean(axis=0))
    rows = {
        "one path": values[0],
        f"mean of {len(values)}": values.mean(0),
        "deviation": np.sqrt(spreads).reshape(values.shape[1:]),
    }
    level = Normalize(values[0].min(), values[0].max())
    scales = [ScalarMappable(level, colormaps["viridis"])] * 2
    scales.append(ScalarMappable(Normalize(0, rows["deviation"].max() or 1), SPREAD_COLOURS))
    aspect = np.clip(values.shape[2] / values.shape[3], 0.4, 1.5)
    figure = Figure(figsize=(12, 0.6 + 6.4 * aspect), dpi=200, layout="constrained")
    panels = figure.subplots(3, len(shown), squeeze=False)
    for row, (label, images), scale in zip(panels, rows.items(), scales, strict=True):
        for axes, image in zip(row, images, strict=True):
            axes.imshow(
                image, cmap=scale.cmap, norm=scale.norm, origin="lower" if view.flip_y else "upper"
            )
            axes.set(xticks=[], yticks=[])
        row[0].set_ylabel(label)
    for axes, time in zip(panels[0], paths.times[shown], strict=True):
        axes.set_title(f"time {time:.3g}", fontsize="medium")
    if view.warning:
        figure.suptitle(view.warning, x=0.01, ha="left", fontsize="medium")
    figure.colorbar(scales[0], ax=panels[:2], label="value", pad=0.01, aspect=30)
    figure.colorbar(scales[2], ax=panels[2], pad=0.01, aspect=15)
    return figure
