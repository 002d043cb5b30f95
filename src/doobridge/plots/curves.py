"""What the figures share: states as curves in a plane, and the colours of the two ends."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from doobridge.domains import Circle, Domain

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
        return cls(domain, np.linalg.eigh(np.cov(start.T))[1][:, :-3:-1])

    def curves(self, states: np.ndarray) -> np.ndarray:
        if self.plane is None:
            s = self.domain.coordinates(states.shape[-2])
            return np.concatenate([np.broadcast_to(s, states.shape), states], axis=-1)
        flat = states @ self.plane
        closed = isinstance(self.domain, Circle)
        return np.concatenate([flat, flat[..., :1, :]], axis=-2) if closed else flat

    def draw_ends(self, axes: Axes, path: np.ndarray, width: float) -> list[Line2D]:
        start, target = self.curves(path[[0, -1]])
        return axes.plot(*start.T, color=START, linewidth=width, zorder=3) + axes.plot(
            *target.T, color=TARGET, linewidth=width, zorder=3
        )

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
