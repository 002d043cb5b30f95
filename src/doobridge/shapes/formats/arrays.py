"""NumPy's `.npy` and `.npz`. Nothing is unpickled."""

import io
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats.record import Record


def read_npy(content: bytes, planar: bool) -> list[Record]:
    """`(points,)` is one function, `(points, d)` one shape and `(shapes, points, d)` several."""
    return _records(_array(io.BytesIO(content)), "", planar)


def read_npz(content: bytes, planar: bool) -> list[Record]:
    """Each array is a shape or a stack of them, which a list of text beside it may name."""
    arrays = arrays_in(content)
    lists = {key: array.tolist() for key, array in arrays.items() if array.ndim == 1}
    lists = {key: values for key, values in lists.items() if arrays[key].dtype.kind == "U"}
    numeric = {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"}
    least = min(max((array.ndim for array in numeric.values()), default=1), 2)
    records = []
    for key, array in numeric.items():
        if array.ndim >= max(least, 1):
            found = _records(array, key, planar)
            fitting = {name: values for name, values in lists.items() if len(values) == len(found)}
            for index, record in enumerate(found):
                labels = {name: values[index] for name, values in fitting.items()}
                names = (*labels.values(), *record.names)
                records.append(Record(record.points, names, labels))
    return records


def arrays_in(content: bytes) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if not all(name.endswith(".npy") for name in archive.namelist()):
                raise InputError("not NumPy's .npz; if it is a workbook, save the sheet as .csv")
            return {name[:-4]: _array(archive.open(name)) for name in archive.namelist()}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise InputError(f"not a whole .npz file ({error})") from None


def write_npz(shapes: Mapping[str, np.ndarray], path: Path) -> None:
    # Not `np.savez`, for which a specimen called "file" would be an argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, shape in shapes.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, shape, allow_pickle=False)


def _array(stream: IO[bytes]) -> np.ndarray:
    try:
        return np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, TypeError, SyntaxError, MemoryError, tokenize.TokenError) as error:
        raise InputError(f"not a whole .npy file of numbers ({error})") from None


def _records(array: np.ndarray, name: str, planar: bool) -> list[Record]:
    if array.dtype.kind not in "biuf":
        raise InputError(f"the array holds {array.dtype}, not real numbers")
    axes, grid = (2, "rows, columns") if planar else (1, "points")
    if not axes <= array.ndim <= axes + 2 or array.size == 0:
        raise InputError(
            f"the array must have shape ({grid}), ({grid}, d) or (shapes, {grid}, d), not "
            f"{array.shape}. Check the domain"
        )
    array = array.astype(np.float64)
    if array.ndim < axes + 2:
        return [Record(array.reshape(*array.shape[:axes], -1), (name,))]
    return [Record(shape, (name and f"{name}_{k}",)) for k, shape in enumerate(array, 1)]
