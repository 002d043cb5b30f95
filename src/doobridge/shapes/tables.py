"""Plain tables with one point a row."""

import itertools
import re
from collections import Counter

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.cells import (
    Row,
    is_missing,
    is_number,
    looks_numeric,
    split_cells,
    to_numbers,
)

_AXIS = re.compile(r"(?:coords?|pos|position)?[\W_]*([xyz])(?:[\W_].*|coord.*|pos.*)?")
_LABELS = {"", "#", "id", "index", "label", "landmark", "lm", "name", "no", "point", "row"}
_ADD_HEADER = "Put a header above the numbers that names the coordinates x, y and, in 3-D, z"


def read_table(content: bytes) -> list[np.ndarray]:
    rows = split_cells(content)
    header, body = _find_body([row for row in rows if any(row.cells)])
    columns = _coordinate_columns(header, body)
    for row in body:
        if len(row.cells) <= max(columns):
            raise InputError(f"line {row.line} has too few values: {len(row.cells)}")
    points = np.array(to_numbers([Row(line, [c[k] for k in columns]) for line, c in body]))
    if not any(map(_axis, header)):
        _refuse_unnamed_extras(points)
    _refuse_groups(header, body, columns)
    empty = {row.line for row in rows if not any(row.cells)}
    breaks = [i for i, row in enumerate(body) if i and row.line - 1 in empty]
    return np.split(points, breaks) if _are_separate(points, breaks) else [points]


def _find_body(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header, if there is one, and the rows of points, without titles and footnotes."""
    numeric = [row for row in rows if any(map(is_number, row.cells))]
    if not numeric:
        raise InputError("found no rows of numbers")
    width = Counter(_filled(row) for row in numeric[::-1]).most_common(1)[0][0]
    places = Counter(
        tuple(k for k, cell in enumerate(row.cells) if is_number(cell)) for row in numeric[::-1]
    ).most_common(1)[0][0]

    def is_point(row: Row) -> bool:
        # Generous, so that a mistyped first or last point is an error, not a title.
        cells = [row.cells[k] for k in places if k < len(row.cells)]
        return all(map(is_missing, cells)) or any(map(is_number, cells[:1] + cells[-1:]))

    def is_text(row: Row) -> bool:
        words = [cell for cell in row.cells if not is_number(cell) and not is_missing(cell)]
        return bool(words) and (_filled(row) != width or not is_point(row))

    body = list(itertools.dropwhile(is_text, rows))
    above = rows[: len(rows) - len(body)]
    while body and is_text(body[-1]) and not is_number(body[-1].cells[0]):
        body.pop()
    if not body:
        raise InputError("found no rows of numbers")
    if len(body) > 1 and body[0].cells[0] == "" != body[1].cells[0] and not above:
        above, body = body[:1], body[1:]  # `,0,1`: numbered columns over numbered rows
    counting = not above and width > 1 and body[0].cells == [str(k) for k in range(width)]
    if counting and any(looks_numeric(cell) for row in body for cell in row.cells):
        raise InputError(f"line {body[0].line} may be a point or column numbers. {_ADD_HEADER}")

    named = [row for row in above if {"x", "y"} <= set(map(_axis, row.cells))]
    header = (named or above or [Row(0, [])])[-1].cells
    if named and len(header) == len(body[0].cells) - 1 and body[0].cells[-1]:
        header = ["", *header]  # R writes no heading over its row names
    if not named and _filled(Row(0, header)) != width:
        header = []
    for row in body:
        if _filled(row) > max(width, len(header)):
            raise InputError(f"line {row.line} has {_filled(row)} values; the others have {width}")
    return header, body


def _filled(row: Row) -> int:
    """The cells up to the last that holds something."""
    return max((k + 1 for k, cell in enumerate(row.cells) if cell), default=0)


def _axis(heading: str) -> str:
    match = _AXIS.fullmatch(heading.lower())
    return match[1] if match else ""


def _coordinate_columns(header: list[str], body: list[Row]) -> list[int]:
    axes = [_axis(heading) for heading in header]
    if "x" in axes and "y" in axes:
        if axes[0] == "x" and header[0] == "X" and "x" in header:
            axes[0] = ""  # R's name for a column of row numbers
        if repeated := [axis for axis in "xyz" if axes.count(axis) > 1]:
            raise InputError(f"several columns could be {repeated[0]}; keep one shape in a file")
        return [axes.index(axis) for axis in "xyz" if axis in axes]
    columns = [
        k
        for k, cells in enumerate(itertools.zip_longest(*(row.cells for row in body), fillvalue=""))
        if any(is_number(cell) or looks_numeric(cell) for cell in cells)
        and not (k < len(header) and header[k].lower() in _LABELS)
    ]
    if not columns:
        raise InputError(f"found no column of coordinates. {_ADD_HEADER}")
    return columns


def _refuse_unnamed_extras(points: np.ndarray) -> None:
    if points.shape[1] > 3:
        raise InputError(
            f"a row has {points.shape[1]} numbers, but must be one point. {_ADD_HEADER}"
        )
    counts = points.shape[1] > 1 and len(points) > 2 and points[0, 0] in (0, 1)
    if counts and np.all(np.diff(points[:, 0]) == 1):
        raise InputError(f"the first column may be a coordinate or row numbers. {_ADD_HEADER}")


def _refuse_groups(header: list[str], body: list[Row], columns: list[int]) -> None:
    """Several specimens, one below the other, must not be read as one outline."""
    for k, cells in enumerate(itertools.zip_longest(*(row.cells for row in body), fillvalue="")):
        runs = [len(list(run)) for _, run in itertools.groupby(cells)]
        if k not in columns and all(cells) and len(runs) > 1 and min(runs) >= 3:
            name = repr(header[k]) if k < len(header) else k + 1
            raise InputError(
                f"column {name} splits the rows into {len(runs)} groups. "
                "Keep one shape in a file, or remove that column if they are one shape"
            )


def _are_separate(points: np.ndarray, breaks: list[int]) -> bool:
    """Whether empty rows end shapes: the blocks close on themselves, or lie far apart."""
    blocks = np.split(points, breaks)
    if not breaks or min(map(len, blocks)) < 3:
        return False
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    across = np.array(breaks) - 1
    closed = [
        np.linalg.norm(block[-1] - block[0]) < np.linalg.norm(np.ptp(block, axis=0)) / 4
        for block in blocks
    ]
    far = steps[across] > 2 * np.max(np.delete(steps, across))
    return bool(np.mean(closed | np.append(far, far[-1])) > 0.5)
