"""Tables whose headings name no coordinates: functions, bare points, or what a layout says."""

import re
from functools import partial

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import (
    headings,
    layouts,
    long_table,
    text,
    wide_table,
)
from doobridge.shapes.formats.body import Body, under
from doobridge.shapes.formats.cells import Row
from doobridge.shapes.formats.layouts import Layout, NoCoordinatesError, described
from doobridge.shapes.formats.record import Record
from doobridge.shapes.formats.text import is_number, looks_numeric
from doobridge.shapes.names import listed

_SAMPLE = 200


def read_functions(header: Row, below: list[Row], layout: str | None) -> list[Record]:
    if not (columns := headings.function_columns(header.cells)):
        return []
    body = under(header, below, columns)
    # Over numbered rows, such as 101 or S1 may as well be the names of specimens in columns.
    first = () if 0 in columns else body.columns[0]
    is_named = not all(map(is_number, first)) or headings.is_specimen(body.heading(0))
    if (
        len(headings.points(first[:_SAMPLE])) >= 3
        or headings.is_landmark(body.heading(0))
        or (not is_named and re.fullmatch(r"(?i)[xsd]?[\W_]*[\d.,]+", header.cells[columns[0]]))
    ):
        return []
    return layouts.settle(_flat_readings(body, columns), layout, "", Layout.ROWS_1D)


def read(body: Body, layout: str | None) -> list[Record]:
    """Where no heading names a coordinate: up to three bare columns, or what `layout` says."""
    line = body.rows[0].line
    if (column := wide_table.axis_column(body)) is not None:
        return wide_table.read_axes(body, column)
    if body.header and (found := read_functions(Row(line - 1, body.header), body.rows, layout)):
        return found
    columns = _numeric_columns(body)
    if not columns:
        raise NoCoordinatesError(f"found no column of coordinates. {headings.ADD_HEADER}")
    widths = np.bincount([row.width for row in body.rows[:: len(body.rows) // _SAMPLE + 1]])
    body.refuse_long_rows(max(int(widths.argmax()), len(body.header)))
    readings, names = _flat_readings(body, columns), [body.heading(k) for k in columns]

    sideways = headings.points(body.columns[0][:_SAMPLE]) if 0 not in columns else []
    if len(sideways) >= 3:
        found_d, is_numbered = len(sideways[0].columns), all(p.name.isdigit() for p in sideways)
        doubt = f"line {line}: {body.columns[0][0]!r} may belong to a point or to a specimen"
        return layouts.settle(readings, layout, doubt, f"columns-{found_d}d" * is_numbered)

    default = None
    if len(columns) > 3:
        doubt = f"line {line} has {len(columns)} numbers, which may be in 2-D or 3-D, or a function"
    elif _are_bare(body, columns):
        body.refuse_short_rows(columns)
        doubt = f"line {line}: the first column may be a coordinate, or row numbers or specimens"
        default = None if _first_counts(body, columns) else Layout.POINTS
    else:
        titles = [body.heading(k)[:40] or f"column {k + 1}" for k in columns]
        doubt = f"no heading says that the numbers in {listed(titles)} are coordinates"
    advice = "Name the coordinates x, y, z or x1, y1, x2, ..., or a function's values t1, t2, ..."
    error = NoCoordinatesError if any(names) or len(columns) == 1 else InputError
    return layouts.settle(readings, layout, f"{doubt}. {advice} in a header", default, error)


def _are_bare(body: Body, columns: list[int]) -> bool:
    """Whether the table says nothing that would make these columns anything but coordinates."""
    names = [body.heading(k) for k in columns]
    if len(columns) > 1:
        return headings.are_placeholders(names)
    others = [k for k, cells in enumerate(body.columns) if k not in columns and any(cells)]
    # One column of numbers among words is more likely a table of ages or sizes than a function.
    return (
        not others
        or headings.word(names[0]) == "value"
        or (
            others == [0]
            and all(map(str.isdigit, body.columns[0]))
            and bool(body.header)
            and not headings.is_specimen(body.heading(0))
        )
    )


def _numeric_columns(body: Body) -> list[int]:
    """A numbered series, such as V1 to V20, or else all that hold numbers and count nothing."""
    stride = len(body.rows) // _SAMPLE + 1
    numeric = {
        k
        for k, cells in enumerate(body.columns)
        if (
            filled := [cell for cell in cells[::stride] if not text.is_missing(cell)]
            or ["0"] * any(cells)
        )
        and 2 * sum(is_number(cell) or looks_numeric(cell) for cell in filled) >= len(filled)
        and not (body.header and headings.is_counter(body.heading(k)))
    }
    longest = max(headings.series(body.header).values(), key=len, default={})
    columns = [k for k in headings.by_number(longest) if k in numeric]
    return columns if len(columns) > max(3, len(numeric) / 2) else sorted(numeric)


def _flat_readings(body: Body, columns: list[int]) -> layouts.Readings:
    """Every way in which these columns could hold shapes."""
    n, m = len(body.rows), len(columns)
    readings: layouts.Readings = {}

    def read_points() -> list[Record]:
        body.refuse_short_rows(columns)
        return long_table.read(body, columns, text.without_markers(body.numbers(columns)))

    if m <= 3:
        readings[Layout.POINTS] = f"a point in {m}-D in each row", read_points
    for d in (2, 3, 1) if m > 3 else ():
        # MorphoJ's rows start with a name, which may be a number.
        has_names = m % d == 1 and columns[0] == 0 and all(map(str.isdigit, body.columns[0]))
        if m % d == has_names and m // d > 1:
            read = partial(wide_table.read_flat, body, columns[has_names:], d)
            readings[f"rows-{d}d"] = described(n, m // d, d), read
    own = columns[m > 1 and headings.is_argument(body.heading(columns[0])) :]
    for d in (*layouts.dimensions(n), 1) if n > 3 else ():
        read = partial(_read_columns, body, own, d)
        readings[f"columns-{d}d"] = described(len(own), n // d, d), read
    for d in layouts.dimensions(m) if n > 2 else ():
        read = partial(wide_table.read_beside, body, columns, d)
        readings[f"side-by-side-{d}d"] = described(m // d, n, d), read
    if n in (2, 3) and m > 3:
        readings[Layout.AXES] = described(1, m, n), lambda: [Record(body.numbers(columns).T)]
    return readings


def _read_columns(body: Body, columns: list[int], d: int) -> list[Record]:
    order = np.arange(len(body.rows)).reshape(-1, d).tolist()
    if d > 1 and 0 not in columns and (found := headings.points(body.columns[0])):
        order = headings.coordinate_columns(found, body.columns[0], body.rows[0].line)
    return wide_table.read_columns(body, columns, order)


def _first_counts(body: Body, columns: list[int]) -> bool:
    """Whether the first of these columns counts the rows, or the specimens."""
    if len(columns) == 1 or len(body.rows) < 3:
        return False
    starts = text.number(body.columns[columns[0]][0], body.rows[0].line) in (0, 1)
    if not starts and len(columns) == 2:
        return False
    first = body.numbers(columns)[:, 0]
    steps = np.diff(first)
    counts = starts and np.all((steps == 1) | (first[1:] == first[0]) & (steps < -1))
    groups = len(columns) == 3 and steps.min() == 0 and 0 < np.mean(steps > 0) < 1 / 3
    return bool(counts or groups) and not np.any(first % 1)
