"""3D Slicer's markups, as `.fcsv`, `.mrk.json` or a table. Points come in LPS and in mm."""

import json
import re
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import headings, text
from doobridge.shapes.formats.body import Body
from doobridge.shapes.formats.cells import Row, split_cells
from doobridge.shapes.formats.record import Record, TextFormat

TO_LPS = {"LPS": [1, 1, 1], "1": [1, 1, 1], "RAS": [-1, -1, 1], "0": [-1, -1, 1]}
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
# Slicer 5 adds a column beyond those in the header: 2 for a point that has been placed.
_STATUS, _NOT_PLACED = 14, ("0", "1", "3")
_LABEL = 11
_STATUSES = "undefined", "preview", "defined", "missing"
_IN_A_MILLIMETRE = {"nm": 1e6, "um": 1e3, "µm": 1e3, "mm": 1, "cm": 0.1, "m": 1e-3}
# The points of these are a tool's handles. They are read only where a file has nothing else.
_TOOLS = ("Line", "Angle", "Plane", "ROI")
_PARTS = {"Curve": "curve 1", "ClosedCurve": "outline 1"}


def recognises_fcsv(head: str) -> bool:
    return re.match(r'\s*"?#\s*(Markups fiducial|Fiducial List) file', head, re.I) is not None


def read_fcsv(lines: list[str]) -> list[Record]:
    settings = {
        match[1].lower(): (number, match[2].strip('",; \t'))
        for number, line in enumerate(lines, 1)
        if (match := re.fullmatch(r'\s*"?#\s*(\w+)\s*=(.*)', line))
    }
    line, columns = settings.get("columns", (1, _COLUMNS))
    names = [name.strip('" ').lower() for name in re.split("[,;\t]", columns)]
    if not {"x", "y", "z"} <= set(names):
        raise InputError(f"line {line}: the columns must include x, y and z")
    rows: list[Row] = []
    top = next((k for k, line in enumerate(lines) if recognises_fcsv(line)), 0)
    bare = ["" if k < top or re.match(r'\s*"?#', line) else line for k, line in enumerate(lines)]
    for row in split_cells(bare):
        # A label or node from a Windows file keeps its carriage return, which breaks the row.
        if rows and not row.cells[0] and len(row.cells) <= _LABEL < len(rows[-1].cells):
            rows[-1].cells += row.cells[1:]
        elif row.width > 1:  # and so no title
            rows.append(row)
    if not rows:
        return []
    body, places = Body(names, rows), [names.index(axis) for axis in "xyz"]
    body.refuse_short_rows(places)
    points = np.column_stack([text.numbers(body.columns[k], body.lines) for k in places])
    if len(body.columns) > _STATUS:
        points[np.isin(body.columns[_STATUS], _NOT_PLACED)] = np.nan
    # Files from before Slicer had this line are in RAS.
    line, system = settings.get("coordinatesystem", (1, "RAS"))
    labels = body.columns[names.index("label")] if "label" in names else ()
    return [Record(points * _signs(system, f"line {line}"), point_names=labels)]


def table_columns(header: list[str]) -> list[int]:
    """A table of control points names the anatomical directions."""
    words = list(map(headings.word, header))
    system = next((letters for letters in ("lps", "ras") if set(letters) <= set(words)), "")
    return [words.index(letter) for letter in system]


def table_points(body: Body, columns: list[int]) -> np.ndarray:
    body.refuse_short_rows(columns)
    words = list(map(headings.word, body.header))
    points = body.numbers(columns) * TO_LPS["".join(words[k] for k in columns).upper()]
    if "defined" in words:
        flags = [cell.lower() for cell in body.columns[words.index("defined")]]
        points[np.isin(flags, ("0", "0.0", "false"))] = np.nan
    return points


def recognises_json(head: str) -> bool:
    return head.lstrip().startswith("{")


def read_json(lines: list[str]) -> list[Record]:
    try:
        markups = json.loads("\n".join(lines))["markups"]
        filled = [(k, own) for k, own in enumerate(markups, 1) if own.get("controlPoints")]
        shapes = [(k, own) for k, own in filled if own.get("type") not in _TOOLS] or filled
        return [_markup(markup, f"markup {k}") for k, markup in shapes]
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
        status = control.get("positionStatus", "defined").strip().lower()
        if status not in _STATUSES:
            raise InputError(f"{where}, point {index + 1}: unknown positionStatus {status[:40]!r}")
        if status == "defined" and "position" in control:
            position = np.array(control["position"], float)
            if position.shape != (3,) or np.isinf(position).any():
                raise InputError(f"{where}, point {index + 1}: a position is three numbers")
            points[index] = position
    points *= _signs(markup.get("coordinateSystem", "LPS"), where)
    # Units are a UCUM code, alone or first in a DICOM triple.
    units = markup.get("coordinateUnits") or "mm"
    if (code := units if isinstance(units, str) else units[0]) not in _IN_A_MILLIMETRE:
        raise InputError(
            f"{where}: the units must be one of {', '.join(_IN_A_MILLIMETRE)}, not {code!r}"
        )
    part = _PARTS.get(markup.get("type", ""), "landmarks")
    labels = [str(control.get("label") or "") for control in controls]
    return Record(
        points / _IN_A_MILLIMETRE[code],
        (str(markup.get("name") or ""),),
        parts={part: slice(0, len(points))},
        point_names=tuple(labels) if part == "landmarks" else (),
    )


def _signs(system: str, where: str) -> list[int]:
    if system.upper() not in TO_LPS:
        raise InputError(f"{where}: the coordinate system must be LPS or RAS, not {system[:40]!r}")
    return TO_LPS[system.upper()]


FORMATS = [
    TextFormat("3D Slicer fcsv", (".fcsv",), recognises_fcsv, read_fcsv),
    TextFormat("3D Slicer JSON", (".json",), recognises_json, read_json),
]
