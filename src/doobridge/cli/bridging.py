"""`bridge` and `demo`: from two outlines to a result, with every choice made for the user."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import doobridge as db
from doobridge import arguments
from doobridge.cli import options
from doobridge.cli.inputs import Specimen, check_destinations, check_outlines, read_specimen
from doobridge.errors import InputError
from doobridge.shapes.generated import butterfly

_FILES = ("paths.npz", "bridge.png", "summary.json", "model.bridge")
_QUICK_CHECK = 256


def bridge(
    start: options.ShapeFile,
    target: Annotated[Path | None, Argument(help="The same points, in another shape.")] = None,
    out: options.Folder = Path("bridge"),
    from_name: options.FromName = None,
    to_name: options.ToName = None,
    n: options.Count = 64,
    seed: options.Seed = 0,
    amplitude: options.Amplitude = None,
    length: options.Length = None,
    noise: options.Noise = 0.0,
    observed: options.Observed = None,
    iterations: options.Iterations = None,
    no_align: Annotated[
        bool, Option("--no-align", help="Take the points as given, as is also the default.")
    ] = False,
) -> None:
    """Bridge two outlines by a Kunita flow, chosen from the shapes unless you set it."""
    if target is None and (from_name is None or to_name is None):
        raise InputError("give two files, or one file with --from and --to")
    files = [start, target or start]
    first = read_specimen(files[0], from_name, "--from")
    last = read_specimen(files[1], to_name, "--to", observed)
    check_outlines(first, last)
    given = {"amplitude": amplitude, "length": length}
    for name, value in given.items():
        if value is not None:
            arguments.positive(f"--{name}", value)
    arguments.finite("--noise", noise)
    check_destinations([out / name for name in _FILES], files)
    _run(first, last, out, n, seed, given, noise, options.training(iterations))


def demo(
    out: options.Folder = Path("doobridge-demo"),
    n: options.Count = 64,
    seed: options.Seed = 0,
    iterations: options.Iterations = None,
) -> None:
    """Bridge two generated butterflies, and write a figure and an animation."""
    check_destinations([out / name for name in (*_FILES, "bridge.gif")], [])
    start = Specimen("start", "generated", butterfly(span=0.92, tail=0.85))
    target = Specimen("target", "generated", butterfly(span=1.14, tail=1.25))
    given = dict.fromkeys(["amplitude", "length"])
    paths = _run(start, target, out, n, seed, given, 0.0, options.training(iterations))
    from doobridge.plots import save_animation

    save_animation(paths, db.Circle(), out / "bridge.gif")
    print(out / "bridge.gif")


def _run(
    start: Specimen,
    target: Specimen,
    out: Path,
    n: int,
    seed: int,
    given: dict[str, Any],
    noise: float,
    training: dict[str, Any],
) -> "db.Paths":
    began, seen = time.perf_counter(), target.seen
    arguments.fits_in_memory(n, 101 * target.points.nbytes)
    choice = db.choose_kunita(start.points[seen], target.points[seen], **given)
    flow = choice.process
    print(f"Kunita flow: amplitude {flow.amplitude:.3g}, length {flow.length:.3g}", file=sys.stderr)
    # An inexact target is not where the paths end; sampling trains for their ends if it must.
    end = target.points if noise == 0 and seen.all() else None
    model = db.fit(
        flow, start.points, domain=db.Circle(), target=end, seed=seed, progress=True, **training
    )
    paths = model.sample(target.points, n=n, seed=seed, noise=noise, observed=seen, progress=True)
    report = model.check(_QUICK_CHECK, seed, progress=True)
    print(f"Calibration {report.verdict}", file=sys.stderr)
    summary = {
        "start": start.source,
        **target.summary(noise),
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
    summary |= {"seconds": round(time.perf_counter() - began, 1), "check": report.as_dict()}
    from doobridge.cli import outputs

    files = outputs.of_paths(model, paths, start.label, target, summary)
    outputs.write(out, files | {"model.bridge": model.save})
    return paths
