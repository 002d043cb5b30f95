"""SPDEs as users type them, with finite differences, beside an independent solver.

Each equation is written once, for NumPy or JAX. The solver is Heun's method in NumPy with steps
far below the grid's limit of stability; it shares nothing else with doobridge.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np

import doobridge as db
from benchmark.table import heading, row
from benchmark.timing import Measured

SHARES = np.array([0.1, 0.5, 0.9])


@dataclass(frozen=True)
class Equation:
    drift: Callable  # (xp, x, s), with any leading axes
    noise: Callable  # (xp, x, s, dw)
    start: Callable  # s -> x
    noise_shape: tuple | None = None
    domain: db.Domain = field(default_factory=db.Circle)
    duration: float = 1.0
    bounds: tuple | None = None

    def process(self):
        return db.SDE(
            lambda t, x, s: self.drift(jnp, x, s),
            lambda t, x, s, dw: self.noise(jnp, x, s, dw),
            self.noise_shape,
        )

    def fit(self, points, **settings):
        start = self.start(self.domain.coordinates(points))
        return db.fit(self.process(), start, domain=self.domain, duration=self.duration, **settings)

    def solve(self, points, n, seed=0, least_steps=500):
        """Free paths at `SHARES` of the duration and at its end, `(n, 4, *grid, d)`."""
        random = np.random.default_rng(seed)
        s = self.domain.coordinates(points).astype("f4")
        x = np.repeat(self.start(s)[None], n, axis=0).astype("f4")
        # The fastest rate is the response to a checkerboard.
        board = 1e-2 * (-1.0) ** np.indices(x.shape[1:])[:-1].sum(axis=0)
        fastest = np.abs(self.drift(np, x[0] + board, s) - self.drift(np, x[0], s)).max() / 1e-2
        steps = 10 * math.ceil(max(least_steps, 3 * fastest * self.duration) / 10)
        dt, kept = self.duration / steps, []
        for step in range(1, steps + 1):
            dw = random.standard_normal((n, *(self.noise_shape or x.shape[1:])), "f4")
            slope = self.drift(np, x, s)
            guess = x + dt * slope + math.sqrt(dt) * self.noise(np, x, s, dw)
            x = guess + dt / 2 * (self.drift(np, guess, s) - slope)
            if self.bounds is not None:
                x = 2 * np.clip(x, *self.bounds) - x
            if step in np.rint(np.append(SHARES, 1) * steps):
                kept.append(x)
        return np.stack(kept, axis=1).astype(float)


def errors(free, bridged):
    """For `(n, times, *grid, d)` bridges to the ends of `free`: each statistic at each time.

    size: the variance. pull: the covariance with the end, in units of the two spreads. step: the
    mean square of the way left to the end. roughness: the mean log of the second differences.
    marginals: the Kolmogorov distance of the standardised values.
    """
    n, times, d = len(free), bridged.shape[1], free.shape[-1]
    truth, ours, end = (
        x - y.mean(axis=0)
        for x, y in ((free[:, :-1],) * 2, (bridged, free[:, :-1]), (free[:, -1:],) * 2)
    )

    def mean(values):
        return values.reshape(n, values.shape[1], -1, d).mean(axis=(0, 2))

    def roughness(x):
        bends = np.diff(x, 2, axis=2)
        return mean(np.log(bends**2 + 1e-10 * np.mean(x**2))) / 2

    def distance(time, axis):
        spread = truth[:, time, ..., axis].std(axis=0)
        one, other = (
            np.sort((x[:, time, ..., axis] / np.maximum(spread, 1e-9))[:, spread > 1e-6].ravel())
            for x in (truth, ours)
        )
        return np.abs(np.searchsorted(one, other) - np.arange(len(other))).max() / len(one)

    found = {
        "size": mean(ours**2) / mean(truth**2) - 1,
        "pull": mean((ours - truth) * end) / np.sqrt(mean(truth**2) * mean(end**2)),
        "step": mean((ours - end) ** 2) / mean((truth - end) ** 2) - 1,
        "roughness": roughness(ours) - roughness(truth),
        "marginals": np.array([[distance(t, k) for k in range(d)] for t in range(times)]),
    }
    return {name: x[np.arange(times), np.abs(x).argmax(axis=1)] for name, x in found.items()}


def worst(found):
    return max(np.abs(values).max() for values in found.values())


def calibrated(model, free, seed=0):
    bridged = model.sample_each(free[:, -1], seed=seed, times=SHARES * model.duration)
    return errors(free, bridged.values)


def second(xp, x, axis=-2):
    return (xp.roll(x, -1, axis) - 2 * x + xp.roll(x, 1, axis)) * x.shape[axis] ** 2


def first(xp, x):
    return (xp.roll(x, -1, -2) - xp.roll(x, 1, -2)) * x.shape[-2] / 2


def white(xp, x, s, dw):
    return dw * math.sqrt(x.shape[-2])


def waves(xp, x, s, dw):
    """A constant, and as many cosines as sines, with unit variance at each point."""
    k = np.arange(1, dw.shape[-2] // 2 + 1, dtype="f4")[None]
    size = 1 / k / math.sqrt(1 + np.sum(1 / k**2))
    angle = 2 * math.pi * k * s
    return xp.hstack([size[0, 0] + 0 * s, size * xp.cos(angle), size * xp.sin(angle)]) @ dw


def _sine(s):
    return np.sin(2 * np.pi * s[..., :1])


def _burgers(xp, x, s):
    return 0.03 * second(xp, x) - x * first(xp, x)


def _fisher(xp, x, s):
    return 0.01 * second(xp, x) + 2 * x * (1 - x)


def _rod(xp, x, s):
    """A conductivity that varies, cold ends, and losses by radiation."""
    dx, padded = 2 / (x.shape[-2] - 1), xp.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1), (0, 0)])
    faces = xp.concatenate([s[:1] - dx, s]) + dx / 2
    flux = 0.02 * (1 + faces**2) * xp.diff(padded, axis=-2) / dx
    return xp.diff(flux, axis=-2) / dx - x * x * x


def _nerve(xp, x, s):
    u, v = x[..., :1], x[..., 1:]
    return xp.concatenate([0.01 * second(xp, u) + u - u * u * u - v, 0.5 * (u - v)], axis=-1)


def _phases(xp, x, s):
    return 0.02 * (second(xp, x) + second(xp, x, -3)) + x - x * x * x


def _scaled(size, noise):
    return lambda xp, x, s, dw: size * noise(xp, x, s, dw)


TEXTBOOK = {
    "heat, white noise": Equation(
        lambda xp, x, s: 0.05 * second(xp, x), _scaled(0.2, white), _sine
    ),
    "advection-diffusion, 7 waves": Equation(
        lambda xp, x, s: 0.01 * second(xp, x) - first(xp, x), _scaled(0.3, waves), _sine, (7, 1)
    ),
    "Burgers, 7 waves": Equation(_burgers, _scaled(0.3, waves), _sine, (7, 1)),
    "Burgers from zero, white noise": Equation(_burgers, _scaled(0.3, white), lambda s: 0 * s),
    "Fisher-KPP, 7 waves times x": Equation(
        _fisher,
        lambda xp, x, s, dw: 0.3 * x * waves(xp, x, s, dw),
        lambda s: 0.3 + 0.2 * _sine(s),
        (7, 1),
    ),
}

OTHERS = {
    "Burgers from zero, 5 waves": (
        Equation(_burgers, _scaled(0.6, waves), lambda s: 0 * s, (5, 1)),
        64,
    ),
    "Fisher-KPP, white noise times √(x(1-x))": (
        Equation(
            _fisher,
            lambda xp, x, s, dw: 0.1 * xp.sqrt(x * (1 - x)) * white(xp, x, s, dw),
            lambda s: 0.3 + 0.2 * _sine(s),
            bounds=(0, 1),
        ),
        64,
    ),
    "a radiating rod, on an interval": (
        Equation(_rod, _scaled(0.3, white), lambda s: s * (2 - s), None, db.Interval(0, 2), 2.0),
        49,
    ),
    "FitzHugh-Nagumo, noise in one of two": (
        Equation(
            _nerve,
            lambda xp, x, s, dw: 0.2 * white(xp, x, s, dw) * np.float32([[1, 0]]),
            lambda s: np.hstack([_sine(s), 0 * s]),
            duration=2.0,
        ),
        32,
    ),
    "Allen-Cahn, on a torus": (
        Equation(_phases, _scaled(0.1, lambda xp, x, s, dw: dw * len(s)), _sine, None, db.Torus()),
        (16, 16),
    ),
}


def user_spdes(options):
    heading(
        "SPDEs by finite differences: the worst error at three times, against a NumPy solver",
        *("equation", "points", "seed", "size", "pull", "step", "roughness", "marginals"),
        "yardsticks",
    )
    cases = [(name, equation, 64, (64, 128)) for name, equation in TEXTBOOK.items()]
    cases += [(name, equation, points, (points,)) for name, (equation, points) in OTHERS.items()]
    for name, equation, trained, grids in cases:
        if options.only and not any(word in name for word in options.only):
            continue
        references = [equation.solve(points, 2000) for points in grids]
        for seed in options.seeds:
            model = None
            for points, free in zip(grids, references, strict=True):
                with Measured() as cost:
                    model = model or equation.fit(trained, seed=seed)
                    found = calibrated(model, free, seed)
                cells = (f"{x[np.abs(x).argmax()]:+.1%}" for x in found.values())
                where = trained if points == trained else f"{trained} → {points}"
                row(name, where, seed, *cells, f"{cost.yardsticks:.0f}")
