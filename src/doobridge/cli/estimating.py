"""`estimate`: a process's parameters from shape files."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Context, Option

import doobridge as db
from doobridge.cli import options, outputs
from doobridge.cli.inputs import choose, complete, open_file
from doobridge.cli.options import DomainName
from doobridge.cli.problems import ProcessOptions, make_domain
from doobridge.errors import InputError
from doobridge.shapes import radius


def estimate(
    context: Context,
    start: options.ShapeFile,
    targets: Annotated[
        list[Path] | None,
        Argument(help="The observed shapes; by default, the start file's others."),
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for the figure and the data.")] = None,
    from_name: options.FromName = None,
    align: Annotated[
        bool, Option("--align", help="First match and align each shape to the start.")
    ] = False,
    process: options.ProcessName = "kunita",
    amplitude: options.Amplitude = None,
    length: options.Length = None,
    rate: options.Rate = None,
    mean: options.Mean = None,
    diffusivity: options.Diffusivity = None,
    fixed: Annotated[list[str] | None, Option(help="A parameter to keep as given.")] = None,
    noise: Annotated[
        float, Option(min=0, help="The deviation of the shapes' error, for --fixed noise.")
    ] = 0.0,
    domain: options.Where = DomainName.CIRCLE,
    ends: options.Ends = options.UNIT_ENDS,
    sides: options.Sides = options.UNIT_SIDES,
    duration: options.Duration = 1.0,
    seed: options.Seed = 0,
) -> None:
    numbers = {"rate": rate, "mean": mean, "diffusivity": diffusivity}
    chosen = ProcessOptions.of(process or "kunita", amplitude=amplitude, length=length, **numbers)
    first = choose(open_file(start, domain.is_planar), from_name, "--from")
    origin, observed = first.whole("--from"), []
    for path in targets or [start]:
        for name, shape in open_file(path, domain.is_planar).items():
            if np.array_equal(complete(shape, f"{path}, shape {name}"), origin):
                continue
            if align:
                shape = db.prepare(origin, shape, kind=domain.kind, keep_start=True).target
            if shape.shape != origin.shape:
                raise InputError(
                    f"the points must correspond, but {first.source} is {origin.shape} and {path}, "
                    f"shape {name} is {shape.shape}. Outlines can be matched with --align"
                )
            observed.append(shape)
    if not observed:
        raise InputError("give one or more observed shapes that differ from the start")
    options_ = ("amplitude", "length", *numbers)
    if unset := [name for name in fixed or [] if name in options_ and name not in chosen.given]:
        raise InputError(f"--fixed {unset[0]} needs its value: give --{unset[0]}")

    shapes = np.stack(observed)
    guess = {"amplitude": float(np.sqrt(np.mean((shapes - origin) ** 2) / duration))}
    if chosen.name == "kunita":
        guess["length"] = radius(origin.reshape(-1, origin.shape[-1])) / 2 or 1.0
    with outputs.reporting(context, out, "estimate") as keep:
        result = db.estimate(
            chosen.make(**guess),
            origin,
            shapes,
            domain=make_domain(domain, ends, sides),
            duration=duration,
            seed=seed,
            fixed=fixed or (),
            noise=noise,
            progress=True,
        )
        print(result)
        summary = {"start": first.source, "aligned": align, "duration": duration, "seed": seed}
        keep(summary | result.as_dict(), lambda: db.plots.likelihood(result))
