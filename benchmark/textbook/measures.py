"""doobridge on a problem, with its default settings, and its errors against the reference."""

import contextlib
import functools

import numpy as np

import doobridge as db
from benchmark.textbook.references import SHARES, TruePaths, reference

LIMITS = {
    "Kolmogorov": 0.05,
    "route": 0.04,
    "log density": 0.1,
    "spread": 0.08,
    "mean": 0.08,
    "distance": 0.08,
    "outside": 0,
    "ends astray": 0,
    "yardsticks": 600,
}


@functools.lru_cache(maxsize=1)  # so that further seeds compile nothing
def process_of(problem):
    return db.SDE(
        lambda t, x, s: problem.drift(t, x),
        lambda t, x, s, dw: problem.noise(t, x, dw),
        problem.sources and (1, problem.sources),
        **({"bounds": problem.space} if problem.bounded else {}),
    )


def observation_of(problem):
    """The target, and the keywords that say how it was seen."""
    how = {"noise": problem.error} if problem.error else {}
    if not problem.seen.all():
        how["observed"] = problem.seen[None]
    return np.nan_to_num(np.array([problem.target], float)), how


def fit(problem, seed=0, **settings):
    """A target that is seen exactly and in full is given to `fit` too."""
    if problem.target is not None and not observation_of(problem)[1]:
        settings = {"target": observation_of(problem)[0]} | settings
    start, where = [problem.start], {"domain": db.Points(), "duration": problem.duration}
    return db.fit(process_of(problem), start, seed=seed, **where, **settings)


def measure(problem, seed=0, n=2000, timer=None, truth=None, **settings):
    """The errors, by the names in `LIMITS`, and the diagnostics of the paths.

    `timer` is a context that is held during the fit and the first `n` paths. `truth` stands in for
    the problem's reference. Calibration takes two bridges to each of `2 n` ends.
    """
    truth = reference(problem) if truth is None else truth
    with timer or contextlib.nullcontext():
        model = fit(problem, seed, **settings)
        if isinstance(truth, TruePaths):
            true = truth.values[: 2 * n]
            ends = np.tile(true[:, -1:], (2, 1, 1))
            paths = model.sample_each(ends[:n], seed)
        else:
            target, how = observation_of(problem)
            paths = model.sample(target, n, seed, **how)
    values, at = paths.values[:, :, 0], np.rint(SHARES * model.steps).astype(int)
    if isinstance(truth, TruePaths):
        values = np.concatenate([values, model.sample_each(ends[n:], seed + 1000).values[:, :, 0]])
        errors = calibration_errors(true, *np.split(values[:, at], 2))
        errors["ends astray"] = astray(values, ends[:, 0], 0.0)
    else:
        errors = marginal_errors(problem, truth, values[:, at])
        density = model.log_likelihood(target, seed=seed, **how).value
        errors["log density"] = abs(density - truth.log_density)
        errors["ends astray"] = astray(values, np.array(problem.target), problem.error)
    return errors | {"outside": outside(problem, values)}, getattr(paths, "diagnostics", None)


def marginal_errors(problem, truth, values):
    """Of `(n, SHARES, d)` values."""
    errors = {"Kolmogorov": truth.distance(values)}
    for component, level, share in problem.routes:
        time = SHARES.tolist().index(share)
        gap = np.mean(values[:, time, component] <= level) - truth.cdf(time, component, level)
        errors["route"] = max(errors.get("route", 0), abs(gap))
    return errors


def calibration_errors(true, first, second):
    """Of two bridges to the end of each true path, all `(n, SHARES, d)`.

    Right bridges have the process's own law, and lie as far from the path as from each other.
    """
    true, first, second = (np.asarray(x[:, :-1], float) for x in (true, first, second))
    both, deviation = np.stack([first, second]), true.std(axis=0)
    apart = np.abs(both - true).mean(axis=(0, 1)) / np.abs(first - second).mean(axis=0)
    return {
        "spread": np.abs(both.std(axis=(0, 1)) / deviation - 1).max(),
        "mean": np.abs((both - true).mean(axis=(0, 1)) / deviation).max(),
        "distance": np.abs(apart - 1).max(),
    }


def outside(problem, values):
    """How many `(n, times, d)` paths leave the state space, or are not finite."""
    low, high = problem.space or (-np.inf, np.inf)
    inside = np.isfinite(values) & (values >= np.array(low)) & (values <= np.array(high))
    return int(np.sum(~inside.all(axis=(1, 2))))


def astray(values, targets, error):
    """How many paths end more than six `error`s, and rounding, from what was seen."""
    rounding = 1e-5 * np.abs(values[:, [0, -1]]).max(axis=(0, 1))
    return int(np.sum(np.any(np.abs(values[:, -1] - targets) > 6 * error + rounding, axis=1)))


def misses(errors):
    return [name for name, value in errors.items() if not value <= LIMITS[name]]
