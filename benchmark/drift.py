"""The learned drift and its bridges, where the exact drift is known."""

import jax
import numpy as np

import doobridge as db
from benchmark.fields import GEOMETRIC, OTHERS
from benchmark.table import heading, row
from benchmark.timing import timed

# A batch of whole paths holds 25 times our examples, so the paper gets a tenth of the batches,
# which still takes longer than our whole fit.
PAPER = {**db.AS_PUBLISHED, "iterations": 300}


def geometric(options):
    field = GEOMETRIC
    heading(
        "Geometric field, 16 → 128 points",
        *("method", "drift error", "half-time mean, sd", "half-time spread", "yardsticks"),
    )
    typical = 0.5 * np.cos(2 * np.pi * field.domain.coordinates(128))
    methods = {"straight line": None, "paper as written": PAPER, "doobridge": {}}
    for name, settings in methods.items():
        if settings is None:
            row(name, f"{field.drift_error(field.straight_line):.1%}", "", "", 0)
            continue
        model, cost = timed(
            db.fit, field.process(), field.start(16), domain=field.domain, points=16, **settings
        )
        mean, spread = field.bridge_errors(model, typical, n=8192)
        row(
            name,
            f"{field.drift_error(model.drift):.1%}",
            f"{mean:.3f}",
            f"{spread:.1%}",
            f"{cost:.0f}",
        )


def fields(options):
    heading(
        "Other mapped fields: drift error",
        *("field", "points", "straight line", "paper as written", "doobridge", "yardsticks"),
    )
    for name, (field, given, points) in OTHERS.items():
        problem = field.process(), field.start(given)
        where = {"domain": field.domain, "duration": field.duration}
        model, cost = timed(db.fit, *problem, **where)
        drifts = field.straight_line, db.fit(*problem, **where, **PAPER).drift, model.drift
        errors = [f"{field.drift_error(drift, points):.1%}" for drift in drifts]
        row(name, f"{model.points[0]} → {points}", *errors, f"{cost:.0f}")


def ellipse(points, a=1.0, b=0.5):
    angle = 2 * np.pi * db.Circle().coordinates(points)
    return np.hstack([a * np.cos(angle), b * np.sin(angle)])


def brownian_drift_error(model, start, amplitude):
    random, error, size = np.random.default_rng(0), 0.0, 0.0
    drift = jax.jit(jax.vmap(model.drift, (None, 0)))
    for t in np.arange(1, 11) / 10:
        moved = (
            amplitude * np.sqrt(t) * random.normal(size=(2**15 // start.size + 16, *start.shape))
        )
        error += np.sum((drift(t, start + moved) + moved / t) ** 2)
        size += np.sum((moved / t) ** 2)
    return float(np.sqrt(error / size))


def brownian(options):
    heading(
        "The paper's Brownian problems, at 128 or 48 × 48 points",
        *("problem", "method", "drift error", "largest miss of an end", "yardsticks"),
    )
    s = db.Interval(-1, 1).coordinates(128)
    unit = db.Sphere().coordinates(48)
    problems = {
        "quadratic, trained on 8": (db.Interval(-1, 1), 8, s**2, -(s**2)),
        "ellipse, trained on 16": (
            db.Circle(),
            16,
            ellipse(128, 1.25, 0.85),
            ellipse(128, 1.5, 0.5),
        ),
        "sphere, trained on 16 × 16": (db.Sphere(), 16, 0.5 * unit, 0.8 * unit),
    }
    methods = {
        "straight line": {},
        "paper as written": PAPER,
        "known part off": {"known_part": False, "far_targets": False},
    }
    for problem, (domain, points, start, target) in problems.items():
        for method, settings in methods.items():
            if settings is PAPER and domain.axes == 2:
                continue  # whole paths on this grid would take longer than all the other parts
            model, cost = timed(
                db.fit, db.Brownian(0.1), start, domain=domain, points=points, **settings
            )
            miss = np.abs(model.sample(target, n=16, times=[0, 1]).values - [start, target]).max()
            error = brownian_drift_error(model, start, 0.1)
            row(problem, method, f"{error:.2%}", f"{miss:.2g}", f"{cost:.0f}")
