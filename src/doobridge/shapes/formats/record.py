"""One specimen, as a reader finds it."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Record:
    """`names` are what the specimen could be called, best first; an absent one is empty.

    `parts` are runs of the points, each called "landmarks", "curve 1", "outline 1" and so on.
    `scale` is already in the points.
    """

    points: np.ndarray
    names: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    parts: dict[str, slice] = field(default_factory=dict)
    scale: float | None = None
    faces: np.ndarray | None = None
