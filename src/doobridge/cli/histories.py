"""What `ancestors` and `series` share: options, the specimens' preparation, and files."""

import json
from collections.abc import Mapping
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option

import doobridge as db
from doobridge.cli.outputs import Output, tell
from doobridge.errors import InputError
from doobridge.shapes import Kind, Shapes
from doobridge.shapes.names import listed, printable
from doobridge.shapes.pooling import Pooled, pooled
from doobridge.shapes.summaries import write_table
from doobridge.shapes.timetable import label_called, labels_of
from doobridge.storage.files import Writers, read_bytes
from doobridge.validation import limits

if TYPE_CHECKING:
    from doobridge.model.histories.result import Result


class Suffix(StrEnum):
    PNG = "png"
    SVG = "svg"
    PDF = "pdf"


Specimens = Annotated[
    Path, Argument(metavar="SHAPES", help="A file of shapes, or a folder with one in each file.")
]
ProcessName = Annotated[
    str | None,
    Option(help="kunita, learned, brownian, ou, or your own FILE.py; by default, chosen."),
]
Noise = Annotated[
    float | None, Option(min=0, help="The specimens' own deviation; by default, inferred.")
]
Taxon = Annotated[
    str | None, Option(help="The label that names each specimen's tip; by default, found.")
]
WhichTree = Annotated[
    int | None, Option(min=1, help="In a file of several trees, the one to use, from 1.")
]
Time = Annotated[str | None, Option(help="The label that holds each specimen's time.")]
Individual = Annotated[
    str | None, Option(help="The label that tells individuals apart, or none; by default, found.")
]
NoAlign = Annotated[bool, Option("--no-align", help="Take position, rotation and size as data.")]
Compare = Annotated[
    bool, Option("--compare", help="Compare Brownian motion, Ornstein-Uhlenbeck and a flow.")
]
Linearised = Annotated[
    bool, Option("--linearised", help="Take a flow's Gaussian approximation, which is quicker.")
]
RatesBy = Annotated[str | None, Option(help="Give each value of this label a rate of its own.")]
Draws = Annotated[int, Option("--n", min=2, max=limits.PATHS, help="The number of draws.")]
Level = Annotated[float, Option(help="The probability of bands and intervals.")]
Figures = Annotated[Suffix, Option(case_sensitive=False, help="The format of the figures.")]


def prepared(shapes: Shapes, kind: Kind | None, match: str, no_align: bool) -> Pooled:
    ready = pooled(shapes, kind=kind, match=match, align=not no_align)
    say(*(step["text"] for step in ready.steps))
    return ready


def say(*lines: str) -> None:
    if any(lines):
        tell(*(printable(line) for line in lines if line))


def groups_by(label: str, shapes: Shapes, units: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The tips or individuals that have each value of a label, given the specimens of each."""
    label = label_called(label, shapes, "--rates-by")
    cells, groups = labels_of(shapes)[label], dict[str, list[str]]()
    for unit, names in units.items():
        if len(values := sorted({cells[name] for name in names if name in cells})) > 1:
            raise InputError(
                f"--rates-by {label}: the specimens of {unit} differ in it ({listed(values)}), so "
                "it has no one rate"
            )
        groups.setdefault(values[0] if values else "", []).append(unit)
    if len(groups) < 2:
        raise InputError(f"--rates-by {label}: all have the same value, so there is one rate")
    # A rate is a factor on that of those without the label, or else of the largest group.
    base = "" if "" in groups else max(groups, key=lambda value: len(groups[value]))
    say(f"Rates are relative to that of {repr(base) if base else 'those with no ' + label}")
    return {value: members for value, members in groups.items() if value != base}


def common_names(suffix: Suffix) -> list[str]:
    return ["prepared.csv", "parameters.csv", f"parameters.{suffix}", "summary.json"]


def finish(
    output: Output,
    result: "Result",
    ready: Pooled,
    labels: Mapping[str, Mapping[str, Any]],
    summary: dict[str, Any],
    suffix: Suffix,
) -> None:
    """Add the files that both commands write, and put all in the place of any earlier result.

    `labels` has the specimens, in the order in which the model was given them.
    """
    from doobridge import plots

    posed = dict(zip(labels, result.specimens, strict=True))
    about = {name: {**own, "radius": ready.sizes[name]} for name, own in labels.items()}
    files: Writers = {"prepared.csv": partial(db.write_shapes, shapes=posed, labels=about)}
    if result.parameters:
        rows = np.transpose(list(result.parameters.values())).tolist()
        files["parameters.csv"] = partial(write_table, list(result.parameters), rows)
        figure = plots.posteriors(result.parameters, level=summary["level"])
        files[f"parameters.{suffix}"] = figure.savefig
    output.staging.write(files)
    summary |= {"doobridge": db.__version__, "kind": ready.kind, "aligned": ready.aligned}
    summary |= {"points": result.specimens.shape[1], "preparation": ready.steps}
    summary |= {"files": output.staging.names}
    output.finish({"summary.json": output.record(summary)}, _earlier(output.staging.folder))


def crossings(values: np.ndarray, ready: Pooled) -> dict[str, Any]:
    """For closed outlines, the summary's count of the drawn ones that cross themselves."""
    if ready.kind is not Kind.CLOSED or values.shape[-1] != 2:
        return {}
    if share := float(db.crosses_itself(values).mean()):
        say(f"{share:.1%} of the drawn outlines cross themselves")
    return {"share_without_crossings": 1 - share}


def _earlier(folder: Path) -> list[str]:
    """The files of an earlier run of these commands, which would not match the new summary."""
    try:
        summary = json.loads(read_bytes(folder / "summary.json"))
        is_ours = summary["result"] in ("ancestors", "series")
        return [name for name in summary["files"] if is_ours and Path(name).name == name]
    except (InputError, KeyError, TypeError, ValueError):
        return []
