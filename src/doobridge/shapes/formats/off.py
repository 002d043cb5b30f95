"""Geomview's OFF: the counts, then a line for each vertex and each face, with any colours last."""

import re

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Polygons


def read(content: bytes) -> Polygons:
    bare = (line.partition("#")[0].strip() for line in text.decode(content))
    rows = [(number, line) for number, line in enumerate(bare, 1) if line]
    # The keyword is optional, and the counts may follow it on its line.
    if rows and (match := re.fullmatch(r"(?:ST)?C?N?C?OFF\s*(.*)", rows[0][1], re.IGNORECASE)):
        rows[:1] = [(rows[0][0], match[1])] if match[1] else []
    line, first = rows[0] if rows else (1, "")
    n, m = (text.count(cell, line, "a count") for cell in [*first.split(), "", ""][:2])
    if len(rows) != 1 + n + m:
        raise InputError(
            f"line {line} promises {n + m} vertices and faces, but {len(rows) - 1} follow"
        )
    points = text.points([(k, " ".join(row.split()[:3])) for k, row in rows[1 : 1 + n]], 3)
    sizes, corners = [], []
    for line, row in rows[1 + n :]:
        size, *cells = row.split()
        sizes.append(text.count(size, line, "the number of corners"))
        if len(cells) < sizes[-1]:
            raise InputError(f"line {line} has too few values: {len(cells)}")
        corners += cells[: sizes[-1]]
    return Polygons(points, np.array(sizes, int), text.whole_numbers(corners, "a face's corners"))
