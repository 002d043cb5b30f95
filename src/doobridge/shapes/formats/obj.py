"""Wavefront OBJ: `v` and `f` lines. Colours, textures, normals and materials are passed over."""

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Polygons


def read(content: bytes) -> Polygons:
    coordinates: list[str] = []
    corners: list[str] = []
    lines: list[int] = []
    sizes, defined, begun = [], [], ""
    for number, line in enumerate(text.decode(content), 1):
        line, begun = begun + line.partition("#")[0], ""
        if line.endswith("\\") and line[:2].rstrip() in ("v", "f"):
            begun = line[:-1] + " "
            continue
        keyword, *cells = line.split() or [""]
        if keyword == "v" and len(cells) < 3:
            raise InputError(f"line {number} has too few values: {len(cells)}")
        if keyword == "v":
            coordinates += cells[:3]
            lines.append(number)
        elif keyword == "f":
            corners += [cell.partition("/")[0] for cell in cells] if "/" in line else cells
            sizes.append(len(cells))
            defined.append(len(lines))
    # A negative index counts back from the last vertex before its face.
    indices, counts = text.whole_numbers(corners, "a face's corners"), np.array(sizes, int)
    indices += np.where(indices < 0, np.repeat(np.array(defined, int), counts), -1)
    return Polygons(text.numbers(coordinates, np.repeat(lines, 3)).reshape(-1, 3), counts, indices)
