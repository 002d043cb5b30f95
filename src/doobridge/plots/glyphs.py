"""A posterior of shapes as one small drawing: its mean, within a pointwise credible band."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self, final

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch

from doobridge.numerics.formulas import spaced
from doobridge.numerics.geometry import farthest_first
from doobridge.plots.canvas import SPREAD, Canvas, Parts, legend
from doobridge.plots.spread import region
from doobridge.plots.view import View
from doobridge.shapes import Kind
from doobridge.validation import arguments

BAND, REFERENCE = "#a5cbd6", "0.72"
# More dots than these merge into a blot at the size of a glyph.
_MOST_DOTS = 150
# Up to this many dots have room at their usual size.
_FEW_DOTS = 12
# A band is smooth, and looks the same on this many of a curve's points.
_BAND_POINTS = 250


@final
@dataclass(frozen=True, eq=False)
class Glyphs:
    """Draws states at one scale, each in a box that is 1 wide and `height` high."""

    canvas: Canvas
    points: np.ndarray
    middle: np.ndarray
    scale: np.ndarray
    height: float
    level: float

    @classmethod
    def of(
        cls,
        means: np.ndarray,
        level: float,
        kind: str | None,
        parts: Parts | None,
        view: View | None,
    ) -> Self:
        """For states like the `(states, points, d)` of `means`, magnified from the first."""
        whole: Any = SimpleNamespace(values=means[None, :1])
        canvas, points = Canvas.of(whole, kind, parts, view), np.arange(means.shape[1])
        if len(canvas.strokes(len(points))[1]) == len(points) and not len(canvas.view.links):
            points = np.sort(farthest_first(means[0], min(len(points), _MOST_DOTS)))
        flat = canvas.flat(means).reshape(-1, 2)
        low, high = flat.min(axis=0), flat.max(axis=0)
        extent = np.maximum(high - low, 1e-3 * np.max(high - low))
        # A function's two axes have different units.
        scale = np.array([1, 0.6]) / extent if canvas.plane is None else np.full(2, 1 / extent[0])
        height, level = float(extent[1] * scale[1]), arguments.share("level", level)
        scale = scale * [1, -1 if canvas.view.flip_y else 1]
        return cls(canvas, points, (low + high) / 2, scale, height, level)

    def placed(self, states: np.ndarray, centre: Any, width: float) -> np.ndarray:
        flat = self.canvas.flat(states)[:, self.points]
        return (flat - self.middle) * self.scale * width + centre

    def line(self, axes: Axes, states: np.ndarray, centre: Any, width: float, **style: Any) -> Any:
        """`(states, points, d)`, with no band. `weight` in `style` is that of the lines."""
        weight = style.pop("weight")
        flat = self.placed(states, centre, width)
        return self.canvas.draw(axes, flat, weight * self._thinning, **style)

    def moves(self, axes: Axes, pair: np.ndarray, centre: Any, width: float, weight: float) -> None:
        """A line for each landmark between two states, without which the eye cannot pair them."""
        dots = self.canvas.strokes(len(self.points))[1]
        sides = self.placed(pair, centre, width)[:, dots].swapaxes(0, 1)
        axes.add_collection(LineCollection(list(sides), colors=REFERENCE, lw=weight, zorder=4))

    def draw(
        self,
        axes: Axes,
        draws: np.ndarray,
        centre: Any,
        width: float,
        weight: float,
        colour: str = SPREAD,
    ) -> None:
        """The mean and the band of `(n, points, d)` draws."""
        flat = self.placed(draws, centre, width)
        if len(flat) > 1:
            is_curve = self.canvas.kind is not Kind.LANDMARKS
            coarse = flat[:, spaced(flat.shape[1], _BAND_POINTS)] if is_curve else flat
            band = region(self.canvas, coarse, self.level)
            axes.add_artist(PathPatch(band, color=BAND, linewidth=0.2, zorder=3))
        self.canvas.draw(
            axes, flat.mean(axis=0)[None], weight * self._thinning, color=colour, zorder=5
        )

    def scale_bar(self, axes: Axes, width: float, place: str = "lower right") -> None:
        self.canvas.scale_bar(axes, self.scale[0] * width, place)

    @property
    def _thinning(self) -> float:
        """Many dots of the usual size would hide their own bands."""
        dots = len(self.canvas.strokes(len(self.points))[1])
        return float(np.clip(_FEW_DOTS / max(dots, 1), 0.3, 1))

    def _handle(self, colour: str) -> Line2D:
        style: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 3}
        return Line2D([], [], color=colour, **style if self.canvas.kind is Kind.LANDMARKS else {})

    def key(self, figure: Figure, names: dict[str, str], place: str) -> None:
        """A legend of the colours in `names`, and of the band."""
        handles = [*map(self._handle, names), Patch(color=BAND)]
        band = ", ".join(
            filter(None, [f"{self.level:.0%} pointwise band", self.canvas.view.warning])
        )
        legend(figure, handles, [*names.values(), band], loc=place, ncols=len(handles))
