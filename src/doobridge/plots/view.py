"""How shapes are looked at: the choices that all figures share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

import numpy as np

from doobridge.errors import InputError
from doobridge.validation import arguments


@final
@dataclass(frozen=True)
class View:
    """The `view=` of any figure of shapes.

    flip_y: y points down, as in an image.
    magnify: the factor by which differences from the start are exaggerated. The figure says so.
    plane: in 3-D, the axes that run right and up, as "xz", or the camera's azimuth and elevation
        in degrees, as "30,20". By default, the plane in which the shape is widest.
    links: pairs of points to join, counted from 0.
    scale_bar: the name of the coordinates' unit, such as "mm", to draw a bar in.
    interval: the ends of a function's domain, for the horizontal axis.
    unseen: the points of the target that were not observed. By default, those at which paths that
        share some of their end differ.
    """

    flip_y: bool = False
    magnify: float = 1.0
    plane: str | None = None
    links: Sequence[tuple[int, int]] = ()
    scale_bar: str | None = None
    interval: tuple[float, float] | None = None
    unseen: Sequence[int] | None = None

    def check(self, points: int, d: int) -> None:
        arguments.positive("magnify", self.magnify)
        if self.plane is not None and d != 3:
            raise InputError(f"a choice of view is for shapes in 3-D, and these are in {d}-D")
        if self.plane is not None:
            self.frame(np.eye(3))
        for link in self.links:
            if len(link) != 2 or not all(0 <= end < points for end in link):
                ends = "-".join(str(end + 1) for end in link)
                raise InputError(f"the link {ends} must join two of the points 1 to {points}")

    def frame(self, shape: np.ndarray) -> np.ndarray:
        """For a shape in 3-D: columns that point right, up and at the viewer."""
        text = (self.plane or "").strip().lower()
        if self.plane is None:
            right, up = np.linalg.eigh(np.cov(shape.T, ddof=0))[1].T[:-3:-1]
            # An eigenvector's sign is arbitrary, and would change with the last digit.
            right, up = (axis * np.sign(axis[np.abs(axis).argmax()]) for axis in (right, up))
        elif re.fullmatch(r"([xyz])(?!\1)[xyz]", text):
            right, up = np.eye(3)[["xyz".index(axis) for axis in text]]
        elif angles := re.fullmatch(r"([+-]?\d+\.?\d*)\s*[, ]\s*([+-]?\d+\.?\d*)", text):
            turn, tilt = np.radians([float(angle) for angle in angles.groups()])
            right = np.array([-np.sin(turn), np.cos(turn), 0])
            up = np.append(-np.sin(tilt) * np.array([np.cos(turn), np.sin(turn)]), np.cos(tilt))
        else:
            raise InputError(
                f"the view must be two axes, as xz, or two angles, as 30,20, not {self.plane!r}"
            )
        return np.column_stack([right, up, np.cross(right, up)])

    def axis_names(self, d: int) -> tuple[str, str]:
        text = (self.plane or "").strip().lower()
        if d == 2 or text.isalpha():
            return (text or "xy")[0], (text or "xy")[1]
        return ("across", "up") if text else ("principal axis 1", "principal axis 2")

    def magnified(self, states: np.ndarray, start: np.ndarray) -> np.ndarray:
        return states if self.magnify == 1 else start + self.magnify * (states - start)

    @property
    def warning(self) -> str:
        return "" if self.magnify == 1 else f"differences × {self.magnify:g}"


def round_length(extent: float) -> float:
    """For a scale bar: 1, 2 or 5 times a power of ten, and at most a third of the extent."""
    power = 10 ** np.floor(np.log10(extent / 3))
    return float(max(k * power for k in (1, 2, 5) if k * power <= extent / 3 * (1 + 1e-9)))
