"""3D Slicer's markups, `.fcsv` and `.mrk.json`. Points come back in LPS."""

import csv
import json
import re
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Record, TextFormat

TO_LPS = {"LPS": [1, 1, 1], "1": [1, 1, 1], "RAS": [-1, -1, 1], "0": [-1, -1, 1]}
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
# Slicer 5 adds a column beyond those in the header: 2 for a point that has been placed.
_STATUS, _NOT_PLACED = 14, ("0", "1", "3")
_PARTS = {"Curve": "curve 1", "ClosedCurve": "outline 1"}


def recognises_fcsv(head: str) -> bool:
    return re.match(r'\s*"?#\s*(Markups fiducial|Fiducial List) file', head, re.I) is not None


def read_fcsv(lines: list[str]) -> list[Record]:
    numbered = [(k, line) for k, line in enumerate(map(str.strip, lines), 1) if line.strip(", ")]
    settings = {
        match[1].lower(): (number, match[2].strip('", '))
        for number, line in numbered
        if (match := re.fullmatch(r'"?#\s*(\w+)\s*=(.*)', line))
    }
    line, columns = settings.get("columns", (1, _COLUMNS))
    headings = [heading.strip().lower() for heading in columns.split(",")]
    if not {"x", "y", "z"} <= set(headings):
        raise InputError(f"line {line}: the columns must include x, y and z")
    places, points = [headings.index(axis) for axis in "xyz"], []
    for line, row in numbered:
        if not row.lstrip('"').startswith("#"):
            cells = [cell.strip() for cell in next(csv.reader([row[: csv.field_size_limit()]]))]
            if len(cells) <= max(places):
                raise InputError(f"line {line} has too few values: {len(cells)}")
            point = [text.number(cells[k], line) for k in places]
            is_placed = len(cells) != _STATUS + 2 or cells[_STATUS] not in _NOT_PLACED
            points.append(point if is_placed else [np.nan] * 3)
    # Files from before Slicer had this line are in RAS.
    line, system = settings.get("coordinatesystem", (1, "RAS"))
    shape = np.reshape(points, (-1, 3)) * _signs(system, f"line {line}")
    return [Record(shape)] if points else []


def recognises_json(head: str) -> bool:
    return head.lstrip().startswith("{")


def read_json(lines: list[str]) -> list[Record]:
    try:
        markups = json.loads("\n".join(lines))["markups"]
        return [_markup(markup, f"markup {k}") for k, markup in enumerate(markups, 1)]
    except json.JSONDecodeError as error:
        raise InputError(f"line {error.lineno}: not valid JSON ({error.msg})") from None
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError, RecursionError):
        raise InputError("not 3D Slicer's list of markups with control points") from None


def _markup(markup: dict[str, Any], where: str) -> Record:
    controls = markup.get("controlPoints", [])
    points = np.full((len(controls), 3), np.nan)
    for index, control in enumerate(controls):
        if control.get("positionStatus", "defined") == "defined" and "position" in control:
            position = np.array(control["position"], float)
            if position.shape != (3,) or np.isinf(position).any():
                raise InputError(f"{where}, point {index + 1}: a position is three numbers")
            points[index] = position
    points *= _signs(markup.get("coordinateSystem", "LPS"), where)
    parts = {_PARTS.get(markup.get("type", ""), "landmarks"): slice(0, len(points))}
    return Record(points, (str(markup.get("name") or ""),), parts=parts)


def _signs(system: str, where: str) -> list[int]:
    if system.upper() not in TO_LPS:
        raise InputError(f"{where}: the coordinate system must be LPS or RAS, not {system[:40]!r}")
    return TO_LPS[system.upper()]


FORMATS = [
    TextFormat("3D Slicer fcsv", (".fcsv",), recognises_fcsv, read_fcsv),
    TextFormat("3D Slicer JSON", (".json",), recognises_json, read_json),
]
