"""What `ancestors` and `series` share: their options, the choice of a process, and the report."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option

import doobridge as db
from doobridge.cli.outputs import Output, tell, tell_evidence, untested
from doobridge.cli.problems import ProcessOptions
from doobridge.cli.tables import write_table
from doobridge.errors import InputError
from doobridge.shapes import Kind, Shapes, radius
from doobridge.shapes.names import listed, printable
from doobridge.shapes.pooling import Pooled, pooled
from doobridge.shapes.timetable import label_called, labels_of
from doobridge.storage.files import Writers, make_folder, read_bytes
from doobridge.validation import arguments, limits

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
    Option(help="kunita, brownian, ou, or your own FILE.py. By default, chosen from the data."),
]
Noise = Annotated[
    float | None, Option(min=0, help="The specimens' own deviation; by default, inferred.")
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

# A verb, `smooth` or `reconstruct`, with its data bound: it takes a process and keywords.
Verb = Callable[..., "Result"]
_PARAMETERS = {
    "kunita": ("amplitude", "length"),
    "brownian": ("amplitude",),
    "ou": ("amplitude", "rate"),
}
_TITLES = {"brownian": "Brownian motion", "ou": "Ornstein-Uhlenbeck", "kunita": "Kunita flow"}
# Enough for the chains to find the best parameters; a comparison uses no draw.
_COMPARISON_DRAWS = 16


@dataclass(frozen=True)
class Request:
    """The options about the model. Numbers that are given stay fixed; the rest are inferred."""

    process: str | None
    numbers: dict[str, float | None]
    noise: float | None
    linearised: bool
    compare: bool
    n: int
    seed: int
    level: float

    def __post_init__(self) -> None:
        self.options("kunita")
        arguments.share("--level", self.level)
        arguments.finite("--noise", self.noise or 0)

    def options(self, default: str) -> ProcessOptions:
        return ProcessOptions.of(self.process or default, **self.numbers)


@dataclass(frozen=True)
class Candidate:
    """A process, and what is inferred of it. `name` is that of `--process`."""

    name: str
    process: "db.Process"
    infer: tuple[str, ...]
    noise: float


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


def solved(
    verb: Verb, ready: Pooled, duration: float, request: Request, output: Output, validate: str
) -> tuple[Any, dict[str, Any]]:
    """The result and its part of the summary. `validate` is how that command takes the data."""
    domain = getattr(db, ready.kind.domain.title())()
    is_function = ready.stack().shape[-1] == 1
    folder = make_folder(output.staging.checkpoints)

    def run(model: Candidate, n: int, label: str) -> "Result":
        is_linearised = request.linearised and model.name != "brownian" and model.name != "ou"
        how = {"domain": domain, "aligned": ready.aligned, "noise": model.noise, "n": n}
        how |= {"seed": request.seed, "progress": True, "checkpoint": folder / f"{label}.chains"}
        return verb(model.process, infer=model.infer, linearised=is_linearised, **how)

    options = request.options("brownian" if is_function else "kunita")
    model = candidate(options, request.noise, ready, duration)
    title = _TITLES.get(model.name, model.name)
    say(f"Process: {title}, inferring {listed(model.infer) or 'nothing'}")
    result = run(model, request.n, "result")
    summary = _report(result, request)
    summary["validation"] = untested(f"`doobridge validate {validate}` holds some out")
    tell_evidence(str(result.diagnostics), summary["validation"])
    if request.compare:
        rows = []
        for name in list(_TITLES)[: 2 if is_function else 3]:
            own = candidate(ProcessOptions.of(name), request.noise, ready, duration)
            fitted = result if own.infer == model.infer and name == model.name else None
            rows.append(_scored(name, fitted or run(own, _COMPARISON_DRAWS, name)))
        summary["comparison"] = _compared(rows)
    return result, summary


def candidate(
    options: ProcessOptions, noise: float | None, ready: Pooled, duration: float
) -> Candidate:
    """With first guesses at the scales of the data."""
    stack = ready.stack()
    spread = float(np.sqrt(np.nanmean(np.nanvar(stack, axis=0))))
    if not spread:
        raise InputError("the specimens all have the same shape, so nothing can be inferred")
    mean, names = np.nanmean(stack, axis=0), _PARAMETERS.get(options.name, ())
    guesses = {"amplitude": spread / math.sqrt(duration), "rate": 1 / duration}
    guesses |= {"length": radius(mean) / 2, "mean": float(mean.mean())}
    if mean.shape[1] == 1 and names:
        if options.name == "kunita":
            raise InputError("a flow moves shapes, and these are functions: use brownian or ou")
        # Neighbouring values of a function vary together.
        names, guesses["length"] = (*names, "length"), 0.1
    if options.name == "ou" and not ready.aligned:
        names = (*names, "mean")
    process = options.make(**{name: guesses[name] for name in names})
    if not names:
        # A user's own process has no options, so its numbers are all first guesses.
        names = tuple(key for key, value in vars(process).items() if isinstance(value, float))
    infer = [name for name in names if name not in options.given] + ["noise"] * (noise is None)
    return Candidate(options.name, process, tuple(infer), spread / 4 if noise is None else noise)


def _report(result: "Result", request: Request) -> dict[str, Any]:
    tail, parameters = (1 - request.level) / 2, {}
    for name, draws in result.parameters.items():
        low, median, high = np.quantile(draws, [tail, 0.5, 1 - tail]).tolist()
        parameters[name] = {"median": median, "low": low, "high": high}
        say(f"  {name}: {median:.3g} ({request.level:.0%} interval {low:.3g} to {high:.3g})")
    best = {key: value for key, value in vars(result.process).items() if isinstance(value, float)}
    summary: dict[str, Any] = {
        "process": type(result.process).__name__,
        "best": best | {"noise": result.noise},
    }
    summary |= {"inferred": list(parameters), "parameters": parameters}
    summary |= {"n": request.n, "seed": request.seed, "level": request.level}
    return summary | {"diagnostics": result.diagnostics.as_dict()}


def _scored(name: str, result: "Result") -> dict[str, Any]:
    found, count = result.log_likelihood, len(result.parameters)
    return {
        "process": name,
        "log_likelihood": found.value,
        "standard_error": found.standard_error,
        "parameters": count,
        "aic": 2 * count - 2 * found.value,
        "diagnostics": result.diagnostics.as_dict(),
    }


def _compared(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows = sorted(rows, key=lambda row: row["aic"])
    say(f"{'':20}{'log likelihood':>16}{'error':>8}{'parameters':>12}{'ΔAIC':>10}")
    for row in rows:
        row["delta_aic"] = row["aic"] - rows[0]["aic"]
        say(
            f"{_TITLES[row['process']]:20}{row['log_likelihood']:16.1f}{row['standard_error']:8.1f}"
            f"{row['parameters']:12}{row['delta_aic']:10.1f}"
        )
    return rows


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
