"""Every operation on every domain, small and large, cold and warm, in Python and as a command."""

import os
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np

import doobridge as db
from benchmark.arithmetic import machine_rate, residual_operations, step_operations
from benchmark.fields import OTHERS, SURFACES
from benchmark.kunita import star
from benchmark.table import heading, row
from benchmark.timing import Measured, run_command

# One length of training for all, so that rows compare. Other parts time whole fits.
ITERATIONS, PATHS, CHECKED, SHAPES = 300, 32, 64, 12
OWN = {"interval": OTHERS["logistic, on an interval, in millionths"][0]}
OWN["sphere"] = SURFACES["geometric, on the sphere"][0]


def cloud(grid):
    return np.random.default_rng(0).normal(size=(*grid, 3)) * [30, 20, 8]


def ripple(domain):
    return lambda grid: 0.4 * np.sin(2 * np.pi * domain.coordinates(grid).sum(-1, keepdims=True))


@dataclass(frozen=True)
class Case:
    domain: db.Domain
    process: db.Process
    flags: str
    start: object
    grids: tuple
    duration: float = 1.0


def cases():
    line, ball = OWN["interval"], OWN["sphere"]
    numbers = "--diffusivity 0.02 --amplitude 0.3 --length 0.25"
    return {
        "circle": Case(
            db.Circle(),
            db.KunitaFlow(0.09, 0.45),
            "--amplitude 0.09 --length 0.45",
            lambda grid: star(*grid),
            ((90,), (1500,)),
        ),
        "interval": Case(
            line.domain,
            line.process(),
            "--process own.py --ends 0 10 --duration 300",
            line.start,
            ((70,), (1500,)),
            line.duration,
        ),
        "points": Case(
            db.Points(), db.KunitaFlow(3, 25), "--amplitude 3 --length 25", cloud, ((30,), (1500,))
        ),
        "torus": Case(
            db.Torus(),
            db.AllenCahn(0.02, 0.3, 0.25),
            f"--process allen-cahn {numbers}",
            ripple(db.Torus()),
            ((14, 14), (44, 44)),
        ),
        "rectangle": Case(
            db.Rectangle(),
            db.StochasticHeat(0.02, 0.3, 0.25),
            f"--process heat {numbers}",
            ripple(db.Rectangle()),
            ((15, 11), (55, 35)),
        ),
        "sphere": Case(
            ball.domain, ball.process(), "--process own.py", ball.start, ((10, 20), (30, 60))
        ),
    }


def twice(work):
    """The last result, and the costs of a cold run and a warm one."""
    jax.clear_caches()
    with Measured(cold=False) as cold:
        work()
    with Measured(cold=False) as warm:
        result = work()
    return result, cold, warm


def speed(options):
    rate = machine_rate()
    print(f"\nThe machine multiplies matrices at {rate / 1e9:.0f} GFLOP/s.")
    heading(
        "Yardsticks, cold / warm",
        *("domain", "points", "operation", "Python", "GB", "command", "GB", "share", "accuracy"),
    )
    for name, case in cases().items():
        for grid in case.grids if name in (options.domains or [name]) else ():
            with tempfile.TemporaryDirectory() as scratch:
                os.chdir(scratch)
                _operations(name, case, grid, rate)
                os.chdir(Path.home())


def _operations(name, case, grid, rate):
    start, where = np.array(case.start(grid)), {"domain": case.domain, "duration": case.duration}
    Path("own.py").write_text(f"from benchmark.speed import OWN\nprocess = OWN[{name!r}].process()")
    own = "--process own.py" * (name in OWN)

    def report(operation, work, command=None, operations=None, accuracy=lambda result: ""):
        label = name, " × ".join(map(str, grid)), operation
        try:
            result, cold, warm = twice(work)
        except db.InputError as error:
            row(*label, "refused", "", "", "", "", error)
            return None
        cells = ["", ""]
        if command:
            with tempfile.TemporaryDirectory() as cache:
                runs = [run_command(*command.split(), cache=cache) for _ in range(2)]
            cells = " / ".join(f"{cost:.0f}" for _, cost in runs), f"{runs[0][0]:.1f}"
        count = operations(result) if operations else 0
        share = f"{count / warm.seconds / rate:.0%}" if count else ""
        times = f"{cold.yardsticks:.0f} / {warm.yardsticks:.1f}"
        row(*label, times, f"{cold.gigabytes:.1f}", *cells, share, accuracy(result))
        return result

    free = report("simulate", partial(db.simulate, case.process, start, n=PATHS, **where))
    target = free.values[0, -1]
    for file, states in {"start": start, "target": target}.items():
        np.save(f"{file}.npy", states)
    model = report(
        "fit",
        partial(db.fit, case.process, start, iterations=ITERATIONS, **where),
        f"fit start.npy --domain {name} {case.flags} --iterations {ITERATIONS}",
        lambda model: ITERATIONS * step_operations(model),
    )
    paths = report(
        "sample",
        partial(model.sample, target, PATHS),
        f"sample model.bridge target.npy --n {PATHS} {own}",
        lambda _: PATHS * model.steps * residual_operations(model, grid),
    )
    report(
        "check",
        partial(model.check, CHECKED),
        f"check model.bridge --n {CHECKED} {own}",
        accuracy=lambda found: found.verdict,
    )
    noise = (target - start).std() * np.sqrt(start.size) / 5  # as telling on every grid
    report(
        "likelihood",
        partial(model.log_likelihood, target, 64, noise=noise),
        accuracy=lambda found: f"± {found.standard_error:.2f}",
    )

    is_flow, ends = isinstance(case.process, db.KunitaFlow), free.values[:SHAPES, -1]
    # The others' own parameters cannot be told from ends alone, so they get Brownian motion's.
    truth = case.process if is_flow else db.Brownian(0.2, 0.3)
    if not is_flow:
        ends = db.simulate(truth, start, domain=case.domain, n=SHAPES, times=[1]).values[:, 0]
    np.save("ends.npy", ends)
    guess = type(truth)(1.5 * truth.amplitude, 1.5 * truth.length)
    flags = f"--process {'kunita' if is_flow else 'brownian'} --length {guess.length}"
    report(
        "estimate",
        partial(db.estimate, guess, start, ends, domain=case.domain),
        f"estimate start.npy ends.npy --domain {name} {flags}",
        accuracy=lambda found: f"amplitude {found.process.amplitude / truth.amplitude - 1:+.0%}",
    )
    if case.domain.axes == 1:
        db.write_shapes("ends.csv", dict(enumerate(ends)))
        report("read", partial(db.read_shapes, "ends.csv"), "info ends.csv")
    if is_flow:
        other = db.resample(target, len(target) + 7) if name == "circle" else target
        report("align", partial(db.prepare, start, other))
    report("plot", lambda: db.plots.overview(paths).savefig("figure.png"), "plot sample overview")
