"""Parameters from simulated and from real outlines."""

import numpy as np
from scipy import integrate, linalg

import doobridge as db
from benchmark.butterflies import papilio
from benchmark.drift import ellipse
from benchmark.organisms import scattered
from benchmark.table import heading, row
from benchmark.timing import timed

TRUTH = {"amplitude": 0.1, "length": 0.4, "noise": 0.01}


def noisy_outlines(seed, truth=TRUTH, shapes=60, points=128):
    flow, start = db.KunitaFlow(truth["amplitude"], truth["length"]), ellipse(points)
    ends = db.simulate(flow, start, domain=db.Circle(), n=shapes, seed=seed, times=[1]).values[:, 0]
    return start, ends + truth["noise"] * np.random.default_rng(seed).normal(size=ends.shape)


class Logistic(db.Process):
    """`dX = rate X (1 - X) dt + amplitude X dW`."""

    rate: float
    amplitude: float

    def drift(self, t, x, grid):
        return self.rate * x * (1 - x)

    def noise(self, t, x, grid, dw, basis):
        return self.amplitude * x * dw

    def dw_shape(self, grid, d):
        return (*grid.shape, d)


def logistic_ends(seed, rate=3.0, amplitude=0.1, noise=0.01, shapes=200):
    """From the closed form: `X = x₀ G / (1 + rate x₀ ∫ G dt)`, with `G` a geometric motion."""
    random, start = np.random.default_rng(seed), np.geomspace(0.01, 0.3, 8)[:, None]
    steps = random.normal(
        (rate - amplitude**2 / 2) / 500, amplitude / 500**0.5, (500, shapes, 8, 1)
    )
    growth = np.exp(np.cumsum(np.insert(steps, 0, 0, axis=0), axis=0))
    ends = start * growth[-1] / (1 + rate * start * integrate.trapezoid(growth, dx=1 / 500, axis=0))
    return start, ends + noise * random.normal(size=ends.shape)


def parameters(options):
    heading(
        "Parameters from 60 noisy outlines", "truth", "amplitude", "length", "noise", "yardsticks"
    )
    for truth in (TRUTH, {"amplitude": 0.2, "length": 0.4, "noise": 0.02}):
        guess = db.KunitaFlow(0.03, 1.2)
        result, cost = timed(db.estimate, guess, *noisy_outlines(0, truth), domain=db.Circle())
        row(", ".join(map(str, truth.values())), *_cells(result), f"{cost:.0f}")

    flow = db.KunitaFlow(0.15, 0.3)
    _coverage("A Kunita flow", flow, noisy_outlines, TRUTH, options.repeats)
    truth = {"rate": 3.0, "amplitude": 0.1, "noise": 0.01}
    _coverage("Logistic growth", Logistic(1.0, 0.3), logistic_ends, truth, options.repeats)


def _coverage(title, guess, data, truth, repeats, **how):
    heading(
        f"{title}, over {repeats} simulations",
        "parameter",
        "bias",
        "RMS error",
        "95% intervals cover",
    )
    results = [
        db.estimate(guess, *data(seed), domain=db.Circle(), seed=seed, **how)
        for seed in range(1, repeats + 1)
    ]
    for name, true in truth.items():
        errors = np.array([result.values[name] / true - 1 for result in results])
        covered = sum(r.intervals[name][0] <= true <= r.intervals[name][1] for r in results)
        rms = np.sqrt(np.mean(errors**2))
        row(name, f"{errors.mean():+.1%}", f"{rms:.1%}", f"{covered} of {len(results)}")


def species(options):
    heading("Papilio, at unit radius", "species", "specimens", "amplitude", "length", "noise")
    outlines, names = papilio(options.data)
    outlines /= np.sqrt(outlines.var(axis=1).sum(axis=1))[:, None, None]
    for name in np.unique(names):
        members = outlines[names == name]
        # About their own mean the members are one fewer, as `estimate --by` takes them.
        mean = members.mean(axis=0)
        contrasts = mean + np.tensordot(linalg.helmert(len(members)), members, 1)
        guess = db.KunitaFlow(0.05, 0.3)
        result = db.estimate(guess, mean, contrasts, domain=db.Circle(), aligned=True)
        row(f"*{name}*", len(members), *_cells(result))


def aligned(options):
    """Each end gets a random position, rotation and size. The start's radius is 0.79."""
    for length in (0.7, 0.3):
        truth = {"amplitude": 0.1, "length": length, "noise": 0.01}

        def data(seed, truth=truth):
            start, ends = noisy_outlines(seed, truth, points=32)
            return start, scattered(ends, seed)

        title, guess = f"60 aligned outlines, length {length}", db.KunitaFlow(0.15, 0.4)
        _coverage(title, guess, data, truth, options.repeats, aligned=True)


def _cells(result):
    return [
        f"{result.values[name]:.3g} ({low:.3g} to {high:.3g})"
        for name, (low, high) in result.intervals.items()
    ]
