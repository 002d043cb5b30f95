"""Text as people save it, split into cells and read as numbers."""

import csv
import json
import re
from typing import NamedTuple

from doobridge.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d*([.,]\d+)+|\d+\.?)(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
# Not a spreadsheet's error, such as #N/A or #DIV/0!, and not a heading `#` over row numbers.
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?]|[,;\t])")
_MISSING = {"", "na", "nan", "n/a", "#n/a"}
# On a tie the first wins, so `1,5;2,5` has decimal commas and `1,5` is two numbers.
_SEPARATORS = "\t;|, "
_SAMPLE = 200


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def looks_numeric(cell: str) -> bool:
    """Whether a cell starts like a decimal number, whatever follows."""
    return re.match(r"[+-]?\d*[.,]\d", cell) is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def split_cells(content: bytes) -> list[Row]:
    """Every line but comments, by the separator that gives the most rows of numbers."""
    text = content.decode(json.detect_encoding(content), errors="replace")
    if "\0" in text:
        raise InputError("not a text table or a .npy file")
    lines = [
        (number, line.replace("−", "-").replace("\xa0", " "))
        for number, line in enumerate(text.splitlines(), 1)
        if not _COMMENT.match(line)
    ]
    sample = [line for _, line in lines if line.strip()][:_SAMPLE]

    def fit(separator: str) -> int:
        rows = [_split(line, separator) for line in sample]
        # Digits in a cell that is no number suggest a wrong cut, as in `1|5 2|5`.
        miscut = sum(any(re.search(r"\d", c) and not is_number(c) for c in row) for row in rows)
        return sum(min(sum(map(is_number, row)), 2) for row in rows) - miscut

    separator = max(_SEPARATORS, key=fit)
    return [Row(number, _split(line, separator)) for number, line in lines]


def _split(line: str, separator: str) -> list[str]:
    if re.fullmatch(r'"[^"]*[\s;][^"]*"', line):
        line = line[1:-1]  # a spreadsheet that took the whole row for one cell
    if separator == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"not a table ({error})") from None
    return [cell.strip() for cell in cells]


def to_numbers(rows: list[Row]) -> list[list[float]]:
    """Cells with one decimal mark throughout, a point or a comma. A missing one is NaN."""
    cells = [(row.line, cell) for row in rows for cell in row.cells]
    commas = [(line, cell) for line, cell in cells if "," in cell]
    if commas and (any("." in cell for _, cell in cells) or _may_be_thousands(commas)):
        raise InputError(
            f"line {commas[0][0]}: the comma in {commas[0][1]!r} may mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands separator"
        )
    return [[_to_number(row.line, cell) for cell in row.cells] for row in rows]


def _may_be_thousands(commas: list[tuple[int, str]]) -> bool:
    return all(_GROUPED.fullmatch(cell) for _, cell in commas)


def _to_number(line: int, cell: str) -> float:
    if is_missing(cell):
        return float("nan")
    if is_number(cell) and cell.count(",") + cell.count(".") < 2:
        return float(cell.replace(",", "."))
    raise InputError(f"line {line}: {cell[:40]!r} is not a number")
