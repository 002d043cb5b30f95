"""Surface meshes, through meshio."""

import html
import io
import re
import struct
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.formulas import spaced
from doobridge.results.moments import Moments
from doobridge.shapes.formats.record import Record
from doobridge.storage.files import Writers

SUFFIXES = (".obj", ".off", ".ply", ".stl", ".vtk", ".vtu")
_VTK_POLYGON, _FRAMES, _MOST_ENDS = 7, 26, 100


class _Ending(io.FileIO):
    """meshio would wait for ever for the rest of a header that is cut short."""

    ends = 0

    def readinto(self, buffer: Any) -> int:
        count = super().readinto(buffer) or 0
        self.ends += not count
        if self.ends > _MOST_ENDS:
            raise EOFError("it ends too soon")
        return count


def read(path: Path, content: bytes) -> list[Record]:
    """The vertices, and the faces cut into triangles."""
    import meshio

    name = path.suffix.lower()[1:]
    with tempfile.TemporaryDirectory() as scratch, io.BufferedReader(_Ending(path)) as stream:
        source: Any = (
            stream if name == "ply" else io.TextIOWrapper(stream) if name == "off" else path
        )
        if name == "vtk" and re.search(rb"DATASET\s+POLYDATA", content[:1024]):
            source = Path(scratch, "mesh.vtk")
            source.write_bytes(_as_unstructured(content))
        # Not `meshio.read`, which exits the program. Its readers raise whatever comes first.
        try:
            mesh = getattr(meshio, name).read(source)
            points = np.array(mesh.points, float)
            polygons = [b for b in mesh.cells if b.type in ("triangle", "quad", "polygon")]
            blocks = [np.asarray(block.data, int) for block in polygons]
        except Exception as error:
            raise InputError(f"not a whole mesh ({type(error).__name__}: {error})") from None
    stated = re.findall(rb"element (?:vertex|face) (\d+)", content[:4096]) if name == "ply" else []
    if sum(map(int, stated)) > len(points) + sum(len(block.data) for block in mesh.cells):
        raise InputError("not a whole mesh: it has fewer vertices or faces than its header says")
    fans = [block[:, [0, k, k + 1]] for block in blocks for k in range(1, block.shape[1] - 1)]
    faces = np.concatenate(fans) if fans else None
    if points.ndim != 2 or (faces is not None and np.any((faces < 0) | (faces >= len(points)))):
        raise InputError("not a whole mesh: it has no vertices, or a face has one that is absent")
    return [Record(points, parts={"vertices": slice(0, len(points))}, faces=faces)]


def _as_unstructured(content: bytes) -> bytes:
    """meshio has no reader for legacy POLYDATA, which differs from a grid in its keywords alone."""
    content = re.split(rb"\n(?:POINT|CELL)_DATA\s", content)[0]
    polygons = re.search(rb"POLYGONS\s+(\d{1,8})", content)
    if not polygons or re.search(rb"\n(VERTICES|LINES|TRIANGLE_STRIPS)\s+\d", content):
        raise InputError("only POLYDATA that is made of POLYGONS can be read: save it as .ply")
    count = int(polygons[1]) - (b"\nOFFSETS" in content)
    is_binary = re.search(rb"\nBINARY\s", content[:1024])
    types = struct.pack(">i", _VTK_POLYGON) if is_binary else b"%d\n" % _VTK_POLYGON
    content = content.replace(b"POLYDATA", b"UNSTRUCTURED_GRID").replace(b"POLYGONS", b"CELLS")
    return content + b"\nCELL_TYPES %d\n" % count + types * count + b"\n"


def grid_faces(rows: int, columns: int, wraps: bool = True) -> np.ndarray:
    """The triangles of a surface on a grid. If it `wraps`, it is a sphere's, with caps."""
    index = np.arange(rows * columns).reshape(rows, columns)
    ring = np.hstack([index, index[:, :1]]) if wraps else index
    a, b, c, d = ring[:-1, :-1], ring[1:, :-1], ring[1:, 1:], ring[:-1, 1:]
    faces = [np.stack(corners, axis=-1).reshape(-1, 3) for corners in ((a, b, c), (a, c, d))]
    for cap in (index[0], index[-1, ::-1]) if wraps else ():
        faces.append(np.stack([np.full(columns - 2, cap[0]), cap[1:-1], cap[2:]], axis=1))
    return np.concatenate(faces)


def series(name: str, moments: Moments, path: np.ndarray, faces: Any) -> Writers:
    """A ParaView collection `name`, whose two parts are the mean and one path."""
    if path.shape[-1] != 3:
        raise InputError(f"meshes are for shapes in 3-D, not in {path.shape[-1]}-D")
    files: Writers = {}
    rows, times = [], moments.times
    for step in spaced(len(times), _FRAMES):
        mean, own, variance = (
            x[step].reshape(-1, 3) for x in (moments.mean, path, moments.variance)
        )
        spread = np.sqrt(variance.sum(axis=1))
        for part, (label, points) in enumerate({"mean": mean, "path": own}.items()):
            file = f"{Path(name).stem}/{label}_{step:04}.vtu"
            files[file] = partial(_write, points, faces, spread)
            where = f'part="{part}" name="{label}" file="{html.escape(file)}"'
            rows.append(f'<DataSet timestep="{times[step]:.12g}" {where}/>')
    head, foot = '<VTKFile type="Collection" version="0.1"><Collection>', "</Collection></VTKFile>"
    text = "\n".join(['<?xml version="1.0"?>', head, *rows, foot, ""])
    return files | {name: lambda path: path.write_text(text, encoding="utf-8")}


def _write(points: np.ndarray, faces: Any, spread: np.ndarray, path: Path) -> None:
    import meshio

    dots = np.arange(len(points))[:, None]
    cells = [("vertex", dots) if faces is None else ("triangle", np.asarray(faces))]
    meshio.vtu.write(path, meshio.Mesh(points, cells, point_data={"spread": spread}))
