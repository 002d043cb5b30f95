"""`export`: a result's paths, or a table that sums them up."""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from doobridge.cli import options
from doobridge.cli.results import Result
from doobridge.errors import InputError
from doobridge.shapes import Kind, kind_of, write_shapes
from doobridge.shapes.alignment import Alignment
from doobridge.shapes.averaging import Morphospace, morphospace_for
from doobridge.shapes.summaries import Summary, band_header, write_table
from doobridge.shapes.writing import PATH_SUFFIXES, SUFFIXES, checked_suffix, write_blocks
from doobridge.storage.files import make_folder, replacing
from doobridge.validation import arguments

_VALUES_IN_BLOCK = 2**23


class Table(StrEnum):
    PATHS = "paths"
    MEANS = "means"
    BANDS = "bands"
    SCORES = "scores"
    SAMPLE = "sample"
    PAIRS = "pairs"


_SUFFIXES = {Table.PATHS: PATH_SUFFIXES, Table.MEANS: SUFFIXES, Table.SAMPLE: SUFFIXES}


def export(
    result: options.ResultFolder,
    out: Annotated[Path, Argument(help="A .tps, .csv or .npz file, or a .pvd for ParaView.")],
    what: Annotated[
        Table,
        Option(
            case_sensitive=False,
            help="The paths; their mean shapes or bands; principal component scores; the aligned "
            "sample; or the specimens that each path joins.",
        ),
    ] = Table.PATHS,
    n: Annotated[int | None, Option("--n", min=1, help="Only the first so many paths.")] = None,
    every: Annotated[int, Option(min=1, help="Only every so many steps, and the last.")] = 1,
    level: Annotated[float, Option(help="The share of paths in a band.")] = 0.95,
    components: Annotated[int, Option(min=1, help="The most scores for a shape.")] = 10,
    specimens: Annotated[
        Path | None, Option(help="For scores and sample; by default, the start's file.")
    ] = None,
    metadata: options.Metadata = None,
) -> None:
    checked_suffix(out, _SUFFIXES.get(what, (".csv",)))
    found, level = Result.read(result), arguments.share("--level", level)
    inputs = [found.file, specimens, metadata, *found.sources]
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"cannot write {out}: it is one of the inputs")
    steps = np.union1d(range(0, len(found.times), every), len(found.times) - 1)
    found = replace(found, values=found.values[:n])
    if what is not Table.PATHS and found.values.ndim != 4:
        raise InputError(f"--what {what} is for curves and landmarks, not for a 2-D grid")
    times, place = (
        [float(f"{time:.12g}") for time in found.times],
        make_folder(out.parent) / out.name,
    )

    if what is Table.PATHS:
        write_blocks(place, _blocks(found, steps), len(found.values), found.faces)
    elif what is Table.MEANS:
        means = {f"mean_t{times[k]!r}": found.values[:, k].mean(axis=0) for k in steps}
        write_shapes(place, means, {f"mean_t{times[k]!r}": {"time": times[k]} for k in steps})
    elif what is Table.SAMPLE:
        labels, space = _morphospace(found, specimens, metadata)
        write_shapes(place, dict(zip(labels, _in_frame(space, found), strict=True)), labels)
    else:
        if what is Table.BANDS:
            header = ["time", *band_header(found.values.shape[-1])]
            rows: Any = (
                [times[k], *row]
                for k in steps
                for row in Summary.of("", {}, found.values[:, k].astype(float), level).rows()
            )
        elif what is Table.PAIRS:
            header = ["path", "start", "target"]
            rows = ([k, *pair] for k, pair in enumerate(found.pairs, 1))
        else:
            labels, space = _morphospace(found, specimens, metadata)
            header, rows = _scores(found, steps, times, labels, space, components)
        with replacing(place) as draft:
            write_table(header, rows, draft)
    print(out)


def _blocks(found: Result, steps: np.ndarray) -> Iterator[Result]:
    size = max(_VALUES_IN_BLOCK // found.values[0].size, 1)
    part = partial(replace, found, times=found.times[steps])
    for first in range(0, len(found.values), size):
        rows = slice(first, first + size)
        yield part(values=found.values[rows, steps], joined=found.summary.get("pairs", [])[rows])


def _morphospace(
    found: Result, specimens: Path | None, metadata: Path | None
) -> tuple[dict[str, dict[str, str]], Morphospace]:
    """The labels of the specimens in it, and the space that `plot morphospace` draws."""
    file, start, how = found.sample(specimens, metadata), found.values[0, 0], found.options
    kind = Kind.named(found.summary.get("kind") or kind_of(start))
    alignment = Alignment(True, how.get("keep_size", False), how.get("reflect", False))
    names, space = morphospace_for(file, start, kind, alignment)
    return {name: file.labels[name] for name in names}, space


def _in_frame(space: Morphospace, found: Result) -> np.ndarray:
    """The sample in the paths' frame, if their points correspond."""
    start = found.values[:, 0].mean(axis=0)
    if start.shape != space.mean.shape or space.is_free:
        return space.stack
    return space.alignment.fit(space.mean, start, space.kind)(space.stack)


def _scores(
    found: Result,
    steps: np.ndarray,
    times: list[float],
    labels: dict[str, dict[str, str]],
    space: Morphospace,
    components: int,
) -> tuple[list[str], Iterator[list[Any]]]:
    count = max(min(components, int(np.sum(space.shares > 1e-12))), 1)
    own = ["row", "id", "path", "time", "start", "target"]
    columns = list(dict.fromkeys(key for one in labels.values() for key in one))
    blank = [""] * len(columns)

    def rows() -> Iterator[list[Any]]:
        yield ["share of variance", *[""] * 5, *blank, *space.shares[:count].tolist()]
        for (name, one), scores in zip(labels.items(), space.own_scores, strict=True):
            cells = [one.get(column, "") for column in columns]
            yield ["specimen", name, *[""] * 4, *cells, *scores[:count].tolist()]
        mean = np.array([found.values[:, k].mean(axis=0) for k in steps])
        for k, scores in zip(steps, space.scores(mean), strict=True):
            yield ["mean", "", "", times[k], "", "", *blank, *scores[:count].tolist()]
        for number, (path, pair) in enumerate(zip(found.values, found.pairs, strict=True), 1):
            for k, scores in zip(steps, space.scores(path[steps]), strict=True):
                yield ["path", "", number, times[k], *pair, *blank, *scores[:count].tolist()]

    names = [f"specimen {column}" if column.lower() in own else column for column in columns]
    return [*own, *names, *(f"PC{k + 1}" for k in range(count))], rows()
