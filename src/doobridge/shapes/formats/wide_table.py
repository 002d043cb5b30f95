"""Tables in which a row holds a whole specimen, one axis of it, or one point of every specimen."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import headings, layouts, text
from doobridge.shapes.formats.body import MANY, Body
from doobridge.shapes.formats.headings import Point
from doobridge.shapes.formats.layouts import Layout
from doobridge.shapes.formats.record import Record
from doobridge.shapes.formats.text import is_number

# Specimens of one study are within this Procrustes distance; unrelated points are near 1 apart.
_ALIKE = 0.3
_SAMPLE = 30


def read_named(
    body: Body, found: list[Point], line: int, layout: str | None, others: layouts.Readings
) -> list[Record]:
    """Under several pairs of x and y, which are a specimen's points, or else specimens."""
    points = headings.coordinate_columns(found, body.header, line)
    columns = [k for point in points for k in point]
    values = body.numbers(columns).reshape(len(body.rows), len(points), -1)
    n, m, d = values.shape
    by_x = {point.columns["x"]: point for point in found}
    ordered = [by_x[point[0]] for point in points]
    readings: layouts.Readings = others | {
        f"rows-{d}d": (
            layouts.described(n, m, d) + ", one in each row",
            lambda: _read_specimens(body, points, values, [point.name for point in ordered]),
        ),
        Layout.SIDE_BY_SIDE: (
            layouts.described(m, n, d) + ", with a point in each row",
            lambda: _read_side_by_side(body, points, values),
        ),
    }
    doubt = _doubt(body, ordered, values) or "x and y may be the only coordinates" * bool(others)
    return layouts.settle(
        readings, layout, f"line {line}: {doubt}", None if doubt else f"rows-{d}d"
    )


def _doubt(body: Body, found: list[Point], values: np.ndarray) -> str:
    """Why the rows may not be specimens with these points, if anything says so."""
    titles = [body.header[point.columns["x"]] for point in found]
    if len(found) < 3 or len({point[:2] for point in found}) < len(found):
        return f"several columns could be x, such as {titles[0]!r} and {titles[1]!r}"
    numbered = [point for point in found if point.is_numbered]
    sets: dict[tuple[str, str], list[Point]] = {}
    for point in numbered:
        sets.setdefault(point.pattern, []).append(point)
    for one, other in itertools.pairwise(sorted(sets.values(), key=len)):
        if len(one) == len(other) >= 3:
            return (
                f"{body.header[one[0].columns['x']]!r} and {body.header[other[0].columns['x']]!r} "
                "may be two points, or one point twice, as raw and aligned. If so, keep one set"
            )
    if len(sets) == 1 and 3 <= len(numbered) < len(found):
        odd = next(point for point in found if not point.is_numbered)
        if 2 * len(numbered) > len(found):
            return (
                f"{body.header[odd.columns['x']]!r} may be a point like the numbered ones, or a "
                "label. If it is a label, rename it"
            )
    if len(values) < 3 or any(map(headings.is_specimen, body.header)):
        return ""
    # R writes a (points, d, specimens) array under X.name, Y.name.
    is_hinted = any(map(headings.is_landmark, body.header)) or all(
        re.match(r"[xX]\.", title) for title in titles
    )
    by_rows, by_columns = _are_alike(values), _are_alike(values.swapaxes(0, 1))
    if by_columns > by_rows or (is_hinted and by_columns == by_rows):
        return f"{titles[0]!r} may belong to a point or to a specimen"
    return ""


def _are_alike(shapes: np.ndarray) -> bool:
    """Whether most of `(shapes, points, d)` are close to the next in Procrustes distance."""
    sample = shapes[:_SAMPLE, :: shapes.shape[1] // _SAMPLE + 1]
    close = []
    for pair in itertools.pairwise(sample):
        both = np.array(pair)[:, np.isfinite(pair).all(axis=(0, 2))]
        if both.shape[1] >= 3 and np.ptp(both, axis=1).any(axis=1).all():
            both /= np.abs(both).max()
            one, other = both - both.mean(axis=1, keepdims=True)
            fit = np.linalg.norm(one.T @ other, "nuc") ** 2
            close.append(fit > (1 - _ALIKE**2) * np.sum(one**2) * np.sum(other**2))
    return 2 * sum(close) > len(close)


def _read_specimens(
    body: Body, points: list[list[int]], values: np.ndarray, names: list[str]
) -> list[Record]:
    columns = [k for point in points for k in point]
    shapes = list(text.without_markers(values))
    # If most rows end early they are outlines of different lengths, and nothing is missing.
    ends = [
        next((m for m in range(len(points), 0, -1) if body.columns[points[m - 1][0]][row]), 0)
        for row in range(len(shapes))
    ]
    if np.mean(np.array(ends) < len(points)) >= 0.5 and len(points) - min(ends) > 2:
        return records(
            body, body.labels(columns), [s[:end] for s, end in zip(shapes, ends, strict=True)]
        )
    body.refuse_short_rows(columns)
    named = tuple(names)
    return [replace(own, point_names=named) for own in records(body, body.labels(columns), shapes)]


def _read_side_by_side(body: Body, points: list[list[int]], values: np.ndarray) -> list[Record]:
    shapes = text.without_markers(values.swapaxes(0, 1).copy())
    ends = [
        max((row + 1 for row, cell in enumerate(body.columns[point[0]]) if cell), default=0)
        for point in points
    ]
    if 2 * ends.count(len(values)) > len(ends):
        ends = [len(values)] * len(ends)  # landmarks, of which the last are missing
    found = []
    for shape, end, (x, y, *_) in zip(shapes, ends, points, strict=True):
        one, other = body.header[x], body.header[y]
        place = next(
            k
            for k, letters in enumerate(zip(one.lower(), other.lower(), strict=False))
            if len(set(letters)) > 1
        )
        found.append(Record(shape[:end], ((one[:place] + one[place + 1 :]).strip(" ._-"),)))
    return found


def read_flat(body: Body, columns: list[int], d: int, skipped: Sequence[int] = ()) -> list[Record]:
    """Each row is x1, y1, x2, ..., or for `d = 1` a function. `skipped` columns are no labels."""
    body.refuse_short_rows(columns)
    shapes = text.without_markers(body.numbers(columns).reshape(len(body.rows), -1, d))
    return records(body, body.labels([*columns, *skipped]), list(shapes))


def read_beside(body: Body, columns: list[int], d: int) -> list[Record]:
    """Each row is a point, and each `d` columns are a specimen."""
    shapes = body.numbers(columns).reshape(len(body.rows), -1, d).swapaxes(0, 1).copy()
    return [Record(shape) for shape in text.without_markers(shapes)]


def read_columns(body: Body, columns: list[int], order: list[list[int]]) -> list[Record]:
    """Each column is a specimen, and `order` has the rows of each point."""
    body.refuse_short_rows(columns)
    shapes = text.without_markers(body.numbers(columns).T[:, order])
    return [Record(shape, (body.heading(k),)) for k, shape in zip(columns, shapes, strict=True)]


def axis_column(body: Body) -> int | None:
    """The column, if any, that says which coordinate each long row holds."""
    if body.rows[0].width < 4:
        return None
    for k, cells in enumerate(body.columns[:MANY]):
        some = {cell.lower() for cell in cells[:MANY]}
        if len(some) <= 3 and {"x", "y"} <= set(map(headings.axis, some)):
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
