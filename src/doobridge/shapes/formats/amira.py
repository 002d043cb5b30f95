"""Amira's and Avizo's landmark sets as text: declarations, then a section `@n` for each set."""

import re

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Record, TextFormat

_SET = re.compile(r"Markers\s*\{\s*float\s*\[3\]\s*Coordinates\d*\s*\}\s*=?\s*(@\d+)")


def recognises(head: str) -> bool:
    return re.match(r"\s*#\s*(AmiraMesh|Avizo|HyperMesh)\s.*ASCII", head) is not None


def read(lines: list[str]) -> list[Record]:
    declarations: list[tuple[int, str]] = []
    sections: dict[str, list[tuple[int, str]]] = {}
    rows = declarations
    for number, line in enumerate(map(str.strip, lines), 1):
        if re.fullmatch(r"@\d+", line := line.partition("#")[0].strip()):
            rows = sections[line] = []
        elif line:
            rows.append((number, line))
    header = "\n".join(line for _, line in declarations)
    stated, sets = re.search(r"(?:define\s+|n)Markers\s+(\d+)", header), _SET.findall(header)
    if not stated or not sets:
        raise InputError("this Amira file holds no landmark set. Save a surface as .ply")
    for name in sets:
        if str(found := len(sections.get(name, []))) != stated[1]:
            raise InputError(f"it promises {stated[1]} markers, but its section {name} has {found}")
    units = re.search(r'Units\s*\{\s*Coordinates\s+"([^"]+)"', header)
    frame = f"in {units[1]}" if units else ""
    return [
        Record(text.without_markers(text.points(sections[name], 3)), frame=frame) for name in sets
    ]


FORMATS = [TextFormat("Amira landmarks", (".landmarkascii",), recognises, read)]
