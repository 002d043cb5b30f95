"""What the figures share: states as curves or dots in a plane, colours, and users' text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import Collection, LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Text
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from doobridge.errors import InputError
from doobridge.plots.view import View, round_length
from doobridge.results.moments import Sampled
from doobridge.shapes import Kind, kind_of
from doobridge.shapes.names import printable
from doobridge.validation import arguments

# Viridis, magma and Okabe and Ito's colours stay distinct for colour-blind readers.
# Their palest ends are cut off, as those would vanish on white.
TIME_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.88, 256)))
SPREAD_COLOURS = ListedColormap(colormaps["magma"](np.linspace(0.92, 0.2, 256)))
START, TARGET, SPREAD = "#440154", "#d55e00", "#2a788e"
GROUP_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#000000")

# A colour scale of spread runs from zero to this much of the largest.
HEADROOM = 1.1

_DOTS = ("landmarks", "vertices")

Parts = Mapping[str, slice]


@final
@dataclass(frozen=True)
class Canvas:
    """A function is drawn against `s`, and a shape in the plane in which it is widest."""

    kind: Kind
    plane: np.ndarray | None
    parts: Parts
    view: View
    start: np.ndarray
    unseen: np.ndarray

    @classmethod
    def of(
        cls, paths: Sampled, kind: str | None, parts: Parts | None = None, view: View | None = None
    ) -> Self:
        if paths.values.ndim != 4:
            raise InputError(
                "this figure is for curves and landmarks; a 2-D grid has the overview, the "
                "filmstrip, the uncertainty and the animation"
            )
        start, view = paths.values[:, 0].mean(axis=0), view or View()
        view.check(*start.shape)
        plane = None if start.shape[1] == 1 else np.eye(2)
        if start.shape[1] == 3:
            plane = view.frame(start)[:, :2]
        elif start.shape[1] > 3:
            plane = np.linalg.eigh(np.cov(start.T, ddof=0))[1][:, :-3:-1]
        chosen = Kind.named(kind) if kind else kind_of(paths.values[0, 0])
        # A mesh's vertices may well be listed in short steps, and are still no curve.
        if "vertices" in (parts or {}) or getattr(paths, "faces", None) is not None:
            chosen = Kind.LANDMARKS
        return cls(chosen, plane, parts or {}, view, start, unseen_of(paths, view))

    def flat(self, states: np.ndarray) -> np.ndarray:
        """Where `(..., points, d)` states are drawn."""
        return self.projected(self.view.magnified(states, self.start))

    def projected(self, states: np.ndarray) -> np.ndarray:
        if self.plane is not None:
            return states @ self.plane
        low, high = self.view.interval or (0, 1)
        s = np.linspace(low, high, states.shape[-2], endpoint=self.kind is not Kind.CLOSED)
        return np.concatenate([np.broadcast_to(s[:, None], states.shape), states], axis=-1)

    def strokes(self, points: int) -> tuple[list[np.ndarray], np.ndarray]:
        """The indices along each line, and those of the dots."""
        every = np.arange(points)
        parts = {"outline" if self.kind is Kind.CLOSED else "curve": slice(None)}
        if self.kind is Kind.LANDMARKS:
            parts = {name: rows for name, rows in self.parts.items() if name not in _DOTS}
        lines = [
            np.append(every[rows], every[rows][:1])
            if name.startswith("outline") and self.plane is not None
            else every[rows]
            for name, rows in parts.items()
        ]
        return lines, np.setdiff1d(every, np.concatenate([every[:0], *lines]))

    def draw(self, axes: Axes, flat: np.ndarray, width: float, **style: Any) -> Collection:
        """`(states, points, 2)`; `style` may hold `array`, a number to colour each state by."""
        lines, dots = self.strokes(flat.shape[1])
        numbers = style.pop("array", None)
        segments = [state[line] for state in flat for line in lines]
        drawn: Collection = LineCollection(segments, linewidths=width, **style)
        if numbers is not None:
            drawn.set_array(np.repeat(numbers, len(lines)))
            drawn.set_clim(numbers.min(), numbers.max())
            style |= {"c": np.repeat(numbers, len(dots)), "norm": drawn.norm}
        axes.add_collection(drawn)
        if len(self.view.links):
            own = {key: style[key] for key in ("color", "cmap", "norm", "zorder") if key in style}
            sides = flat[:, np.array(self.view.links)].reshape(-1, 2, 2)
            links = LineCollection(list(sides), linewidths=width / 2, **own)
            links.set_alpha(0.7 * style.get("alpha", 1))
            if numbers is not None:
                links.set_array(np.repeat(numbers, len(self.view.links)))
            axes.add_collection(links)
        if len(dots):
            area = width * np.clip(120 / np.sqrt(len(dots)), 3, 16)
            x, y = flat[:, dots].reshape(-1, 2).T
            drawn = axes.scatter(x, y, s=area, linewidths=0, **style)
        return drawn

    def draw_ends(self, axes: Axes, ends: np.ndarray, width: float) -> list[Line2D]:
        """Of the target, only what was seen. Returns a handle for each end, for a legend."""
        ends = self.flat(ends)
        ends = np.stack([ends[0], np.where(self.unseen[:, None], np.nan, ends[1])])
        for end, colour in zip(ends, (START, TARGET), strict=True):
            self.draw(axes, end[None], width, color=colour, zorder=3)
        style: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 4}
        style = style if self.kind is Kind.LANDMARKS else {}
        return [Line2D([], [], color=colour, **style) for colour in (START, TARGET)]

    def dress(self, axes: Axes) -> Axes:
        axes.autoscale_view()
        axes.spines[["top", "right"]].set_visible(False)
        if self.view.warning:
            axes.text(1, 1, self.view.warning, transform=axes.transAxes, ha="right", va="top")
        if self.plane is None:
            axes.set(
                xlabel="position" if self.view.interval else "share of the domain", ylabel="value"
            )
            return axes
        axes.set_aspect("equal", adjustable="datalim")
        names = self.view.axis_names(len(self.plane))
        axes.set(xlabel=names[0], ylabel=names[1])
        axes.locator_params(nbins=5)
        if self.view.flip_y:
            axes.yaxis.set_inverted(True)
        self.scale_bar(axes)
        return axes

    def scale_bar(self, axes: Axes, scale: float = 1.0, place: str = "lower right") -> None:
        """If the view asks for one, for shapes that are drawn at `scale` times their size."""
        if self.view.scale_bar is not None and self.plane is not None:
            length = round_length(np.ptp(self.projected(self.start), axis=0).max() or 1)
            bar = AnchoredSizeBar(axes.transData, scale * length, "", place, frameon=False, sep=3)
            literal(bar.txt_label.get_children()[0], f"{length:g} {self.view.scale_bar}")
            axes.add_artist(bar)


def unseen_of(paths: Sampled, view: View) -> np.ndarray:
    """A mask of the target's points that the paths fill in."""
    ends = paths.values[:, -1].reshape(len(paths.values), -1, paths.values.shape[-1])
    if view.unseen is not None:
        return np.isin(np.arange(ends.shape[1]), view.unseen)
    differs = np.ptp(ends, axis=0).max(axis=1) > 1e-5 * np.ptp(ends[0], axis=0).max()
    return differs & (not differs.all())


def draw_field(axes: Axes, image: np.ndarray, label: str, view: View | None, **style: Any) -> Any:
    """The values on a 2-D grid, with a colour bar."""
    origin: Any = "lower" if view and view.flip_y else "upper"
    drawn = axes.imshow(image, origin=origin, **style)
    axes.figure.colorbar(drawn, ax=axes, label=label, aspect=30, pad=0.02)
    axes.set(xticks=[], yticks=[])
    return drawn


def given_or_new(ax: Axes | None, size: tuple[float, float] = (6.4, 5.2)) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained").add_subplot()


def legend(
    on: Axes | Figure, handles: Sequence[Artist], names: Sequence[str], **how: Any
) -> Legend:
    """Names go in afterwards, as Matplotlib would hide one that starts with `_`."""
    box = on.legend(handles, [""] * len(handles), frameon=False, fontsize="small", **how)
    for text, name in zip(box.get_texts(), names, strict=True):
        literal(text, name)
    return box


def literal(text: Text, *lines: str) -> None:
    """Show users' words as they are: Matplotlib would take a `$` for mathematics."""
    text.set(text="\n".join(map(printable, lines)), parse_math=False, usetex=False)


def legend_below(axes: Axes, handles: Sequence[Artist], names: Sequence[str]) -> None:
    columns = max(1, min(len(names), 70 // (4 + max(map(len, names)))))
    legend(axes, handles, names, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=columns)


def step_at(paths: Sampled, time: float | None, default: int) -> int:
    if time is None:
        return default
    if not paths.times.min() <= arguments.finite("time", time) <= paths.times.max():
        raise InputError(f"time must lie between {paths.times.min():g} and {paths.times.max():g}")
    return int(np.abs(paths.times - time).argmin())


def one_path(paths: Sampled, path: int) -> np.ndarray:
    if arguments.whole("path", path, least=0) >= len(paths.values):
        raise InputError(f"there are only {len(paths.values)} paths")
    return paths.values[path]
