"""Noisy and partial observations, against a Gaussian posterior and importance sampling."""

import numpy as np
from scipy import special, stats

import doobridge as db
from benchmark.drift import ellipse
from benchmark.fields import GEOMETRIC
from benchmark.table import heading, row
from benchmark.timing import timed


def gaussian_case(noise, points=48):
    """An OU function seen on its first 60%: the problem, the exact moments and log evidence."""
    domain, rate, amplitude, length = db.Interval(0, 2), 1.5, 0.4, 0.25
    s = domain.coordinates(points)
    start, seen = np.sin(3 * s), s[:, 0] < 1.2
    model = db.fit(db.OrnsteinUhlenbeck(rate, amplitude, length), start, domain=domain)
    kernel = amplitude**2 * np.exp(-((s - s.T) ** 2) / (2 * length**2))
    half, whole = (kernel * -np.expm1(-2 * rate * t) / (2 * rate) for t in (0.5, 1))
    target = start * np.exp(-rate) + 0.4 * np.cos(4 * s)
    data = whole[np.ix_(seen, seen)] + noise**2 * np.eye(seen.sum())
    gap = (target - start * np.exp(-rate))[seen]
    means, spreads = [], []
    for t, prior, cross in ((0.5, half, half * np.exp(-rate / 2)), (1, whole, whole)):
        gain = np.linalg.solve(data, cross[seen]).T
        means.append(start * np.exp(-rate * t) + gain @ gap)
        spreads.append(np.sqrt(np.diag(prior - gain @ cross[seen]))[:, None])
    evidence = stats.multivariate_normal(cov=data).logpdf(gap[:, 0])
    return model, np.where(seen[:, None], target, np.nan), seen, means, spreads, evidence


def importance_sampling(model, target, seen, noise, n):
    """The moments at half time and at the end, and the log evidence, from unconditioned paths."""
    paths = db.simulate(model.process, model.start, domain=model.domain, n=n, times=[0.5, 1]).values
    logs = stats.norm(paths[:, 1, seen], noise).logpdf(target[seen]).sum(axis=(1, 2))
    weights = special.softmax(logs)
    mean = np.tensordot(weights, paths, 1)
    spread = np.sqrt(np.tensordot(weights, (paths - mean) ** 2, 1))
    return mean, spread, special.logsumexp(logs) - np.log(n)


def moment_errors(values, mean, spread):
    """The RMS error of the mean, in deviations, and the RMS relative error of the spread."""
    errors = (values.mean(axis=0) - mean) / spread, values.std(axis=0) / spread - 1
    return tuple(float(np.sqrt(np.mean(error**2))) for error in errors)


def geometric_case(model):
    target = np.asarray(GEOMETRIC.state(0.7 * np.cos(2 * np.pi * db.Circle().coordinates(16))))
    return model, target, np.isin(np.arange(16), [0, 3, 8]), 0.2


def observations(options):
    heading(
        "Noisy and partial observations: half time and end",
        *("problem", "mean, sd", "spread", "yardsticks", "log evidence", "reference"),
    )

    def report(name, model, target, seen, noise, mean, spread, evidence):
        seeing = {"noise": noise, "observed": seen}
        paths, cost = timed(model.sample, target, n=4000, times=[0.5, 1], **seeing)
        errors = moment_errors(paths.values, np.array(mean), np.array(spread))
        ours = model.log_likelihood(target, **seeing)
        estimate = f"{ours.value:.2f} ± {ours.standard_error:.2f}"
        row(
            name, f"{errors[0]:.3f}", f"{errors[1]:.1%}", f"{cost:.0f}", estimate, f"{evidence:.2f}"
        )

    model, target, seen, *exact = gaussian_case(0.02)
    report("OU function, exact", model, target, seen, 0.02, *exact)
    case = geometric_case(db.fit(GEOMETRIC.process(), GEOMETRIC.start(16), domain=db.Circle()))
    report("geometric field, weighted paths", *case, *importance_sampling(*case, 500_000))
    model = db.fit(db.KunitaFlow(0.2, 0.5), ellipse(12), domain=db.Circle())
    case = model, ellipse(12, 0.8, 0.7), np.isin(np.arange(12), [0, 2, 3]), 0.08
    report("Kunita flow, weighted paths", *case, *importance_sampling(*case, 500_000))
