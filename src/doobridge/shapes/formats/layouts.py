"""How specimens are laid out in a table or an array, and the choice where several layouts fit."""

from collections.abc import Callable
from enum import StrEnum

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats.record import Record

# Aligned coordinates that are rounded to three decimals are centred to within this share of
# their spread, and the wrong dimension must be off by the inverse factor more.
_CENTRED = 0.01


class Layout(StrEnum):
    POINTS = "points"
    SIDE_BY_SIDE = "side-by-side"
    SIDE_BY_SIDE_2D = "side-by-side-2d"
    SIDE_BY_SIDE_3D = "side-by-side-3d"
    AXES = "axes"
    ROWS_1D = "rows-1d"
    ROWS_2D = "rows-2d"
    ROWS_3D = "rows-3d"
    COLUMNS_1D = "columns-1d"
    COLUMNS_2D = "columns-2d"
    COLUMNS_3D = "columns-3d"

    @classmethod
    def named(cls, name: str | None) -> "Layout | None":
        if name is not None and str(name).lower() not in list(cls):
            raise InputError(f"layout must be one of {', '.join(cls)}, not {name!r}")
        return None if name is None else cls(name.lower())


class NoCoordinatesError(InputError):
    """Nothing in a table is known to be a coordinate."""


# For each layout that fits, what it would give in words, and what reads it so.
Readings = dict[str, tuple[str, Callable[[], list[Record]]]]


def described(shapes: int, points: int, d: int) -> str:
    plural = "s" * (shapes != 1)
    if d == 1:
        return f"{shapes} function{plural} of {points} values"
    return f"{shapes} shape{plural} of {points} points in {d}-D"


def settle(
    readings: Readings,
    layout: str | None,
    doubt: str,
    default: str | None = None,
    error: type[InputError] = InputError,
) -> list[Record]:
    """Read by the user's layout if it fits, else by the `default`, else name those that fit."""
    for name in (layout, default):
        if name in readings:
            return readings[name][1]()
    unfit = f" The layout {layout} does not fit." if layout else ""
    ways = "; ".join(f"{name} for {words}" for name, (words, _) in readings.items())
    raise error(f"{doubt}.{unfit}" + f" Say which with --layout (layout=): {ways}" * bool(ways))


def dimensions(count: int) -> list[int]:
    """Those in which so many numbers are two or more points."""
    return [d for d in (2, 3) if count % d == 0 and count > d]


def dimension(values: np.ndarray) -> int | None:
    """Of `(shapes, points · d)` coordinates: the only one that fits, or that centres all."""
    if len(possible := dimensions(values.shape[1])) < 2:
        return possible[0] if possible else None
    whole = values[np.isfinite(values).all(axis=1)]
    if not len(whole):
        return None
    off = {d: np.abs(whole.reshape(len(whole), -1, d).mean(axis=1)).max() for d in possible}
    best, other = sorted(possible, key=off.__getitem__)
    spread = np.abs(whole).mean()
    return best if off[best] + 1e-12 * spread < _CENTRED * min(spread, off[other]) else None
