"""Surface meshes: from any format's polygons to triangles, and series for ParaView."""

import html
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.formulas import spaced
from doobridge.results.moments import Moments
from doobridge.shapes.formats import obj, off, ply, stl, vtk
from doobridge.shapes.formats.record import Record
from doobridge.shapes.formats.slicer import TO_LPS
from doobridge.storage.files import Writers

# meshio refuses most meshes with colours or textures, and trimesh reorders their vertices.
_READERS = {
    ".obj": obj.read,
    ".off": off.read,
    ".ply": ply.read,
    ".stl": stl.read,
    ".vtk": vtk.read_legacy,
    ".vtu": vtk.read_xml,
}
SUFFIXES = tuple(_READERS)
_FRAMES, _HEADER_BYTES = 26, 2048


def read(suffix: str, content: bytes) -> list[Record]:
    """The vertices in the file's order, and the faces cut into triangles."""
    try:
        points, sizes, corners = _READERS[suffix](content)
        if not len(points) or np.any((corners < 0) | (corners >= len(points))):
            raise InputError("it has no vertices, or a face has one that is absent")
    except InputError as error:
        raise InputError(f"not a whole mesh: {error}") from None
    # 3D Slicer notes its coordinate system in each format's comment.
    if re.search(rb"\bSPACE=RAS", content[:_HEADER_BYTES]):
        points = points * TO_LPS["RAS"]
    parts, faces = {"vertices": slice(0, len(points))}, _fans(sizes, corners)
    return [Record(points, parts=parts, faces=faces, is_ordered=suffix != ".stl")]


def _fans(sizes: np.ndarray, corners: np.ndarray) -> np.ndarray | None:
    """`(triangles, 3)`, from the first corner of each polygon to each of its far sides."""
    counts = np.maximum(sizes - 2, 0)
    if not counts.any():
        return None
    firsts = np.repeat(np.cumsum(sizes) - sizes, counts)
    steps = np.arange(len(firsts)) - np.repeat(np.cumsum(counts) - counts, counts)
    return corners[np.column_stack([firsts, firsts + steps + 1, firsts + steps + 2])]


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
