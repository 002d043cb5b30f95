"""A table's lines, split into cells, whatever separates them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import final

from doobridge.errors import InputError
from doobridge.shapes.formats.text import is_number
from doobridge.validation import limits

# Not a spreadsheet's error, such as #N/A or #DIV/0!, and not a heading `#` over row numbers.
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?]|[,;\t]|\S*\d[,;\t])")
# Several numbers in one cell suggest a wrong cut, as in `1|5 2|5`.
_SEVERAL = re.compile(r"[-+.,]*\d[-+.,;|e\d\s]*", re.IGNORECASE)
_ONE_CELL = re.compile(r'"[^"\s;,]*[\s;,][^"]*"')
_QUOTED = re.compile(r'"[^"]*"')
# On a tie the first wins, so `1,5;2,5` has decimal commas and `1,5` is two numbers.
_SEPARATORS = "\t;|, "
_SAMPLE_LINES, _SAMPLE_LENGTH = 100, 600


@final
@dataclass(slots=True)
class Row:
    line: int
    cells: list[str]

    @property
    def width(self) -> int:
        """The cells up to the last that holds something."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        return width


def numeric_fit(rows: list[list[str]]) -> int:
    miscut = sum(any(_SEVERAL.fullmatch(c) and not is_number(c) for c in row) for row in rows)
    return sum(min(sum(map(is_number, row)), 2) for row in rows) - miscut


def even_fit(rows: list[list[str]]) -> int:
    """For a table of text: how many rows have the same number of cells."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)


def split_cells(lines: list[str], fit: Callable[[list[list[str]]], int] = numeric_fit) -> list[Row]:
    """The rows that hold something, by the separator that fits a sample of them best."""
    lines = [_unwrapped(line) if '"' in line or "#" in line else line for line in lines]
    filled = [line for line in lines if line]
    if any(line.count('"') % 2 for line in filled if '"' in line):  # a cell of several lines
        filled = _QUOTED.sub(lambda cell: cell[0].replace("\n", " "), "\n".join(filled)).split("\n")
    sample = [_shortened(line) for line in filled[:: len(filled) // _SAMPLE_LINES + 1]]

    def score(separator: str) -> int:
        return fit([row.cells for line in sample for row in _rows([line], separator)])

    # Between tabs or semicolons on every line, a space is part of a cell, as in 1 234,5.
    is_ruled = any(
        all(len(line.split(mark)) - line.split(mark).count("") > 2 for line in sample)
        for mark in "\t;"
    )
    separators = _SEPARATORS[:-1] if is_ruled else _SEPARATORS
    # The limit on a cell's length is the whole program's, so it is put back.
    limit = csv.field_size_limit(limits.FILE_BYTES)
    try:
        return list(_rows(lines, max(separators, key=score)))
    finally:
        csv.field_size_limit(limit)


def _shortened(line: str) -> str:
    """Its two ends, without the long notes that would hide its numbers or mimic them."""
    if len(line) > _SAMPLE_LENGTH:
        line = _QUOTED.sub(lambda match: match[0] if len(match[0]) < 80 else "note", line)
    half = _SAMPLE_LENGTH // 2
    return line[:half] + line[half:][-half:]


def _unwrapped(line: str) -> str:
    if _COMMENT.match(line):
        return "#"
    # A spreadsheet may have taken the whole row for one cell.
    return line[1:-1] if _ONE_CELL.fullmatch(line) and not is_number(line[1:-1]) else line


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    if separator == " ":
        if not any('"' in line or "#" in line for line in lines):
            split = enumerate(map(str.split, lines), 1)
            yield from [Row(line, cells) for line, cells in split if cells]
            return
        lines = [" ".join(line.split()) for line in lines]
    # The space keeps apart the words on two lines of a cell.
    reader = csv.reader((f"{line} " for line in lines), delimiter=separator, skipinitialspace=True)
    last = 0
    try:
        for cells in reader:
            line, last = last + 1, reader.line_num
            if last > line and _is_open(lines[line - 1 : last], separator):
                raise InputError(f"line {line}: a quotation mark is never closed")
            cells = [cell.strip() for cell in (cells[:-1] if separator == " " else cells)]
            if any(cells) and cells != ["#"]:
                yield Row(line, cells)
    except csv.Error as error:
        raise InputError(f"line {last + 1}: not a table ({error})") from None


def _is_open(lines: list[str], separator: str) -> bool:
    """Whether a row of several lines has a quotation that does not end with its cell."""
    mark = re.escape(separator)
    quotations = re.finditer(rf'"(?:[^"]++|"")*+("\s*(?:{mark}|$))?', " ".join(lines))
    return not all(found[1] for found in quotations)
