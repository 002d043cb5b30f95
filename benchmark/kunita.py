"""Calibration of Kunita bridges, with statistics written apart from the package's own."""

import numpy as np

import doobridge as db
from benchmark.drift import PAPER, ellipse
from benchmark.table import heading, row
from benchmark.timing import timed

STATISTICS = ("size", "pull", "stretch", "roughness")


def statistics(start, half, end):
    """One row a path. Stretch is still a variance, and roughness still a logarithm."""

    def edges(x):
        return np.linalg.norm(np.roll(x, 1, axis=-2) - x, axis=-1)

    moved = half - start
    bends = np.roll(moved, 1, axis=1) + np.roll(moved, -1, axis=1) - 2 * moved
    columns = [
        np.mean(moved**2, axis=(1, 2)),
        np.mean(moved * (end - start), axis=(1, 2)),
        np.mean(np.log(edges(half) / edges(start)) ** 2, axis=1),
        np.mean(np.log(np.linalg.norm(bends, axis=2)), axis=1),
    ]
    return np.stack(columns, axis=1)


def calibration_errors(model, start, n):
    """Each statistic's relative error, and the standard error of that."""
    free = db.simulate(model.process, start, domain=db.Circle(), n=n, times=[0.5, 1]).values
    bridged = model.sample_each(free[:, 1], times=[0.5]).values[:, 0]
    truth, ours = (statistics(start, half, free[:, 1]) for half in (free[:, 0], bridged))
    unit = np.append(truth.mean(axis=0)[:3] * [1, 1, 2], 1)
    gaps = (ours - truth) / unit
    errors = gaps.mean(axis=0)
    return np.append(errors[:3], np.expm1(errors[3])), gaps.std(axis=0) / np.sqrt(n)


def kunita(options):
    heading("Kunita calibration: error at half time", "shape", "method", *STATISTICS, "yardsticks")
    start, flow = ellipse(128), db.KunitaFlow(0.2, 0.4)
    methods = {"straight line": {"iterations": 0}, "paper as written": PAPER, "doobridge": {}}
    for method, settings in methods.items():
        model, cost = timed(db.fit, flow, start, domain=db.Circle(), points=32, **settings)
        errors = zip(*calibration_errors(model, start, 8000), strict=True)
        cells = [f"{error:+.1%} ± {sd:.1%}" for error, sd in errors]
        row("ellipse, 32 → 128", method, *cells, f"{cost:.0f}")
