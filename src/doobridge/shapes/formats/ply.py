"""Stanford's PLY: a header that lists elements and their properties, then text or binary rows."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Polygons

_TYPES = {
    name: code
    for code, names in {
        "i1": "char int8",
        "u1": "uchar uint8",
        "i2": "short int16",
        "u2": "ushort uint16",
        "i4": "int int32",
        "u4": "uint uint32",
        "i8": "int64",
        "u8": "uint64",
        "f4": "float float32",
        "f8": "double float64",
    }.items()
    for name in names.split()
}
_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}


class _Property(NamedTuple):
    """`length` is the type of a list's length, and None for a single value."""

    name: str
    kind: np.dtype
    length: np.dtype | None


# For each property, how many values each row has, and all its values.
_Columns = dict[str, tuple[np.ndarray, np.ndarray]]
# For each element, its number of rows and their properties.
_Elements = dict[str, tuple[int, list[_Property]]]


def read(content: bytes) -> Polygons:
    if not (end := re.search(rb"[\r\n]end_header[ \t]*(\r\n|\r|\n)", content)):
        raise InputError("found no end_header")
    is_text, elements = _header(text.decode(content[: end.start()]))
    filled = {name: own for name, own in elements.items() if own[0] and own[1]}
    try:
        found = (_text_elements if is_text else _binary_elements)(content[end.end() :], filled)
    except InputError:
        raise
    except (ValueError, OverflowError):
        raise InputError("it has fewer numbers than its header says, or words among them") from None
    if "tristrips" in found:
        raise InputError("its faces are triangle strips: save it again with MeshLab")
    vertices, faces = found.get("vertex", {}), found.get("face", {})
    axes = [vertices[axis][1] for axis in "xyz" if axis in vertices]
    if not {"x", "y"} <= vertices.keys() or len(set(map(len, axes))) > 1:
        raise InputError("it has no vertices with x, y and z")
    points, none = np.column_stack(axes).astype(float), np.zeros(0, int)
    sizes, corners = faces.get("vertex_indices") or faces.get("vertex_index") or (none, none)
    # An index that is no whole number within the vertices is refused as an absent one.
    is_valid = (np.abs(corners) <= len(points)) & (np.floor(corners) == corners)
    return Polygons(points, sizes, np.where(is_valid, corners, len(points)).astype(int))


def _header(lines: list[str]) -> tuple[bool, _Elements]:
    elements: _Elements = {}
    properties: list[_Property] = []
    order = None

    def kind(name: str) -> np.dtype:
        return np.dtype(order + _TYPES[name] if order else float)

    for number, line in enumerate(lines, 1):
        match line.split():
            case ["format", name, *_] if name in _ORDERS:
                order = _ORDERS[name]
            case ["element", name, count]:
                elements[name] = text.count(count, number, "a count"), (properties := [])
            case ["property", "list", length, item, name] if {length, item} <= _TYPES.keys():
                properties.append(_Property(name, kind(item), kind(length)))
            case ["property", item, name] if item in _TYPES:
                properties.append(_Property(name, kind(item), None))
            case ["format" | "element" | "property", *_]:
                raise InputError(f"line {number}: cannot read {line[:60]!r}")
    if order is None:
        raise InputError("its header has no format")
    return not order, elements


def _binary_elements(data: bytes, elements: _Elements) -> dict[str, _Columns]:
    found, rest = {}, memoryview(data)
    for name, (count, properties) in elements.items():
        size = _row(rest, properties)[1]
        if columns := _even_rows(rest, count, size, properties):
            found[name], rest = columns, rest[count * size :]
            continue
        rows = []
        for _ in range(count):
            row, size = _row(rest, properties)
            rows.append(row)
            rest = rest[size:]
        found[name] = _joined(rows, properties)
    return found


def _text_elements(data: bytes, elements: _Elements) -> dict[str, _Columns]:
    """Each line is read as a binary row of doubles. MeshLab may add values at its end."""
    found, lines = {}, [line for line in data.splitlines() if line.strip()]
    if (stated := sum(count for count, _ in elements.values())) != len(lines):
        raise InputError(f"its header promises {stated} rows, but {len(lines)} follow")
    for name, (count, properties) in elements.items():
        own, lines = lines[:count], lines[count:]
        values = memoryview(np.array(b" ".join(own).split(), float).tobytes())
        sizes = [8 * len(line.split()) for line in own]
        columns = _even_rows(values, count, sizes[0], properties) if len(set(sizes)) == 1 else {}
        spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        found[name] = columns or _joined(
            [_row(values[a:b], properties)[0] for a, b in spans], properties
        )
    return found


def _even_rows(data: memoryview, count: int, size: int, properties: list[_Property]) -> _Columns:
    """All rows at once, if each has `size` bytes and lists as long as the first's. Else nothing."""
    if count * size > len(data):
        return {}
    columns, offset = {}, 0
    for own, first in zip(properties, _row(data[:size], properties)[0], strict=True):
        if own.length is not None:
            if np.any(np.ndarray(count, own.length, data, offset, (size,)) != len(first)):
                return {}
            offset += own.length.itemsize
        values = np.ndarray((count, len(first)), own.kind, data, offset, (size, own.kind.itemsize))
        columns[own.name] = np.full(count, len(first)), values.ravel()
        offset += first.nbytes
    return columns


def _joined(rows: list[list[np.ndarray]], properties: list[_Property]) -> _Columns:
    return {
        own.name: (np.array([len(values) for values in column]), np.concatenate(column))
        for own, column in zip(properties, zip(*rows, strict=True), strict=True)
    }


def _row(data: memoryview, properties: list[_Property]) -> tuple[list[np.ndarray], int]:
    """The values of each property in the first row, and its bytes."""
    row, offset = [], 0
    for own in properties:
        size = 1
        if own.length is not None:
            size = max(int(np.frombuffer(data, own.length, 1, offset)[0]), 0)
            offset += own.length.itemsize
        row.append(np.frombuffer(data, own.kind, size, offset))
        offset += size * own.kind.itemsize
    return row, offset
