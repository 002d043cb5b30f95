"""Pick the reader for a file."""

import gc
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from doobridge.errors import InputError
from doobridge.shapes import formats
from doobridge.shapes.collection import Shapes
from doobridge.shapes.formats import arrays, meshes, tables, text
from doobridge.shapes.formats.record import Record, TextFormat
from doobridge.storage.files import AnyPath, read_bytes
from doobridge.validation import arguments, limits

_FORMATS: list[TextFormat] = [
    found
    for module in pkgutil.iter_modules(formats.__path__)
    for found in getattr(import_module(f"{formats.__name__}.{module.name}"), "FORMATS", ())
]
_HEAD = 200


def read_shapes(path: AnyPath, metadata: AnyPath | None = None) -> Shapes:
    """The `(points, d)` shapes of a file, or of a folder of files, by name.

    Coordinates are as stored, times the file's scale, and a missing point is NaN. `metadata` is a
    table with a row for each specimen, whose columns become labels.
    """
    path = Path(path)
    name, records = _read_folder(path) if path.is_dir() else _read_file(path)
    shapes = Shapes.of(records, str(path), name)
    return shapes if metadata is None else shapes.with_metadata(metadata)


def read_fields(path: AnyPath) -> Shapes:
    """The `(rows, columns, d)` states of a NumPy file, or the one in a table of numbers."""
    name, records = _read_file(Path(path), planar=True)
    return Shapes.of(records, str(path), name)


def _read_file(path: Path, planar: bool = False) -> tuple[str, list[Record]]:
    content = read_bytes(path)
    try:
        with _without_collection():
            name, records = _parse(content, path, planar)
        if not any(record.points.size for record in records):
            raise InputError("found no points")
        most = max(record.points[..., 0].size for record in records if record.points.size)
        arguments.whole("the number of points in a shape", most, most=limits.POINTS)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return name, records


@contextmanager
def _without_collection() -> Iterator[None]:
    """A table's many small lists hold no cycles, and looking for some doubles the time to read."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _parse(content: bytes, path: Path, planar: bool) -> tuple[str, list[Record]]:
    suffix = path.suffix.lower()
    if not content.strip():
        raise InputError("the file is empty")
    if content.startswith(b"PK\3\4") or suffix == ".npz":
        return "NumPy", arrays.read_npz(content, planar)
    if content.startswith(b"\x93NUMPY") or suffix == ".npy":
        return "NumPy", arrays.read_npy(content, planar)
    if suffix in meshes.SUFFIXES:
        if planar:
            raise InputError("a mesh is no regular grid: bridge it on the domain of points")
        return "mesh", meshes.read(path, content)
    lines = text.decode(content)
    if planar:
        return "table", tables.read_matrix(lines)
    head = "\n".join(line[:_HEAD] for line in lines[:_HEAD])
    by_content = [(name, read) for name, _, recognises, read in _FORMATS if recognises(head)]
    by_suffix = [(name, read) for name, suffixes, _, read in _FORMATS if suffix in suffixes]
    name, read = [*by_content, *by_suffix, ("table", tables.read)][0]
    return name, read(lines)


def _read_folder(folder: Path) -> tuple[str, list[Record]]:
    """A file for each specimen, as 3D Slicer saves them."""
    files = sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    known = {suffix for _, suffixes, _, _ in _FORMATS for suffix in suffixes} | set(meshes.SUFFIXES)
    own = [path for path in files if path.suffix.lower() in known]
    files = own or [path for path in files if path.suffix.lower() in (".csv", ".txt", ".npy")]
    if not files:
        raise InputError(f"{folder} is a folder with no shape files")
    records = []
    for path in files:
        name, found = _read_file(path)
        stem = (path.stem.removesuffix(".mrk"), path.name) if len(found) == 1 else ()
        records += [replace(record, names=(*stem, *record.names)) for record in found]
    return f"folder of {name}", records
