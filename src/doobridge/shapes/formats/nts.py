"""NTSYSpc's rectangular matrix: a line of parameters, any labels, then numbers in free format."""

import itertools
import re
from functools import partial

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import layouts, text
from doobridge.shapes.formats.record import Record, TextFormat

# The matrix type, rows, columns, and whether a code for missing values follows. A letter says where
# the labels are: in a list, at the beginning of each row, or at its end.
_PARAMETERS = re.compile(
    r"(\d+)[\s,]+(\d{1,9})([LBE]?)[\s,]+(\d{1,9})([LB]?)[\s,]+(\d+)(?:[\s,]+(\S+))?",
    re.IGNORECASE,
)
# It may come before that code or after it.
_DIM = re.compile(r"[\s,]+DIM\s*=\s*(\d)", re.IGNORECASE)
# An apostrophe within a word is a label's.
_COMMENT = re.compile(r"\"|(?<!\S)'|(?<=\d)'(?=\s|$)")
# Fortran's columns of fixed width leave no space before a minus sign.
_JOINED = re.compile(r"(\.\d+(?:E[+-]?\d+)?)(?=-\d*\.)", re.IGNORECASE)

_Cells = list[tuple[int, str]]


def recognises(head: str) -> bool:
    first = next(iter(_uncommented(head.split("\n"))), (0, ""))[1]
    match = _PARAMETERS.fullmatch(_DIM.sub("", first))
    return match is not None and bool(match[3] or match[5] or _DIM.search(first))


def read(lines: list[str], layout: str | None = None) -> list[Record]:
    (line, first), *body = _uncommented(lines) or [(1, "")]
    if not (match := _PARAMETERS.fullmatch(_DIM.sub("", first))) or match[1] != "1":
        raise InputError(
            f"line {line}: expected the parameters of a rectangular matrix, such as "
            f"'1 20L 30 0 DIM=2', not {first[:60]!r}"
        )
    rows, columns, place = int(match[2]), int(match[4]), match[3].upper()
    if not rows or not columns:
        raise InputError(f"line {line}: the matrix is empty")
    d = int(stated[1]) if (stated := _DIM.search(first)) else 0
    headed = columns * bool(match[5])
    rest = headed + rows * (columns + (place in ("B", "E")))
    # Over one specimen's landmarks, geomorph expects the one label of the specimen.
    listed, cells = _cells(
        body, [rows, 1][: 1 + (columns == d)] if place == "L" else [0], rest, line
    )

    names = [cell for _, cell in cells[:listed]] or [""] * rows
    headings, cells = [cell for _, cell in cells[listed:][:headed]], cells[listed + headed :]
    if place in ("B", "E"):
        labels = slice(0 if place == "B" else columns, None, columns + 1)
        names = [cell for _, cell in cells[labels]]
        del cells[labels]
    values = text.numbers([cell for _, cell in cells], [number for number, _ in cells])
    if int(match[6]) and match[7]:
        values[values == text.number(match[7], line)] = np.nan

    def read_in(d: int) -> list[Record]:
        if columns % d:
            raise InputError(f"line {line}: {columns} columns are not points in {d}-D")
        if columns == d:
            own, called = (names, ()) if len(names) < rows else ((), names)
            return [Record(values.reshape(rows, d), tuple(own), point_names=tuple(called))]
        shapes = values.reshape(rows, -1, d)
        return [Record(shape, (name,)) for shape, name in zip(shapes, names, strict=True)]

    axes = {re.sub(r"[\W\d_]", "", heading).lower() for heading in headings}
    if (
        d := d
        or len(axes) * (axes in ({"x", "y"}, {"x", "y", "z"}))
        or columns * (columns in (2, 3))
    ):
        return read_in(d)
    readings: layouts.Readings = {
        f"rows-{d}d": (layouts.described(rows, columns // d, d), partial(read_in, d))
        for d in layouts.dimensions(columns)
    }
    doubt = f"line {line}: add DIM=2 or DIM=3, as {columns} columns do not tell"
    return layouts.settle(
        readings, layout, doubt, f"rows-{layouts.dimension(values.reshape(rows, -1))}d"
    )


def _uncommented(lines: list[str]) -> _Cells:
    bare = (_COMMENT.split(line, 1)[0] if "'" in line or '"' in line else line for line in lines)
    return [(number, line) for number, line in enumerate(map(str.strip, bare), 1) if line]


def _cells(body: _Cells, labels: list[int], rest: int, line: int) -> tuple[int, _Cells]:
    """One of the possible numbers of `labels`, and the cells, of which `rest` follow the labels.

    The count tells whether commas separate numbers, and whether labels have spaces.
    """
    counts = []
    for is_fixed, listed in itertools.product((False, True), labels):
        for whole_lines, pattern in ((0, r"\S+"), (listed, r"\S+"), (0, r"[^\s,]+")):
            # Labels on lines of their own must not swallow a row of numbers.
            if any(text.looks_numeric(row) for _, row in body[:whole_lines]):
                continue
            cells = body[:whole_lines] + [
                (k, cell.strip(","))
                for k, row in body[whole_lines:]
                for cell in re.findall(pattern, _JOINED.sub(r"\1 ", row) if is_fixed else row)
            ]
            if len(cells) == listed + rest:
                return listed, cells
            counts.append(len(cells))
    total = labels[0] + rest
    nearest = min(counts, key=lambda count: abs(count - total))
    raise InputError(f"line {line} promises {total} labels and numbers, but {nearest} follow")


FORMATS = [TextFormat("NTS", (".nts", ".dta"), recognises, read, takes_layout=True)]
