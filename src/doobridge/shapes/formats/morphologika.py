"""Morphologika: `[sections]` with the counts, names, labels and points."""

import re

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Record, TextFormat

_MARKER = 9999
_WORDS = "names", "labelvalues", "groups"

_Sections = dict[str, list[tuple[int, str]]]


def recognises(head: str) -> bool:
    pattern = r"^\s*\[(individuals|landmarks|dimensions)\]"
    return re.search(pattern, head, re.IGNORECASE | re.MULTILINE) is not None


def read(lines: list[str]) -> list[Record]:
    sections: _Sections = {}
    rows: list[tuple[int, str]] = []
    section = ""
    for number, line in enumerate(map(str.strip, lines), 1):
        if match := re.fullmatch(r"\[(\w+)\]\s*(.*)", line):
            rows = sections.setdefault(section := match[1].lower(), [])
            line = match[2]
        # A name or a label may start with #, as catalogue numbers do.
        if line and line[0] not in ("'\"" if section in _WORDS else "'\"#"):
            rows.append((number, line))
    for name in ("individuals", "landmarks", "dimensions", "rawpoints"):
        if not sections.get(name):
            raise InputError(f"the section [{name}] is missing or empty")
    n, m, d = (
        text.count(sections[name][0][1], sections[name][0][0], f"[{name}]")
        for name in ("individuals", "landmarks", "dimensions")
    )
    if d not in (2, 3):
        raise InputError(f"line {sections['dimensions'][0][0]}: [dimensions] must be 2 or 3")
    points = text.points(_counted(sections, "rawpoints", n * m), d).reshape(n, m, d)
    points[(np.abs(points) == _MARKER).all(axis=2)] = np.nan
    names = [name for _, name in _counted(sections, "names", n)] or [""] * n
    return [
        Record(shape, (name,), labels)
        for shape, name, labels in zip(points, names, _labels(sections, n), strict=True)
    ]


def _counted(sections: _Sections, name: str, count: int) -> list[tuple[int, str]]:
    rows = sections.get(name, [])
    if len(rows) > count:
        rows = [row for row in rows if not row[1].startswith("#")]
    if rows and len(rows) != count:
        raise InputError(f"line {rows[0][0]}: [{name}] needs {count} lines, but has {len(rows)}")
    return rows


def _labels(sections: _Sections, n: int) -> list[dict[str, str]]:
    labels: list[dict[str, str]] = [{} for _ in range(n)]
    headings = [word for _, row in sections.get("labels", []) for word in row.split()]
    for own, (_, row) in zip(labels, _counted(sections, "labelvalues", n), strict=False):
        values = row.split("\t") if "\t" in row else row.split(maxsplit=len(headings) - 1)
        own.update(zip(headings, values, strict=False))
    first = 0
    for line, row in sections.get("groups", []):
        for group, size in re.findall(r"(\S+)\s+(\S+)", row):
            for own in labels[first : (first := first + text.count(size, line, "a group's size"))]:
                own["group"] = group
    return labels


FORMATS = [TextFormat("Morphologika", (), recognises, read)]
