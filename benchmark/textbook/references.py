"""The laws of bridges in NumPy and SciPy, in float64, with nothing of doobridge.

Each method is called with a `Problem`. `FreePaths` gives true paths to calibrate against, and the
others give `Marginals`.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage, sparse, special, stats

# Shares of the duration. The last serves the routes of an end that is seen in part.
SHARES = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 1.0])
_LEVELS = (np.arange(2000) + 0.5) / 2000


class Marginals(NamedTuple):
    """`quantiles` is `(SHARES, d, levels)`. `error` is the method's own, as a Kolmogorov distance
    and in the log density.
    """

    quantiles: np.ndarray
    log_density: float
    error: tuple = (0.0, 0.0)

    def cdf(self, time, component, x):
        return np.interp(x, self.quantiles[time, component], _LEVELS, left=0, right=1)

    def distance(self, values):
        """The worst Kolmogorov distance of `(n, SHARES, d)` values, before the end."""
        ordered, n = np.sort(values, axis=0), len(values)
        middles = (np.arange(n) + 0.5) / n
        return 0.5 / n + max(
            np.abs(self.cdf(time, k, ordered[:, time, k]) - middles).max()
            for time in range(len(SHARES) - 1)
            for k in range(values.shape[-1])
        )


class TruePaths(NamedTuple):
    """Unconditioned paths, `(n, SHARES, d)`."""

    values: np.ndarray


@dataclass(frozen=True)
class Linear:
    """`dX = (A X + c) dt + B dW` is Gaussian. The coefficients are read off the problem."""

    def __call__(self, problem):
        start, end = np.array(problem.start, float), np.array(problem.target, float)
        d, zero = len(start), np.zeros_like(start)
        offset = problem.drift(0.0, zero)
        matrix = (problem.drift(0.0, np.eye(d)) - offset).T
        root = problem.noise(0.0, zero, np.eye(problem.sources or d)).T
        generator = np.block([[matrix, offset[:, None]], [np.zeros((1, d + 1))]])
        lyapunov = np.kron(matrix, np.eye(d)) + np.kron(np.eye(d), matrix)
        growth = np.block([[lyapunov, (root @ root.T).reshape(-1, 1)], [np.zeros((1, d * d + 1))]])

        def law(t):
            mean = (linalg.expm(generator * t) @ np.append(start, 1))[:d]
            return mean, linalg.expm(growth * t)[:-1, -1].reshape(d, d)

        seen, (last, covariance) = problem.seen, law(problem.duration)
        covariance = covariance[np.ix_(seen, seen)] + problem.error**2 * np.eye(seen.sum())
        quantiles = []
        for t in SHARES * problem.duration:
            mean, own = law(t)
            cross = (linalg.expm(matrix * (problem.duration - t)) @ own)[seen]
            gain = np.linalg.solve(covariance, cross).T
            deviation = np.sqrt(np.maximum(np.diag(own - gain @ cross), 0))
            mean = mean + gain @ (end - last)[seen]
            quantiles.append(mean[:, None] + np.outer(deviation, special.ndtri(_LEVELS)))
        density = stats.multivariate_normal(last[seen], covariance).logpdf(end[seen])
        return Marginals(np.array(quantiles), float(density))


@dataclass(frozen=True)
class Density:
    """`p(t, x₀, x) p(T - t, x, x_T)` on a positive state, from `log_density(t, x, y)`."""

    log_density: Callable
    span: tuple

    def __call__(self, problem):
        (start,), (end,), duration = problem.start, problem.target, problem.duration
        edges = np.geomspace(*self.span, 40_001)
        x, quantiles = np.sqrt(edges[1:] * edges[:-1]), []
        for t in SHARES[:-1] * duration:
            logs = self.log_density(t, start, x) + self.log_density(duration - t, x, end)
            quantiles.append([_quantiles(edges, np.exp(logs - logs.max()) * np.diff(edges))])
        quantiles.append([np.full(len(_LEVELS), end)])
        return Marginals(np.array(quantiles), float(self.log_density(duration, start, end)))


@dataclass(frozen=True)
class Lattice:
    """A jump process on `cells` per axis of a reflecting `box`, for a diagonal diffusion matrix.

    The rates are Scharfetter and Gummel's. Uniformisation adds only positive terms, so that tiny
    probabilities keep their digits. The error is of second order in the spacing: a lattice half as
    fine measures it, and removes it from the log density. A drift that depends on time is frozen
    in each of its `slices`, a multiple of ten.
    """

    box: tuple
    cells: int = 400
    slices: int = 1

    def __call__(self, problem):
        coarse, fine = (self._solve(problem, cells) for cells in (self.cells // 2, self.cells))
        change = (fine.log_density - coarse.log_density) / 3
        distance = fine.distance(coarse.quantiles.transpose(2, 0, 1)) / 3
        return Marginals(fine.quantiles, fine.log_density + change, (distance, abs(change)))

    def _solve(self, problem, cells):
        edges = [np.linspace(low, high, cells + 1) for low, high in self.box]
        axes = [(e[1:] + e[:-1]) / 2 for e in edges]
        pieces = max(self.slices, 10)
        dt = problem.duration / pieces
        if self.slices == 1:
            jumps = [_jumps(problem, axes, 0.0)] * pieces
        else:
            jumps = [_jumps(problem, axes, (i + 0.5) * dt) for i in range(pieces)]
        first = [_hat(axis, x, 0.0) for axis, x in zip(axes, problem.start, strict=True)]
        last = [
            _hat(axis, y, problem.error) / (axis[1] - axis[0]) if seen else np.ones(cells)
            for axis, y, seen in zip(axes, problem.target, problem.seen, strict=True)
        ]
        forward, backward = ([reduce(np.multiply.outer, end).ravel()] for end in (first, last))
        for matrix, rate in jumps:
            forward.append(_uniformised(matrix.T, rate * dt, forward[-1]))
        for matrix, rate in jumps[::-1]:
            backward.insert(0, _uniformised(matrix, rate * dt, backward[0]))
        quantiles = []
        for i in np.rint(SHARES * pieces).astype(int):
            mass = (forward[i] * backward[i]).reshape([cells] * len(axes))
            sums = [np.moveaxis(mass, k, 0).reshape(cells, -1).sum(1) for k in range(len(axes))]
            quantiles.append([_quantiles(*pair) for pair in zip(edges, sums, strict=True)])
        return Marginals(np.array(quantiles), float(np.log(forward[0] @ backward[0])))


def _jumps(problem, axes, t):
    """The jump matrix `I + Q / rate`, and that rate."""
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    d, index = len(axes), np.arange(nodes[..., 0].size).reshape(nodes.shape[:-1])
    rows, columns, rates, diffusive = [], [], [], 0.0
    for k, axis in enumerate(axes):
        h = axis[1] - axis[0]
        low, high = (index.take(np.arange(len(axis) - 1) + i, axis=k).ravel() for i in (0, 1))
        below, above = nodes.reshape(-1, d)[low], nodes.reshape(-1, d)[high]
        face = (below + above) / 2
        at_below, at_face, at_above = (
            sum(problem.noise(t, x, e + 0 * x)[:, k] ** 2 for e in np.eye(d)) / 2
            for x in (below, face, above)
        )
        peclet = (problem.drift(t, face)[:, k] * h - (at_above - at_below)) / at_face
        rows += [low, high]
        columns += [high, low]
        rates += [at_face / h**2 / special.exprel(sign * peclet) for sign in (-1, 1)]
        diffusive += 2 * at_face.max() / h**2
    rows, columns, rates = map(np.concatenate, (rows, columns, rates))
    leaving = np.bincount(rows, rates)
    # Cells far up a wall are slowed, or they would set the cost. Finer lattices slow fewer.
    rate = min(leaving.max(), 2 * diffusive)
    moves = sparse.coo_array((rates / np.maximum(leaving, rate)[rows], (rows, columns)))
    return (moves + sparse.diags_array(np.maximum(1 - leaving / rate, 0))).todia(), rate


def _uniformised(matrix, mean, vector):
    """`exp(mean (matrix - I)) vector`, as a Poisson mixture of the matrix's powers."""
    total = np.zeros_like(vector)
    for weight in stats.poisson.pmf(np.arange(int(mean + 10 * mean**0.5 + 20)), mean):
        if weight > 1e-25:
            total += weight * vector
        vector = matrix @ vector
    return total


def _hat(axis, x, error):
    """The nodes' weights in linear interpolation, averaged over `N(x, error²)`."""
    places = x + error * special.ndtri((np.arange(20_000) + 0.5) / 20_000)
    position = np.clip((places - axis[0]) / (axis[1] - axis[0]), 0, len(axis) - 1 - 1e-9)
    low, part = position.astype(int), position % 1
    return (np.bincount(low, 1 - part, len(axis)) + np.bincount(low + 1, part, len(axis))) / 20_000


def _quantiles(edges, masses):
    return np.interp(_LEVELS, np.append(0, np.cumsum(masses)) / masses.sum(), edges)


@dataclass(frozen=True)
class FreePaths:
    """Unconditioned paths, by Runge-Kutta steps, each under the noise as it is at its start."""

    steps: int = 2000
    n: int = 4000

    def __call__(self, problem):
        random = np.random.default_rng(0)
        shape = (problem.sources or len(problem.start), self.n)
        return TruePaths(
            _solve(problem, self.n, self.steps, lambda i: random.standard_normal(shape).T)
        )


@dataclass(frozen=True)
class WeightedPaths:
    """Free paths, weighted by the likelihood of what is seen of their ends.

    A Gaussian `window` stands in for an exact observation. For a rare one, the noise comes from a
    mixture with different means, one of them zero, so that it can serve several routes. They are
    found by `rounds` of the cross-entropy method in a narrowing window.
    """

    steps: int = 200
    n: int = 200_000
    window: float = 0.0
    rounds: int = 0

    def __call__(self, problem):
        random, block = np.random.default_rng(0), 20_000
        shape = (self.steps, problem.sources or len(problem.start))
        target, width = np.array(problem.target)[problem.seen], problem.error or self.window

        def smoothed(means):
            means = ndimage.gaussian_filter1d(means.reshape(-1, *shape), self.steps / 40, axis=1)
            return np.vstack([np.zeros(np.prod(shape)), means.reshape(len(means), -1)])

        def draw(means, width):
            noise = random.standard_normal((means.shape[1], block // len(means), len(means)))
            noise = (noise + means.T[:, None]).reshape(-1, block)
            values = _solve(problem, block, self.steps, lambda i: noise.reshape(*shape, -1)[i].T)
            ratios = np.exp(means @ noise - np.sum(means**2, axis=1, keepdims=True) / 2)
            likelihood = stats.norm.pdf(values[:, -1, problem.seen], target, width).prod(axis=1)
            return values, likelihood / ratios.mean(axis=0), noise, ratios / ratios.sum(axis=0)

        means = np.zeros((1, np.prod(shape)))
        if self.rounds:
            means = smoothed(random.standard_normal((15, *shape)) / 2)
        for widening in 1.3 ** np.arange(self.rounds, 0, -1):
            _, weights, noise, shares = draw(means, width * widening)
            shares = shares[1:] * weights
            means = smoothed(shares @ noise.T / shares.sum(axis=1, keepdims=True))
        blocks = (draw(means, width)[:2] for _ in range(self.n // block))
        kept = [(values[weights > 0], weights[weights > 0]) for values, weights in blocks]
        values, weights = map(np.concatenate, zip(*kept, strict=True))
        order = np.argsort(values := values.transpose(1, 2, 0))
        ranks = np.cumsum(weights[order], axis=-1) / weights.sum()
        picks = np.apply_along_axis(np.searchsorted, -1, ranks, _LEVELS)
        quantiles = np.take_along_axis(np.take_along_axis(values, order, -1), picks, -1)
        error = np.sqrt(np.sum(weights**2)) / weights.sum()
        return Marginals(quantiles, float(np.log(weights.sum() / self.n)), (error, error))


def _solve(problem, n, steps, normals):
    """`(n, SHARES, d)` states. `normals(i)` is the `(n, sources)` noise of step `i`."""
    dt, kept = problem.duration / steps, []
    x = np.tile(np.array(problem.start, float)[:, None], n).T
    wanted = np.rint(SHARES * steps)

    def inside(x):
        if problem.space is None:
            return x
        low, high = map(np.array, problem.space)
        return np.where(x < low, 2 * low - x, np.where(x > high, 2 * high - x, x))

    for i in range(steps):
        force = problem.noise(i * dt, x, normals(i) / np.sqrt(dt))
        slopes = [problem.drift(i * dt, x)]
        for part in (0.5, 0.5, 1):
            guess = inside(x + part * dt * (slopes[-1] + force))
            slopes.append(problem.drift((i + part) * dt, guess))
        x = inside(x + dt * (force + (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3]) / 6))
        if i + 1 in wanted:
            kept.append(x)
    return np.stack(kept, axis=1)


def reference(problem):
    """The problem's own reference, kept on disk until its source changes."""
    here = Path(__file__)
    source = here.read_bytes() + here.with_name("problems.py").read_bytes()
    folder = Path(tempfile.gettempdir()) / f"doobridge-{hashlib.sha256(source).hexdigest()[:16]}"
    folder.mkdir(exist_ok=True)
    path = folder / f"{problem.name}.npz"
    if not path.exists():
        np.savez(draft := folder / f"{os.getpid()}.npz", **problem.method(problem)._asdict())
        draft.replace(path)
    with np.load(path) as stored:
        kind = TruePaths if "values" in stored else Marginals
        return kind(**{name: value[()] for name, value in stored.items()})
