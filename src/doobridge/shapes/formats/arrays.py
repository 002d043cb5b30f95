"""NumPy's `.npy` and `.npz`. Nothing is unpickled."""

import io
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import layouts
from doobridge.shapes.formats.layouts import Layout
from doobridge.shapes.formats.record import Record
from doobridge.storage.files import check_size, refusing
from doobridge.validation import limits

_MAPPED_BYTES = 2**20
_BROKEN_HEADER = ValueError, TypeError, SyntaxError, OverflowError, tokenize.TokenError


def read_npy(content: bytes, planar: bool, layout: str | None = None) -> list[Record]:
    """`(points,)` is one function, `(points, d)` one shape and `(shapes, points, d)` several."""
    return _records(_array(io.BytesIO(content)), "", planar, layout)


def read_npz(content: bytes, planar: bool, layout: str | None = None) -> list[Record]:
    """Each array is a shape or a stack of them, which a list of text beside it may name."""
    arrays = arrays_in(content)
    lists = {key: array.tolist() for key, array in arrays.items() if array.ndim == 1}
    lists = {key: values for key, values in lists.items() if arrays[key].dtype.kind == "U"}
    numeric = {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"}
    least = min(max((array.ndim for array in numeric.values()), default=1), 2)
    records = []
    for key, array in numeric.items():
        if array.ndim >= max(least, 1):
            found = _records(array, key, planar, layout)
            fitting = {name: values for name, values in lists.items() if len(values) == len(found)}
            for index, record in enumerate(found):
                labels = {name: values[index] for name, values in fitting.items()}
                names = (*labels.values(), *record.names)
                records.append(Record(record.points, names, labels))
    return records


def arrays_in(content: bytes) -> dict[str, np.ndarray]:
    with _archive(io.BytesIO(content)) as archive:
        check_size(sum(member.file_size for member in archive.infolist()), "unpacked, it")
        return {name[:-4]: _array(archive.open(name)) for name in archive.namelist()}


def mapped_from(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` of any size. Large ones that are not compressed stay on the disk."""
    found = {}
    with refusing("read", path), path.open("rb") as stream, _archive(stream) as archive:
        for member in archive.infolist():
            if member.compress_type != zipfile.ZIP_STORED or member.file_size < _MAPPED_BYTES:
                limits.fit_in_memory(member.file_size, "its arrays", "save it uncompressed")
                found[member.filename[:-4]] = _array(archive.open(member))
                continue
            # A member's data follow its 30-byte header, its name and its extra field.
            stream.seek(member.header_offset + 26)
            stream.seek(sum(struct.unpack("<HH", stream.read(4))), os.SEEK_CUR)
            np.lib.format.read_magic(stream)
            shape, is_fortran, kind = np.lib.format.read_array_header_1_0(stream)
            if kind.hasobject:
                raise InputError("not an array of numbers")
            mapped = np.memmap(path, kind, "r", stream.tell(), shape, "F" if is_fortran else "C")
            found[member.filename[:-4]] = np.asarray(mapped)
    return found


@contextmanager
def _archive(stream: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(stream) as archive:
            if not all(name.endswith(".npy") for name in archive.namelist()):
                raise InputError("this is a zip archive, and not NumPy's .npz: unpack it")
            yield archive
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise InputError(f"not a whole .npz file ({error})") from None


def write_npz(named: Mapping[str, Any], path: Path) -> None:
    # Not `np.savez`, for which a specimen called "file" would be an argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in named.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


@contextmanager
def growing(path: Path, others: Mapping[str, Any], shape: tuple[int, ...]) -> Iterator[IO[bytes]]:
    """An `.npz` with `others`, and a stream that takes the float64 bytes of its `values`."""
    write_npz(others, path)
    with (
        zipfile.ZipFile(path, "a") as archive,
        archive.open("values.npy", "w", force_zip64=True) as member,
    ):
        header = {"descr": np.dtype(np.float64).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        yield member


def _array(stream: IO[bytes]) -> np.ndarray:
    try:
        return np.lib.format.read_array(stream, allow_pickle=False)
    except (*_BROKEN_HEADER, MemoryError) as error:
        raise InputError(f"not a whole .npy file of numbers ({error})") from None


def _records(array: np.ndarray, name: str, planar: bool, layout: str | None) -> list[Record]:
    if array.dtype.kind not in "biuf":
        raise InputError(f"the array holds {array.dtype}, not real numbers")
    axes, grid = (2, "rows, columns") if planar else (1, "points")
    if not axes <= array.ndim <= axes + 2 or array.size == 0:
        raise InputError(
            f"the array must have shape ({grid}), ({grid}, d) or (shapes, {grid}, d), not "
            f"{array.shape}. Check the domain"
        )
    array = array.astype(np.float64)

    def as_shapes(stack: np.ndarray) -> list[Record]:
        if stack.ndim < axes + 2:
            return [Record(stack.reshape(*stack.shape[:axes], -1), (name,))]
        return [Record(shape, (name and f"{name}_{k}",)) for k, shape in enumerate(stack, 1)]

    if planar or array.ndim == 1:
        return as_shapes(array)
    views: dict[str, np.ndarray] = {Layout.POINTS: array}
    if array.ndim == 3 and array.shape[1] in (2, 3):
        views[Layout.SIDE_BY_SIDE] = array.transpose(2, 0, 1)  # as R keeps them
    if array.shape[-2] in (2, 3):
        views[Layout.AXES] = array.swapaxes(-1, -2)
    # In doubt if it is no set of shapes as it stands, but is one with its axes exchanged.
    is_doubtful = (
        not _is_shape(array)
        and any(map(_is_shape, views.values()))
        and array.shape[-1] > 1
        and not (name and array.ndim == 2)
    )
    for word, flat in (("rows", array), ("columns", array.T)) if array.ndim == 2 else ():
        for d in (*layouts.dimensions(flat.shape[1]), 1):
            if layout == f"{word}-{d}d":
                views[layout] = flat.reshape(len(flat), -1, d)
    readings: layouts.Readings = {
        key: (layouts.described(*(1, *view.shape)[-3:]), partial(as_shapes, view))
        for key, view in views.items()
    }
    doubt = f"the axes of an array of shape {array.shape} may be in several orders"
    return layouts.settle(readings, layout, doubt, None if is_doubtful else Layout.POINTS)


def _is_shape(array: np.ndarray) -> bool:
    return array.shape[-2] >= 3 >= array.shape[-1]
