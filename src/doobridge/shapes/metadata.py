"""A table with a row of labels for each specimen."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from doobridge.errors import InputError
from doobridge.shapes.formats import foreign, headings, workbooks
from doobridge.shapes.formats.body import with_row_names
from doobridge.shapes.formats.cells import Row, even_fit, split_cells
from doobridge.shapes.formats.text import decode, is_missing, is_number
from doobridge.shapes.names import FILE_SUFFIX, loosely
from doobridge.storage.files import AnyPath, read_bytes

_LONGEST_NUMBER = 40

_Table = tuple[list[str], list[list[str]]]
_Labels = dict[str, dict[str, str]]


class _Match(NamedTuple):
    """The row of each specimen by one column. A greater `merit` is a better claim."""

    merit: tuple[int, bool, int]
    rows: dict[str, int]
    heading: str


def read_rows(path: AnyPath) -> _Table:
    """The header and the rows of a table of text, without titles and footnotes."""
    tables = _tables(path)
    if len(tables) > 1:
        raise InputError(f"{path} has several sheets. {workbooks.choice(list(tables))}")
    return next(iter(tables.values()))


def _tables(path: AnyPath) -> dict[str, _Table]:
    file, sheet = workbooks.located(Path(path))
    content = read_bytes(file)
    try:
        foreign.refuse(content, file.suffix)
        if workbooks.recognises(content):
            sheets = workbooks.sheets(content, sheet)
        else:
            sheets = {"": split_cells(decode(content), even_fit)}
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not all(sheets.values()):
        raise InputError(f"{path} is empty")
    return {name: _table(rows) for name, rows in sheets.items()}


def _table(rows: list[Row]) -> _Table:
    rows = [with_row_names(rows[0], rows[1:]) if rows[0].width > 1 else rows[0], *rows[1:]]
    width = Counter(row.width for row in rows).most_common(1)[0][0]
    # A row of headings over groups of columns has gaps, and the header at most one, over names.
    wide = [index for index, row in enumerate(rows) if row.width >= width]
    first = next((k for k in wide[:2] if all(rows[k].cells[1:width])), wide[0])
    header, *body = (row.cells for row in rows[first:] if row.width >= min(width, 2))
    return header, [cells + [""] * (len(header) - len(cells)) for cells in body]


def join(path: AnyPath, aliases: dict[str, list[str]], labels: _Labels) -> tuple[_Labels, str]:
    """Given each specimen's names and labels, its further labels, and how rows were matched."""
    tables = {name: table for name, table in _tables(path).items() if table[1]}
    if not tables:
        raise InputError(f"{path} needs a header and at least one row")
    if len(tables) > 1:
        # The workbook may hold the shapes too, and notes.
        tables = {
            name: table
            for name, table in tables.items()
            if not headings.points(table[0]) and any(_matches(table, aliases, labels))
        } or tables
    if len(tables) > 1:
        raise InputError(f"{path} has several sheets. {workbooks.choice(list(tables))}")
    ((header, rows),) = tables.values()
    matches = sorted(
        _matches((header, rows), aliases, labels), key=lambda own: own.merit, reverse=True
    )
    if matches:
        found, how = matches[0].rows, f"by its column {matches[0].heading!r}"
        for rival in matches[1:]:
            if rival.merit == matches[0].merit and rival.rows != found:
                raise InputError(
                    f"{path}: its columns {matches[0].heading!r} and {rival.heading!r} both "
                    "identify the specimens, and disagree. Remove one"
                )
    elif len(rows) == len(aliases):
        found, how = {name: row for row, name in enumerate(aliases)}, "by the order of its rows"
    else:
        raise InputError(
            f"{path}: no column holds the specimens' names, such as {next(iter(aliases))!r}, and "
            f"its {len(rows)} rows cannot be taken in order for {len(aliases)} specimens"
        )
    return {name: dict(zip(header, rows[row], strict=False)) for name, row in found.items()}, how


def _matches(table: _Table, aliases: dict[str, list[str]], labels: _Labels) -> Iterator[_Match]:
    """Each way in which a column of the table has the specimens' names, or one of their labels."""
    header, rows = table
    # What the specimens are called: the heading, if any, and each one's key.
    sources: list[tuple[str | None, dict[str, str]]] = [
        (None, {name: _key(calls[rank]) for name, calls in aliases.items() if calls[rank:]})
        for rank in range(max(map(len, aliases.values())))
    ]
    for title in dict.fromkeys(title for own in labels.values() for title in own):
        keys = {name: _key(own[title]) for name, own in labels.items() if title in own}
        sources.append((headings.word(title), keys))
    has_positions = list(aliases) == [str(k + 1) for k in range(len(aliases))]
    most = min(len(rows), len(aliases))
    for column, heading in enumerate(header):
        cells, word = [_key(cells[column]) for cells in rows], headings.word(heading)
        counts = Counter(cells)
        places = {key: row for row, key in enumerate(cells) if key and counts[key] == 1}
        for rank, (label, keys) in enumerate(sources if places else ()):
            found = {name: places[key] for name, key in keys.items() if key in places}
            is_same, is_each = bool(label) and label == word, len(set(found.values())) == len(found)
            if not found or (not is_each and not (is_same and len(places) == len(rows))):
                continue  # several specimens share a row only under the same heading
            is_numeric = all(is_number(keys[name]) for name in found)
            # Numbers agree by chance, and a column that counts from 0 is one out from positions.
            if (label is not None and is_numeric and not is_same) or (
                has_positions and rank == 0 and len(found) < most
            ):
                continue
            # A few names still match where the rows could be taken in order, which they contradict.
            if 2 * len(found) >= most or (is_each and not is_numeric and len(rows) == len(aliases)):
                is_name = headings.is_specimen(heading)
                merit = len(found), is_each, 4 * is_same + 2 * (not is_numeric) + is_name
                yield _Match(merit, found, heading)


def _key(name: str) -> str:
    """Also without a file's folder, or the zeros that spreadsheets add to a number or drop."""
    key = "" if is_missing(name) else loosely(name)
    if FILE_SUFFIX.search(name):
        key = re.split(r"[/\\]", key)[-1]
    return re.sub(r"^0*(\d+?)(\.0+)?$", r"\1", key) if len(key) < _LONGEST_NUMBER else key
