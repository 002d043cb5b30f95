"""The header and the rows of numbers in a table, without its titles and footnotes."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import headings, text
from doobridge.shapes.formats.cells import Row
from doobridge.shapes.formats.layouts import NoCoordinatesError
from doobridge.shapes.formats.text import is_missing, is_number, looks_numeric

_SUMMARY = re.compile(r"(grand )?(total|sum|mean|average)s?:?", re.IGNORECASE)
# A row with this many numbers is a specimen's, and no title.
MANY = 6
_SAMPLE = 100


@final
@dataclass(frozen=True, eq=False)
class Body:
    header: list[str]
    rows: list[Row]

    @cached_property
    def columns(self) -> list[tuple[str, ...]]:
        columns = list(itertools.zip_longest(*(row.cells for row in self.rows), fillvalue=""))
        return columns + [("",) * len(self.rows)] * (len(self.header) - len(columns))

    @cached_property
    def lines(self) -> np.ndarray:
        return np.array([row.line for row in self.rows])

    @cached_property
    def _lengths(self) -> set[int]:
        return {len(row.cells) for row in self.rows}

    def heading(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def numbers(self, columns: list[int]) -> np.ndarray:
        """`(rows, columns)`."""
        cells = list(itertools.chain.from_iterable(self.columns[column] for column in columns))
        lines = np.tile(self.lines, len(columns))
        text.refuse_unclear_commas(cells, lines)
        return text.numbers(cells, lines).reshape(len(columns), -1).T

    def refuse_short_rows(self, columns: list[int]) -> None:
        if min(self._lengths) <= max(columns):
            row = next(row for row in self.rows if len(row.cells) <= max(columns))
            raise InputError(f"line {row.line} has too few values: {len(row.cells)}")

    def refuse_long_rows(self, width: int) -> None:
        for row in self.rows if max(self._lengths) > width else ():
            if row.width > width:
                raise InputError(f"line {row.line} has {row.width} values; the others have {width}")

    def labels(self, coordinates: list[int]) -> dict[int, tuple[str, ...]]:
        """The other columns. A quote before a sign is there to stop a spreadsheet's formula."""
        return {
            k: tuple(
                re.sub(r"^'(?='*[=+@-])", "", c) if c[:1] == "'" else c for c in self.columns[k]
            )
            for k in sorted(set(range(len(self.columns))) - set(coordinates))
            if any(self.columns[k])
        }


def with_row_names(header: Row, below: list[Row]) -> Row:
    """R writes no heading over its row names."""
    sample = below[:_SAMPLE]
    if sample and all(len(row.cells) == len(header.cells) + 1 for row in sample):
        firsts = [row.cells[0] for row in sample]
        counts = all(cell.isdigit() or not is_number(cell) for cell in firsts)
        if counts and len(set(firsts)) == len(firsts) and all(row.cells[-1] for row in sample):
            return Row(header.line, ["", *header.cells])
    return header


def under(header: Row, below: list[Row], coordinates: list[int]) -> Body:
    """The rows under a header that names the coordinates."""

    def is_text(row: Row, neighbour: Row) -> bool:
        cells = [row.cells[k] for k in coordinates if k < len(row.cells)]
        if not any(is_number(cell) or looks_numeric(cell) for cell in cells):
            is_lone = row.width == 1 and row.cells[0] != neighbour.cells[0]
            return not all(map(is_missing, cells)) or is_lone
        is_word = not is_number(row.cells[0]) and is_number(neighbour.cells[0])
        return is_word and len(row.cells) != len(neighbour.cells)

    rows = [row for row in below if row.cells != header.cells]
    if len(rows) > 1 and is_text(rows[0], rows[1]):
        del rows[0]  # units
    while len(rows) > 1 and (is_text(rows[-1], rows[-2]) or _is_summary(rows[-1], rows[-2])):
        rows.pop()
    if not rows:
        raise InputError("found no rows of numbers")
    body = Body(header.cells, rows)
    body.refuse_long_rows(len(header.cells))
    return body


def unnamed(rows: list[Row]) -> Body:
    """The rows of numbers, where no header names the coordinates."""
    sample = rows[:: -(len(rows) // _SAMPLE + 1)]
    numeric = [row for row in sample if any(map(is_number, row.cells))]
    if not numeric:
        raise NoCoordinatesError("found no rows of numbers")
    width = Counter(row.width for row in numeric).most_common(1)[0][0]
    places = Counter(
        tuple(k for k, cell in enumerate(row.cells[:_SAMPLE]) if is_number(cell)) for row in numeric
    ).most_common(1)[0][0]

    def is_text(row: Row) -> bool:
        if all(is_number(cell) or is_missing(cell) for cell in row.cells):
            return False
        if len(places) >= MANY:
            return sum(map(is_number, row.cells)) < MANY
        # Generous, so that a mistyped first or last point is an error, not a title.
        cells = [row.cells[k] for k in places if k < len(row.cells)]
        if len(cells) == len(places) > 1 and all(map(is_number, cells)):
            return False
        is_point = all(map(is_missing, cells)) or any(map(is_number, cells[:1] + cells[-1:]))
        return row.width != width or not is_point

    body = list(itertools.dropwhile(is_text, rows))
    above = rows[: len(rows) - len(body)]
    while body and is_text(body[-1]) and not is_number(body[-1].cells[0]):
        body.pop()
    if not body:
        raise NoCoordinatesError("found no rows of numbers")
    if len(body) > 1 and _numbers_columns(body[0], body[1]):
        above, body = body[:1], body[1:]
    elif above and _is_title(above[-1], body):
        above = [Row(0, [])]
    if len(body) > 2 and _is_summary(body[-1], body[-2]):
        body.pop()
    counting = not above and width > 1 and body[0].cells == [str(k) for k in range(width)]
    if counting and any(looks_numeric(cell) for row in body for cell in row.cells):
        raise InputError(
            f"line {body[0].line} may be a point or column numbers. {headings.ADD_HEADER}"
        )
    header = with_row_names(above[-1], body) if above and width > 3 else (above or [Row(0, [])])[-1]
    return Body(header.cells if header.width >= width else [], body)


def _is_title(row: Row, below: list[Row]) -> bool:
    """Whether the row above the numbers is no header, but such as "Wing 12" or "Scale: 0.5"."""
    sample = below[:_SAMPLE]
    stands_apart = sample[0].line - row.line > 1 and sample[:2][-1].line - sample[0].line == 1
    return (
        stands_apart
        or row.width > max(len(own.cells) for own in sample)
        or any(cell.endswith(":") or is_number(cell) for cell in row.cells[:2])
    )


def _numbers_columns(row: Row, below: Row) -> bool:
    """As `,0,1` does over numbered rows, or `station,1,2,3,...` over functions."""
    if headings.is_specimen(row.cells[0]) and not headings.is_specimen(below.cells[0]):
        return True
    steps = [float(cell) for cell in row.cells if cell.isascii() and cell.isdigit()]
    is_long = len(steps) >= max(MANY, row.width - 3) and not is_number(row.cells[0])
    is_corner = row.cells[0] == "" != below.cells[0]
    return (is_corner and row.width > MANY) or (
        (is_corner or is_long) and len(set(np.diff(steps))) == 1
    )


def _is_summary(row: Row, above: Row) -> bool:
    return _SUMMARY.fullmatch(row.cells[0]) is not None and row.cells[0] != above.cells[0]
