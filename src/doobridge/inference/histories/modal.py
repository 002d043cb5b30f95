"""The closed form for Brownian motion, Ornstein-Uhlenbeck, periodic heat and a linearised flow.

In the modes of the noise, each coordinate is a scalar process on the tree (see `pruning`). A
trend's coefficients are Gaussian regressors. So is each value that a specimen lacks, with a flat
prior, which keeps the modes apart where the gaps would couple them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, final

import jax
import numpy as np
from jaxtyping import Float, Int

from doobridge.errors import InputError
from doobridge.inference.histories import trend
from doobridge.inference.histories.chains import Run
from doobridge.inference.histories.modes import (
    Eigenmodes,
    FourierModes,
    Modes,
    kernel_factor,
    noise_factor,
)
from doobridge.inference.histories.observations import Observations
from doobridge.inference.histories.parameters import Parameters, Values
from doobridge.inference.histories.posterior import BRANCH_STEPS, States
from doobridge.inference.histories.pruning import Branches, Pruned, prune
from doobridge.processes.brownian import AdditiveNoise
from doobridge.processes.flows.base import Flow, kernel_between
from doobridge.processes.heat import StochasticHeat
from doobridge.runtime.devices import compiled

# Draws with parameters of their own are made in blocks of about this many values.
_BLOCK = 2**22
# A flat root that has decayed by this exponent when it is first seen has no digits left.
_FORGOTTEN = 30


class Rows(NamedTuple):
    """The tree's nodes, then a leaf of zero length for each specimen that cannot be pooled.

    `data` has the mean shape's value in each gap. `gaps` are their rows and columns.
    """

    parents: Int[np.ndarray, " rows"]
    counts: Float[np.ndarray, "rows alike"]
    data: Float[np.ndarray, "rows values"]
    gaps: tuple[np.ndarray, np.ndarray]


@final
class Modal:
    def __init__(self, observations: Observations, parameters: Parameters) -> None:
        self.observations, self.parameters = observations, parameters
        self.has_trend = "trend" in parameters.given
        # Only a few parameters change the modes, and they are usually fixed.
        self._modes = lru_cache(2)(self._modes_and_data)

    @cached_property
    def rows(self) -> Rows:
        seen = self.observations
        parents, (counts, data, _) = seen.parents, seen.pooled
        if self.parameters.is_exact:
            counts = np.minimum(counts, 1)
        most, none = counts.max(axis=1, keepdims=True), (np.zeros(0, int),) * 2
        if np.all(counts == most):
            return Rows(parents, most, data, none)
        if seen.reference is None and getattr(self.parameters.process, "length") is None:  # noqa: B009
            return Rows(parents, counts, data, none)
        if np.any((counts > 0) & (counts < most)):
            parents = np.append(parents, seen.hosts)
            counts = np.vstack([0 * counts, np.isfinite(seen.specimens)])
            data, most = np.vstack([data, seen.specimens]), counts.max(axis=1, keepdims=True)
        data = np.where(counts > 0, data, seen.centre)
        return Rows(parents, most, data, np.nonzero(counts < most))  # type: ignore[arg-type]

    def log_likelihoods(self, draws: list[Values]) -> Float[np.ndarray, " draws"]:
        return np.array([self.solved(values).log_likelihood for values in draws])

    def _law(self, values: Values) -> tuple[Modes, np.ndarray, np.ndarray, np.ndarray, Branches]:
        """What `_modes_and_data` gives, the state that modes are measured from, and their steps."""
        seen, rows, process = self.observations, self.rows, self.parameters.process_at(values)
        shaping = [values[name] for name in self.parameters.own if name not in _SCALING]
        origin = np.full(seen.size, getattr(process, "mean", 0.0))
        if seen.reference is not None:
            origin = seen.reference.ravel()
        modes, data, directions = self._modes(tuple(shaping))
        variances = process.amplitude**2 * modes.variances + values.get("detail", 0.0) ** 2
        rates = np.array([getattr(process, "rate", 0.0)])
        if isinstance(process, StochasticHeat):
            rates = process.diffusivity * seen.domain.laplacian(seen.shape[:-1]).repeat(seen.d)
        extra = 0, len(rows.parents) - len(seen.parents)
        lengths, factors = (
            np.pad(x, extra) for x in (seen.lengths, seen.factors(values)[seen.classes])
        )
        alike = variances if np.ptp(variances) else variances[:1]
        return (
            modes,
            data,
            directions,
            origin,
            Branches(rows.parents, lengths, factors, rates, alike),
        )

    def solved(self, values: Values) -> "Solved":
        seen, rows = self.observations, self.rows
        modes, data, directions, origin, branches = self._law(values)
        variances = branches.variances + 0 * modes.variances
        if origin.any():
            data = data - modes.analysis(origin)
        owners, places = np.unique(rows.gaps[0], return_inverse=True)
        columns, growth = data[:, None], np.zeros((len(seen.parents), 0, len(variances)))
        if self.has_trend:
            sizes = variances / np.average(variances, weights=modes.weights) + trend.EVERYWHERE
            growth = trend.basis(seen, values)[..., None] * np.sqrt(sizes)
        if len(owners) or self.has_trend:
            marks = np.arange(len(data))[:, None, None] == owners[:, None]
            hosts = np.append(np.arange(len(growth)), rows.parents[len(growth) :])
            columns = np.concatenate([columns, marks + 0 * columns, growth[hosts]], axis=1)
        root = None if seen.root is None else modes.analysis(seen.root - origin)
        pruned = prune(branches, columns, rows.counts, values["noise"], root)
        is_pooled = len(rows.parents) == len(seen.parents) and not self.parameters.is_exact
        within = seen.within(False).log_density(values["noise"]) if is_pooled else 0.0
        return Solved(modes, origin, root, branches, pruned, growth, places, directions, within)

    def _modes_and_data(self, shaping: tuple[float, ...]) -> tuple[Modes, np.ndarray, np.ndarray]:
        """The modes, the data in them, and the direction of each gap."""
        seen, names = self.observations, [n for n in self.parameters.own if n not in _SCALING]
        values = {**self.parameters.given, **dict(zip(names, shaping, strict=True))}
        process = self.parameters.process_at(values)
        modes: Modes
        if not isinstance(process, AdditiveNoise):
            factor = flow_factor(process, seen.centre.reshape(-1, seen.d)) / process.amplitude
            modes = Eigenmodes.of_factor(factor, seen.pose)
        elif isinstance(process, StochasticHeat):
            modes = FourierModes.of(seen.grid, seen.d, process.length or 0.0)
        elif process.length is None:
            modes = Eigenmodes.independent(seen.pose)
        else:
            modes = Eigenmodes.of_factor(noise_factor(seen.grid, process.length), seen.pose)
        units = (self.rows.gaps[1][:, None] == np.arange(seen.size)).astype(float)
        return modes, modes.analysis(self.rows.data), modes.analysis(units)

    def states(self, draws: list[Values], run: Run, nodes: np.ndarray) -> States:
        """Only the nodes' ancestors are visited. Each node has random numbers of its own."""
        seen, states = self.observations, np.empty((run.n, len(nodes), self.observations.size))
        needed = seen.ancestry(nodes)
        wanted, parents = (np.searchsorted(needed, x) for x in (nodes, seen.parents[needed]))
        size = max(_BLOCK // (len(seen.parents) * seen.size), 1) if self.parameters else run.n
        for first in range(0, run.n, size):
            count = min(size, run.n - first)
            owners = draws[first : first + count] if self.parameters else draws[:1]
            share, parts, ends = count // len(owners), [], []
            for k, values in enumerate(owners, first):
                solved = self.solved(values)
                regressors = solved.regressors(share, run.random(3, k).standard_normal)
                parts.append(solved.conditionals(needed, regressors))
                ends.append((solved.modes, solved.origin, solved.growth[nodes], regressors))
            gain, shift, spread = map(_stacked, zip(*parts, strict=True))
            modal = np.zeros((len(needed), count, shift.shape[2]))
            for row, node in enumerate(needed):
                white = run.random(4, first, node).standard_normal(modal.shape[1:], np.float32)
                modal[row] = gain[row] * modal[parents[row]] + shift[row] + spread[row] * white
            for k, (modes, origin, growth, regressors) in enumerate(ends):
                own = modal[wanted, k * share : (k + 1) * share, : len(modes.weights)]
                own = modes.synthesis(_grown(own, growth, regressors)).swapaxes(0, 1)
                np.add(own, origin, out=states[first + k * share : first + (k + 1) * share])
        return states

    def inside(
        self, draws: list[Values], run: Run, node: int, ends: States
    ) -> tuple[np.ndarray, States]:
        """A free path from the first end, moved by its regression on its miss of the second."""
        shares, random = np.arange(1, BRANCH_STEPS + 1) / BRANCH_STEPS, run.random(5, node)
        paths, nodes = [], np.array([node])
        owners = draws if self.parameters else draws[:1]
        for values, own in zip(owners, np.split(ends, len(owners)), strict=True):
            modes, _, _, origin, branches = self._law(values)
            first, last = modes.analysis(own - origin).swapaxes(0, 1)
            (decay, added), free = branches.step(nodes, shares[0]), [first]
            for _ in shares:
                free.append(decay * free[-1] + np.sqrt(added) * random.normal(size=first.shape))
            steps = branches.step(nodes, shares[:, None, None])[1]
            gains = steps / steps[-1] * decay ** np.arange(BRANCH_STEPS)[::-1, None, None]
            path = np.array(free[1:]) + gains * (last - free[-1])
            paths.append(origin + modes.synthesis(path[:-1]).swapaxes(0, 1))
        return shares[:-1], np.concatenate(paths)

    def moments(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        solved, parents = self.solved(values), self.observations.parents
        nodes, modes = np.arange(len(parents)), solved.modes

        def along(gain: np.ndarray, added: np.ndarray) -> np.ndarray:
            total = added.copy()
            for node in nodes[1:]:
                total[node] += gain[node] * total[parents[node]]
            return total

        def means(count: int, white: Callable[[tuple], np.ndarray]) -> np.ndarray:
            regressors = solved.regressors(count, white)
            gain, shift, _ = solved.conditionals(nodes, regressors)
            return _grown(along(gain, shift), solved.growth, regressors)

        mean = means(1, np.zeros)
        gain, _, spread = solved.conditionals(nodes, solved.regressors(1, np.zeros))
        modal, variance = along(gain**2, spread**2) + 0 * mean, 0.0
        # The mean is linear in the regressors, so each unit of their white noise adds its square.
        gaps, bends = len(solved.places), solved.growth.shape[1]
        for k in range(bends):
            modal += (means(1, partial(_unit, 3, k)) - mean) ** 2
        for k in range(gaps):
            variance += modes.synthesis(means(1, partial(_unit, 2, k)) - mean) ** 2
        return solved.origin + modes.synthesis(mean[:, 0]), (modes.pointwise(modal) + variance)[
            :, 0
        ]


# The parameters of a built-in process that leave its modes as they are.
_SCALING = ("amplitude", "rate", "mean", "diffusivity")


@final
@dataclass(frozen=True, eq=False)
class Solved:
    """The filter at one value of the parameters.

    The columns that were pruned are the data, a mark for each row with gaps, and the trend's basis.
    Gap `j` lies in marked row `places[j]`, along `directions[j]`.
    """

    modes: Modes
    origin: Float[np.ndarray, " values"]
    root: Float[np.ndarray, " width"] | None
    branches: Branches
    pruned: Pruned
    growth: Float[np.ndarray, "nodes k width"]
    places: Int[np.ndarray, " gaps"]
    directions: Float[np.ndarray, "gaps width"]
    within: float

    @cached_property
    def _trend(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inverse root of its precision, its whitened regressions, and the gram without it."""
        gram, k = self.pruned.gram, self.pruned.gram.shape[1] - self.growth.shape[1]
        root = np.linalg.inv(np.linalg.cholesky(gram[:, k:, k:] + np.eye(self.growth.shape[1])))
        pulls = root @ gram[:, k:, :k]
        return root, pulls, gram[:, :k, :k] - pulls.mT @ pulls

    @cached_property
    def _gaps(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The root of their precision, their whitened mean, and the log volume that they span."""
        from scipy.linalg import solve_triangular

        gram, directions, marks = self._trend[2], self.directions, self.places + 1
        precision, volume = np.zeros((len(marks),) * 2), 0.0
        for mark in range(1, gram.shape[1]):
            own = directions[marks == mark]
            precision[marks == mark] = own @ (gram[:, mark, marks] * directions.T)
            volume += np.linalg.slogdet(2 * np.pi * own @ own.T)[1] / 2
        root, pull = np.linalg.cholesky(precision), np.sum(gram[:, 0, marks].T * directions, axis=1)
        return root, solve_triangular(root, pull, lower=True, check_finite=False), volume

    @property
    def log_likelihood(self) -> float:
        try:
            (root, _, gram), (gap_root, pull, volume) = self._trend, self._gaps
        except np.linalg.LinAlgError:
            return -np.inf
        volumes = self.pruned.log_volume - 2 * np.log(root.diagonal(0, 1, 2)).sum(axis=1)
        total = (pull @ pull - gram[:, 0, 0].sum() - volumes @ self.modes.weights) / 2
        total += volume - np.log(gap_root.diagonal()).sum() + self.within
        return float(total) if np.isfinite(total) else -np.inf

    def regressors(
        self, count: int, white: Callable[[tuple], np.ndarray]
    ) -> Float[np.ndarray, "count columns width"]:
        """Draws of the multiple of each further column that is to be taken from the data."""
        from scipy.linalg import solve_triangular

        (root, pulls, gram), (gap_root, pull, _) = self._trend, self._gaps
        fills = solve_triangular(gap_root.T, (pull + white((count, len(pull)))).T).T
        found = np.zeros((count, gram.shape[1] - 1, len(gram)))
        for mark in range(found.shape[1]):
            found[:, mark] = fills[:, self.places == mark] @ self.directions[self.places == mark]
        pull = pulls[..., 0].T - np.einsum("wki,niw->nkw", pulls[..., 1:], found)
        pull += white((count, *pull.shape[1:]))
        return np.concatenate([found, np.einsum("wjk,njw->nkw", root, pull)], axis=1)

    def conditionals(self, nodes: np.ndarray, regressors: np.ndarray) -> tuple[np.ndarray, ...]:
        """`x' = gain x + shift + spread z` into each node, as `(nodes, draws or 1, width or 1)`."""
        means, v, log_g = (part[nodes][:, None] for part in self.pruned[:3])
        m = means[:, :, 0]
        if regressors.size:
            m = m - np.einsum("rcw,ncw->rnw", means[:, 0, 1:], regressors)
        (decay, q), g = (x[:, None] for x in self.branches.step(nodes)), np.exp(log_g)
        total = g**2 * q + v
        total[0] = 1
        gain, shift, spread = decay * v / total, g * q / total * m, np.sqrt(q * v / total)
        gain[0] = 0
        if self.root is not None:
            shift[0] = self.root
        elif log_g[0].min() < -_FORGOTTEN:
            raise InputError(
                "the process forgets its first state before anything is seen, so a flat prior "
                "leaves that state unbounded: give `root` or `start`"
            )
        else:
            shift[0], spread[0] = m[0] / g[0], np.sqrt(v[0]) / g[0]
        return gain, shift, spread


def flow_factor(flow: Flow, points: Float[np.ndarray, "points d"]) -> np.ndarray:
    """`F`, such that `F Fᵀ` is the kernel between the points, or between their values."""
    d = points.shape[1]
    with jax.enable_x64(True):
        whole = np.asarray(kernel_between(flow, points[:_FEW], points[:_FEW]))
        is_alike = is_isotropic(whole)
        if len(points) <= _FEW:
            matrix = whole[:, 0, :, 0] if is_alike else whole.reshape(points.size, -1)
            return kernel_factor(lambda k: matrix[:, k], matrix.diagonal())

        def columns(chosen: np.ndarray) -> np.ndarray:
            if is_alike:
                return np.asarray(kernel_between(flow, points, points[chosen]))[:, 0, :, 0]
            found = np.asarray(kernel_between(flow, points, points[chosen // d]))
            return found[:, :, np.arange(len(chosen)), chosen % d].reshape(points.size, -1)

        diagonal = np.asarray(_diagonal(flow, points))
        return kernel_factor(columns, diagonal[:, 0] if is_alike else diagonal.ravel())


# Between this many points the whole kernel is cheaper than its columns one by one.
_FEW = 128


def is_isotropic(kernel: Float[np.ndarray, "n d n d"]) -> bool:
    """Whether every axis moves independently, and alike."""
    return np.array_equal(kernel, kernel[:, :1, :, :1] * np.eye(kernel.shape[1])[:, None])


@compiled
def _diagonal(flow: Flow, points: jax.Array) -> jax.Array:
    return jax.vmap(lambda x: flow.kernel(x[None], x[None])[0, :, 0].diagonal())(points)


def _grown(modal: np.ndarray, growth: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """`(nodes, draws, width)`, with each draw's trend added."""
    if not (bends := growth.shape[1]):
        return modal
    return modal + np.einsum("rkw,nkw->rnw", growth, regressors[:, -bends:])


def _unit(axes: int, index: int, shape: tuple) -> np.ndarray:
    """White noise that is one at `index` of its second axis, if it has that many axes."""
    white = np.zeros(shape)
    if len(shape) == axes:
        white[:, index] = 1
    return white


def _stacked(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    """Side by side on the axis of draws. Modes differ in number, so zeros make up the width."""
    if len(parts) == 1:
        return parts[0]
    width = max(part.shape[2] for part in parts)
    return np.concatenate([np.pad(x, [(0, 0), (0, 0), (0, width - x.shape[2])]) for x in parts], 1)
