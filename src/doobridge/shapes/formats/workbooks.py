"""Excel's `.xlsx`, through openpyxl: each sheet is a table."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from doobridge.errors import InputError
from doobridge.shapes.formats.cells import Row
from doobridge.shapes.formats.layouts import NoCoordinatesError
from doobridge.shapes.formats.record import Record
from doobridge.shapes.names import composed, listed, loosely
from doobridge.storage.files import check_size


def recognises(content: bytes) -> bool:
    return content.startswith(b"PK\3\4") and b"xl/workbook.xml" in content


def located(path: Path) -> tuple[Path, str | None]:
    """The file and the sheet of `book.xlsx:Sheet`."""
    match = re.fullmatch(r"(.+\.xls[xm]):(.+)", str(path), re.IGNORECASE)
    return (Path(match[1]), match[2]) if match and not path.exists() else (path, None)


def read(
    content: bytes, sheet: str | None, read_table: Callable[[list[Row]], list[Record]]
) -> list[Record]:
    """The one sheet that has shapes, or a specimen from each. Other sheets are passed over."""
    found: dict[str, list[Record]] = {}
    refusals = []
    for name, rows in sheets(content, sheet).items():
        try:
            found[name] = read_table(rows)
        except NoCoordinatesError as error:
            refusals.append((len(rows), f"sheet {name!r}: {error}"))
        except InputError as error:
            raise InputError(f"sheet {name!r}: {error}") from None
    # A lone pair of numbers is a note, such as a scale.
    found = {name: own for name, own in found.items() if len(own[0].points) > 1} or found
    if not found:
        raise InputError(max(refusals)[1])
    if len(found) == 1:
        return next(iter(found.values()))
    if any(len(records) > 1 for records in found.values()):
        raise InputError(f"several sheets have shapes. {choice(list(found))}")
    return [replace(own, names=(name, *own.names)) for name, (own,) in found.items()]


def choice(names: list[str]) -> str:
    return f"Choose one of {listed(names)} by adding it to the file's name, as in ':{names[0]}'"


def sheets(content: bytes, sheet: str | None) -> dict[str, list[Row]]:
    """The rows of the sheet that is named, or else of all that are visible and not empty."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), "unpacked, it")
        found = _values(content, sheet, computed=False)
        if any(_is_formula(cell) for rows in found.values() for row in rows for cell in row):
            # A formula that no spreadsheet has computed stays text, and is no missing value.
            for name, rows in _values(content, sheet, computed=True).items():
                for formulas, values in zip(found[name], rows, strict=True):
                    formulas[:] = [
                        old if new is None else new
                        for old, new in zip(formulas, values, strict=True)
                    ]
    except InputError:
        raise
    except Exception as error:  # openpyxl raises whatever comes first
        raise InputError(f"not a whole workbook ({type(error).__name__}: {error})") from None
    tables = {name: own for name, values in found.items() if (own := _rows(values))}
    if not tables:
        raise InputError("the workbook is empty")
    return tables


def _values(content: bytes, sheet: str | None, computed: bool) -> dict[str, list[list[Any]]]:
    from openpyxl import load_workbook

    # It warns of styles and extensions that it would not keep, and only values are read here.
    with warnings.catch_warnings(action="ignore"):
        book = load_workbook(io.BytesIO(content), read_only=True, data_only=computed)
        chosen = [
            own
            for own in book.worksheets
            if (loosely(own.title) == loosely(sheet) if sheet else own.sheet_state == "visible")
        ]
        if not chosen:
            raise InputError(f"it has no sheet {sheet!r}, but {listed(book.sheetnames)}")
        for own in chosen:
            own.reset_dimensions()  # which some programs state wrongly
        return {own.title: [list(map(_value, row)) for row in own.rows] for own in chosen}


def _value(cell: Any) -> Any:
    """A formula that gives empty text has no value either, but it has a type."""
    return "" if cell.value is None and cell.data_type == "str" else cell.value


def _is_formula(value: Any) -> bool:
    return value.startswith("=") if isinstance(value, str) else hasattr(value, "ref")


def _rows(values: list[list[Any]]) -> list[Row]:
    """As wide as the table, as empty cells are not stored, and without an empty margin."""
    rows = [Row(line, list(map(_text, row))) for line, row in enumerate(values, 1)]
    rows = [row for row in rows if row.width]
    first = min((next(k for k, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    width = max((row.width for row in rows), default=0)
    return [Row(row.line, (row.cells + [""] * width)[first:width]) for row in rows]


def _text(value: Any) -> str:
    if isinstance(value, str):
        return composed(" ".join(value.splitlines()).strip())
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value)
