"""Tables: recognise the layout and hand the rows to its reader, or else refuse them."""

import re
from collections.abc import Iterator, Mapping

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import (
    headings,
    layouts,
    long_table,
    morphoj,
    plain_table,
    slicer,
    text,
    wide_table,
)
from doobridge.shapes.formats.body import under, unnamed, with_row_names
from doobridge.shapes.formats.cells import Row, split_cells
from doobridge.shapes.formats.layouts import Layout
from doobridge.shapes.formats.record import Record
from doobridge.shapes.formats.text import is_number

_TITLE_ROWS, _SAMPLE = 30, 200


def read(lines: list[str], layout: str | None = None) -> list[Record]:
    return read_rows(split_cells(_with_commented_header(lines)), layout)


def read_rows(rows: list[Row], layout: str | None = None) -> list[Record]:
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        if 2 * sum(map(is_number, row.cells[:_SAMPLE])) < min(row.width, _SAMPLE):
            below = rows[index + 1 :]
            if found := _read_named(with_row_names(row, below), below, layout):
                return found
    return plain_table.read(unnamed(rows), layout)


def read_matrix(rows: list[Row]) -> list[Record]:
    """A field with a number for each row and column."""
    body = unnamed(rows)
    width = max(row.width for row in body.rows)
    has_row_names = bool(body.header) and headings.is_counter(body.header[0])
    body.refuse_short_rows(columns := list(range(has_row_names, width)) or [0])
    return [Record(body.numbers(columns)[..., None])]


def _with_commented_header(lines: list[str]) -> list[str]:
    """NumPy's `savetxt` puts a # before the header."""
    first = next((k for k, line in enumerate(lines) if not line.startswith("#")), 0)
    if first:
        header = lines[first - 1].lstrip("# ")
        cells, below = (
            re.split(r"\s*[,;]\s*|\s+", line.strip()) for line in (header, lines[first])
        )
        found = headings.points(cells)
        is_adjacent = found and found[0].columns["y"] == found[0].columns["x"] + 1
        if is_adjacent and len(cells) == len(below) and is_number(below[-1]):
            # Its separator need not be that of the rows.
            separator = next((mark for mark in ";\t," if mark in lines[first]), " ")
            return [*lines[: first - 1], separator.join(cells), *lines[first:]]
    return lines


def _read_named(header: Row, below: list[Row], layout: str | None) -> list[Record]:
    """Nothing, unless the header names coordinates or the values of a function."""
    cells, line = header.cells, header.line
    if (columns := _own_columns(cells)) and (
        own := long_table.read_own(under(header, below, columns), columns)
    ):
        return own
    found = headings.points(cells)
    if len(found) < 3 and (sets := morphoj.coordinate_columns(cells, line)):
        return morphoj.read(under(header, below, sets[0]), sets, layout)

    bare = [point for point in found if not point.name]
    named = [point for point in found if point.name]
    # Where a column counts the points, such as x_sd and x_low say more about x.
    if (
        len(bare) == 1
        and any(map(headings.is_landmark, cells))
        and (any(map(headings.is_specimen, cells)) or not any(point.is_numbered for point in named))
    ):
        found, named = bare, []
    is_wide = len(named) >= 3 or (
        len(found) > 1 and (len(bare) != 1 or any(p.is_numbered for p in named))
    )
    if len(named) < 3 and any(map(is_number, cells)):
        return []  # a title, such as "x 0.5 y 0.5"

    def read_points() -> list[Record]:
        body = under(header, below, columns)
        body.refuse_short_rows(columns)
        return long_table.read(body, columns, text.without_markers(body.numbers(columns)))

    if is_wide:
        columns = [point.columns[axis] for point in bare[:1] for axis in sorted(point.columns)]
        others: layouts.Readings = {}
        if len(bare) == 1:
            others[Layout.POINTS] = "a point in each row, under x and y alone", read_points
            # R and pandas tell repeated headings apart as x, x.1, x.2.
            if not all(re.fullmatch(r"[xX]\.\d+", cells[p.columns["x"]]) for p in named):
                found = named if len(named) > 1 else found
        body = under(header, below, [k for point in found for k in point.columns.values()])
        return wide_table.read_named(body, found, line, layout, others)
    columns, values = headings.point_columns(cells, found, line), headings.function_columns(cells)
    if columns and not values:
        return read_points()
    if columns and set(columns).isdisjoint(values):  # and so not Max and May
        readings: layouts.Readings = {
            Layout.POINTS: ("a point in each row", read_points),
            Layout.ROWS_1D: (
                "a function in each row",
                lambda: wide_table.read_flat(under(header, below, values), values, 1),
            ),
        }
        return layouts.settle(readings, layout, f"line {line} names both points and a series")
    if columns := slicer.table_columns(cells):
        body = under(header, below, columns)
        return long_table.read(body, columns, slicer.table_points(body, columns))
    return plain_table.read_functions(header, below, layout)


def _axes(d: int) -> list[str]:
    return ["value"] if d == 1 else list("xyz"[:d])


def _own_columns(header: list[str]) -> list[int]:
    """The coordinates, if the header is one that `write` writes."""
    for d in (1, 2, 3):
        if header[0] == "id" and header[-d - 1 :] == ["point", *_axes(d)]:
            return list(range(len(header) - d, len(header)))
    return []


def write(shapes: Mapping[str, np.ndarray], labels: Mapping[str, Mapping]) -> Iterator[str]:
    """A tidy table: the name, the labels, the point's number from 1, and the coordinates."""
    dimensions = {shape.shape[1] for shape in shapes.values()}
    if len(dimensions) > 1 or (d := max(dimensions)) > 3:
        raise InputError("a table holds shapes of one dimension, up to 3: use .npz")
    axes = _axes(d)
    extra = [
        key
        for key in dict.fromkeys(key for own in labels.values() for key in own)
        if str(key).lower() not in ("id", "point", *axes)
    ]
    yield ",".join(["id", *map(quoted, extra), "point", *axes]) + "\n"
    for name, shape in shapes.items():
        own = [name, *(labels.get(name, {}).get(key, "") for key in extra)]
        numbered = np.column_stack([np.arange(1, len(shape) + 1), shape]).ravel().tolist()
        rows = (("\0%d" + ",%r" * d + "\n") * len(shape) % tuple(numbered)).replace("nan", "NA")
        yield rows.replace("\0", "".join(f"{quoted(value)}," for value in own))


def quoted(value: object) -> str:
    """Text stays text: a spreadsheet would run a cell that starts with a sign as a formula."""
    if not isinstance(value, str):
        return str(value)
    guard = "'" if value.lstrip("'")[:1] in tuple("=+-@") else ""
    return '"' + guard + value.replace('"', '""') + '"'
