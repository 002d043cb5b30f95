"""Pick the writer for a file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from doobridge.errors import InputError
from doobridge.results.moments import Sampled, moments
from doobridge.shapes.formats import arrays, meshes, tables, tps
from doobridge.shapes.names import composed
from doobridge.storage.files import AnyPath, replacing
from doobridge.validation import arguments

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
    named = {_one_line(name): _checked(name, shapes[name]) for name in shapes}
    if not named or "" in named or len(named) < len(shapes):
        raise InputError("give one or more shapes, each with a name of its own")
    labels = getattr(shapes, "labels", {}) if labels is None else labels
    labels = {_one_line(name): own for name, own in labels.items()}
    with replacing(path) as draft:
        if suffix == ".npz":
            arrays.write_npz(named, draft)
            return
        with _opened(draft) as stream:
            stream.writelines(tps.write(named) if suffix == ".tps" else tables.write(named, labels))


def write_paths(path: AnyPath, paths: Sampled, faces: Any = None) -> None:
    """Write `Paths`: as the arrays `times` and `values` in `.npz`, as a shape for each path and
    time in `.tps` or `.csv`, or as meshes for ParaView in `.pvd`, of the mean and the first path.
    """
    write_blocks(path, [paths], len(paths.values), faces)


def write_blocks(path: AnyPath, blocks: Iterable[Sampled], n: int, faces: Any = None) -> None:
    """As `write_paths`, for `n` paths in the blocks from `Model.stream`."""
    if checked_suffix(path, PATH_SUFFIXES) != ".pvd":
        with replacing(path) as draft, path_writer(draft, n, faces) as write:
            for block in blocks:
                write(block)
        return
    from doobridge.storage.staging import Staging

    path, rest = Path(path), iter(blocks)
    first = next(rest)
    files = meshes.series(path.name, moments(chain([first], rest)), first.values[0], faces)
    with Staging(path.parent, path.name) as staging:
        staging.write(files)
        staging.commit()


@contextmanager
def path_writer(path: Path, n: int, faces: Any) -> Iterator[Callable[[Sampled], None]]:
    """A function that adds each next block of `n` paths to a `.npz`, `.tps` or `.csv` file."""
    suffix, done = path.suffix.lower(), 0
    with ExitStack() as stack:
        stream: Any = None

        def write(block: Sampled) -> None:
            nonlocal done, stream
            if suffix == ".npz":
                others = {"times": block.times} | ({} if faces is None else {"faces": faces})
                shape = n, *block.values.shape[1:]
                stream = stream or stack.enter_context(arrays.growing(path, others, shape))
                stream.write(np.ascontiguousarray(block.values, np.float64).data.cast("B"))
            else:
                stream = stream or stack.enter_context(_opened(path))
                stream.writelines(_as_text(block, suffix, done, len(str(n))))
            done += len(block.values)

        yield write
        if done != n:
            raise InputError(f"there were {done} paths to write, not {n}")


def _as_text(block: Sampled, suffix: str, done: int, digits: int) -> Iterator[str]:
    if block.values.ndim != 4:
        raise InputError("paths on a 2-D grid can be written as .npz or .pvd alone")
    times, shapes, labels = [float(f"{time:.12g}") for time in block.times], {}, {}
    joined = getattr(block, "joined", None)  # the names of each path's ends, if they differ
    for number, states in enumerate(block.values, done + 1):
        ends = dict(
            zip(("start", "target"), joined[number - done - 1] if joined else (), strict=False)
        )
        for time, state in zip(times, states, strict=True):
            name = f"path{number:0{digits}}_t{time!r}"
            shapes[name], labels[name] = state, {"path": number, "time": time} | ends
    if suffix == ".tps":
        return tps.write(shapes)
    return islice(tables.write(shapes, labels), done > 0, None)  # one header


def checked_suffix(path: AnyPath, suffixes: tuple[str, ...] = SUFFIXES) -> str:
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise InputError(f"cannot write {path}: its suffix must be one of {', '.join(suffixes)}")
    return suffix


def _one_line(name: Any) -> str:
    return composed(" ".join(str(name).splitlines()).strip())


def _checked(name: str, shape: Any) -> np.ndarray:
    is_ready = isinstance(shape, np.ndarray) and shape.dtype == float
    array = shape if is_ready else arguments.real_array(f"shape {name!r}", shape)
    if array.ndim != 2 or not array.size or np.isinf(array).any():
        raise InputError(f"shape {name!r} must be a (points, d) array with no infinite value")
    return array


def _opened(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", newline="\n")
