"""The commands. JAX and Matplotlib load only once the arguments have passed their checks."""

import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer
from typer import Argument, Option

import doobridge as db
from doobridge import arguments
from doobridge.cli.inputs import Specimen, check_destinations, check_outlines, read_specimen
from doobridge.cli.report import describe_file
from doobridge.errors import InputError
from doobridge.shapes.generated import butterfly

if TYPE_CHECKING:
    from doobridge import Paths

app = typer.Typer(
    help="Sample the random paths of a process between two shapes or functions.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_SAMPLE_FILES = ("paths.npz", "bridge.png", "summary.json")
_BRIDGE_FILES = (*_SAMPLE_FILES, "model.bridge")


class ProcessName(StrEnum):
    KUNITA = "kunita"
    BROWNIAN = "brownian"
    OU = "ou"


class DomainName(StrEnum):
    CIRCLE = "circle"
    INTERVAL = "interval"


Count = Annotated[int, Option("--n", min=1, help="The number of paths.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
FromName = Annotated[str | None, Option("--from", help="The start's name in its file.")]
ToName = Annotated[str | None, Option("--to", help="The target's name in its file.")]
Amplitude = Annotated[float | None, Option(help="A point's standard deviation after unit time.")]
Length = Annotated[float | None, Option(help="The distance over which the noise is correlated.")]
Iterations = Annotated[int | None, Option(min=0, help="The length of training.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(db.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def bridge(
    start: Annotated[Path, Argument(help="A .npy file or a table with one point a row.")],
    target: Annotated[Path | None, Argument(help="The same points, in another shape.")] = None,
    out: Annotated[Path, Option(help="The folder for the results.")] = Path("bridge"),
    from_name: FromName = None,
    to_name: ToName = None,
    n: Count = 64,
    seed: Seed = 0,
    amplitude: Amplitude = None,
    length: Length = None,
    iterations: Iterations = None,
    no_align: Annotated[
        bool, Option("--no-align", help="Take the points as given, as is also the default.")
    ] = False,
) -> None:
    """Bridge two outlines by a Kunita flow, chosen from the shapes unless you set it."""
    if target is None and (from_name is None or to_name is None):
        raise InputError("give two files, or one file with --from and --to")
    files = [start, target or start]
    ends = read_specimen(files[0], from_name, "--from"), read_specimen(files[1], to_name, "--to")
    check_outlines(*ends)
    check_destinations([out / name for name in _BRIDGE_FILES], files)
    _bridge(*ends, out, n, seed, amplitude, length, iterations)


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder for the results.")] = Path("doobridge-demo"),
    n: Count = 64,
    seed: Seed = 0,
    iterations: Iterations = None,
) -> None:
    """Bridge two generated butterflies, and write a figure and an animation."""
    check_destinations([out / name for name in (*_BRIDGE_FILES, "bridge.gif")], [])
    start = Specimen("start", "generated", butterfly(span=0.92, tail=0.85))
    target = Specimen("target", "generated", butterfly(span=1.14, tail=1.25))
    paths = _bridge(start, target, out, n, seed, None, None, iterations)
    from doobridge.plots import save_animation

    save_animation(paths, db.Circle(), out / "bridge.gif")
    print(out / "bridge.gif")


@app.command()
def fit(
    start: Annotated[Path, Argument(help="A .npy file or a table with one point a row.")],
    out: Annotated[Path, Option(help="The model file.")] = Path("model.bridge"),
    from_name: FromName = None,
    process: Annotated[ProcessName, Option(case_sensitive=False)] = ProcessName.KUNITA,
    amplitude: Amplitude = None,
    length: Length = None,
    rate: Annotated[float | None, Option(help="How fast ou returns to its mean.")] = None,
    mean: Annotated[float | None, Option(help="The mean of ou; 0 if not given.")] = None,
    domain: Annotated[DomainName, Option(case_sensitive=False)] = DomainName.CIRCLE,
    ends: Annotated[tuple[float, float], Option(help="The ends of an interval.")] = (0.0, 1.0),
    duration: float = 1.0,
    steps: Annotated[int, Option(min=1, help="The number of time steps.")] = 100,
    points: Annotated[int | None, Option(min=1, help="The training grid.")] = None,
    iterations: Iterations = None,
    seed: Seed = 0,
) -> None:
    """Learn the bridges of a process from one start, and save the model."""
    specimen = read_specimen(start, from_name, "--from")
    check_destinations([out], [start])
    given = {"amplitude": amplitude, "length": length, "rate": rate, "mean": mean}
    model = db.fit(
        _process(process, {name: value for name, value in given.items() if value is not None}),
        specimen.points,
        domain=db.Circle() if domain is DomainName.CIRCLE else db.Interval(*ends),
        duration=duration,
        steps=steps,
        points=points,
        seed=seed,
        progress=True,
        iterations=db.Settings.iterations if iterations is None else iterations,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    model.save(out)
    print(out)


@app.command()
def sample(
    model: Annotated[Path, Argument(help="A model from fit or bridge.")],
    target: Annotated[Path, Argument(help="The end of the paths, on any grid.")],
    out: Annotated[Path, Option(help="A folder, or a .npz for the paths alone.")] = Path("sample"),
    to_name: ToName = None,
    n: Count = 64,
    seed: Seed = 0,
) -> None:
    """Sample bridges from a saved model to a target."""
    specimen = read_specimen(target, to_name, "--to")
    paths_alone = out.suffix.lower() == ".npz"
    files = [out] if paths_alone else [out / name for name in _SAMPLE_FILES]
    loaded = db.load(model)
    check_destinations(files, [model, target])
    paths = loaded.sample(specimen.points, n=n, seed=seed, progress=True)
    from doobridge.cli import outputs

    files[0].parent.mkdir(parents=True, exist_ok=True)
    if paths_alone:
        outputs.write_paths(paths, out)
    else:
        summary = {"model": str(model), "target": specimen.source, "n": n, "seed": seed}
        names = ("start", specimen.label)
        outputs.write_result(out, loaded, paths, names, summary, with_model=False)
    print(*files, sep="\n")


@app.command()
def info(file: Annotated[Path, Argument(help="A shape file or a model.")]) -> None:
    """Describe a shape file, or verify and describe a model."""
    print(describe_file(file))


def _process(name: ProcessName, given: dict[str, float]) -> "db.Process":
    kind, needed, optional = {
        ProcessName.KUNITA: ("KunitaFlow", ["amplitude", "length"], []),
        ProcessName.BROWNIAN: ("Brownian", ["amplitude"], ["length"]),
        ProcessName.OU: ("OrnsteinUhlenbeck", ["rate", "amplitude"], ["length", "mean"]),
    }[name]
    if missing := [f"--{option}" for option in needed if option not in given]:
        raise InputError(f"--process {name} needs {' and '.join(missing)}")
    if extra := [f"--{option}" for option in given if option not in needed + optional]:
        raise InputError(f"--process {name} takes no {' or '.join(extra)}")
    return getattr(db, kind)(**given)


def _bridge(
    start: Specimen,
    target: Specimen,
    out: Path,
    n: int,
    seed: int,
    amplitude: float | None,
    length: float | None,
    iterations: int | None,
) -> "Paths":
    began = time.perf_counter()
    given = {"amplitude": amplitude, "length": length}
    for name, value in given.items():
        if value is not None:
            arguments.positive(f"--{name}", value)
    arguments.fits_in_memory(n, 101 * target.points.nbytes)
    choice = db.choose_kunita(start.points, target.points, **given)
    flow = choice.process
    print(f"Kunita flow: amplitude {flow.amplitude:.3g}, length {flow.length:.3g}", file=sys.stderr)
    model = db.fit(
        flow,
        start.points,
        domain=db.Circle(),
        seed=seed,
        progress=True,
        iterations=db.Settings.iterations if iterations is None else iterations,
    )
    paths = model.sample(target.points, n=n, seed=seed, progress=True)
    summary = {
        "start": start.source,
        "target": target.source,
        "points": len(target.points),
        "aligned": False,
        "n": n,
        "seed": seed,
        "chosen": [name for name, value in given.items() if value is None],
        "residual_share": choice.residual_share,
    }
    if target.points.shape[1] == 2:
        crossed = db.crosses_itself(paths.values).any(axis=1)
        summary["untangled_outlines"] = paths.untangled
        summary["share_without_crossings"] = float(np.mean(~crossed))
    summary["seconds"] = round(time.perf_counter() - began, 1)
    from doobridge.cli import outputs

    out.mkdir(parents=True, exist_ok=True)
    outputs.write_result(out, model, paths, (start.label, target.label), summary, with_model=True)
    print(*(out / name for name in _BRIDGE_FILES), sep="\n")
    return paths
