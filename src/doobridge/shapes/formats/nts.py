"""NTSYSpc's rectangular matrix: a line of parameters, any labels, then numbers in free format."""

import re

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Record, TextFormat

# The matrix type, rows, columns, and whether a code for missing values follows. A letter says where
# the labels are: in a list, at the beginning of each row, or at its end.
_PARAMETERS = re.compile(
    r"(\d+)[\s,]+(\d{1,9})([LBE]?)[\s,]+(\d{1,9})([LB]?)[\s,]+([01])"
    r"(?:[\s,]+(?!DIM)(\S+))?(?:[\s,]+DIM\s*=\s*(\d))?",
    re.IGNORECASE,
)

_Cells = list[tuple[int, str]]


def recognises(head: str) -> bool:
    first = next(iter(_uncommented(head.split("\n"))), (0, ""))[1]
    return _PARAMETERS.fullmatch(first) is not None and bool(re.search("[A-Za-z]", first))


def read(lines: list[str]) -> list[Record]:
    (line, first), *body = _uncommented(lines) or [(1, "")]
    if not (match := _PARAMETERS.fullmatch(first)) or match[1] != "1":
        raise InputError(
            f"line {line}: expected the parameters of a rectangular matrix, such as "
            f"'1 20L 30 0 DIM=2', not {first[:60]!r}"
        )
    rows, columns, place = int(match[2]), int(match[4]), match[3].upper()
    if not rows or not columns:
        raise InputError(f"line {line}: the matrix is empty")
    listed, headed = rows * (place == "L"), columns * bool(match[5])
    total = listed + headed + rows * (columns + (place in ("B", "E")))
    cells = _cells(body, listed, total, line)

    names = [cell for _, cell in cells[:listed]] or [""] * rows
    headings, cells = [cell for _, cell in cells[listed:][:headed]], cells[listed + headed :]
    if place in ("B", "E"):
        labels = slice(0 if place == "B" else columns, None, columns + 1)
        names = [cell for _, cell in cells[labels]]
        del cells[labels]
    values = text.numbers([cell for _, cell in cells], [number for number, _ in cells])
    if match[6] == "1" and match[7]:
        values[values == text.number(match[7], line)] = np.nan

    d = int(match[8] or 0) or _dimension(columns, headings, line)
    if columns % d:
        raise InputError(f"line {line}: {columns} columns are not points in {d}-D")
    if columns == d:
        return [Record(values.reshape(rows, d))]
    shapes = values.reshape(rows, -1, d)
    return [Record(shape, (name,)) for shape, name in zip(shapes, names, strict=True)]


def _uncommented(lines: list[str]) -> _Cells:
    stripped = enumerate(map(str.strip, lines), 1)
    return [(number, line) for number, line in stripped if line and line[0] not in "\"'"]


def _cells(body: _Cells, listed: int, total: int, line: int) -> _Cells:
    """The stated count tells whether commas separate numbers, and whether labels have spaces."""
    counts = []
    for whole_lines, pattern in ((0, r"\S+"), (listed, r"\S+"), (0, r"[^\s,]+")):
        rest = body[whole_lines:]
        cells = [(k, cell.strip(",")) for k, row in rest for cell in re.findall(pattern, row)]
        # Labels on lines of their own must not swallow a row of numbers.
        labels = body[:whole_lines]
        if not any(text.looks_numeric(row) for _, row in labels):
            counts.append(len(labels) + len(cells))
            if counts[-1] == total:
                return labels + cells
    raise InputError(f"line {line} promises {total} labels and numbers, but {counts[0]} follow")


def _dimension(columns: int, headings: list[str], line: int) -> int:
    axes = {re.sub(r"[\W\d_]", "", heading).lower() for heading in headings}
    if axes in ({"x", "y"}, {"x", "y", "z"}):
        return len(axes)
    possible = [d for d in (2, 3) if columns % d == 0]
    if len(possible) != 1:
        raise InputError(f"line {line}: add DIM=2 or DIM=3, as {columns} columns do not tell")
    return possible[0]


FORMATS = [TextFormat("NTS", (".nts", ".dta"), recognises, read)]
