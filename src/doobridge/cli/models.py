"""`fit`, `sample` and `check`: the steps of a bridge, one at a time."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import doobridge as db
from doobridge.cli import drawing, options, outputs, results
from doobridge.cli.ends import (
    Ends,
    ExactMeans,
    from_prepared,
    group_error,
    refuse_repeats,
    stack_of,
)
from doobridge.cli.finishing import Finishing
from doobridge.cli.inputs import as_observed, choose, complete, open_file
from doobridge.cli.options import DomainName
from doobridge.cli.problems import ProcessOptions, make_domain, own_process
from doobridge.cli.results import Keeping
from doobridge.errors import InputError
from doobridge.shapes import Kind
from doobridge.shapes.writing import write_blocks
from doobridge.storage.staging import Staging
from doobridge.storage.stored import Stored

_CHECK = "`doobridge check` tests the law of this model"
_SAMPLER = f"see the diagnostics above; {_CHECK}"
_STATUS = {"passed": 0, "failed": 1, "inconclusive": 3}


def fit(
    context: typer.Context,
    start: options.ShapeFile,
    out: Annotated[Path, Option(help="The model file.")] = Path("model.bridge"),
    from_name: options.FromName = None,
    metadata: options.Metadata = None,
    layout: options.Layout = None,
    members: Annotated[
        bool, Option("--members", help="One model for every start of the file or the group.")
    ] = False,
    target: Annotated[Path | None, Option(help="Also train for this target.")] = None,
    to_name: options.ToName = None,
    process: options.ProcessName = "kunita",
    amplitude: options.Amplitude = None,
    length: options.Length = None,
    rate: options.Rate = None,
    mean: options.Mean = None,
    diffusivity: options.Diffusivity = None,
    domain: options.Where = DomainName.CIRCLE,
    ends: options.Ends = options.UNIT_ENDS,
    sides: options.Sides = options.UNIT_SIDES,
    duration: options.Duration = 1.0,
    steps: options.Steps = 100,
    points: Annotated[int | None, Option(min=1, help="The training grid, along each axis.")] = None,
    iterations: options.Iterations = None,
    seed: options.Seed = 0,
) -> None:
    refuse_repeats(context)
    numbers = {"rate": rate, "mean": mean, "diffusivity": diffusivity}
    chosen = ProcessOptions.of(process or "kunita", amplitude=amplitude, length=length, **numbers)
    first = choose(
        open_file(start, domain.is_planar, metadata, layout=layout), from_name, "--from", members
    )
    given: dict[str, Any] = (
        {"starts": stack_of(first)} if members else {"start": first.whole("--from")}
    )
    if target is not None:
        other = open_file(target, domain.is_planar, layout=layout).in_order_of(
            first.file, first.first
        )
        last = choose(other, to_name, "--to")
        first.members.require_correspondence(last.members)
        given["target"] = last.whole("--to")
    with outputs.opened(context, out.parent, out.name, [out.name]) as output:
        model = db.fit(
            chosen.make(),
            domain=make_domain(domain, ends, sides),
            duration=duration,
            steps=steps,
            points=points,
            seed=seed,
            progress=True,
            checkpoint=output.staging.checkpoints,
            **given,
            **options.training(iterations),
        )
        outputs.tell_evidence(_CHECK, outputs.untested("`doobridge validate` does that"))
        output.finish({out.name: model.save})


def sample(
    context: typer.Context,
    model: options.ModelFile,
    target: Annotated[Path, Argument(help="The end of the paths, on any grid.")],
    out: Annotated[Path, Option(help="A folder, or a .npz for the paths alone.")] = Path("sample"),
    to_name: options.ToName = None,
    metadata: options.Metadata = None,
    part: options.Part = None,
    layout: options.Layout = None,
    start: Annotated[Path | None, Option(help="The start, for a model of many.")] = None,
    from_name: options.FromName = None,
    n: options.Count = 64,
    seed: options.Seed = 0,
    formats: options.Formats = None,
    summaries_only: options.SummariesOnly = False,
    memory: options.Memory = 0.5,
    noise: options.Noise = 0.0,
    observed: options.Observed = None,
    no_align: Annotated[
        bool, Option("--no-align", help="Take the target as it is, even for a model from bridge.")
    ] = False,
    process: options.OwnProcess = None,
    exact_means: ExactMeans = False,
    flip_y: drawing.FlipY = False,
    magnify: drawing.Magnify = 1.0,
    plane: drawing.Plane = None,
    links: drawing.Links = None,
    scale_bar: drawing.ScaleBar = None,
) -> None:
    refuse_repeats(context)
    loaded, paths_alone = _load(model, process), out.suffix.lower() == ".npz"
    planar, how = loaded.domain.axes == 2, loaded.notes.get("preparation", {})
    how = how if how.get("align") and not no_align else {}
    file = open_file(target, planar, metadata, part, layout)
    last = choose(file, to_name, "--to")
    if how.get("match") != "index":
        last.members.require_correspondence()
    end = as_observed(last.mean(**how) if how else last.single("--to"), observed, last.source)
    given = None
    if start is not None or from_name is not None:
        own = file if start is None else open_file(start, planar, part=part, layout=layout)
        given = choose(own, from_name, "--from").whole("--from")
        given = db.prepare(loaded.start, given, keep_start=True, **how).target if how else given
    origin, names = loaded.start if given is None else given, (from_name or "start", last.label)
    drawn = {"faces": file.faces[last.first], "parts": file.parts[last.first]}
    kind = DomainName(type(loaded.domain).__name__.lower()).kind
    ends = Ends(origin[None], end[None], names, kind, **drawn)  # type: ignore[arg-type]
    if how:
        ready = db.prepare(origin, end, keep_start=True, **how)
        drawn["parts"] = drawn["parts"] if kind is Kind.LANDMARKS else {}
        ends = from_prepared(ready, names, [], **drawn)
        others = file.subset(set(file) - set(last.members))
        ends = replace(ends, errors=(None, group_error(last, ready.target, how)), others=others)
    if not ends.seen.any():
        complete(end, last.source)

    view = drawing.view_of(ends.targets.shape[1:], flip_y, magnify, plane, links, scale_bar)
    is_finished = how and loaded.notes.get("shape_alone")
    finishing = Finishing.of(ends, how, exact_means, loaded.start) if is_finished else Finishing()
    bridged = finishing.to_bridge(ends)
    given = None if given is None else bridged.starts[0]
    keeping, noise = Keeping(n, memory, tuple(formats or ()), summaries_only), noise * ends.scale
    if paths_alone and (formats or summaries_only):
        raise InputError("--format and --summaries-only need a folder as --out")
    where = (out.parent, out.name, [out.name]) if paths_alone else (out, "result", keeping.names)
    with outputs.opened(context, *where) as output:
        keeping.check(output.staging.folder, end, loaded.steps)
        seeing: dict[str, Any] = {
            "start": given,
            "noise": noise / finishing.growth,
            "observed": ends.seen,
        }
        blocks = loaded.stream(bridged.targets[0], n, seed, memory=memory, progress=True, **seeing)
        blocks = finishing.applied(blocks, ends, seed)
        if paths_alone:
            told = results.Told(blocks)
            output.staging.write({out.name: partial(write_blocks, blocks=told, n=n)})
            told.tell()
            outputs.tell_evidence(_SAMPLER, outputs.untested("no result folder was asked for"))
            output.finish({})
            return
        summary = (
            ends.summary() | results.write_paths(output, loaded, blocks, ends, keeping, view)[1]
        )
        summary |= finishing.summary()
        outputs.tell_evidence(_SAMPLER, summary["validation"])
        summary |= {"model": str(model), "target": last.source, "observed": observed}
        summary |= {
            "n": n,
            "seed": seed,
            "noise": noise,
            "part": part,
            "layout": layout,
            "options": how,
        }
        results.finish(output, loaded, summary | {"from": last.summary()}, {})


def check(
    context: typer.Context,
    model: options.ModelFile,
    out: Annotated[Path | None, Option(help="A folder for the figure and the data.")] = None,
    n: Annotated[
        int | None, Option("--n", min=20, help="Paths; by default, enough for a verdict.")
    ] = None,
    points: Annotated[int | None, Option(min=1, help="The grid that you sample on.")] = None,
    seed: options.Seed = 0,
    process: options.OwnProcess = None,
) -> None:
    loaded = _load(model, process)
    with outputs.reporting(context, out, "check") as keep:
        report = loaded.check(n, seed, points=points, progress=True)
        print(report)
        outputs.tell("This tests the sampler. `doobridge validate` tests a model on specimens")
        keep(
            {"model": str(model), "seed": seed} | report.as_dict(),
            lambda: db.plots.calibration(report),
        )
    raise typer.Exit(_STATUS[report.verdict])


def _load(model: Path, process: str | None) -> "db.Model":
    Staging.finish_in(model.parent)
    stored = Stored.read(model)
    if process is None and stored.description.get("process", "") is None:
        raise InputError(f"{model} is a model of your own process: give its file with --process")
    from doobridge.model.fitting import restore

    return restore(stored, own_process(process) if process else None)
