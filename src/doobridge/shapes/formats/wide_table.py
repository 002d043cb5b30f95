"""Tables in which a row holds a whole specimen, or one axis of it."""

import itertools
import re

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import headings
from doobridge.shapes.formats.body import MANY, Body
from doobridge.shapes.formats.record import Record
from doobridge.shapes.formats.text import is_number

# Numbered headings that say the row is a function of time or place.
_ARGUMENTS = {"t", "s", "time", "day", "d", "week", "month", "year", "hour", "age", "value"}


def read_specimens(body: Body, points: list[list[int]]) -> list[Record]:
    columns = [k for point in points for k in point]
    shapes = list(body.numbers(columns).reshape(len(body.rows), len(points), -1))
    # If most rows end early they are outlines of different lengths, and nothing is missing.
    ends = [
        next((m for m in range(len(points), 0, -1) if body.columns[points[m - 1][0]][row]), 0)
        for row in range(len(shapes))
    ]
    if np.mean(np.array(ends) < len(points)) >= 0.5 and len(points) - min(ends) > 2:
        shapes = [shape[:end] for shape, end in zip(shapes, ends, strict=True)]
    else:
        body.refuse_short_rows(columns)
    return records(body, body.labels(columns), shapes)


def read_functions(body: Body, columns: list[int]) -> list[Record]:
    """Rows of values under headings such as months. Without those, they may be coordinates."""
    names = [body.heading(k) for k in columns]
    stems = {re.sub(r"\d+", "", headings.word(name)) for name in names}
    counts = names[:2] in (["0", "1"], ["1", "2"]) or stems != {""}
    if not all(names) or (len(stems) == 1 and counts and not stems <= _ARGUMENTS):
        raise InputError(
            f"line {body.rows[0].line} has {len(columns)} numbers, which may be points in 2-D or "
            "3-D, or a function. Name the columns x1, y1, x2, y2, ..., or t1, t2, ..."
        )
    body.refuse_long_rows(len(body.header))
    body.refuse_short_rows(columns)
    return records(body, body.labels(columns), list(body.numbers(columns)[..., None]))


def axis_column(body: Body) -> int | None:
    """The column, if any, that says which coordinate each long row holds."""
    if body.rows[0].width < 4:
        return None
    for k, cells in enumerate(body.columns[:MANY]):
        if {"x", "y"} <= set(map(headings.axis, cells[:MANY])):
            return k
    return None


def read_axes(body: Body, column: int) -> list[Record]:
    axes = [headings.axis(cell) for cell in body.columns[column]]
    order = "xyz" if "z" in axes else "xy"
    first = next(k for k in itertools.count(column + 1) if not _is_text(body, k))
    values = body.numbers(list(range(first, len(body.columns))))
    labels = {k: cells for k, cells in body.labels([column]).items() if k < first}
    shapes = []
    for top in range(0, len(axes), len(order)):
        own = slice(top, top + len(order))
        widths = {row.width for row in body.rows[own]}
        names = [set(cells[own]) - {""} for k, cells in labels.items() if k < column]
        is_named = not names or min(map(len, names)) <= 1
        if sorted(axes[own]) != list(order) or len(widths) > 1 or not is_named:
            raise InputError(
                f"line {body.rows[top].line}: a specimen needs one row for each of "
                f"{', '.join(order)}, one after the other, with the same name and length"
            )
        shapes.append(values[own][np.argsort(axes[own]), : widths.pop() - first].T)
    return records(body, {k: cells[:: len(order)] for k, cells in labels.items()}, shapes)


def _is_text(body: Body, column: int) -> bool:
    cells = body.columns[column] if column < len(body.columns) - 1 else ("0",)
    return not any(map(is_number, cells)) and not all(
        cell.lower() in ("na", "nan") for cell in cells
    )


def records(
    body: Body, labels: dict[int, tuple[str, ...]], shapes: list[np.ndarray]
) -> list[Record]:
    """`labels` has a cell for each shape. Any column of words or whole numbers may name them."""

    def rank(k: int) -> tuple[bool, bool]:
        return not headings.is_specimen(body.heading(k)), all(map(is_number, labels[k]))

    naming = [k for k in sorted(labels, key=rank) if not rank(k)[0] or _could_name(labels[k])]
    titles = {k: body.heading(k) or f"column {k + 1}" for k in labels}
    return [
        Record(
            shape,
            tuple(labels[k][index] for k in naming),
            {titles[k]: cells[index] for k, cells in labels.items()},
        )
        for index, shape in enumerate(shapes)
    ]


def _could_name(cells: tuple[str, ...]) -> bool:
    return len(cells) > 1 and not any(is_number(cell) and not cell.isdigit() for cell in cells)
