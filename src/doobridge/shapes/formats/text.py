"""Lines and numbers, as people and their programs spell them."""

import math
import re
from collections.abc import Sequence

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.names import composed
from doobridge.storage import files

_NUMBER = re.compile(r"[+−-]?(\d+([.,]\d+)*\.?|([.,]\d+)+)(e[+−-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+−-]?[1-9]\d{0,2}(,\d{3})+")
_PLAIN = re.compile(r"[0-9eE+.-]*")
_MISSING = {"", "na", "nan", "-nan", "n/a", "#n/a", "?"}
# What people and their programs put in every coordinate of a missing point.
_MARKERS = 9999, -9999, -999


def decode(content: bytes) -> list[str]:
    """The lines of a text file."""
    text = composed(files.decode(content))
    if "\0" in text:
        raise InputError(
            "not a text file, as it has NUL characters, nor a format that doobridge reads"
        )
    # Ctrl-Z ends the files of DOS programs.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\x1a", "").split("\n")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def looks_numeric(cell: str) -> bool:
    """Whether a cell starts like a decimal number, whatever follows."""
    return re.match(r"[+−-]?\d*[.,]\d", cell) is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def count(text: str, line: int, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise InputError(f"line {line}: {what} must be a whole number, not {text[:40]!r}")
    return int(text)


def number(cell: str, line: int) -> float:
    """With a decimal point or comma. A missing one is NaN."""
    if is_missing(cell):
        return math.nan
    if not is_number(cell) or cell.count(",") + cell.count(".") > 1:
        raise InputError(f"line {line}: {cell[:40]!r} is not a number")
    if math.isinf(value := float(cell.replace(",", ".").replace("−", "-"))):
        raise InputError(f"line {line}: {cell[:40]!r} is too large a number")
    return value


def numbers(cells: Sequence[str], lines: Sequence[int] | np.ndarray) -> np.ndarray:
    """`number` for many cells; `lines` has the line of each."""
    if _PLAIN.fullmatch("".join(cells)):
        try:
            if np.isfinite(values := np.array(cells, float)).all():
                return values
        except ValueError:
            pass  # the slow way finds the cell
    return np.array([number(cell, line) for cell, line in zip(cells, lines, strict=True)], float)


def whole_numbers(cells: Sequence[str], what: str) -> np.ndarray:
    try:
        return np.array(cells, np.int64)
    except (ValueError, OverflowError):
        raise InputError(f"{what} must be whole numbers, within its count of vertices") from None


def without_markers(points: np.ndarray) -> np.ndarray:
    """`(..., d)` points, with NaN for such as (9999, 9999) unless the others reach that far."""
    for marker in _MARKERS if points.shape[-1] > 1 else ():
        is_marker = (points == marker).all(axis=-1)
        if is_marker.any() and not (points[~is_marker] / marker > 0.9).all(axis=-1).any():
            points[is_marker] = np.nan
    return points


def refuse_unclear_commas(cells: Sequence[str], lines: Sequence[int] | np.ndarray) -> None:
    """In a spreadsheet, unlike in a morphometric format, a comma may mark thousands."""
    if "," not in (joined := "".join(cells)):
        return
    commas = [k for k, cell in enumerate(cells) if "," in cell]
    if "." in joined or all(_GROUPED.fullmatch(cells[k]) for k in commas):
        raise InputError(
            f"line {lines[commas[0]]}: the comma in {cells[commas[0]][:40]!r} may mark decimals or "
            "thousands. Save the numbers with a decimal point and no thousands separator"
        )


def points(rows: Sequence[tuple[int, str]], d: int | None = None) -> np.ndarray:
    """`(points, d)` from numbered lines that hold one point each."""
    cells = []
    for line, text in rows:
        fields = text.split()
        if "," in text or ";" in text:
            fields = [field.strip(",") for field in text.replace(";", " ").split()]
            fields = fields[0].split(",") if len(fields) == 1 else fields
        if len(fields) not in ((d,) if d else (2, 3)):
            raise InputError(
                f"line {line}: a point needs {d or '2 or 3'} numbers, not {text[:60]!r}"
            )
        d = len(fields)
        cells += fields
    lines = np.repeat([line for line, _ in rows], d or 2)
    return numbers(cells, lines).reshape(-1, d or 2)
