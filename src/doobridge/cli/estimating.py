"""`estimate`: a process's parameters from shape files."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

import doobridge as db
from doobridge.cli import options
from doobridge.cli.inputs import check_correspondence, check_destinations, read_all, read_specimen
from doobridge.cli.options import DomainName, ProcessName
from doobridge.errors import InputError
from doobridge.shapes import radius


def estimate(
    start: options.ShapeFile,
    targets: Annotated[
        list[Path] | None,
        Argument(help="The observed shapes; by default, the start file's others."),
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for the figure and the data.")] = None,
    from_name: options.FromName = None,
    process: options.Kind = ProcessName.KUNITA,
    amplitude: options.Amplitude = None,
    length: options.Length = None,
    rate: options.Rate = None,
    mean: options.Mean = None,
    fixed: Annotated[list[str] | None, Option(help="A parameter to keep as given.")] = None,
    domain: options.Where = DomainName.CIRCLE,
    ends: options.Ends = (0.0, 1.0),
    duration: Annotated[float, Option(min=1e-300, help="The time from start to target.")] = 1.0,
    seed: options.Seed = 0,
) -> None:
    """Estimate a process's parameters and the observation noise. Options are the first guess."""
    first = read_specimen(start, from_name, "--from")
    observed = [shape for path in targets or [start] for shape in read_all(path)]
    observed = [shape for shape in observed if not np.array_equal(shape.points, first.points)]
    if not observed:
        raise InputError("give one or more observed shapes that differ from the start")
    for shape in observed:
        check_correspondence(first, shape)
    given = {"amplitude": amplitude, "length": length, "rate": rate, "mean": mean}
    if unset := [name for name in fixed or [] if name in given and given[name] is None]:
        raise InputError(f"--fixed {unset[0]} needs its value: give --{unset[0]}")
    if out is not None:
        check_destinations([out / "estimate.json", out / "estimate.png"], [start, *(targets or [])])

    shapes = np.stack([shape.points for shape in observed])
    if amplitude is None:
        given["amplitude"] = float(np.sqrt(np.mean((shapes - first.points) ** 2) / duration))
    if length is None and process is ProcessName.KUNITA:
        given["length"] = radius(first.points) / 2 or 1.0
    result = db.estimate(
        options.make_process(process, **given),
        first.points,
        shapes,
        domain=options.make_domain(domain, ends),
        duration=duration,
        seed=seed,
        fixed=fixed or (),
        progress=True,
    )
    print(result)
    if out is not None:
        from doobridge import plots
        from doobridge.cli import outputs

        summary = {"start": first.source, "duration": duration, "seed": seed} | result.as_dict()
        data, figure = partial(outputs.save_json, summary), plots.likelihood(result)
        outputs.write(out, {"estimate.json": data, "estimate.png": figure.savefig})
