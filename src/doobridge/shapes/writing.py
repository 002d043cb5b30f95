"""Pick the writer for a file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from doobridge import arguments
from doobridge.errors import InputError
from doobridge.files import AnyPath, replacing, write_all
from doobridge.shapes.formats import arrays, meshes, tables, tps

SUFFIXES = (".tps", ".csv", ".npz")
PATH_SUFFIXES = (*SUFFIXES, ".pvd")


def write_shapes(
    path: AnyPath,
    shapes: Mapping[str, Any],
    labels: Mapping[str, Mapping[str, Any]] | None = None,
) -> None:
    """Write named `(points, d)` shapes as `.tps`, `.csv` or `.npz`, to the last digit.

    In a `.csv`, each shape's `labels` become columns; by default, those that it was read with.
    """
    suffix = checked_suffix(path)
    named = {" ".join(str(name).split()): _checked(name, shapes[name]) for name in shapes}
    if not named or "" in named or len(named) < len(shapes):
        raise InputError("give one or more shapes, each with a name of its own")
    labels = getattr(shapes, "labels", {}) if labels is None else labels
    with replacing(path) as draft:
        if suffix == ".npz":
            arrays.write_npz(named, draft)
        else:
            _write_text(
                draft, tps.write(named) if suffix == ".tps" else tables.write(named, labels)
            )


def write_paths(path: AnyPath, paths: Any, faces: Any = None) -> None:
    """Write `Paths`: as the arrays `times` and `values` in `.npz`, as a shape for each path and
    time in `.tps` or `.csv`, or as meshes for ParaView in `.pvd`, of the mean and the first path.
    """
    suffix = checked_suffix(path, PATH_SUFFIXES)
    if suffix == ".pvd":
        write_all(
            Path(path).parent, meshes.series(Path(path).name, paths.times, paths.values, faces)
        )
        return
    if suffix == ".npz":
        named = {"times": paths.times, "values": paths.values}
        with replacing(path) as draft:
            arrays.write_npz(named | ({} if faces is None else {"faces": np.asarray(faces)}), draft)
        return
    if paths.values.ndim != 4:
        raise InputError("paths on a 2-D grid can be written as .npz or .pvd alone")
    times, shapes, labels = [float(f"{time:.12g}") for time in paths.times], {}, {}
    for number, states in enumerate(paths.values, 1):
        for time, state in zip(times, states, strict=True):
            name = f"path{number:0{len(str(len(paths.values)))}}_t{time!r}"
            shapes[name], labels[name] = state, {"path": number, "time": time}
    write_shapes(path, shapes, labels)


def checked_suffix(path: AnyPath, suffixes: tuple[str, ...] = SUFFIXES) -> str:
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise InputError(f"cannot write {path}: its suffix must be one of {', '.join(suffixes)}")
    return suffix


def _checked(name: str, shape: Any) -> np.ndarray:
    is_ready = isinstance(shape, np.ndarray) and shape.dtype == float
    array = shape if is_ready else arguments.real_array(f"shape {name!r}", shape)
    if array.ndim != 2 or not array.size or np.isinf(array).any():
        raise InputError(f"shape {name!r} must be a (points, d) array with no infinite value")
    return array


def _write_text(path: Path, pieces: Iterator[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(pieces)
