"""Calibration of Kunita bridges, with statistics written apart from the package's own."""

import numpy as np

import doobridge as db
from benchmark.drift import PAPER, ellipse
from benchmark.table import heading, row
from benchmark.timing import timed
from doobridge.shapes.generated import butterfly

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


def star(points):
    angle = 2 * np.pi * db.Circle().coordinates(points)
    return (1 + 0.3 * np.cos(5 * angle)) * np.hstack([np.cos(angle), np.sin(angle)])


def knot(points):
    angle = 2 * np.pi * db.Circle().coordinates(points)
    return np.hstack([np.cos(angle), np.sin(angle), 0.4 * np.sin(2 * angle)])


# name: (shape, flow, training points)
SHAPES = {
    "ellipse": (ellipse, db.KunitaFlow(0.2, 0.4), 32),
    "star": (star, db.KunitaFlow(0.15, 0.5), 48),
    "butterfly": (butterfly, db.KunitaFlow(0.08, 0.25), 64),
    "curve in 3-D": (knot, db.KunitaFlow(0.25, 0.7), 24),
}
OTHER_METHODS = {"ellipse": {"paper as written": PAPER}}


def kunita(options):
    heading("Kunita calibration: error at half time", "shape", "method", *STATISTICS, "yardsticks")
    for name, (shape, flow, points) in SHAPES.items():
        start = shape(4 * points)
        methods = {"straight line": {"iterations": 0}, "doobridge": {}} | OTHER_METHODS.get(
            name, {}
        )
        for method, settings in methods.items():
            model, cost = timed(db.fit, flow, start, domain=db.Circle(), points=points, **settings)
            errors = zip(*calibration_errors(model, start, 4000), strict=True)
            cells = [f"{error:+.1%} ± {sd:.1%}" for error, sd in errors]
            row(f"{name}, {points} → {len(start)}", method, *cells, f"{cost:.0f}")
