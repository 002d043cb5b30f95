"""Fields on 2-D grids, where the exact drift is known, and meshes and landmarks in 3-D."""

import tempfile
from pathlib import Path

import doobridge as db
from benchmark.fields import SURFACES
from benchmark.spdes import worst
from benchmark.specimens import FILES
from benchmark.table import heading, row
from benchmark.timing import Measured, run_command


def surfaces(options):
    heading(
        "Mapped fields on 2-D grids: drift error at three times the training grid",
        *("field", "points", "straight line", "doobridge", "yardsticks", "GB"),
    )
    for name, (field, grid) in SURFACES.items():
        with Measured() as cost:
            where = {"domain": field.domain, "duration": field.duration}
            model = db.fit(field.process(), field.start(grid), **where)
        finer = tuple(3 * size for size in model.points)
        errors = [field.drift_error(g, finer, n=32) for g in (field.straight_line, model.drift)]
        row(name, f"{model.points} → {finer}", *(f"{error:.1%}" for error in errors), *cost)


def meshes(options):
    heading(
        "doobridge bridge in 3-D, then a check with 2,000 paths",
        *("pair", "points", "worst error", "yardsticks", "GB"),
    )
    brain, skulls = options.data / "brain_surfaces", options.data / FILES["Modan2 Morphologika"]
    pairs = {
        "caudate → hippocampus": (brain / "example_caud.vtk", brain / "example_hippocampus.vtk"),
        "two thylacine skulls": (skulls, "--from", "ThCy19465", "--to", "ThCy1953"),
    }
    for name, arguments in pairs.items():
        with tempfile.TemporaryDirectory() as scratch:
            memory, cost = run_command("bridge", *arguments, "--out", scratch)
            model = db.load(Path(scratch, "model.bridge"))
        points = f"{model.points[0]} → {len(model.start)}"
        row(name, points, worst(model.check(2000)), f"{cost:.0f}", f"{memory:.1f}")
