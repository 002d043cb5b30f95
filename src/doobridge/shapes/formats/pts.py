"""Two formats called `.pts`: a version, a count, and a point on each line."""

import re

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Record, TextFormat


def recognises_idav(head: str) -> bool:
    return re.match(r"\s*Version 1\.0\s+\d+\s*$", head, re.I | re.MULTILINE) is not None


def read_idav(lines: list[str]) -> list[Record]:
    """The Landmark Editor's, with a label before each point in 3-D."""
    rows = [(line, row.rsplit(maxsplit=3)) for line, row in _counted(lines)]
    points = text.points([(line, " ".join(cells[-3:])) for line, cells in rows], 3)
    names = tuple(cells[0] if len(cells) > 3 else "" for _, cells in rows)
    return [Record(text.without_markers(points), point_names=names)]


def recognises_ibug(head: str) -> bool:
    return re.match(r"\s*version:\s*1\s+n_points:", head, re.I) is not None


def read_ibug(lines: list[str]) -> list[Record]:
    """That of the iBUG and AAM face sets, with the points in braces."""
    return [Record(text.points(_counted([line.strip().strip("{}") for line in lines])))]


def _counted(lines: list[str]) -> list[tuple[int, str]]:
    rows = [(k, line) for k, line in enumerate(map(str.strip, lines), 1) if line]
    line, stated = rows[:2][-1]
    if (count := text.count(stated.split(":")[-1].strip(), line, "the count")) != len(rows) - 2:
        raise InputError(f"line {line} promises {count} points, but {len(rows) - 2} follow")
    return rows[2:]


# They claim no suffix, as a `.pts` file may also be a plain table.
FORMATS = [
    TextFormat("IDAV pts", (), recognises_idav, read_idav),
    TextFormat("iBUG pts", (), recognises_ibug, read_ibug),
]
