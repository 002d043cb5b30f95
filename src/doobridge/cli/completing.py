"""`complete`: every damaged specimen of a file, filled in from the others."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Context, Option

from doobridge.cli import drawing, options, outputs
from doobridge.cli.inputs import open_file
from doobridge.errors import InputError
from doobridge.shapes import Shapes, write_shapes
from doobridge.shapes.formats.arrays import write_npz
from doobridge.shapes.names import listed
from doobridge.shapes.sample import Sample
from doobridge.shapes.summaries import Summary, band_header, write_table
from doobridge.storage.files import Writers
from doobridge.validation import arguments, limits

if TYPE_CHECKING:
    from doobridge.model.specimens.completing import Completed

_NAMES = ["completed.tps", "completed.csv", "bands.csv", "draws.npz", "completed.png"]
# The specimens in the figure, and the file's own gaps that are tried on whole specimens.
_DRAWN, _TRIALS = 12, 8


def complete(
    context: Context,
    specimens: options.ShapeFile,
    out: options.Folder = Path("completed"),
    metadata: options.Metadata = None,
    part: options.Part = None,
    layout: options.Layout = None,
    n: Annotated[
        int, Option("--n", min=2, max=limits.PATHS, help="The draws for each damaged specimen.")
    ] = 400,
    imputations: Annotated[
        int, Option(min=0, max=1000, help="Copies of the whole file, each with other draws.")
    ] = 5,
    level: Annotated[float, Option(help="The share of draws in a band.")] = 0.95,
    seed: options.Seed = 0,
    flip_y: drawing.FlipY = False,
    magnify: drawing.Magnify = 1.0,
    plane: drawing.Plane = None,
    links: drawing.Links = None,
    scale_bar: drawing.ScaleBar = None,
) -> None:
    file, level = (
        open_file(specimens, False, metadata, part, layout),
        arguments.share("--level", level),
    )
    damaged = [name for name, shape in file.items() if np.isnan(shape).any()]
    if not damaged:
        raise InputError(
            f"no specimen of {specimens} lacks a point. Write a missing point as NA, or in TPS as "
            "-1 -1; to see how well gaps would be filled, use `validate`"
        )
    n = max(n, imputations)
    limits.fit_in_memory(2 * n * sum(file[x].nbytes for x in damaged), f"{n} draws", "lower --n")
    view = drawing.view_of(file[damaged[0]].shape, flip_y, magnify, plane, links, scale_bar)
    with outputs.opened(context, out, "result", [*_NAMES, "summary.json"]) as output:
        from doobridge.plots.specimens import completions

        done, refused, samples = _completed(file, damaged, n, seed)
        outputs.tell(f"Completed {len(done)} of {len(file)} specimens: {listed(list(done), 4)}")
        for name, reason in refused.items():
            outputs.tell(f"Left {name} as it is: {reason}")
        # The layout that most of the damaged specimens have is the one that is tested and drawn.
        sample, names = max(samples, key=lambda pair: len(pair[1]))
        tested = _tested(sample, seed)
        outputs.tell_evidence("exact draws from the fitted law, with no training", tested)
        worst = sorted(names, key=lambda name: -np.isnan(file[name]).sum())[:_DRAWN]
        how: dict[str, Any] = {"kind": sample.kind, "parts": file.parts[worst[0]], "view": view}
        figure = completions({name: done[name].draws for name in worst}, level=level, **how)
        outputs.caption(figure, tested)
        output.staging.write(_files(file, done, level, imputations))
        output.staging.write({"completed.png": figure.savefig})
        summary = {
            "specimens": len(file),
            "completed": {name: (_lost(file[name]) + 1).tolist() for name in done},
            "not_completed": refused,
            "symmetric": sample.mirror is not None,
            "validation": tested,
            "files": output.staging.names,
        }
        summary |= {"n": n, "level": level, "seed": seed}
        output.finish({"summary.json": output.record(summary)}, output.earlier("imputations/*.tps"))


def _completed(
    file: Shapes, damaged: list[str], n: int, seed: int
) -> tuple[dict[str, "Completed"], dict[str, str], list[tuple[Sample, list[str]]]]:
    """Also why the others could not be, and each layout's sample with the names that it served."""
    from doobridge.model.specimens.completing import by_gap, completions

    layouts, random = defaultdict(list), np.random.default_rng(seed)
    for name in damaged:
        layouts[file[name].shape, str(file.parts[name])].append(name)
    done: dict[str, Completed] = {}
    refused: dict[str, str] = {}
    samples = []
    for names in layouts.values():
        like = file[names[0]]
        try:
            sample = Sample.of(file.resampled_like(like, file.parts[names[0]]), like)
        except InputError as error:
            refused |= dict.fromkeys(names, str(error))
            continue
        for group in by_gap({name: file[name] for name in names}, sample):
            try:
                done |= completions(group, sample, n, random)
            except InputError as error:
                refused |= dict.fromkeys(group, str(error))
        samples.append((sample, [name for name in names if name in done]))
    if not done:
        name, reason = next(iter(refused.items()))
        raise InputError(f"{file.source}: cannot complete {name}: {reason}")
    return {name: done[name] for name in damaged if name in done}, refused, samples


def _tested(sample: Sample, seed: int) -> dict[str, Any]:
    from doobridge.inference.specimens.held_out import held_out_points

    gaps = ~sample.seen[~sample.seen.all(axis=1)]
    if not len(gaps):
        return outputs.untested("no gap of the file can be tried on whole specimens")
    chosen = np.linspace(0, len(gaps) - 1, _TRIALS).round().astype(int)
    try:
        return held_out_points(sample, list(gaps[chosen]), seed).as_dict()
    except InputError as error:
        return outputs.untested(str(error))


def _files(file: Shapes, done: dict[str, "Completed"], level: float, imputations: int) -> Writers:
    def whole(filled: dict[str, np.ndarray]) -> Any:
        return partial(write_shapes, shapes=dict(file) | filled, labels=file.labels)

    best = whole({name: own.mean for name, own in done.items()})
    rows = (
        [name, *row]
        for name, own in done.items()
        for row in Summary.of(name, {}, own.draws, level, own.mean).rows(_lost(file[name]))
    )
    header = ["id", *band_header(next(iter(done.values())).mean.shape[1])]
    files: Writers = {
        "completed.tps": best,
        "completed.csv": best,
        "bands.csv": partial(write_table, header, rows),
        "draws.npz": partial(write_npz, {name: own.draws for name, own in done.items()}),
    }
    return files | {
        f"imputations/{k + 1}.tps": whole({name: own.draws[k] for name, own in done.items()})
        for k in range(imputations)
    }


def _lost(shape: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.isnan(shape[:, 0]))
