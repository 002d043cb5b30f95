"""The closed form for any linear process `dX = (slope X + shift) dt + g dW`, with whole matrices.

Its cost is linear in the nodes and cubic in the size of a state. It serves what has no orthonormal
modes: a user's linear equation, heat with a boundary, and fields with very many gaps.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid
from doobridge.errors import InputError
from doobridge.guides import filter as messages
from doobridge.inference.histories.chains import Run
from doobridge.inference.histories.modal import flow_factor
from doobridge.inference.histories.modes import FAINTEST, noise_factor
from doobridge.inference.histories.observations import Observations
from doobridge.inference.histories.parameters import Parameters, Values
from doobridge.inference.histories.posterior import BRANCH_STEPS, States
from doobridge.processes.base import Process
from doobridge.processes.brownian import AdditiveNoise
from doobridge.processes.coupling import whole_drift
from doobridge.processes.flows.base import Flow
from doobridge.processes.heat import StochasticHeat
from doobridge.processes.structure import structured
from doobridge.runtime.devices import compiled

# An exact value is taken to have this share of the data's spread as its noise.
_EXACT = 1e-8
# The numbers that a batch of filters may hold, over all nodes.
_BATCH = 2**23
# Taylor's series of that many terms is exact to rounding where `‖slope‖ dt` is below this.
_TERMS, _SHORT = 10, 1 / 8


class Linear(NamedTuple):
    """A batch of equations, for `X` measured from the observations' origin. `power` is `g gᵀ`."""

    slope: Float[np.ndarray, "batch values values"]
    shift: Float[np.ndarray, "batch values 1"]
    power: Float[np.ndarray, "batch values values"]

    def over(self, length: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The exact step's matrix, shift and covariance, by scaling and squaring."""
        stiffness = np.abs(self.slope).sum(axis=2).max() * length
        if not stiffness:
            return (
                np.eye(self.slope.shape[1]) + self.slope,
                length * self.shift,
                length * self.power,
            )
        halvings = max(int(np.ceil(np.log2(stiffness / _SHORT))), 0)
        dt = length / 2**halvings
        slope, eye = dt * self.slope, np.eye(self.slope.shape[1])
        mean, covariance = eye, self.power
        for order in range(_TERMS, 1, -1):
            mean, grown = eye + slope @ mean / order, slope @ covariance / order
            covariance = self.power + grown + grown.mT
        move, shift, covariance = eye + slope @ mean, dt * mean @ self.shift, dt * covariance
        for _ in range(halvings):
            shift, covariance = shift + move @ shift, covariance + move @ covariance @ move.mT
            move = move @ move
        return move, shift, covariance


class Conditional(NamedTuple):
    """`x' = gain x + shift + spread z`, given the data."""

    gain: Float[np.ndarray, "batch values values"]
    shift: Float[np.ndarray, "batch values 1"]
    spread: Float[np.ndarray, "batch values noises"]


@final
class Kalman:
    def __init__(self, observations: Observations, parameters: Parameters) -> None:
        self.observations, self.parameters = observations, parameters
        self._origin = observations.origin

    def log_likelihoods(self, draws: list[Values]) -> Float[np.ndarray, " draws"]:
        with np.errstate(all="ignore"):
            logs = np.concatenate(
                [self._filtered(batch, False)[0] for batch in self._batches(draws)]
            )
        return np.where(np.isfinite(logs), logs, -np.inf)

    def states(self, draws: list[Values], run: Run, nodes: np.ndarray) -> States:
        seen, random, found = self.observations, run.random(4), []
        for batch in self._batches(draws if self.parameters else draws[:1]):
            count = 1 if self.parameters else run.n
            states = np.zeros((len(seen.parents), len(batch), seen.size, count))
            for node, (gain, shift, spread) in enumerate(self._filtered(batch, True)[1]):
                white = random.normal(size=(len(batch), spread.shape[2], count))
                states[node] = gain @ states[seen.parents[node]] + shift + spread @ white
            states = self._origin + states.transpose(1, 3, 0, 2).reshape(-1, len(states), seen.size)
            found.append(seen.matched(states, self.parameters.is_exact)[:, nodes])
        return np.concatenate(found)

    def inside(
        self, draws: list[Values], run: Run, node: int, ends: States
    ) -> tuple[np.ndarray, States]:
        """A free path from the first end, moved by its regression on its miss of the second."""
        seen, random, paths = self.observations, run.random(5, node), []
        owners = draws if self.parameters else draws[:1]
        for values, own in zip(owners, np.split(ends - self._origin, len(owners)), strict=True):
            step = self._linear([values]).over(seen.lengths[node] / BRANCH_STEPS)
            move, shift, added = (part[0] for part in step)
            added = added * seen.factors(values)[seen.classes[node]]
            free, covariances, reach = [own[:, 0].T], [0 * added], messages.root_of(added)
            for _ in range(BRANCH_STEPS):
                free.append(move @ free[-1] + shift + reach @ random.normal(size=free[0].shape))
                covariances.append(move @ covariances[-1] @ move.T + added)
            whiten = np.linalg.pinv(messages.root_of(covariances[-1]), 1e-7)
            pull = whiten.T @ whiten @ (own[:, 1].T - free[-1])
            for k in range(BRANCH_STEPS - 1, 0, -1):
                free[k] = free[k] + covariances[k] @ (pull := move.T @ pull)
            paths.append(np.transpose(free[1:-1], (2, 0, 1)))
        return np.arange(1, BRANCH_STEPS) / BRANCH_STEPS, self._origin + np.concatenate(paths)

    def moments(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        seen = self.observations
        means = np.zeros((len(seen.parents), seen.size, 1))
        covariances = np.zeros((len(seen.parents), seen.size, seen.size))
        for node, parts in enumerate(self._filtered([values], True)[1]):
            (gain, shift, spread), parent = (part[0] for part in parts), seen.parents[node]
            means[node] = gain @ means[parent] + shift
            covariances[node] = gain @ covariances[parent] @ gain.T + spread @ spread.T
        return self._origin + means[..., 0], covariances.diagonal(0, 1, 2).copy()

    def _batches(self, draws: list[Values]) -> Iterator[list[Values]]:
        size = max(_BATCH // (len(self.observations.parents) * self.observations.size**2), 1)
        return (draws[k : k + size] for k in range(0, len(draws), size))

    def _filtered(self, draws: list[Values], is_kept: bool) -> tuple[np.ndarray, list[Conditional]]:
        seen, linear = self.observations, self._linear(draws)
        size, over = seen.size, lru_cache(8)(lambda length: _rooted(*linear.over(length)))
        factors = np.sqrt([seen.factors(values) for values in draws])[..., None, None]
        noise = np.array([values["noise"] for values in draws], float)
        if self.parameters.is_exact:
            noise += _EXACT * (seen.spread or np.sqrt(linear.power.max() * seen.duration))
        logs = seen.within(self.parameters.is_exact).log_density(noise) + seen.log_counts()
        logs -= seen.freedoms.sum() * np.log(2 * np.pi * noise**2) / 2
        waiting: dict[int, np.ndarray] = {}
        kept = []

        def at(node: int) -> np.ndarray:
            nonlocal logs
            message = waiting.pop(node, np.zeros((len(draws), size, size + 1)))
            if not seen.freedoms[node]:
                return message
            root, data = seen.precision_root(node), seen.pooled.means[node] - self._origin
            own = np.hstack([root, root @ data[:, None]]) / noise[:, None, None]
            message, scale = messages.joined(own, message)
            logs = logs + scale
            return message

        for node in range(len(seen.parents) - 1, 0, -1):
            move, shift, reach = over(seen.lengths[node])
            reach = reach * factors[:, seen.classes[node]]
            message, rows = messages.before(at(node), move, shift, reach)
            logs = logs - messages.log_determinant(rows)
            if (parent := seen.parents[node]) in waiting:
                message, scale = messages.joined(waiting[parent], message)
                logs = logs + scale
            waiting[parent] = message
            if is_kept:
                spread = reach @ np.linalg.inv(rows[..., :size])
                pull = spread @ rows[..., size:]
                kept.append(Conditional(move - pull[..., :size], shift + pull[..., size:], spread))
        message = at(0)
        first, scale = self._first(message, linear, is_kept)
        return logs + scale, [first, *kept[::-1]]

    def _first(
        self, message: np.ndarray, linear: Linear, is_kept: bool
    ) -> tuple[Conditional, np.ndarray]:
        """The root's law, and the log of the last message's integral over its prior."""
        seen, nothing = self.observations, np.zeros_like(linear.slope)
        root, offset = message[..., :-1], message[..., -1:]
        if seen.root is not None:
            state = (seen.root - self._origin)[None, :, None] + 0 * offset
            return Conditional(nothing, state, nothing), -np.sum(
                (root @ state - offset) ** 2, (1, 2)
            ) / 2
        free = free_directions(seen)
        count = free.shape[1]
        upper = messages.triangular(np.concatenate([root @ free, offset], axis=2))
        # As in `pruning`, the root is measured as it is when it is first seen.
        decay = np.minimum(linear.slope.trace(0, 1, 2), 0) * (
            seen.times[seen.hosts].min() - seen.times[0]
        )
        scale = count * np.log(2 * np.pi) / 2 - messages.log_determinant(upper[:, :count]) + decay
        scale -= np.sum(upper[:, count:, count:] ** 2, axis=(1, 2)) / 2
        if not is_kept:
            return Conditional(nothing, nothing, nothing), scale
        require_determined(upper[:, :count, :count])
        spread = free @ np.linalg.inv(upper[:, :count, :count])
        return Conditional(nothing, spread @ upper[:, :count, count:], spread), scale

    def _linear(self, draws: list[Values]) -> Linear:
        seen, found = self.observations, []
        for values in draws:
            process, state = self.parameters.process_at(values), self._origin.reshape(seen.shape)
            is_built_in = structured(process).known_variance() is not None
            with jax.enable_x64(is_built_in or jax.enable_x64.value):
                parts = _coefficients(process, state, seen.grid, not is_built_in)
                slope, shift, factor = (np.asarray(part, float) for part in parts)
            if is_built_in:
                factor = _factor(process, seen)
                factor = np.kron(factor, np.eye(seen.size // len(factor)))
            power = factor @ factor.T
            floor = (
                FAINTEST * power.diagonal().mean() * is_built_in + values.get("detail", 0.0) ** 2
            )
            found.append((slope, shift, power + floor * np.eye(seen.size)))
        slope, shift, power = map(np.array, zip(*found, strict=True))
        if seen.reference is None:
            return Linear(slope, shift, power)
        plane = np.eye(seen.size) - seen.pose @ seen.pose.T
        return Linear(plane @ slope @ plane, plane @ shift, plane @ power @ plane)


def has_fixed_coefficients(seen: Observations, parameters: Parameters) -> bool:
    """Whether the drift's Jacobian and the noise are the same at all times, near and far.

    A closed form has nothing to correct it, so this asks far more than `probe.is_linear`, which
    only chooses how to train.
    """
    # Away from the first guesses, at which a nonlinear term may be switched off.
    process = parameters.process_at(parameters.at(parameters.guess + 0.01))
    if process.state_space() is not None:
        return False
    random, centre = np.random.default_rng(0), seen.centre.reshape(seen.shape)
    size = max(seen.spread, np.abs(centre).max()) or 1.0

    def parts(t: float, x: np.ndarray) -> list[np.ndarray]:
        return [np.asarray(part, float) for part in affine_parts(process, t, x, seen.grid, True)]

    first = slope, shift, factor = parts(seen.times[0], centre)
    for t in np.append(seen.times[0] + seen.duration * random.random(15), seen.times.max()):
        if not all(map(np.array_equal, parts(t, centre), first)):
            return False
    for leap in size * np.geomspace(0.1, 1e3, 16):
        move = leap * random.normal(size=centre.shape)
        there = parts(seen.times[0], centre + move)
        rounding = 1e-5 * (np.abs(shift) + np.abs(slope) @ (size + np.abs(move.reshape(-1, 1))))
        is_affine = np.all(np.abs(there[1] - shift - slope @ move.reshape(-1, 1)) <= rounding)
        if not (is_affine and np.array_equal(there[0], slope) and np.array_equal(there[2], factor)):
            return False
    return True


def free_directions(observations: Observations) -> Float[np.ndarray, "values free"]:
    """Orthonormal directions for a root with a flat prior: all but those of its pose."""
    return np.linalg.qr(observations.pose, "complete")[0][:, observations.pose.shape[1] :]


def require_determined(roots: np.ndarray) -> None:
    """Refuse a flat prior that the message with this root leaves flat in some direction."""
    sizes = np.linalg.norm(roots, axis=-2, keepdims=True)
    if not sizes.all() or np.linalg.cond(roots / sizes).max() > 1e13:
        raise InputError(
            "the data do not determine the first state, whose prior is flat: some values are "
            "never seen, or are forgotten before they are. Give `root` or `start`"
        )


def _rooted(move: np.ndarray, shift: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, ...]:
    return move, shift, messages.root_of(np.nan_to_num(covariance, posinf=0, neginf=0))


def _factor(process: AdditiveNoise | Flow, seen: Observations) -> np.ndarray:
    if not isinstance(process, AdditiveNoise):
        return flow_factor(process, seen.centre.reshape(-1, seen.d))
    if process.length is None:
        return process.amplitude * np.eye(seen.size)
    grid = seen.grid.insulated() if isinstance(process, StochasticHeat) else seen.grid
    return process.amplitude * noise_factor(grid, process.length)


def _coefficients(
    process: Process, x: np.ndarray, grid: Grid, has_noise: bool
) -> tuple[Array, ...]:
    if not has_noise and isinstance(process, AdditiveNoise) and not process.damping(grid):
        rate = getattr(process, "rate", 0.0)
        return -rate * np.eye(x.size), rate * (getattr(process, "mean", 0.0) - x.reshape(-1, 1)), 0  # type: ignore[return-value]
    if not has_noise and isinstance(process, StochasticHeat):
        units, damping = np.eye(x.size).reshape(*x.shape[:-1], -1), process.damping(grid)
        slope = -np.asarray(damping.mix((damping.rates, units))).reshape(x.size, x.size)
        return slope, slope @ x.reshape(-1, 1), 0  # type: ignore[return-value]
    return affine_parts(process, 0.0, x, grid, has_noise)


def _affine_parts(
    process: Process, t: Array, x: Array, grid: Grid, has_noise: bool
) -> tuple[Array, ...]:
    """The drift's Jacobian, the drift, and the noise's matrix, at one state."""
    slope = jax.jacfwd(lambda x: whole_drift(process, t, x, grid))(x).reshape(x.size, x.size)
    shift, factor = whole_drift(process, t, x, grid).reshape(-1, 1), jnp.zeros(())
    if has_noise:
        dw = jnp.zeros(process.dw_shape(grid, x.shape[-1]), x.dtype)
        factor = jax.jacfwd(lambda dw: process.noise(t, x, grid, dw, jnp.zeros(0)))(dw)
    return slope, shift, factor.reshape(x.size, -1) if has_noise else factor


affine_parts = compiled(_affine_parts, "has_noise")
