"""Transition densities, against closed forms, and the cost of a noisy end's likelihood."""

from functools import partial

import numpy as np
from scipy import special, stats

import doobridge as db
from benchmark import speed
from benchmark.kunita import star
from benchmark.table import heading, row
from benchmark.timing import timed, warm

THETA = 4.0


def radial():
    return db.SDE(lambda t, x, s: THETA / x - x, lambda t, x, s, dw: dw)


def radial_log_density(start, end, t):
    argument = start * end / np.sinh(t)
    return (
        THETA * np.log(end / start)
        + np.log(start * end) / 2
        - end**2
        + (THETA + 0.5) * t
        - np.log(np.sinh(t))
        - (end**2 + start**2) / np.expm1(2 * t)
        + np.log(special.ive(THETA - 0.5, argument))
        + argument
    )


def cases():
    """Name, process, start, target, duration and the exact log density."""
    for start, end, t in ((3, 4, 8), (1.5, 2.5, 1), (1.5, 1, 1)):
        name = f"radial OU, {start} → {end}, T = {t}"
        yield name, radial(), [[start]], [[end]], t, radial_log_density(start, end, t)
    exact = 2 * stats.norm(np.exp(-2), np.sqrt(-np.expm1(-4) / 4)).logpdf(1)
    yield "OU, (1, 1) → (1, 1)", db.OrnsteinUhlenbeck(2, 1), [[1, 1]], [[1, 1]], 1, exact
    growth = db.SDE(lambda t, x, s: 0.08 * x, lambda t, x, s, dw: 0.4 * x * dw)
    for end in (1.5, 20):
        yield (
            f"geometric motion, 1 → {end}",
            growth,
            [[1]],
            [[end]],
            1,
            stats.lognorm(0.4).logpdf(end),
        )


def likelihood(options):
    heading(
        "Transition densities",
        *("case", "exact", "estimate", "standard error", "time step's error", "ESS", "yardsticks"),
    )
    for name, process, start, target, duration, exact in cases():

        def run(process=process, start=start, target=target, duration=duration):
            model = db.fit(process, start, domain=db.Points(), duration=duration, target=target)
            return model.log_likelihood(target)

        result, cost = timed(run)
        numbers = exact, result.value, result.standard_error, result.time_step_error
        row(name, *(f"{number:.3f}" for number in numbers), f"{result.ess:.1%}", f"{cost:.0f}")


def noisy_likelihood(options):
    heading(
        "The likelihood of a noisy end on a fine grid, warm",
        *("process", "points", "standard error", "ESS", "yardsticks"),
    )
    problems = {"circle, noise 0.02": (db.KunitaFlow(0.05, 0.5), star(1200), db.Circle(), 1, 0.02)}
    for name, case in speed.cases().items():
        start = np.array(case.start(case.grids[-1]))
        problems[name] = case.process, start, case.domain, case.duration, None
    for name, (process, start, domain, duration, noise) in problems.items():
        if options.only and name not in options.only:
            continue
        where = {"domain": domain, "duration": duration}
        end = db.simulate(process, start, times=[duration], **where).values[0, 0]
        noise = noise or (end - start).std() * np.sqrt(start.size) / 5  # as telling on every grid
        end += np.random.default_rng(1).normal(0, noise, end.shape)
        model = db.fit(process, start, iterations=0, **where)  # its guide needs no operator
        found, cost = warm(partial(model.log_likelihood, end, noise=noise), repeats=1)
        figures = f"{found.standard_error:.2f}", f"{found.ess:.0%}", f"{cost:.0f}"
        row(f"{type(process).__name__}, {name}", start[..., 0].size, *figures)
