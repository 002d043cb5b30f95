"""`estimate`: a process's parameters from shape files."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Context, Option

import doobridge as db
from doobridge.cli import options, outputs
from doobridge.cli.ends import refuse_repeats, stack_of
from doobridge.cli.inputs import Choice, choose, complete, open_file
from doobridge.cli.options import DomainName
from doobridge.cli.problems import ProcessOptions, make_domain
from doobridge.errors import InputError
from doobridge.shapes import Kind, Shapes, radius
from doobridge.shapes.names import listed
from doobridge.shapes.timetable import label_called, labels_of


def estimate(
    context: Context,
    start: options.ShapeFile,
    targets: Annotated[
        list[Path] | None,
        Argument(help="The observed shapes; by default, the start file's others."),
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for the figure and the data.")] = None,
    from_name: Annotated[
        str | None, Option("--from", help="The start: a specimen, or a group's mean.")
    ] = None,
    to_name: Annotated[str | None, Option("--to", help="Only this group is observed.")] = None,
    by: Annotated[
        str | None, Option(help="For each group of this label, its members about their mean.")
    ] = None,
    metadata: options.Metadata = None,
    part: options.Part = None,
    layout: options.Layout = None,
    align: Annotated[
        bool, Option("--align", help="Match the shapes, and take their pose and size as unknown.")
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
    domain: Annotated[
        DomainName | None,
        Option(case_sensitive=False, help="By default the circle, or with --align, as they look."),
    ] = None,
    ends: options.Ends = options.UNIT_ENDS,
    sides: options.Sides = options.UNIT_SIDES,
    duration: options.Duration = 1.0,
    seed: options.Seed = 0,
) -> None:
    refuse_repeats(context)
    numbers = {"rate": rate, "mean": mean, "diffusivity": diffusivity}
    chosen = ProcessOptions.of(process or "kunita", amplitude=amplitude, length=length, **numbers)
    options_ = ("amplitude", "length", *numbers)
    if unset := [name for name in fixed or [] if name in options_ and name not in chosen.given]:
        raise InputError(f"--fixed {unset[0]} needs its value: give --{unset[0]}")
    planar = domain is not None and domain.is_planar
    file = open_file(start, planar, metadata if from_name or not targets else None, part, layout)
    domain = domain or DomainName(file.kind.domain if align else "circle")
    kind = domain.kind if align else None
    if align and kind is None:
        raise InputError(f"--align is for outlines, curves and landmarks, not for a {domain}")

    if by is not None:
        if targets or from_name or to_name:
            raise InputError("--by takes each group of one file, so give no --from, --to or others")
        samples = {group.label: _about_mean(group, kind) for group in _groups(file, by)}
    else:
        first = choose(file, from_name, "--from", every=not (targets or to_name))
        tables = metadata if to_name else None
        files = [open_file(path, planar, tables, part, layout) for path in targets or []] or [file]
        if len(first.members) > 1 and not (targets or to_name):
            samples = {first.source: _about_mean(first, kind)}
        else:
            observed = [own.select(to_name) if to_name else own for own in files]
            samples = {first.source: _from_start(first, observed, kind)}

    with outputs.reporting(context, out, "estimate") as keep:
        results = {}
        for name, (origin, shapes) in samples.items():
            guess = {"amplitude": float(np.sqrt(np.mean((shapes - origin) ** 2) / duration))}
            if chosen.name == "kunita":
                guess["length"] = radius(origin.reshape(-1, origin.shape[-1])) / 2 or 1.0
            results[name] = db.estimate(
                chosen.make(**guess),
                origin,
                shapes,
                domain=make_domain(domain, ends, sides),
                duration=duration,
                seed=seed,
                fixed=fixed or (),
                noise=noise,
                aligned=align or None,
                progress=True,
            )
            print(*[name] * (by is not None), results[name], sep="\n", end="\n\n" if by else "\n")
        tested = outputs.untested("the intervals assume that the process is right")
        outputs.tell_evidence("simulations remove the bias of the Gaussian fit", tested)
        summary: dict[str, Any] = {"duration": duration, "seed": seed, "validation": tested}
        if by is None:
            summary |= {"start": name} | results[name].as_dict()
        else:
            summary["groups"] = {name: result.as_dict() for name, result in results.items()}
        keep(summary, lambda: db.plots.likelihood(results if by else results[name]))


def _groups(file: Shapes, by: str) -> list[Choice]:
    label = label_called(by, file, "--by")
    values = labels_of(file)[label]
    groups = [
        Choice(value, f"{file.source}, group {value}", file.subset(names), file)
        for value in dict.fromkeys(values.values())
        if (names := [name for name in values if values[name] == value])
    ]
    if lone := [group.label for group in groups if len(group.members) == 1]:
        if len(lone) == len(groups):
            raise InputError(f"--by {label}: no group has two or more specimens")
        outputs.tell(f"Left out, with one specimen each: {listed(lone)}")
    return [group for group in groups if len(group.members) > 1]


def _mean(group: Choice, kind: Kind | None) -> np.ndarray:
    group.members.require_correspondence()
    return complete(group.mean(kind=kind) if kind else stack_of(group).mean(axis=0), group.source)


def _from_start(first: Choice, files: list[Shapes], kind: Kind | None) -> tuple[np.ndarray, ...]:
    """The start, and the shapes that differ from it. With a `kind`, they are matched to it."""
    origin, observed = _mean(first, kind), []
    for file in files:
        first.members.require_correspondence(file)
        for name, shape in file.in_order_of(first.file, first.first).items():
            if np.array_equal(complete(shape, f"{file.source}, shape {name}"), origin):
                continue
            if kind is not None:
                shape = db.prepare(origin, shape, kind=kind, keep_start=True).target
            if shape.shape != origin.shape:
                raise InputError(
                    f"the points must correspond, but {first.source} is {origin.shape} and "
                    f"{file.source}, shape {name} is {shape.shape}. Outlines can be matched with "
                    "--align"
                )
            observed.append(shape)
    if not observed:
        raise InputError("give one or more observed shapes that differ from the start")
    return origin, np.stack(observed)


def _about_mean(group: Choice, kind: Kind | None) -> tuple[np.ndarray, ...]:
    """A mean that comes from the members costs one of them: they become their contrasts."""
    from scipy.linalg import helmert

    members = _from_start(group, [group.members], kind)[1]
    if len(members) < 2:
        raise InputError(f"{group.source}: the members must differ")
    return members.mean(axis=0), members.mean(axis=0) + np.tensordot(
        helmert(len(members)), members, 1
    )
