"""`fit`, `sample` and `check`: the steps of a bridge, one at a time."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import doobridge as db
from doobridge.cli import options
from doobridge.cli.inputs import check_destinations, read_specimen
from doobridge.cli.options import DomainName, ProcessName


def fit(
    start: options.ShapeFile,
    out: Annotated[Path, Option(help="The model file.")] = Path("model.bridge"),
    from_name: options.FromName = None,
    target: Annotated[Path | None, Option(help="Also train for this target.")] = None,
    to_name: options.ToName = None,
    process: options.Kind = ProcessName.KUNITA,
    amplitude: options.Amplitude = None,
    length: options.Length = None,
    rate: options.Rate = None,
    mean: options.Mean = None,
    domain: options.Where = DomainName.CIRCLE,
    ends: options.Ends = (0.0, 1.0),
    duration: float = 1.0,
    steps: options.Steps = 100,
    points: Annotated[int | None, Option(min=1, help="The training grid.")] = None,
    iterations: options.Iterations = None,
    seed: options.Seed = 0,
) -> None:
    """Learn the bridges of a process from one start, and save the model."""
    first = read_specimen(start, from_name, "--from").points
    last = None if target is None else read_specimen(target, to_name, "--to").points
    check_destinations([out], [start, target or start])
    model = db.fit(
        options.make_process(process, amplitude=amplitude, length=length, rate=rate, mean=mean),
        first,
        domain=options.make_domain(domain, ends),
        duration=duration,
        steps=steps,
        points=points,
        target=last,
        seed=seed,
        progress=True,
        **options.training(iterations),
    )
    from doobridge.cli import outputs

    outputs.write(out.parent, {out.name: model.save})


def sample(
    model: options.ModelFile,
    target: Annotated[Path, Argument(help="The end of the paths, on any grid.")],
    out: Annotated[Path, Option(help="A folder, or a .npz for the paths alone.")] = Path("sample"),
    to_name: options.ToName = None,
    n: options.Count = 64,
    seed: options.Seed = 0,
    noise: options.Noise = 0.0,
    observed: options.Observed = None,
) -> None:
    """Sample bridges from a saved model to a target."""
    last = read_specimen(target, to_name, "--to", observed)
    paths_alone = out.suffix.lower() == ".npz"
    loaded = db.load(model)
    names = ("paths.npz", "bridge.png", "summary.json")
    check_destinations([out] if paths_alone else [out / name for name in names], [model, target])
    paths = loaded.sample(last.points, n, seed, noise=noise, observed=last.seen, progress=True)
    from doobridge.cli import outputs

    if paths_alone:
        outputs.write(out.parent, {out.name: partial(outputs.save_paths, paths)})
    else:
        summary = {"model": str(model), **last.summary(noise), "n": n, "seed": seed}
        outputs.write(out, outputs.of_paths(loaded, paths, "start", last, summary))


def check(
    model: options.ModelFile,
    out: Annotated[Path | None, Option(help="A folder for the figure and the data.")] = None,
    n: Annotated[int | None, Option("--n", min=20, help="The number of paths.")] = None,
    points: Annotated[int | None, Option(min=1, help="The grid that you sample on.")] = None,
    seed: options.Seed = 0,
) -> None:
    """Test a model's law by calibration. Exits with 1 if it fails."""
    loaded = db.load(model)
    if out is not None:
        check_destinations([out / "check.json", out / "check.png"], [model])
    report = loaded.check(n, seed, points=points, progress=True)
    print(report)
    if out is not None:
        from doobridge import plots
        from doobridge.cli import outputs

        data = partial(outputs.save_json, {"model": str(model), "seed": seed} | report.as_dict())
        outputs.write(out, {"check.json": data, "check.png": plots.calibration(report).savefig})
    raise typer.Exit(0 if report.passed else 1)
