"""Cost against the number of points, of paths and of iterations."""

import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import doobridge as db
from benchmark.drift import ellipse
from benchmark.fields import GEOMETRIC
from benchmark.kunita import calibration_errors
from benchmark.shape_files import SAMPLES, SINGLES
from benchmark.table import heading, row
from benchmark.timing import Measured, run_command, timed, warm
from doobridge.shapes.generated import butterfly


def bridges(options):
    heading(
        "A warm Kunita bridge of 100 steps, in yardsticks a path",
        *("shape", "training points", "at 128", "at 1024", "worst error of calibration"),
    )
    flows = {ellipse: (db.KunitaFlow(0.2, 0.4), 32), butterfly: (db.KunitaFlow(0.08, 0.25), 64)}
    for shape, (flow, points) in flows.items():
        model = db.fit(flow, shape(1024), domain=db.Circle(), points=points)
        costs = [
            warm(partial(model.sample, 1.05 * model.start[:: 1024 // size], n))[1] / n
            for size, n in ((128, 512), (1024, 128))
        ]
        worst = np.abs(calibration_errors(model, model.start[::8], 4000)[0]).max()
        row(shape.__name__, points, *(f"{cost:.3f}" for cost in costs), f"{worst:.1%}")


def points(options):
    heading(
        "Against the number of points",
        *("process", "points", "fit, warm", "16 bridges, cold", "warm", "MB beyond the first"),
    )
    problems = {
        "Kunita flow": (db.KunitaFlow(0.1, 0.5), ellipse),
        "geometric field": (GEOMETRIC.process(), lambda size: np.array(GEOMETRIC.start(size))),
    }
    for name, (process, shape) in problems.items():
        for size in (100, 1000, 10_000, 100_000):
            start = shape(size)
            model, fit = warm(
                partial(db.fit, process, start, domain=db.Circle(), iterations=200), 1
            )
            sample = partial(model.sample, 1.05 * start, 16)
            with Measured() as cold:
                sample()
            cost = warm(sample, 1 if size > 10_000 else 3)[1]
            row(
                name,
                f"{size:,}",
                f"{fit:.0f}",
                f"{cold.yardsticks:.0f}",
                f"{cost:.1f}",
                f"{1e3 * cold.growth:.0f}",
            )


def longer(options):
    heading(
        "The geometric field, by length of training",
        *("iterations", "steps", "drift error, by seed", "yardsticks"),
    )
    problem = GEOMETRIC.process(), GEOMETRIC.start(16)
    fit = partial(timed, db.fit, *problem, domain=db.Circle(), points=16)
    for iterations, steps in (
        (None, 100),
        (3000, 100),
        (20_000, 100),
        (100_000, 100),
        (20_000, 400),
    ):
        fits = [fit(iterations=iterations, steps=steps, seed=seed) for seed in options.seeds]
        errors = ", ".join(f"{GEOMETRIC.drift_error(model.drift):.2%}" for model, _ in fits)
        length = f"{iterations:,}" if iterations else "the default"
        row(length, steps, errors, f"{np.mean([cost for _, cost in fits]):.0f}")


def many(options):
    heading(
        "doobridge bridge --summaries-only",
        "paths",
        "points",
        "yardsticks",
        "GB",
        "half-time spread",
    )
    with tempfile.TemporaryDirectory() as scratch:
        np.save(file := Path(scratch, "both.npy"), [butterfly(1000), butterfly(1000, 1.1, 1.2)])
        flags = "--from", 1, "--to", 2, "--amplitude", 0.04, "--length", 0.4, "--out", scratch
        memory, cost = run_command("bridge", file, *flags, "--n", 100_000, "--summaries-only")
        spread = np.sqrt(np.mean(np.load(Path(scratch, "moments.npz"))["std"][50] ** 2))
    row("100,000", 1000, f"{cost:.0f}", f"{memory:.2f}", f"{spread / 0.04:.3f} amplitudes")


def readers(options):
    heading(
        "Readers, at a usual size and at ten times that", "format", "MB", "yardsticks", "peak MB"
    )
    stack = np.round(np.random.default_rng(0).normal(500, 100, (1000, 200, 3)), 3)
    cases = [(name, "txt", write, stack[..., :2]) for name, write in SAMPLES.items()]
    points = stack.reshape(-1, 3)[:100_000]
    cases += [(name, name.split()[-1], write, points) for name, write in SINGLES.items()]
    with tempfile.TemporaryDirectory() as scratch:
        for name, suffix, write, whole in cases:
            cells, file = [], Path(scratch, f"shapes.{suffix}")
            for some in (whole[: len(whole) // 10], whole):
                content = write(some)
                size = file.write_bytes(content.encode() if isinstance(content, str) else content)
                found, cost = warm(partial(db.read_shapes, file), 1)
                np.testing.assert_array_equal(np.squeeze(list(found.values())), some)
                tracemalloc.start()
                db.read_shapes(file)
                cells.append((size / 1e6, cost, tracemalloc.get_traced_memory()[1] / 1e6))
                tracemalloc.stop()
            row(name, *(f"{small:.3g} → {large:.3g}" for small, large in zip(*cells, strict=True)))
