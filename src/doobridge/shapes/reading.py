"""Pick the reader for a file."""

import gc
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from doobridge.errors import InputError
from doobridge.shapes import formats, point_names
from doobridge.shapes.collection import UNORDERED, Shapes
from doobridge.shapes.formats import arrays, foreign, meshes, tables, text, workbooks
from doobridge.shapes.formats.cells import split_cells
from doobridge.shapes.formats.layouts import Layout
from doobridge.shapes.formats.record import Record, TextFormat
from doobridge.storage.files import AnyPath, read_bytes
from doobridge.validation import arguments, limits

_FORMATS: list[TextFormat] = [
    found
    for module in pkgutil.iter_modules(formats.__path__)
    for found in getattr(import_module(f"{formats.__name__}.{module.name}"), "FORMATS", ())
]
_HEAD = 200
# A folder's specimens are its files of the first of these kinds that it has. Meshes are what
# landmarks were placed on, and a table beside either is their metadata.
_IN_FOLDER = (
    {".pts", *(suffix for known in _FORMATS for suffix in known.suffixes)},
    set(meshes.SUFFIXES),
    {".csv", ".tsv", ".txt", ".npy"},
    {".xlsx"},
)


def read_shapes(
    path: AnyPath, metadata: AnyPath | None = None, layout: str | None = None
) -> Shapes:
    """The `(points, d)` shapes of a file, or of a folder of files, by name.

    Coordinates are as stored, times the file's scale, and a missing point is NaN. `metadata` is a
    table with a row for each specimen, whose columns become labels. `layout`, such as "rows-2d",
    settles a table or an array that can be read in several ways; the refusal lists those that fit.
    """
    path, layout = Path(path), Layout.named(layout)
    name, records = (
        _read_folder(path, layout, metadata) if path.is_dir() else _read_file(path, layout)
    )
    try:
        shapes = Shapes.of(point_names.matched(records), str(path), name)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return shapes if metadata is None else shapes.with_metadata(metadata)


def read_fields(path: AnyPath) -> Shapes:
    """The `(rows, columns, d)` states of a NumPy file, or the one in a table of numbers."""
    name, records = _read_file(Path(path), None, planar=True)
    return Shapes.of(records, str(path), name)


def _read_file(path: Path, layout: str | None, planar: bool = False) -> tuple[str, list[Record]]:
    file, sheet = workbooks.located(path)
    content = read_bytes(file)
    try:
        with _without_collection():
            name, records = _parse(content, file.suffix.lower(), sheet, layout, planar)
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


def _parse(
    content: bytes, suffix: str, sheet: str | None, layout: str | None, planar: bool
) -> tuple[str, list[Record]]:
    if not content.strip():
        raise InputError("the file is empty")
    foreign.refuse(content, suffix)
    if workbooks.recognises(content):
        read_table = tables.read_matrix if planar else partial(tables.read_rows, layout=layout)
        return "workbook", workbooks.read(content, sheet, read_table)
    if content.startswith(b"PK\3\4") and suffix in (".xlsx", ".xlsm"):
        raise InputError("not a whole workbook")
    if content.startswith(b"PK\3\4") or suffix == ".npz":
        return "NumPy", arrays.read_npz(content, planar, layout)
    if content.startswith(b"\x93NUMPY") or suffix == ".npy":
        return "NumPy", arrays.read_npy(content, planar, layout)
    if suffix in meshes.SUFFIXES:
        if planar:
            raise InputError("a mesh is no regular grid: bridge it on the domain of points")
        return "mesh", meshes.read(suffix, content)
    lines = text.decode(content)
    if planar:
        return "table", tables.read_matrix(split_cells(lines))
    head = "\n".join(line[:_HEAD] for line in lines[:_HEAD])
    found = [
        *(known for known in _FORMATS if known.recognises(head)),
        *(known for known in _FORMATS if suffix in known.suffixes),
    ]
    if not found:
        return "table", tables.read(lines, layout)
    return found[0].name, found[0].read(lines, *[layout] * found[0].takes_layout)


def _read_folder(
    folder: Path, layout: str | None, metadata: AnyPath | None
) -> tuple[str, list[Record]]:
    """A file for each specimen, as 3D Slicer saves them."""
    table = metadata and workbooks.located(Path(metadata))[0].resolve()
    # Excel keeps a file that starts with ~$ beside one that is open.
    every = [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and not path.name.startswith((".", "~$")) and path.resolve() != table
    ]
    kinds = ([path for path in every if path.suffix.lower() in own] for own in _IN_FOLDER)
    if not (files := next(filter(None, kinds), [])):
        raise InputError(f"{folder} is a folder with no shape files")
    records: list[Record] = []
    frames: dict[str, str] = {}
    for path in files:
        name, found = _read_file(path, layout)
        stem = (path.stem.removesuffix(".mrk"), path.name) if len(found) == 1 else ()
        records += [replace(record, names=(*stem, *record.names)) for record in found]
        frames |= {record.frame: path.name for record in found if record.frame}
        if len(files) > 1 and not found[0].is_ordered:
            raise InputError(f"{path}: {UNORDERED}")
    if len(frames) > 1:
        ways = ", but ".join(f"{file} is {frame}" for frame, file in frames.items())
        raise InputError(f"{folder}: {ways}. Save all in the same way")
    return f"folder of {name}", records
