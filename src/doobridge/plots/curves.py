"""What the figures share: states as curves in a plane, and the colours of the two ends."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection, LineCollection
from matplotlib.lines import Line2D

from doobridge.domains import Circle, Domain, Points

TIME_COLOURS = "viridis"
START, TARGET, SPREAD = "#440154", "#d55e00", "#2a788e"


@dataclass(frozen=True)
class Canvas:
    """A function is drawn against `s`, and a shape in the plane in which it is widest."""

    domain: Domain
    plane: np.ndarray | None

    @classmethod
    def of(cls, domain: Domain, start: np.ndarray) -> "Canvas":
        if start.shape[-1] <= 2:
            return cls(domain, None if start.shape[-1] == 1 else np.eye(2))
        return cls(domain, np.linalg.eigh(np.cov(start.T, ddof=0))[1][:, :-3:-1])

    def curves(self, states: np.ndarray) -> np.ndarray:
        if self.plane is None:
            s = self.domain.coordinates(states.shape[-2])
            return np.concatenate([np.broadcast_to(s, states.shape), states], axis=-1)
        flat = states @ self.plane
        closed = isinstance(self.domain, Circle)
        return np.concatenate([flat, flat[..., :1, :]], axis=-2) if closed else flat

    def draw_ends(self, axes: Axes, ends: np.ndarray, width: float) -> list[Line2D]:
        start, target = self.curves(ends)
        style: dict[str, Any] = {"linewidth": width, "zorder": 3}
        if self.is_scattered:
            style |= {"linestyle": "", "marker": "o", "markersize": 3 * width}
        return axes.plot(*start.T, color=START, **style) + axes.plot(
            *target.T, color=TARGET, **style
        )

    def draw(self, axes: Axes, states: np.ndarray, width: float, **style: Any) -> Collection:
        """`style` may hold `array`, a number to colour each state by."""
        curves = self.curves(states)
        if not self.is_scattered:
            return axes.add_collection(LineCollection(list(curves), linewidths=width, **style))
        if "array" in style:
            style["c"] = np.repeat(style.pop("array"), curves.shape[1])
        x, y = curves.reshape(-1, 2).T
        return axes.scatter(x, y, s=12 * width, linewidths=0, **style)

    @property
    def is_scattered(self) -> bool:
        return isinstance(self.domain, Points)

    def dress(self, axes: Axes) -> None:
        axes.autoscale_view()
        axes.spines[["top", "right"]].set_visible(False)
        if self.plane is None:
            axes.set(xlabel="s", ylabel="value")
            return
        axes.set_aspect("equal", adjustable="datalim")
        names = ("x", "y") if len(self.plane) == 2 else ("principal axis 1", "principal axis 2")
        axes.set(xlabel=names[0], ylabel=names[1])
        axes.locator_params(nbins=5)
