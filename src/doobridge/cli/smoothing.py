"""`series`: from raw specimens with times to their smoothed course, with figures and exports."""

import time as clock
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Context, Option

import doobridge as db
from doobridge.cli import drawing, histories, options, outputs
from doobridge.cli.histories import Suffix, say
from doobridge.cli.inputs import open_file
from doobridge.cli.studies import Request, Study
from doobridge.errors import InputError
from doobridge.shapes import Kind
from doobridge.shapes.correspondence import Match
from doobridge.shapes.formats.arrays import write_npz
from doobridge.shapes.summaries import Summary, write_summaries
from doobridge.shapes.timetable import timetable
from doobridge.storage.files import Writers
from doobridge.validation import arguments

# Results are given at the observed times, and in any gap longer than this share of the duration.
_LONGEST_GAP = 1 / 24


def series(
    context: Context,
    specimens: histories.Specimens,
    out: options.Folder = Path("series"),
    time: histories.Time = None,
    metadata: options.Metadata = None,
    individual: histories.Individual = None,
    at: Annotated[
        list[float] | None, Option(help="A further time at which to give the shape.")
    ] = None,
    layout: options.Layout = None,
    part: options.Part = None,
    kind: options.ShapeKind = None,
    match: options.Matching = Match.AUTO,
    no_align: histories.NoAlign = False,
    process: histories.ProcessName = None,
    amplitude: options.Amplitude = None,
    length: options.Length = None,
    rate: options.Rate = None,
    noise: histories.Noise = None,
    no_trend: Annotated[
        bool, Option("--no-trend", help="Take all change as random, with no growth curve.")
    ] = False,
    linearised: histories.Linearised = False,
    compare: histories.Compare = False,
    rates_by: histories.RatesBy = None,
    n: histories.Draws = 200,
    seed: options.Seed = 0,
    level: histories.Level = 0.9,
    figures: histories.Figures = Suffix.PNG,
    frames: Annotated[int, Option(min=2, max=48, help="In the filmstrip.")] = 8,
    flip_y: drawing.FlipY = False,
    magnify: drawing.Magnify = 1.0,
    plane: drawing.Plane = None,
    links: drawing.Links = None,
    scale_bar: drawing.ScaleBar = None,
) -> None:
    began, numbers = clock.perf_counter(), {"amplitude": amplitude, "length": length, "rate": rate}
    request = Request(process, numbers, noise, linearised, compare, n, seed, level)
    shapes = open_file(specimens, False, metadata, part, layout)
    table = timetable(shapes, time, individual)
    say(*table.notes)
    names = list(table.times)
    times = np.array([table.times[name] for name in names])
    whose = table.individuals and [table.individuals[name] for name in names]
    members: dict[str, list[str]] = {}
    for name, owner in (table.individuals or {}).items():
        members.setdefault(owner, []).append(name)
    if rates_by and not whose:
        raise InputError(
            "--rates-by is for groups of individuals: name their label with --individual"
        )
    groups = histories.groups_by(rates_by, shapes, members) if rates_by else None
    wanted = _wanted(times, arguments.finite_array("--at", at or []))
    ready = histories.prepared(shapes.subset(names), kind, match, no_align)
    view = drawing.view_of(ready.stack().shape[1:], flip_y, magnify, plane, links, scale_bar)
    # A user's own process has its own drift.
    has_trend = not no_trend and ".py" not in (process or "").lower()

    exports = ["series.csv"] + ["series.tps"] * (ready.stack().shape[-1] > 1)
    claimed = ["series.npz", *exports, f"series.{figures}", *["individuals.csv"] * bool(whose)]
    with outputs.opened(
        context, out, "result", claimed + histories.common_names(figures)
    ) as output:
        study = Study.in_time(table, ready, groups=groups, trend=has_trend)
        result, summary = study.solved(request, output.staging.checkpoints, at=wanted)
        is_closed = ready.kind is Kind.CLOSED
        course = list(_summaries("", {}, result, result.mean, level, is_closed))
        files: Writers = {
            "series.npz": partial(write_npz, {"times": result.times, "values": result.values})
        }
        files |= dict.fromkeys(exports, partial(write_summaries, summaries=course))
        if whose:
            each = (
                summary
                for one in members
                for summary in _summaries(
                    f"{one}_", {"individual": one}, result.of(one), None, level, is_closed
                )
            )
            files["individuals.csv"] = partial(write_summaries, summaries=each)
        how: dict[str, Any] = {"kind": ready.kind, "parts": ready.parts, "view": view}
        how |= {"individuals": whose, "frames": frames, "level": level, "time_label": table.time}
        files[f"series.{figures}"] = db.plots.growth(result, times, **how).savefig
        output.staging.write(files)

        summary = {"result": "series"} | summary | histories.crossings(result.values, ready)
        summary |= {"time": table.time, "times": wanted.tolist(), "trend": has_trend}
        summary |= {"individual": table.individual, "individuals": members, "groups": groups}
        summary |= {"left_out": table.undated, "notes": table.notes}
        summary["seconds"] = round(clock.perf_counter() - began, 1)
        labels: dict[str, dict[str, Any]] = {name: {"time": table.times[name]} for name in names}
        for name, owner in (table.individuals or {}).items():
            labels[name]["individual"] = owner
        histories.finish(output, result, ready, labels, summary, figures)


def _wanted(times: np.ndarray, more: np.ndarray) -> np.ndarray:
    """The times that were seen or asked for, and round ones where those leave a gap."""
    given = np.union1d(times, more)
    power = 10 ** np.floor(np.log10(longest := _LONGEST_GAP * np.ptp(given)))
    step = power * max(factor for factor in (1, 2, 5) if factor * power <= longest * (1 + 1e-9))
    even = [float(f"{step * k:.12g}") for k in np.arange(given[0] // step + 1, given[-1] / step)]
    return np.union1d(given, [time for time in even if np.abs(given - time).min() > step / 2])


def _summaries(
    prefix: str, labels: dict[str, str], paths: Any, mean: Any, level: float, is_closed: bool
) -> Iterator[Summary]:
    for step, time in enumerate(paths.times.tolist()):
        name, exact = f"{prefix}t{time!r}", None if mean is None else mean[step]
        own = labels | {"time": time}
        yield Summary.of(name, own, paths.values[:, step], level, exact, None, is_closed)
