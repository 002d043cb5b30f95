"""A table with a row of labels for each specimen."""

from collections import Counter

from doobridge.errors import InputError
from doobridge.shapes.formats.cells import even_fit, split_cells
from doobridge.shapes.formats.text import decode
from doobridge.shapes.names import loosely
from doobridge.storage.files import AnyPath, read_bytes


def read_rows(path: AnyPath) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of a table of text, without titles and footnotes."""
    content = read_bytes(path)
    try:
        rows = split_cells(decode(content), even_fit)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not rows:
        raise InputError(f"{path} is empty")
    width = Counter(row.width for row in rows).most_common(1)[0][0]
    first = next(index for index, row in enumerate(rows) if row.width >= width)
    header, *body = (row.cells for row in rows[first:] if row.width >= min(width, 2))
    return header, [cells + [""] * (len(header) - len(cells)) for cells in body]


def join(path: AnyPath, aliases: dict[str, list[str]]) -> tuple[dict[str, dict[str, str]], str]:
    """The labels of each specimen, given all that it is called, and how the rows were matched."""
    header, rows = read_rows(path)
    if not rows:
        raise InputError(f"{path} needs a header and at least one row")
    best: tuple[dict[str, int], str] = {}, ""
    for column, heading in enumerate(header):
        keys = [loosely(cells[column]) for cells in rows]
        counts = Counter(keys)
        places = {key: row for row, key in enumerate(keys) if counts[key] == 1}
        for rank in range(max(map(len, aliases.values()))):
            own = {name: loosely(calls[rank]) for name, calls in aliases.items() if calls[rank:]}
            found = {name: places[key] for name, key in own.items() if key and key in places}
            if len(set(found.values())) == len(found) > len(best[0]):
                best = found, f"by its column {heading!r}"
    found, how = best
    # Names that are positions may match a column that counts from 0, and be one row out.
    is_unnamed = list(aliases) == [str(k + 1) for k in range(len(aliases))]
    is_whole = len(found) == min(len(rows), len(aliases))
    if len(rows) == len(aliases) and not is_whole and (is_unnamed or not found):
        found, how = {name: row for row, name in enumerate(aliases)}, "by the order of its rows"
    elif not is_whole and (is_unnamed or 2 * len(found) < min(len(rows), len(aliases))):
        raise InputError(
            f"{path}: no column holds the specimens' names, such as {next(iter(aliases))!r}, and "
            f"its {len(rows)} rows cannot be taken in order for {len(aliases)} specimens"
        )
    return {name: dict(zip(header, rows[row], strict=False)) for name, row in found.items()}, how
