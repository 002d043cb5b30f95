"""Tables: find the layout, and hand the rows to its reader."""

from collections.abc import Iterator, Mapping

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import headings, long_table, wide_table
from doobridge.shapes.formats.body import MANY, Body, under, unnamed, with_row_names
from doobridge.shapes.formats.cells import split_cells
from doobridge.shapes.formats.record import Record
from doobridge.shapes.formats.slicer import TO_LPS
from doobridge.shapes.formats.text import is_number, looks_numeric

_TITLE_ROWS, _SAMPLE = 30, 200


def read(lines: list[str]) -> list[Record]:
    rows = split_cells(lines)
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        if any(map(is_number, row.cells)):
            continue
        below = rows[index + 1 :]
        header = with_row_names(row, below)
        if points := headings.specimen_columns(header.cells, header.line):
            body = under(header, below, [k for point in points for k in point])
            return wide_table.read_specimens(body, points)
        if columns := headings.point_columns(header.cells, header.line):
            body = under(header, below, columns)
            body.refuse_short_rows(columns)
            system = "".join(headings.word(header.cells[k]) for k in columns).upper()
            return long_table.read(body, columns, body.numbers(columns) * TO_LPS.get(system, 1))
    return _read_unnamed(unnamed(rows))


def read_matrix(lines: list[str]) -> list[Record]:
    """A field with a number for each row and column."""
    body = unnamed(split_cells(lines))
    width = max(row.width for row in body.rows)
    has_row_names = bool(body.header) and headings.is_counter(body.header[0])
    body.refuse_short_rows(columns := list(range(has_row_names, width)) or [0])
    return [Record(body.numbers(columns)[..., None])]


def _read_unnamed(body: Body) -> list[Record]:
    if (column := wide_table.axis_column(body)) is not None:
        return wide_table.read_axes(body, column)
    stride = len(body.rows) // _SAMPLE + 1
    columns = [
        k
        for k, cells in enumerate(body.columns)
        if 2 * sum(is_number(cell) or looks_numeric(cell) for cell in cells[::stride])
        >= sum(map(bool, cells[::stride]))
        > 0
        and not (body.header and headings.is_counter(body.heading(k)))
    ]
    if not columns:
        raise InputError(f"found no column of coordinates. {headings.ADD_HEADER}")
    if len(columns) >= MANY:
        return wide_table.read_functions(body, columns)
    widths = np.bincount([row.width for row in body.rows[::stride]])
    body.refuse_long_rows(max(int(widths.argmax()), len(body.header)))
    body.refuse_short_rows(columns)
    points = body.numbers(columns)
    _refuse_unnamed_extras(points, body.rows[0].line)
    return long_table.read(body, columns, points)


def _refuse_unnamed_extras(points: np.ndarray, line: int) -> None:
    if points.shape[1] > 3:
        raise InputError(
            f"line {line} has {points.shape[1]} numbers, but must be one point. "
            f"{headings.ADD_HEADER}"
        )
    first, steps = points[:, 0], np.diff(points[:, 0])
    if points.shape[1] == 1 or len(points) < 3 or np.any(first % 1):
        return
    counts = first[0] in (0, 1) and np.all((steps == 1) | (first[1:] == first[0]) & (steps < -1))
    groups = points.shape[1] == 3 and steps.min() == 0 and 0 < np.mean(steps > 0) < 1 / 3
    if counts or groups:
        raise InputError(
            f"line {line}: the first column may be a coordinate, or row numbers or specimens. "
            f"{headings.ADD_HEADER}"
        )


def write(shapes: Mapping[str, np.ndarray], labels: Mapping[str, Mapping]) -> Iterator[str]:
    """A tidy table: the name, the labels, the point's number from 1, and the coordinates."""
    dimensions = {shape.shape[1] for shape in shapes.values()}
    if len(dimensions) > 1 or (d := max(dimensions)) > 3:
        raise InputError("a table holds shapes of one dimension, up to 3: use .npz")
    axes = ["value"] if d == 1 else list("xyz"[:d])
    extra = [
        key
        for key in dict.fromkeys(key for own in labels.values() for key in own)
        if not (headings.axis(key) or headings.is_point(key) or headings.word(key) == "id")
    ]
    yield ",".join(["id", *map(_quoted, extra), "point", *axes]) + "\n"
    for name, shape in shapes.items():
        own = [name, *(labels.get(name, {}).get(key, "") for key in extra)]
        numbered = np.column_stack([np.arange(1, len(shape) + 1), shape]).ravel().tolist()
        rows = (("\0%d" + ",%r" * d + "\n") * len(shape) % tuple(numbered)).replace("nan", "NA")
        yield rows.replace("\0", "".join(f"{_quoted(value)}," for value in own))


def _quoted(value: object) -> str:
    """Text stays text: a spreadsheet would run a cell that starts with a sign as a formula."""
    if not isinstance(value, str):
        return str(value)
    guard = "'" if value.lstrip("'")[:1] in tuple("=+-@") else ""
    return '"' + guard + value.replace('"', '""') + '"'
