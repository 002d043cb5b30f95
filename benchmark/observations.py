"""Noisy and partial observations, against a Gaussian posterior and importance sampling."""

import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import doobridge as db
from benchmark.drift import ellipse
from benchmark.fields import GEOMETRIC, waves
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


def importance_sampling(model, target, seen, noise, n, of=lambda paths: paths):
    """The moments at half time and at the end, and the log evidence, from unconditioned paths."""
    where = {"domain": model.domain, "duration": model.duration, "steps": 200}
    times = [model.duration / 2, model.duration]
    paths = db.simulate(model.process, model.start, n=n, times=times, **where).values
    logs = stats.norm(paths[:, 1, seen], noise).logpdf(target[seen]).reshape(n, -1).sum(axis=1)
    paths = of(paths)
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


def hidden_case(**settings):
    """`dX = (Y² - X) dt + …`, `dY = (Y - Y³) dt + …`, with `X` seen: `Y` may have either sign."""
    modes, seen = waves(1, 1, 2), np.zeros((16, 2), bool)
    process = db.SDE(
        lambda t, x, s: jnp.stack([x[:, 1] ** 2 - x[:, 0], x[:, 1] - x[:, 1] ** 3], axis=1),
        lambda t, x, s, dw: modes(s) @ dw * jnp.array([[0.2, 0.6]]),
        (4, 2),
    )
    seen[[0, 5], 0] = True
    model = db.fit(process, np.tile([0, 0.2], (16, 1)), domain=db.Circle(), duration=2, **settings)
    return model, np.ones((16, 2)), seen, 0.1


def noisy_flow_case(amplitude, points, seed):
    """A whole outline seen with noise, and its log density if the kernel stayed where the outline
    is half way, which is the limit of a weak flow.
    """
    flow, start, noise = db.KunitaFlow(amplitude, 0.5), ellipse(points), 0.4 * amplitude
    end = db.simulate(flow, start, domain=db.Circle(), seed=seed, times=[1]).values[0, 0]
    target, middle = np.random.default_rng(seed).normal(end, noise), (start + end) / 2
    covariance = amplitude**2 * np.exp(-2 * np.sum((middle[:, None] - middle) ** 2, axis=2))
    law = stats.multivariate_normal(cov=covariance + noise**2 * np.eye(points))
    model = db.fit(flow, start, domain=db.Circle(), iterations=0)
    return model, target, noise, law.logpdf((target - start).T).sum()


def observations(options):
    heading(
        "Noisy and partial observations: half time and end, at the worst seed",
        *("problem", "mean, sd", "spread", "yardsticks", "log evidence", "reference"),
    )

    def report(name, model, target, seen, noise, mean, spread, evidence):
        seeing, times = {"noise": noise, "observed": seen}, [model.duration / 2, model.duration]
        errors, costs, estimates = [], [], []
        for seed in options.seeds:
            paths, cost = timed(model.sample, target, 4000, seed, times, **seeing)
            errors.append(moment_errors(paths.values, np.array(mean), np.array(spread)))
            estimates.append(model.log_likelihood(target, seed=seed, **seeing))
            costs.append(cost)
        worst, ours = np.max(errors, axis=0), max(estimates, key=lambda x: abs(x.value - evidence))
        estimate = f"{ours.value:.2f} ± {ours.standard_error:.2f}"
        row(
            name,
            f"{worst[0]:.3f}",
            f"{worst[1]:.1%}",
            f"{max(costs):.0f}",
            estimate,
            f"{evidence:.2f}",
        )

    model, target, seen, *exact = gaussian_case(0.02)
    report("OU function, exact", model, target, seen, 0.02, *exact)
    case = geometric_case(db.fit(GEOMETRIC.process(), GEOMETRIC.start(16), domain=db.Circle()))
    report("geometric field, weighted paths", *case, *importance_sampling(*case, 500_000))
    model = db.fit(db.KunitaFlow(0.2, 0.5), ellipse(12), domain=db.Circle())
    case = model, ellipse(12, 0.8, 0.7), np.isin(np.arange(12), [0, 2, 3]), 0.08
    report("Kunita flow, weighted paths", *case, *importance_sampling(*case, 500_000))
    # Guided paths of a field owe nothing to the operator.
    case = hidden_case(iterations=0)
    report("hidden bistable field, weighted paths", *case, *importance_sampling(*case, 200_000))

    heading(
        "A noisy end of `KunitaFlow(amplitude, 0.5)` on 1,200 points",
        *("amplitude", "noise", "seed", "log likelihood", "Gaussian limit", "yardsticks"),
    )
    for amplitude in (0.05, 0.005):
        for seed in options.seeds:
            model, target, noise, limit = noisy_flow_case(amplitude, 1200, seed)
            ours, cost = timed(model.log_likelihood, target, seed=seed, noise=noise)
            estimate = f"{ours.value:.2f} ± {ours.standard_error:.2f}"
            row(amplitude, f"{noise:g}", seed, estimate, f"{limit:.2f}", f"{cost:.0f}")
