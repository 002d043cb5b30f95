"""What a reader is, and one specimen as it finds it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, final

import numpy as np


@final
@dataclass(frozen=True, eq=False)
class Record:
    """`names` are what the specimen could be called, best first; an absent one is empty.

    `parts` are runs of the points, each called "landmarks", "curve 1", "outline 1" and so on.
    `scale` is already in the points. `point_names` are the labels of the first points, by which
    those of several specimens are matched. `frame` words the units and axes, where a format has
    several that cannot be mixed. Without `is_ordered`, the order of the points means nothing.
    """

    points: np.ndarray
    names: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    parts: dict[str, slice] = field(default_factory=dict)
    scale: float | None = None
    faces: np.ndarray | None = None
    point_names: tuple[str, ...] = ()
    frame: str = ""
    is_ordered: bool = True


class Polygons(NamedTuple):
    """A mesh: `(vertices, 3)` points, each face's number of corners, and all corners, from 0."""

    points: np.ndarray
    sizes: np.ndarray
    corners: np.ndarray


class TextFormat(NamedTuple):
    """A module of this package lists these as its `FORMATS`, and is found by that.

    `recognises` sees the file's first lines, and `read` gets them all, and then the user's layout
    if it `takes_layout`.
    """

    name: str
    suffixes: tuple[str, ...]
    recognises: Callable[[str], bool]
    read: Callable[..., list[Record]]
    takes_layout: bool = False
