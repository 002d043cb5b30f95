"""VTK's legacy `.vtk` and its XML `.vtu`, through meshio."""

import re
import struct
import tempfile
from pathlib import Path

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats.record import Polygons
from doobridge.shapes.formats.slicer import TO_LPS

_VTK_POLYGON = 7


def read_legacy(content: bytes) -> Polygons:
    # Only the geometry is wanted, and meshio refuses normals and fields of text.
    content = re.split(rb"\n(?:POINT|CELL)_DATA\s", content, maxsplit=1)[0] + b"\n"
    content = re.sub(rb"(?s)(DATASET \w+\s+)FIELD .*?\n(?=POINTS )", rb"\1", content, count=1)
    is_polydata = re.search(rb"DATASET\s+POLYDATA", content[:1024])
    return _read("vtk", _as_unstructured(content) if is_polydata else content)


def read_xml(content: bytes) -> Polygons:
    # 3D Slicer notes its coordinate system in a field of text, which meshio reads only as bytes.
    return _read("vtu", content.replace(b'type="String"', b'type="UInt8"'))


def _read(name: str, content: bytes) -> Polygons:
    import meshio

    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, f"mesh.{name}")).write_bytes(content)
        # Not `meshio.read`, which exits the program. Its readers raise whatever comes first.
        try:
            mesh = getattr(meshio, name).read(path)
            polygons = [b for b in mesh.cells if b.type in ("triangle", "quad", "polygon")]
            blocks = [np.zeros((0, 3), int), *(np.asarray(b.data, int) for b in polygons)]
            sizes = np.concatenate([np.full(len(block), block.shape[1]) for block in blocks])
            points = np.array(mesh.points, float).reshape(len(mesh.points), -1)
        except Exception as error:
            raise InputError(f"{type(error).__name__}: {error}") from None
    if not mesh.cells and re.search(rb'NumberOfCells="[1-9]|\nCELLS [1-9]', content):
        raise InputError("its cells are no polygons: save it as .ply")
    if np.asarray(mesh.field_data.get("SPACE", 0)).tobytes().startswith(b"RAS"):
        points *= TO_LPS["RAS"]
    return Polygons(points, sizes, np.concatenate([block.ravel() for block in blocks]))


def _as_unstructured(content: bytes) -> bytes:
    """meshio has no reader for legacy POLYDATA, which differs from a grid in its keywords alone."""
    polygons = re.search(rb"POLYGONS\s+(\d{1,8})", content)
    if not polygons or re.search(rb"\n(VERTICES|LINES|TRIANGLE_STRIPS)\s+\d", content):
        raise InputError("only POLYDATA that is made of POLYGONS can be read: save it as .ply")
    count = int(polygons[1]) - (b"\nOFFSETS" in content)
    is_binary = re.search(rb"\nBINARY\s", content[:1024])
    types = struct.pack(">i", _VTK_POLYGON) if is_binary else b"%d\n" % _VTK_POLYGON
    content = content.replace(b"POLYDATA", b"UNSTRUCTURED_GRID").replace(b"POLYGONS", b"CELLS")
    return content + b"\nCELL_TYPES %d\n" % count + types * count + b"\n"
