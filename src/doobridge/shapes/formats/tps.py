"""Rohlf's TPS: `KEYWORD=value` lines, some of which are followed by points."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import final

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Record, TextFormat

_KEYWORD = re.compile(r"([A-Za-z]\w*)\s*=\s*(.*)")
# With an exponent, as we and the programs that align data write it, -1 is a real coordinate.
_MARKER = re.compile(r"([−-]1([.,]0*)?([\s,;]+|$)){2,3}")
# No specimen is digitised on fewer pixels than this.
_LEAST_IMAGE = 50


@final
@dataclass
class _Entry:
    """A keyword, and the numbered lines that follow it."""

    line: int
    key: str
    value: str
    rows: list[tuple[int, str]] = field(default_factory=list)


def recognises(head: str) -> bool:
    return re.search(r"^\s*LM3?\s*=", head, re.IGNORECASE | re.MULTILINE) is not None


def read(lines: list[str]) -> list[Record]:
    specimens: list[list[_Entry]] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if "=" in line and (match := _KEYWORD.fullmatch(line)):
            entry = _Entry(number, match[1].upper(), match[2])
            if entry.key in ("LM", "LM3"):
                specimens.append([])
            if specimens:
                specimens[-1].append(entry)
        elif specimens and line and not line.startswith("#"):
            specimens[-1][-1].rows.append((number, line))
        elif line and all(map(text.is_number, line.split())):
            raise InputError(f"line {number}: a point comes before the first LM=")
    if not specimens:
        raise InputError("found no LM= line, with which a TPS specimen starts")

    rows = [[row for entry in entries for row in _rows_of(entry)] for entries in specimens]
    shapes = [
        text.points(own, 3 if entries[0].key == "LM3" else None)
        for entries, own in zip(specimens, rows, strict=True)
    ]
    _blank_markers(shapes, rows)
    return [_record(entries, shape) for entries, shape in zip(specimens, shapes, strict=True)]


def _rows_of(entry: _Entry) -> list[tuple[int, str]]:
    """The entry's points, which must be as many as it says."""
    if entry.key in ("CHAIN", "RADII"):
        raise InputError(f"line {entry.line}: save the outline as coordinates, not as {entry.key}=")
    if entry.key not in ("LM", "LM3", "POINTS"):
        if stray := [number for number, row in entry.rows if text.is_number(row.split()[0])]:
            raise InputError(f"line {stray[0]}: a point must follow LM= or POINTS=")
        return []
    stated = text.count(next(iter(entry.value.split()), ""), entry.line, f"{entry.key}=")
    if stated != len(entry.rows):
        raise InputError(
            f"line {entry.line}: {entry.key}={stated}, but {len(entry.rows)} lines follow"
        )
    return entry.rows


def _blank_markers(shapes: list[np.ndarray], rows: list[list[tuple[int, str]]]) -> None:
    """tpsDig writes a missing point as `-1 -1`, but aligned data can really lie there."""
    others = np.concatenate([shape[(shape != -1).any(axis=1)].ravel() for shape in shapes])
    others = others[np.isfinite(others)]
    low, high = others.min(initial=0), others.max(initial=0)
    # A few points off the image do not make its pixels aligned data.
    is_image = high >= _LEAST_IMAGE and not np.any(others % 1)
    is_around = low <= min(-0.7, -high / 4) and 4 * np.sum(others < 0) >= len(others)
    for shape, own in zip(shapes, rows, strict=True) if is_image or not is_around else ():
        for index in np.flatnonzero((shape == -1).all(axis=1)):
            is_centred = np.abs(shape.mean(axis=0)).max() < 1e-3
            if not is_centred and _MARKER.fullmatch(own[index][1]):
                shape[index] = np.nan


def _record(entries: list[_Entry], points: np.ndarray) -> Record:
    first, *rest = entries
    labels: dict[str, str] = {}
    scale = None
    for entry in rest:
        if entry.key == "SCALE" and entry.value:
            if not (scale := text.number(entry.value, entry.line)) > 0:
                raise InputError(f"line {entry.line}: SCALE= must be positive, not {entry.value}")
        elif entry.key == "VARIABLES":
            pairs = re.findall(r"([^=,;\s][^=,;]*)=([^,;]*)", entry.value)
            labels |= {key.strip(): value.strip() for key, value in pairs}
        elif entry.key not in ("SCALE", "CURVES", "OUTLINES", "POINTS"):
            labels[entry.key] = entry.value
    inline = "".join(first.value.split(maxsplit=1)[1:])
    names = labels.get("ID") or inline, PureWindowsPath(labels.get("IMAGE", "")).name
    return Record(points * (scale or 1), names, labels, _parts(entries), scale)


def _parts(entries: list[_Entry]) -> dict[str, slice]:
    end = len(entries[0].rows)
    parts, kind, found = {"landmarks": slice(0, end)} if end else {}, "curve", 0
    for index, entry in enumerate(entries):
        if entry.key in ("CURVES", "OUTLINES"):
            kind, found = entry.key[:-1].lower(), 0
            following = [other.key == "POINTS" for other in entries[index + 1 :]]
            actual = [*following, False].index(False)
            if text.count(entry.value, entry.line, f"{entry.key}=") != actual:
                raise InputError(
                    f"line {entry.line}: {entry.key}={entry.value}, but {actual} POINTS= follow"
                )
        elif entry.key == "POINTS" and entry.rows:
            found += 1
            parts[f"{kind} {found}"] = slice(end, end := end + len(entry.rows))
    return parts


def write(shapes: Mapping[str, np.ndarray]) -> Iterator[str]:
    """All points as landmarks, the one form that both geomorph and Momocs read whole."""
    for name, shape in shapes.items():
        if shape.shape[1] not in (2, 3):
            raise InputError(f"TPS holds points in 2-D or 3-D, not in {shape.shape[1]}-D: use .csv")
        template = " ".join(["%r"] * shape.shape[1]) + "\n"
        rows = template * len(shape) % tuple(shape.ravel().tolist())
        if (shape == -1).any():
            rows = re.sub(r"-1\.0\b", "-1e0", rows)
        keyword = "LM3" if shape.shape[1] == 3 else "LM"
        yield f"{keyword}={len(shape)}\n{rows.replace('nan', 'NA')}ID={name}\n"


FORMATS = [TextFormat("TPS", (".tps",), recognises, read)]
