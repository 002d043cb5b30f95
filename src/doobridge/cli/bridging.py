"""`bridge` and `demo`: from raw files to a result, with every choice made for the user."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, final

import numpy as np
from typer import Argument, Context, Option

import doobridge as db
from doobridge.cli import drawing, options, outputs, results
from doobridge.cli.ends import (
    Ends,
    ExactMeans,
    plain_ends,
    prepared_ends,
    read_pairs,
    refuse_repeats,
)
from doobridge.cli.finishing import Finishing
from doobridge.cli.inputs import choose, kind_of_ends, open_file
from doobridge.cli.options import DomainName
from doobridge.cli.plotting import animation_writer
from doobridge.cli.problems import ProcessOptions, make_domain, spelled
from doobridge.cli.results import Keeping
from doobridge.errors import DivergenceError, InputError
from doobridge.shapes import Kind
from doobridge.shapes.correspondence import Match
from doobridge.shapes.generated import butterfly
from doobridge.storage.files import Writers
from doobridge.validation import arguments

# Enough to find a gross error, and too few ever to pass.
_QUICK_CHECK = 128
_SECOND_CHECK = 1024


@final
@dataclass(frozen=True)
class _Job:
    process: ProcessOptions
    keeping: Keeping
    seed: int
    fitting: dict[str, Any]
    noise: float = 0.0
    pairs: Any = "independent"
    is_animated: bool = False
    view: Any = None
    finishing: Finishing = field(default_factory=Finishing)


def bridge(
    context: Context,
    start: options.ShapeFile,
    target: Annotated[Path | None, Argument(help="A second file, if the target is in one.")] = None,
    out: options.Folder = Path("bridge"),
    from_name: options.FromName = None,
    to_name: options.ToName = None,
    metadata: options.Metadata = None,
    members: options.Members = False,
    pairs: Annotated[
        Path | None, Option(help="A table with the names of a start and a target in each row.")
    ] = None,
    part: options.Part = None,
    layout: options.Layout = None,
    kind: options.ShapeKind = None,
    match: options.Matching = Match.AUTO,
    no_align: options.NoAlign = False,
    keep_size: options.KeepSize = False,
    reflect: options.Reflect = False,
    n: options.Count = 64,
    seed: options.Seed = 0,
    formats: options.Formats = None,
    summaries_only: options.SummariesOnly = False,
    memory: options.Memory = 0.5,
    noise: options.Noise = 0.0,
    observed: options.Observed = None,
    process: options.ProcessName = None,
    amplitude: options.Amplitude = None,
    length: options.Length = None,
    rate: options.Rate = None,
    mean: options.Mean = None,
    diffusivity: options.Diffusivity = None,
    domain: Annotated[
        DomainName | None,
        Option(case_sensitive=False, help="Take the states as they are, as functions on this."),
    ] = None,
    ends: options.Ends = options.UNIT_ENDS,
    sides: options.Sides = options.UNIT_SIDES,
    duration: options.Duration = 1.0,
    steps: options.Steps = 100,
    iterations: options.Iterations = None,
    exact_means: ExactMeans = False,
    flip_y: drawing.FlipY = False,
    magnify: drawing.Magnify = 1.0,
    plane: drawing.Plane = None,
    links: drawing.Links = None,
    scale_bar: drawing.ScaleBar = None,
) -> None:
    refuse_repeats(context)
    if target is None and pairs is None and None in (from_name, to_name):
        raise InputError("give two files, or one file with --from and --to")
    members, planar = members or pairs is not None, domain is not None and domain.is_planar
    if members and (noise or observed):
        raise InputError("--noise and --observed are for one target, not for --members or --pairs")
    # Of two files, the metadata describe those from which a group is chosen.
    one = open_file(start, planar, metadata if from_name or not to_name else None, part, layout)
    other = (
        open_file(target, planar, metadata if to_name else None, part, layout) if target else one
    )
    pairing: Any = "independent"
    if pairs is None:
        first = choose(one, from_name, "--from", members)
        last = choose(other, to_name, "--to", members)
    elif from_name or to_name:
        raise InputError("--pairs names both ends, so leave out --from and --to")
    else:
        first, last, pairing = read_pairs(pairs, (one, other))

    is_flat = planar and domain is not DomainName.SPHERE
    is_function = is_flat or one[first.first].shape[-1] == 1
    numbers = {"rate": rate, "mean": mean, "diffusivity": diffusivity}
    default = "brownian" if is_function else "kunita"
    chosen = ProcessOptions.of(process or default, amplitude=amplitude, length=length, **numbers)
    how: dict[str, Any] = {}
    if domain is None and not is_function:
        how = {"kind": kind or kind_of_ends(first, last), "match": match, "align": not no_align}
        how |= {"keep_size": keep_size, "reflect": reflect}
        ready = prepared_ends(first, last, how, members, observed)
        domain = DomainName(how["kind"].domain)
        # A learned flow has no pose or size, so it is for aligned shapes.
        chosen = replace(chosen, may_learn=process is None and not chosen.given and not no_align)
    else:
        domain = domain or DomainName((kind or Kind.OPEN).domain)
        ready = plain_ends(first, last, domain.kind, members, observed, match)

    fitting = {"domain": make_domain(domain, ends, sides), "duration": duration, "steps": steps}
    noise = arguments.finite("--noise", noise) * ready.scale
    n = n if isinstance(pairing, str) else max(n, len(pairing))  # each given pair has a path
    keeping = Keeping(n, memory, tuple(formats or ()), summaries_only)
    view = drawing.view_of(ready.targets.shape[1:], flip_y, magnify, plane, links, scale_bar)
    finishing = Finishing.of(ready, how, exact_means) if chosen.is_driftless else Finishing()
    fitting |= options.training(iterations)
    job = _Job(chosen, keeping, seed, fitting, noise, pairing, view=view, finishing=finishing)
    summary: dict[str, Any] = {"start": first.source, "target": last.source}
    summary |= {"observed": observed, "part": part, "layout": layout}
    summary |= {"from": first.summary(), "to": last.summary(), "options": how}
    _run(context, out, ready, job, summary)


def demo(
    context: Context,
    out: options.Folder = Path("doobridge-demo"),
    n: options.Count = 64,
    seed: options.Seed = 0,
    iterations: options.Iterations = None,
    flip_y: drawing.FlipY = False,
) -> None:
    start, target = butterfly(span=0.92, tail=0.85), butterfly(span=1.14, tail=1.25)
    ends = Ends(start[None], target[None], ("start", "target"), Kind.CLOSED)
    fitting = {"domain": db.Circle(), "duration": 1.0, "steps": 100} | options.training(iterations)
    view = drawing.view_of(start.shape, flip_y)
    job = _Job(ProcessOptions.of("kunita"), Keeping(n), seed, fitting, is_animated=True, view=view)
    _run(context, out, ends, job, {"start": "generated", "target": "generated"})


def _run(context: Context, out: Path, ends: Ends, job: _Job, summary: dict[str, Any]) -> None:
    began, names = time.perf_counter(), [*job.keeping.names, "model.bridge"]
    with outputs.opened(context, out, "result", names + ["bridge.gif"] * job.is_animated) as output:
        job.keeping.check(output.staging.folder, ends.targets[0], job.fitting["steps"])
        bridged = job.finishing.to_bridge(ends)
        try:
            model, blocks = _bridged(bridged, job, summary, output.staging.checkpoints)
        except DivergenceError as error:
            if not (job.process.may_learn and summary.get("flow", {}).get("learned")):
                raise
            text = f"No flow is learned, as {str(error).split('. ')[0]}"
            outputs.tell(text)
            summary["flow"] = {"learned": False, "text": text}
            job = replace(job, process=replace(job.process, may_learn=False))
            model, blocks = _bridged(bridged, job, summary, output.staging.checkpoints)
        blocks = job.finishing.applied(blocks, ends, job.seed)
        summary |= job.finishing.summary()
        model.notes = {"preparation": summary["options"]} if summary.get("options") else {}
        model.notes |= {"shape_alone": True} if job.finishing.superimposes else {}
        report = _quick_check(model, job.seed) if model.steps > 1 else None
        checked = {"check": report.as_dict()} if report else {}
        first, counts = results.write_paths(output, model, blocks, ends, job.keeping, job.view)
        sampler = f"Quick check {report.summary}" if report else "one step, with nothing to check"
        outputs.tell_evidence(sampler, counts["validation"])
        summary |= {"n": job.keeping.n, "seed": job.seed, "noise": job.noise, **counts, **checked}
        files: Writers = {"model.bridge": model.save}
        if job.is_animated:
            files["bridge.gif"] = animation_writer(first, kind=ends.kind, view=job.view)
        summary["seconds"] = round(time.perf_counter() - began, 1)
        results.finish(output, model, ends.summary() | summary, files)


def _quick_check(model: "db.Model", seed: int) -> "db.Calibration":
    """On the grid of the result. A sign of an error in a fully trained model gets more paths."""
    report = model.check(_QUICK_CHECK, seed, progress=True)
    if report.is_doubtful and not model.is_rough:
        outputs.tell(f"Quick check {report.summary}. Checking with more paths")
        if (report := model.check(_SECOND_CHECK, seed, progress=True)).verdict == "failed":
            raise DivergenceError(
                f"the bridges have a wrong law on this grid, and their check {report.summary}. "
                "Use `fit` with more --points or --iterations, or a process with less distortion"
            )
    return report


def _bridged(
    ends: Ends, job: _Job, summary: dict[str, Any], checkpoints: Path
) -> tuple["db.Model", Iterator["db.Paths"]]:
    """Choose the process, fit it, and begin to sample. The choices go into `summary`."""
    from doobridge.model.pairing import pairs_of

    domain, n = job.fitting["domain"], job.keeping.n
    domain.check_shape("the start", ends.starts.shape[1:])
    domain.check_shape("the target", ends.targets.shape[1:], ends.starts.shape[-1])
    pairs = pairs_of(job.pairs, len(ends.starts), len(ends.targets), n, job.seed)
    grid, distinct = ends.targets.shape[1:-1], np.unique(pairs, axis=0)
    process, choice = job.process.for_gaps(
        np.array([domain.interpolate(ends.starts[k], grid) for k in distinct[:, 0]]),
        ends.targets[distinct[:, 1]],
        domain,
        job.fitting["duration"],
        {**ends.others, **ends.members},
        ends.kind,
    )
    summary |= choice
    outputs.tell(*([choice["flow"]["text"]] if "flow" in choice else []), spelled(process))
    fitting: dict[str, Any] = {"seed": job.seed, "progress": True, "checkpoint": checkpoints}
    fitting |= job.fitting
    sampling: dict[str, Any] = {"seed": job.seed, "memory": job.keeping.memory, "progress": True}
    if len(ends.starts) == len(ends.targets) == 1:
        (start,), (target,) = ends.starts, ends.targets
        # An inexact target is not where the paths end; sampling trains for their ends if it must.
        end = target if job.noise == 0 and ends.seen.all() else None
        noise = job.noise / job.finishing.growth
        model = db.fit(process, start, target=end, **fitting)
        return model, model.stream(target, n, noise=noise, observed=ends.seen, **sampling)
    model = db.fit(process, starts=ends.starts, **fitting)
    names = [summary[end]["specimens"] for end in ("from", "to")]
    summary["pairing"] = "independent" if isinstance(job.pairs, str) else "given"
    summary["pairs"] = [[names[0][i], names[1][j]] for i, j in pairs]
    return model, model.stream_pairs(ends.starts, ends.targets, pairs=pairs, **sampling)
