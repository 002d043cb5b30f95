"""The linear process nearest to a cloud of histories, and the guide that its messages make.

Each step's drift is regressed on the state over the cloud. What the regression leaves counts as
more noise, so a message is vague wherever the process is far from linear, as it is across a
barrier.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.errors import DivergenceError
from doobridge.guides import filter as messages
from doobridge.inference.histories.guided_diffusion import (
    GuidedDiffusion,
    Message,
    Root,
    Seen,
    Step,
    timing_at,
)
from doobridge.inference.histories.kalman import free_directions, require_determined
from doobridge.inference.histories.observations import Observations, Within
from doobridge.inference.histories.parameters import Parameters
from doobridge.inference.histories.scheme import Scheme, Timing
from doobridge.inference.histories.steps import Steps, rounded_up
from doobridge.numerics.formulas import ratio
from doobridge.runtime.devices import compiled_along_paths
from doobridge.validation import limits

Cloud = Float[np.ndarray, "draws rows values"]

# In one interval: the drift's relative change of a deviation, and the variance of the relative
# change that noise makes in itself. The scheme's error in a variance is then about 3%, at the worst
# place.
_STIFFNESS, _STRAIN = 0.3, 0.03
# The fewest intervals in the whole duration, and before exact data.
_LEAST, _LEAST_EXACT = 32, 4
# A kick that depends on the state misses its aim by its square, so the last intervals before nearly
# exact data are these shares of one.
_GRADED = np.array([12, 3, 1]) / 16
# An exact value is met within this share of what one interval's noise does to it.
_VANISHING = 0.05
# Noise of low rank keeps paths on a curved surface, which leaves a message's plane by itself and
# comes back. Directions that the mean noise does not reach get this multiple of its variation.
_CURVED = 8
# The steps that are linearised in one compiled call.
_BLOCK = 64


class Linear(NamedTuple):
    """Each step as `x' = after + move (x - before) + noise`. `power` is the kick's covariance.

    `slope` is the drift's part of `move - I`.
    """

    before: Float[np.ndarray, "... steps values"]
    after: Float[np.ndarray, "... steps values"]
    slope: Float[np.ndarray, "... steps values values"]
    move: Float[np.ndarray, "... steps values values"]
    power: Float[np.ndarray, "... steps values values"]
    unexplained: Float[np.ndarray, "... steps values values"]


class Filtered(NamedTuple):
    """Messages about the deviations from the cloud's mean: before each step, and at each row.

    `first` is about the root. If that is flat, it is about its free directions from the origin.
    `log_products` is what the rows' messages lack of being the products of their steps'.
    """

    earlier: Float[np.ndarray, "steps batch values values+1"]
    later: Float[np.ndarray, "rows batch values values+1"]
    first: Float[np.ndarray, "batch values values+1"]
    log_products: Float[np.ndarray, " batch"]
    log_likelihood: Float[np.ndarray, " batch"]


@final
@dataclass(frozen=True, eq=False)
class Discretised:
    """The observations in time: `counts` even intervals a branch, the last of them maybe graded."""

    observations: Observations
    parameters: Parameters
    scheme: Scheme
    counts: np.ndarray
    is_graded: bool

    @classmethod
    def coarsest(cls, seen: Observations, parameters: Parameters, scheme: Scheme) -> Self:
        needs = _LEAST * seen.lengths / seen.duration
        is_exact = parameters.is_exact & (seen.freedoms > 0)
        counts = np.maximum(np.ceil(needs - 1e-9), np.where(is_exact, _LEAST_EXACT, 1)).astype(int)
        return cls(seen, parameters, scheme, counts, False)

    @cached_property
    def intervals(self) -> list[np.ndarray]:
        """Of each branch, as shares of it."""
        even = [np.full(count, 1 / count) for count in self.counts]
        is_graded = self.is_graded & (self.observations.freedoms > 0)
        return [
            np.append(x[1:], x[0] * _GRADED) if g else x
            for x, g in zip(even, is_graded, strict=True)
        ]

    @cached_property
    def steps(self) -> Steps:
        return Steps.of(self.observations.parents, np.array([len(x) + 1 for x in self.intervals]))

    @cached_property
    def shares(self) -> Float[np.ndarray, " steps"]:
        """Of its branch, at each step."""
        order = self.steps.nodes[self.steps.places == 0]
        return np.concatenate([np.append(0, np.cumsum(self.intervals[node])) for node in order])

    @cached_property
    def timing(self) -> Timing:
        seen, nodes = self.observations, self.steps.nodes
        before = np.maximum(np.diff(self.shares, prepend=0), 0) * seen.lengths[nodes]
        starts = seen.times[seen.parents[nodes]]
        times = starts + self.shares * (seen.times[nodes] - starts)
        return Timing(times, before, np.append(before[1:], 0), seen.classes[nodes])

    def lines(self, ends: Float[np.ndarray, "draws nodes values"]) -> Cloud:
        """Straight between the states at the nodes."""
        nodes, shares = self.steps.nodes, self.shares[:, None]
        between = (1 - shares) * ends[:, self.observations.parents[nodes]] + shares * ends[:, nodes]
        return np.concatenate([ends[:, :1], between], axis=1)

    def resampled(self, other: Self, cloud: Cloud) -> Cloud:
        """A cloud on the steps of `other`, interpolated to these."""
        ranks = np.argsort(np.argsort(self.steps.rows))
        places = [2 * ranks[own.steps.nodes] + own.shares for own in (other, self)]
        rows = 1 + np.interp(places[1], places[0], np.arange(len(places[0])))
        low, shares = np.minimum(rows.astype(int), len(places[0]) - 1), rows[:, None]
        between = cloud[:, low] + (shares - low[:, None]) * (cloud[:, low + 1] - cloud[:, low])
        return np.concatenate([cloud[:, :1], between], axis=1)

    def suited(self, scores: np.ndarray, cloud: Cloud) -> Self:
        """With the steps that the process needs where the cloud is."""
        seen, steps = self.observations, self.steps
        paces = self._in_blocks(_paces, scores, cloud[:16, 1:])[0]
        means = np.zeros((len(seen.parents), *paces.shape[1:]))
        np.add.at(means, steps.nodes, paces / steps.counts[steps.nodes, None, None])
        rate, drift, change, power, fading, strain = means.swapaxes(0, 1)
        rate = rate + ratio(change, drift + power / seen.duration) + ratio(fading, power)
        needs = seen.lengths * np.maximum(np.sqrt(rate) / _STIFFNESS, strain / _STRAIN).max(axis=1)
        if not needs.sum() <= limits.STEPS:
            raise DivergenceError(
                f"the process is so stiff at the data that it takes {needs.sum():.3g} time steps. "
                "Check its parameters and units; state a Laplacian as `diffusivity`"
            )
        least = self.coarsest(seen, self.parameters, self.scheme).counts
        counts = np.maximum(rounded_up(np.maximum(needs, least)), 1)
        misses = np.sqrt(strain * power).max(axis=1) * seen.lengths / counts
        is_graded = np.any((misses > self.parameters.at(scores)["noise"]) & (seen.freedoms > 0))
        return type(self)(seen, self.parameters, self.scheme, counts, bool(is_graded))

    def linear(self, scores: np.ndarray, cloud: Cloud) -> Linear:
        before, after, slope, move, power, varying, left = self._in_blocks(
            _regressed, scores, np.stack([cloud[:, self.steps.sources], cloud[:, 1:]], axis=2)
        )
        # What is left of the drift persists until the drift forgets it, or the branch ends.
        seen, dt = self.observations, self.timing.before
        memory = ratio(1, np.sqrt(np.abs(slope * slope.mT).sum(axis=2).max(axis=1)), np.inf)
        remaining = ratio((1 - self.shares) * seen.lengths[self.steps.nodes], dt)
        left *= (1 + np.minimum(memory, remaining))[:, None, None]
        if not self.scheme.is_additive:
            units = np.sqrt(power.diagonal(0, 1, 2))[..., None]
            units = units * units.mT
            share = ratio(varying, units).trace(0, 1, 2)[:, None, None] / seen.size + 1e-6
            faint = share * np.linalg.inv(ratio(power - varying, units) + share * np.eye(seen.size))
            left += _CURVED * share * units * (faint @ faint)
        return Linear(before, after, slope, move, power, left)

    def seen(self, linear: Linear) -> Seen:
        """At each row."""
        seen, steps = self.observations, self.steps
        # Noise reaches a value that has none of its own through the drift, within an interval.
        rates = linear.power / (self.timing.before + self.timing.after)[:, None, None]
        last = np.append(0, steps.rows[1:] - 1)
        dt = (seen.lengths / self.counts)[steps.nodes[last], None, None]
        slope = ratio(linear.slope[last] * dt, self.timing.before[last, None, None])
        term, variance = dt * rates[last], np.zeros((len(last), seen.size))
        for _ in range(min(seen.size, 4)):
            variance, term = variance + term.diagonal(0, 1, 2), slope @ term @ slope.mT / 3
        rounding = (
            16 * np.finfo(jnp.zeros(()).dtype).eps * (np.abs(seen.pooled.means) + seen.spread)
        )
        floors = _VANISHING * np.sqrt(np.maximum(variance, 0)) + rounding + limits.SMALLEST
        found = np.zeros((3, len(steps.nodes) + 1, seen.size)) + np.array([0, 0, 1])[:, None, None]
        counts = np.minimum(seen.pooled.counts, 1 if self.parameters.is_exact else np.inf)
        free = np.zeros((len(steps.nodes) + 1, *seen.pose.shape))
        if seen.reference is not None:
            # With one floor for a whole specimen, its pose's directions do not follow the noise.
            counts, free[steps.rows] = (
                seen.pooled.counts,
                [seen.unseen_pose(k) for k in range(len(last))],
            )
            floors = floors.max(axis=1, keepdims=True) / np.sqrt(np.maximum(counts, 1))
        found[:, steps.rows] = seen.pooled.means, counts, floors
        return Seen(found[0], found[1], found[2], free)

    def filtered(
        self, scores: Float[np.ndarray, "batch k"], linears: list[Linear], cloud: Cloud
    ) -> Filtered:
        seen, steps, size = self.observations, self.steps, self.observations.size
        linear, centres = (
            Linear(*(np.stack(x, axis=1) for x in zip(*linears, strict=True))),
            cloud.mean(axis=0),
        )
        noise = np.array([self.parameters.at(row)["noise"] for row in scores], float)
        own = self.seen(linears[0])
        batch = Seen(*(part[:, None] for part in own))
        weights, logs = (
            batch.weights(noise[:, None], np),
            batch.log_volume(noise[:, None], np).sum(axis=(0, 2)),
        )
        logs += self._within.log_density(np.where(noise > 0, noise, 1))
        reaches = messages.root_of(linear.power + linear.unexplained)
        shifts = linear.after - centres[1:, None]
        shifts = (
            shifts[..., None]
            + linear.move @ (centres[steps.sources, None] - linear.before)[..., None]
        )
        later = np.zeros((len(centres), len(scores), size, size + 1))
        earlier, products, is_met = np.zeros_like(later[1:]), np.zeros(len(scores)), set()

        def at(row: int) -> tuple[np.ndarray, np.ndarray | float]:
            if not own.counts[row].any():
                return later[row], 0.0
            rows = np.column_stack([np.eye(size), own.mean[row] - centres[row]])
            rows, free = weights[row][..., None] * rows, own.free[row]
            return messages.joined(rows - free @ (free.T @ rows), later[row])

        for i in reversed(range(len(earlier))):
            message, scale = at(i + 1)
            earlier[i], rows = messages.before(message, linear.move[i], shifts[i], reaches[i])
            logs += scale - messages.log_determinant(rows)
            if (source := steps.sources[i]) in is_met:
                later[source], scale = messages.joined(later[source], earlier[i])
                products += scale
            else:
                later[source] = earlier[i]
                is_met.add(source)
        first, scale = at(0)
        if seen.root is None:
            count = (free := free_directions(seen)).shape[1]
            miss = -first @ np.append(seen.origin - centres[0], -1)
            upper = messages.triangular(
                np.concatenate([first[..., :-1] @ free, miss[..., None]], 2)
            )
            first = upper[:, :count]
            logs += count * np.log(2 * np.pi) / 2 - messages.log_determinant(first)
            logs -= np.sum(upper[:, count:, count:] ** 2, axis=(1, 2)) / 2
        else:
            logs -= np.sum((first @ np.append(seen.root - centres[0], -1)) ** 2, axis=1) / 2
        return Filtered(earlier, later, first, products, logs + scale + products)

    def log_posteriors(self, cloud: Cloud, scores: Float[np.ndarray, "batch k"]) -> np.ndarray:
        """Of the linear process at each row of scores. It is only where samplers start."""
        with np.errstate(all="ignore"):
            linears = [self.linear(row, cloud) for row in scores]
            logs = (
                self.filtered(scores, linears, cloud).log_likelihood - np.sum(scores**2, axis=1) / 2
            )
        return np.where(np.isfinite(logs), logs, -np.inf)

    def guide(self, scores: np.ndarray, cloud: Cloud) -> tuple[GuidedDiffusion, Message, float]:
        """Also the message before each step, and `Filtered.log_products`."""
        seen, steps, centres = self.observations, self.steps, cloud.mean(axis=0)
        linear = self.linear(scores, cloud)
        filtered, own = self.filtered(scores[None], [linear], cloud), self.seen(linear)
        earlier, later, first = filtered.earlier[:, 0], filtered.later[:, 0], filtered.first[0]
        mean, spread, volume = seen.root, np.zeros((seen.size, 0)), 0.0
        if mean is None:
            require_determined(first[:, :-1])
            spread = free_directions(seen) @ np.linalg.inv(first[:, :-1])
            mean, volume = (
                seen.origin + spread @ first[:, -1],
                -float(messages.log_determinant(first)),
            )
            ahead = later[0, :, :-1] @ spread
            spread = spread @ np.linalg.eigh(ahead.T @ ahead)[1]
        at = Message(later[..., :-1], centres, later[..., -1])
        heads, tails = (jax.tree.map(part, (own, at)) for part in (lambda x: x[0], lambda x: x[1:]))
        guide = GuidedDiffusion(
            self.parameters,
            self.scheme,
            Step(steps.reads, steps.writes, self.timing, *tails),
            Root(mean, spread, volume, *heads),
            self._within,
            seen.origin,
            seen.rates,
            steps.slots,
        )
        before = Message(earlier[..., :-1], centres[steps.sources], earlier[..., -1])
        return guide, before, float(filtered.log_products[0])

    @property
    def _within(self) -> Within:
        return self.observations.within(self.parameters.is_exact)

    def _in_blocks(self, program, scores: np.ndarray, states: Cloud) -> list[np.ndarray]:  # type: ignore[no-untyped-def]
        count, found = states.shape[1], []
        for block in np.resize(np.arange(count), (-(-count // _BLOCK), _BLOCK)):
            timing = Timing(*(part[block] for part in self.timing))
            how = self.scheme, self.parameters, self.observations.rates, scores, timing
            found.append(program(*how, states[:, block].swapaxes(0, 1)))
        return [np.concatenate(parts, dtype=float)[:count] for parts in zip(*found, strict=True)]


def _finite(x: Array) -> Array:
    """A derivative may be infinite on a wall."""
    return jnp.nan_to_num(x, posinf=0, neginf=0)


def _steps_regressed(
    scheme: Scheme,
    parameters: Parameters,
    rates: tuple[str, ...],
    scores: Array,
    timing: Timing,
    states: Array,
) -> tuple[Array, ...]:
    values = parameters.at(scores, jnp)
    process = parameters.process_at(values)

    def regressed(inputs: tuple[Timing, Array]) -> tuple[Array, ...]:
        timing, x = timing_at(values, rates, inputs[0]), jax.vmap(scheme.confined)(inputs[1][:, 0])

        def drifted(x: Array) -> Array:
            return scheme.drifted(process, timing, x)

        y = jax.vmap(drifted)(x)
        y = jnp.where(jnp.isfinite(y), y, x)
        # A large state's Jacobian is costly, and a small cloud cannot correct it.
        move = _finite(jax.vmap(jax.jacfwd(drifted))(x if scheme.is_small else x[:4])).mean(axis=0)
        reach = _finite(jax.vmap(lambda y: scheme.reach(process, timing, y))(y))
        before, after = (z[0] + (z - z[:1]).mean(axis=0) for z in (x, y))
        x = x - before[None]
        left = y - after[None] - x @ move.T
        if scheme.is_small:
            sizes = ratio(1, jnp.sqrt(jnp.sum(x**2, axis=0, keepdims=True)), 0.0, jnp)
            sizes *= jnp.abs(x).max(axis=0, keepdims=True) > 1e-4 * jnp.abs(before)[None]
            gram = (x * sizes).T @ (x * sizes) + jnp.eye(len(move)) * len(move) / len(x)
            gain = jnp.linalg.solve(gram, (x * sizes).T @ left).T * sizes
            move, left = move + gain, left - x @ gain.T
        slope = move - jnp.eye(len(move))
        if not scheme.is_additive:
            # The mean kick stretches a deviation too, as its size depends on the state.
            mean = reach.mean(axis=0)
            units = ratio(1, jnp.sqrt(jnp.sum(mean**2, axis=1)), 0.0, jnp)
            rows, gap = units[:, None] * mean, units * (inputs[1][:, 1] - y).mean(axis=0)
            w = jnp.linalg.solve(rows.T @ rows + 1e-3 * jnp.eye(scheme.noises), gap @ rows)
            move = _finite(jax.jacfwd(lambda y: scheme.kicked(process, timing, y, w))(after)) @ move
        parts = reach, reach - reach.mean(axis=0, keepdims=True), left[..., None]
        return (
            before,
            after,
            slope,
            move,
            *(jnp.einsum("nij,nkj->ik", b, b) / len(x) for b in parts),
        )

    return jax.lax.map(regressed, (timing, states))


def _steps_paces(
    scheme: Scheme,
    parameters: Parameters,
    rates: tuple[str, ...],
    scores: Array,
    timing: Timing,
    states: Array,
) -> tuple[Array]:
    values = parameters.at(scores, jnp)
    process = parameters.process_at(values)

    def paces(inputs: tuple[Timing, Array]) -> Array:
        timing, x = timing_at(values, rates, inputs[0]), inputs[1][: 16 if scheme.is_small else 2]
        found = _finite(jax.vmap(lambda x: scheme.paces(process, timing, scheme.confined(x)))(x))
        # Beside a wall, the noise's strain has no mean.
        return found.mean(axis=0).at[-1].set(jnp.median(found[:, -1], axis=0))

    return (jax.lax.map(paces, (timing, states)),)


_regressed, _paces = (
    compiled_along_paths(_steps_regressed, "rates"),
    compiled_along_paths(_steps_paces, "rates"),
)
