"""STL: loose triangles, as text or binary. Corners that coincide are one vertex."""

import re

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Polygons

_HEADER = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read(content: bytes) -> Polygons:
    """The vertices come in the order in which the triangles first touch them."""
    count = int.from_bytes(content[_HEADER - 4 : _HEADER], "little")
    # A binary header may start with "solid" too, but text there would be a count of many millions.
    if len(content) >= _HEADER + count * _FACET.itemsize:
        corners = np.frombuffer(content, _FACET, count, _HEADER)["corners"].reshape(-1, 3)
    elif b"endsolid" in content[-1024:].lower():
        found = (re.match(r"\s*vertex\s(.*)", line, re.I) for line in text.decode(content))
        corners = text.points([(k, match[1]) for k, match in enumerate(found, 1) if match], 3)
    else:
        raise InputError("it ends too soon")
    if len(corners) % 3:
        raise InputError("a facet does not have three corners")
    _, firsts, places = np.unique(corners, axis=0, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(firsts))
    points = corners[np.sort(firsts)].astype(float)
    return Polygons(points, np.full(len(corners) // 3, 3), ranks[places.ravel()])
