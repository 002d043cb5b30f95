"""Tables: recognise the layout and hand the rows to its reader, or else refuse them."""

import re
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import (
    headings,
    layouts,
    long_table,
    morphoj,
    slicer,
    text,
    wide_table,
)
from doobridge.shapes.formats.body import Body, under, unnamed, with_row_names
from doobridge.shapes.formats.cells import Row, split_cells
from doobridge.shapes.formats.layouts import Layout, NoCoordinatesError, described
from doobridge.shapes.formats.record import Record
from doobridge.shapes.formats.text import is_number, looks_numeric
from doobridge.shapes.names import listed

_TITLE_ROWS, _SAMPLE = 30, 200


def read(lines: list[str], layout: str | None = None) -> list[Record]:
    return read_rows(split_cells(_with_commented_header(lines)), layout)


def read_rows(rows: list[Row], layout: str | None = None) -> list[Record]:
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        if 2 * sum(map(is_number, row.cells[:_SAMPLE])) < min(row.width, _SAMPLE):
            below = rows[index + 1 :]
            if found := _read_named(with_row_names(row, below), below, layout):
                return found
    return _read_unnamed(unnamed(rows), layout)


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
    is_wide = len(named) >= 3 or (
        len(found) > 1 and (len(bare) != 1 or any(p.is_numbered for p in named))
    )
    if len(named) < 3 and any(map(is_number, cells)):
        return []  # a title, such as "x 0.5 y 0.5"

    def read_points() -> list[Record]:
        body = under(header, below, columns)
        body.refuse_short_rows(columns)
        return long_table.read(body, columns, text.without_markers(body.numbers(columns)))

    columns = headings.point_columns(cells, found, line) if bare or not is_wide else []
    if is_wide:
        others: layouts.Readings = {}
        if len(bare) == 1:
            others[Layout.POINTS] = "a point in each row, under x and y alone", read_points
            # R and pandas tell repeated headings apart as x, x.1, x.2.
            if not all(re.fullmatch(r"[xX]\.\d+", cells[p.columns["x"]]) for p in named):
                found = named if len(named) > 1 else found
        body = under(header, below, [k for point in found for k in point.columns.values()])
        return wide_table.read_named(body, found, line, layout, others)
    if columns:
        return read_points()
    if columns := slicer.table_columns(cells):
        body = under(header, below, columns)
        return long_table.read(body, columns, slicer.table_points(body, columns))
    return _read_functions(header, below, layout)


def _read_functions(header: Row, below: list[Row], layout: str | None) -> list[Record]:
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


def _read_unnamed(body: Body, layout: str | None) -> list[Record]:
    """Where no heading names a coordinate: up to three bare columns, or what `layout` says."""
    line = body.rows[0].line
    if (column := wide_table.axis_column(body)) is not None:
        return wide_table.read_axes(body, column)
    if body.header and (found := _read_functions(Row(line - 1, body.header), body.rows, layout)):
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
