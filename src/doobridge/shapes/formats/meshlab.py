"""MeshLab's picked points, `.pp`: XML with a `<point>` for each."""

from xml.etree import ElementTree

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Record, TextFormat


def recognises(head: str) -> bool:
    return head.lstrip().startswith("<") and "<PickedPoints" in head


def read(lines: list[str]) -> list[Record]:
    try:
        picked = list(ElementTree.fromstring("\n".join(lines).lstrip()).iter("point"))
    except ElementTree.ParseError as error:
        raise InputError(f"not whole XML ({error})") from None
    points = np.full((len(picked), 3), np.nan)
    for index, point in enumerate(picked):
        if point.get("active", "1") != "0":
            cells = [point.get(axis, "").strip() for axis in "xyz"]
            try:
                points[index] = [text.number(cell or "none", 0) for cell in cells]
            except InputError:
                raise InputError(f"point {index + 1} needs numbers for x, y and z") from None
    return [Record(points, point_names=tuple(point.get("name", "") for point in picked))]


FORMATS = [TextFormat("MeshLab points", (".pp",), recognises, read)]
