"""An exponential integrator for coupled fields, with a step that is short enough not to matter.

For `dX = (L X + n(X)) dt + g dW`, with `L` the drift's Jacobian at the start, a step of `h` is

    a = x + h φ₁(hL) f(x) + S g ξ,        x' = a + h φ₂(hL) (n(a) - n(x)),

where `S` is `h φ₁(hL)`, scaled so that each mode gets its true variance however stiff it is. The
step is exact for a linear drift and of second order in the rest, so advection gains no diffusion.
"""

import math
from dataclasses import replace
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.domains import Grid, Shape
from doobridge.errors import DivergenceError, InputError
from doobridge.numerics.formulas import matrix_power, mean_decay, ratio
from doobridge.processes.base import State
from doobridge.processes.bounds import Bounds
from doobridge.processes.coupling import jacobian, whole_drift
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, normal, random_key, step_key
from doobridge.processes.steppers.confinement import clipped, is_undefined, reflected
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled_loop
from doobridge.validation import limits

# The values beyond which a declared damping is not made a dense matrix, and no other drift can be.
_DENSE, MOST_VALUES = 256, 2048
# Paired on one noise, few paths show a step's error.
_MOST_SUBSTEPS, _PATHS = 256, 96
# What halving the step may change: the mean, in deviations, and a variance, as a share.
_MEAN, _VARIANCE, _STANDARD_ERRORS = 0.01, 0.02, 3.0
# A spread below this share of the way travelled is not resolved by float32.
_ROUNDING = 2e-3

Matrix = Float[Array, "values values"]


@final
class Exponential(eqx.Module):
    """Methods act on one deviation `y = x - origin`. A step is `substeps` of length `h`.

    If `is_modal`, `L` is the declared damping alone, and each matrix is its diagonal in the modes.
    """

    process: Structured
    grid: Grid
    origin: State
    bounds: Bounds | None
    h: float
    linear: Matrix
    first: Matrix
    second: Matrix
    second_of_linear: Matrix
    noise_gain: Matrix
    is_modal: bool = eqx.field(static=True)
    substeps: int = eqx.field(static=True, default=1)

    @classmethod
    def of(cls, problem: Problem, bounds: Bounds | None) -> "Exponential":
        """With the fewest substeps in each of the problem's that halving them does not improve."""
        process, start, grid = problem.equation, problem.start, problem.grid
        duration, steps = problem.duration, problem.steps
        damping = process.damping(grid)
        if is_modal := bool(damping) and start.size > _DENSE:
            linear = -np.broadcast_to(np.asarray(damping.rates, float), start.shape)
        elif start.size > MOST_VALUES:
            raise InputError(
                f"a drift that couples the points takes up to {MOST_VALUES} values, and this grid "
                f"has {start.size}: use a coarser one, or give the Laplacian as `diffusivity`"
            )
        else:
            linear = np.asarray(jacobian(process, duration / 2, start, grid), float)
            linear = np.where(np.isfinite(linear), linear, 0)

        def cut(substeps: int) -> "Exponential":
            h = duration / (steps * substeps)
            with np.errstate(over="ignore", invalid="ignore"):
                gains = _modal_gains(linear, h) if is_modal else _gains(linear, h, start.shape[-1])
                matrices = [matrix.astype("f4") for matrix in (linear, *gains)]
            return cls(*jax.device_put((process, grid, start, bounds, h, *matrices)), is_modal)  # type: ignore[call-arg]

        substeps, coarse, key = 1, cut(1), random_key(0, Stream.PILOT)
        while substeps <= _MOST_SUBSTEPS:
            fine, stops = cut(2 * substeps), -(-steps * np.array([0, 1, 4, 8]) // 8) * substeps
            if _agree(np.asarray(_on_one_noise(coarse, fine, stops, key), float)):
                return replace(coarse, substeps=substeps)
            substeps, coarse = 2 * substeps, fine
        raise DivergenceError(
            f"the process explodes or is too stiff on {start.shape[:-1]} points, even with each "
            f"step cut into {_MOST_SUBSTEPS}. Raise `steps`, or check the signs of the differences."
        )

    @property
    def dw_shape(self) -> Shape:
        return (self.substeps, *self.process.dw_shape(self.grid, self.origin.shape[-1]))

    def step(self, i: Array, y: State, dw: Array | None = None) -> State:
        """Step `i`, with standard normal `dw`, or with no noise."""

        def one(y: State, inputs: tuple[Array, Array | None]) -> tuple[State, None]:
            return self.substep(i * self.substeps + inputs[0], y, inputs[1]), None

        return jax.lax.scan(one, y, (jnp.arange(self.substeps), dw))[0]

    def substep(self, j: Array, y: State, dw: Array | None) -> State:
        def times(matrix: Matrix, state: State) -> State:
            if self.is_modal:
                return self.process.damping(self.grid).mix((matrix, state)).astype(y.dtype)
            return (matrix @ state.ravel().astype(y.dtype)).reshape(y.shape)

        def drift(t: Array, y: State) -> State:
            return whole_drift(self.process, t, self.state(y), self.grid)

        slope = drift(j * self.h, y)
        move = times(self.first, slope)
        if dw is not None:
            # Halfway along the drift, which is known before the step, as Itô's sense requires.
            move += times(self.noise_gain, self.noise((j + 0.5) * self.h, y + move / 2, dw))
        bend = drift((j + 1) * self.h, y + move) - slope
        change = times(self.second, _finite(bend)) - times(self.second_of_linear, move)
        return self.admitted((j + 1) * self.h, y, y + move + change)

    def state(self, y: State) -> State:
        return clipped(self.bounds, self.origin + y)

    def noise(self, t: Array, y: State, dw: Array) -> State:
        return _finite(self.process.noise(t, self.state(y), self.grid, dw, jnp.zeros(0)))

    def admitted(self, t: Array, before: State, after: State) -> State:
        """`after`, reflected in the bounds. A point waits rather than make `f` or `g` NaN."""
        after = reflected(self.bounds, self.origin, after).astype(before.dtype)
        return jnp.where(is_undefined(self.process, t, self.state(after), self.grid), before, after)

    def displacement(self, nudges: Float[Array, "times *grid d"]) -> Float[Array, "times *grid d"]:
        """The noise-free path. The gradient in `nudges`, added to it, is the adjoint."""

        def step(y: State, inputs: tuple[Array, State]) -> tuple[State, State]:
            y = y + inputs[1].astype(y.dtype)
            # The step after the last row is not used, and must not leave the process's duration.
            return self.step(jnp.minimum(inputs[0], len(nudges) - 2), y), y

        first = jnp.zeros(self.origin.shape, jnp.float32)
        return jax.lax.scan(step, first, (jnp.arange(len(nudges)), nudges))[1]


def _finite(values: Array) -> Array:
    """For a predictor, which may lie where the path itself cannot go."""
    return jnp.where(jnp.isnan(values), 0, values)


def _modal_gains(linear: np.ndarray, h: float) -> tuple[np.ndarray, ...]:
    first = mean_decay(exponent := -linear * h)
    second = np.where(exponent > 1e-6, ratio(1 - first, exponent), 0.5)
    return h * first, h * second, h * second * linear, np.sqrt(h * mean_decay(2 * exponent))


def _gains(linear: np.ndarray, h: float, d: int) -> tuple[np.ndarray, ...]:
    """`h φ₁`, `h φ₂`, `h φ₂ L` and `S`."""
    first, second, gramian = _integrals(linear, h)
    # For a normal `L`, `S Sᵀ = ∫ E Eᵀ`. For any other the transposes leave smooth noise as it is.
    # Each component is taken alone, so that their units do not matter.
    whitening = np.zeros_like(linear)
    for own in (np.s_[k::d, k::d] for k in range(d)):
        mean, _, spread = (first, second, gramian) if d == 1 else _integrals(linear[own], h)
        if np.isfinite(spread).all():
            excess = np.linalg.solve(mean.T, np.linalg.solve(mean.T, spread).T)
            whitening[own] = matrix_power(excess, 0.5)
    return first, second, second @ linear, first @ whitening


def _integrals(linear: np.ndarray, h: float) -> tuple[np.ndarray, ...]:
    """Those of `E(s) = exp(sL)`, `E(s) (1 - s/h)` and `E(s)ᵀ E(s)` up to `h`, by doubling."""
    halvings = math.ceil(math.log2(max(8 * h * np.abs(linear).sum(axis=1).max(), 1)))
    h, eye = h / 2**halvings, np.eye(len(linear))
    second, small = eye, h * linear
    for order in (6, 5, 4, 3):
        second = eye + small @ second / order
    second = h * second / 2
    first = h * eye + small @ second
    decay, gramian = eye + linear @ first, first.T @ first / h + h * small.T @ small / 12
    for _ in range(halvings):
        second, first = (decay @ second + second + first) / 2, decay @ first + first
        decay, gramian = decay @ decay, gramian + decay.T @ gramian @ decay
    return first, second, gramian


@compiled_loop
def _on_one_noise(
    coarse: Exponential, fine: Exponential, stops: Array, key: PRNGKeyArray
) -> Float[Array, "stops 2 paths *grid d"]:
    shape = (2, _PATHS, *coarse.dw_shape[1:])

    def step(j: Array, both: Array) -> Array:
        dw = normal(step_key(key, j), math.prod(shape)).reshape(shape)
        long, short = (jax.vmap(each.substep, (None, 0, 0)) for each in (coarse, fine))
        halves = jax.lax.fori_loop(0, 2, lambda k, y: short(2 * j + k, y, dw[k]), both[1])
        return jnp.stack([long(j, both[0], dw.sum(axis=0) / math.sqrt(2)), halves])

    def stretch(both: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        both = jax.lax.fori_loop(*ends, step, both)
        return both, both

    first = jnp.zeros((2, _PATHS, *coarse.origin.shape), jnp.float32)
    return jax.lax.scan(stretch, first, (stops[:-1], stops[1:]))[1]


def _agree(paths: Float[np.ndarray, "stops 2 paths *grid d"]) -> bool:
    """Whether two steppers have one mean, variance and roughness, as far as the paths can tell."""
    if not np.abs(paths).max() < limits.LARGEST:
        return False
    paths = paths.reshape(*paths.shape[:3], -1, paths.shape[-1])
    means = paths.mean(axis=2, keepdims=True)
    floor = _ROUNDING**2 * np.mean(means[:, 1] ** 2, axis=2)
    centred = paths - means
    variance = np.mean(centred[:, 1] ** 2, axis=(1, 2))[:, None] + floor
    gaps = paths[:, 0] - paths[:, 1]
    chance = _STANDARD_ERRORS**2 * gaps.var(axis=1) / _PATHS
    if ratio(np.mean(gaps.mean(axis=1) ** 2 - chance, axis=1), variance[:, 0]).max() > _MEAN**2:
        return False
    for values in (centred, centred - np.roll(centred, 1, axis=3)):
        squares = np.mean(values**2, axis=3)
        errors = ratio(squares[:, 0] - squares[:, 1], squares[:, 1].mean(axis=1)[:, None] + floor)
        chance = _STANDARD_ERRORS * errors.std(axis=1) / math.sqrt(_PATHS)
        if np.any(np.abs(errors.mean(axis=1)) > _VARIANCE + chance):
            return False
    return True
