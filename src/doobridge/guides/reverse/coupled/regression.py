"""The reversed steps of a coupled field, regressed on a pilot ensemble of its free paths.

A step back is `z_i = K z + H r(z) + T (g(z) ξ + η) + c`, for the deviation `z` after step `i`.

- `K` is the regression of one state on the next, so a linear process is reversed exactly.
- `r` is what the drift does in a step beyond its own regression on the state. Any `H` then keeps
  the covariance. A circulating drift flips in reverse, `H = -K`, and a dissipative one keeps its
  sign, `H = I`: where the noise drives the state, the mixture is fitted. A mode that only the drift
  feeds follows that drift in either direction of time, as flipping it would undo its damping.
- `T` gives the state's own noise the covariance that the mean leaves to make up.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.errors import DivergenceError
from doobridge.guides.reverse.coupled.modes import Blocks, Modes
from doobridge.numerics.formulas import matrix_power, mean_decay, ratio
from doobridge.processes.randomness import Stream, generator
from doobridge.processes.steppers.exponential import Exponential
from doobridge.runtime.devices import compiled_loop
from doobridge.validation import limits

# Eight for each value of the largest block, whose covariance they must give.
_PATHS = 2048
# A variance below this share of the largest says nothing of the other modes: in a target it may be
# another solver's error. There the regressions fall back on the linear drift.
_RIDGE = 1e-4
# So they do where the variance is less than this many times what `r` has fed. Without that,
# Burgers bridges have 30% too much variance.
_DOUBT = 3.0
# `η` has this share of the largest noise, so that `T` is finite in modes that have none.
_FAINT = 1e-5
# A mode is driven where a step's noise outweighs this share of the variance of `r`.
_FEEDING = 0.1
# A spread below this share of the way travelled is not resolved by float32.
_ROUNDING = 1e-3

_Row = Float[Any, "blocks 1 size"]


@final
class Reversal(eqx.Module):
    """One step back, in modes; in a table there is one row a step.

    `contraction`, `response` and `noise_gain` are `K`, `H` and `T`, and `faint` is the size of `η`.
    `r(z)` is a noise-free step from `z`, less `slope` of `z`. It is taken between `low` and `high`,
    so it is bounded, and a path that strays is brought back by `K`. `before`, `after` and `ahead`
    are the means of `z_i`, of `z` and of that step. `score` is `-a C⁻¹`, the linear part of `G`.
    `unforced` takes the part of a step that no noise can make, and `fading` is each mode's memory.
    """

    contraction: Blocks
    response: Blocks
    slope: Blocks
    noise_gain: Blocks
    score: Blocks
    unforced: Blocks
    faint: _Row
    before: _Row
    after: _Row
    ahead: _Row
    fading: _Row
    low: Float[Any, "*grid d"]
    high: Float[Any, "*grid d"]


class Measured(NamedTuple):
    """A step's reversal, and what it shows of the process.

    `renewal` is the share of each component's variance that the step's noise makes, `curvature`
    the size of `r` beside the state, and `kicks` a sample of that noise.
    """

    reversal: Reversal
    std: Float[np.ndarray, " d"]
    renewal: Float[np.ndarray, " d"]
    curvature: float
    kicks: Float[np.ndarray, "n *grid d"]


class _Samples(NamedTuple):
    """Centred, `(blocks, paths, size)`: a state; the next after `dw` and after `-dw`; a noise-free
    step from each of those; `g ξ` at the first; and what `g ξ` at the mean state leaves of that.
    """

    now: np.ndarray
    plus: np.ndarray
    minus: np.ndarray
    ahead: np.ndarray
    opposite: np.ndarray
    noise: np.ndarray
    varying: np.ndarray


class _Carried(NamedTuple):
    """From one step to the next.

    `missing` is the true covariance less the ensemble's, whose state and noise are correlated by
    chance. `nonlinear` is the covariance that is not Gaussian.
    """

    missing: Blocks
    nonlinear: Blocks

    def scaled(self, factors: np.ndarray) -> Self:
        return self._replace(missing=self.missing * factors, nonlinear=self.nonlinear * factors)


def regressed(stepper: Exponential, modes: Modes, displacement: np.ndarray) -> Iterator[Measured]:
    """For each step in turn. `displacement` is the noise-free path, `(steps + 1, *grid, d)`."""
    shape, dt = stepper.origin.shape, float(stepper.h) * stepper.substeps
    d, (decay, rates) = shape[-1], modes.linear_step(stepper)
    z, white = np.zeros((_PATHS, *shape), np.float32), _white(stepper.dw_shape)
    carried = _Carried(0 * decay, 0 * decay)
    for i in range(len(displacement) - 1):
        states = np.asarray(_advance(stepper, i, displacement[i : i + 2], z, next(white)))
        if not np.abs(states).max() < limits.LARGEST:
            raise DivergenceError(
                f"some paths explode at time {(i + 1) * dt:.3g}. Raise `steps`, or check that the "
                "drift and noise are defined wherever the paths go."
            )
        # Each component in its own unit.
        std = np.sqrt(np.mean(states[0].reshape(-1, d).astype(float) ** 2, axis=0))
        unit = np.hypot(std, _ROUNDING * np.abs(displacement[i + 1]).reshape(-1, d).max(axis=0))
        unit = np.where(unit > 0, unit, unit.max() or 1).repeat(decay.shape[-1] // d)
        square, across = np.outer(unit, unit), np.outer(unit, 1 / unit)
        values = [modes.analysis(x) / unit for x in (z, *states)]
        means = [x.mean(axis=1, keepdims=True) for x in values]
        samples = _Samples(*(x - mean for x, mean in zip(values, means, strict=True)))

        matrices, faint, shares, curvature, carried = _fitted(
            samples, carried.scaled(1 / square), decay / across, rates, i + 1, dt
        )
        carried, (low, high) = (
            carried.scaled(square),
            (f(states[:2], (0, 1)) for f in (np.min, np.max)),
        )
        rows = faint + 0 * means[0], means[0], (means[1] + means[2]) / 2, (means[3] + means[4]) / 2
        parts = [
            *(matrix * across for matrix in matrices),
            *(row * unit for row in rows),
            np.exp(-rates[:, None]) * i / (i + 1),
            low - (high - low) / 4,
            high + (high - low) / 4,
        ]
        reversal = Reversal(*(part.astype(np.float32) for part in parts))
        renewal = ratio(*shares.reshape(2, d, -1).sum(axis=2))
        yield Measured(reversal, std, renewal, curvature, states[0, :64] - states[1, :64])
        z = states[0]


def _fitted(
    samples: _Samples, carried: _Carried, decay: Blocks, rates: np.ndarray, steps: int, dt: float
) -> tuple[list[Blocks], float, Float[np.ndarray, "2 size"], float, _Carried]:
    """`Reversal`'s matrices and `faint`, the terms of the renewal, the curvature, and the rest.

    `decay` is the linear drift's step and `rates` its damping in each mode, per step.
    """
    now, plus, minus, ahead, opposite, noise, varying = samples
    middle, kick, eye = (plus + minus) / 2, (plus - minus) / 2, np.eye(decay.shape[-1])[None]
    seen, seen_after, fresh, diffusion = (_product(x, x) for x in (now, plus, kick, noise))

    # What `r` feeds is not Gaussian, and reverse steps get it wrong, so little is read from it.
    first, doubt, lagged = _top(seen), _DOUBT * carried.nonlinear, _product(now, middle)
    forwards = _regression(lagged.mT, seen, (_RIDGE * first or 1) * eye + doubt, decay)
    before, lagged = seen + carried.missing, lagged + carried.missing @ forwards.mT
    after = _product(middle, middle) + fresh + forwards @ carried.missing @ forwards.mT
    ridge = (_RIDGE * (last := _top(after)) or 1) * eye + doubt
    prior = decay / max(_top(decay @ decay.mT), 1) * min(ratio(first, last), 1)
    contraction = _regression(lagged, after, ridge, prior)

    slope = _regression(_product(ahead, plus), seen_after, ridge, decay)
    rest, opposite = ahead - plus @ slope.mT, opposite - minus @ slope.mT
    feed = _product(rest, rest)
    spectrum, axes = np.linalg.eigh(diffusion)
    spectrum = np.where(spectrum > 1e-12 * spectrum.max(), spectrum, 0)
    feeding = _FEEDING * np.sum(axes * (feed @ axes), axis=1) / dt
    driven = axes * ratio(spectrum, spectrum + feeding)[:, None] @ axes.mT

    # A mode follows its present forcing as far as it has forgotten the start.
    remembered = mean_decay(rates * steps)
    kept = eye * (1 - remembered)[:, None]
    fed, choices = kept - driven @ kept, np.stack([driven @ contraction, driven @ kept])
    # On antithetic pairs, in which the noise of the step cancels.
    surprise = _product(now - middle @ contraction.mT, rest + opposite) / 2
    surprise -= contraction @ _product(kick, rest - opposite) / 2
    sums = np.concatenate([choices @ feed[None], (surprise - fed @ feed)[None]])
    equations = np.einsum("abij,cbij->ac", choices, sums)
    response = fed + np.tensordot(_mixture(equations), choices, 1)

    shared = contraction @ _product(plus, rest) @ response.mT
    made = contraction @ after @ contraction.mT + response @ feed @ response.mT + shared + shared.mT
    # Noise that a mode has only through the state is a product of Gaussians, with heavy tails.
    borrowed = np.sum(axes * (_product(varying, varying) @ axes), axis=1)
    faint = _FAINT * spectrum.max() or 1.0
    heavy = axes * np.minimum(ratio(borrowed, spectrum), 1)[:, None] ** 2 @ axes.mT
    gain = matrix_power(before - made, 0.5) @ (axes / np.sqrt(spectrum + faint)[:, None] @ axes.mT)

    # Within its own step, the noise already reaches the fed modes through the drift.
    loud = driven @ fresh @ driven
    leak = _regression(fresh @ driven, loud, (10 * _RIDGE * _top(loud) or 1) * eye, 0 * eye)
    unforced = (eye - driven) @ (eye - leak @ driven)
    score = -np.linalg.solve(after + ridge, diffusion).mT
    summed = (eye - driven) * (steps * remembered / mean_decay(rates))[:, None]
    return (
        [contraction, response, slope, gain, score, unforced],
        math.sqrt(faint),
        # Weighted by the variance, or the many stiff modes would speak for the few large ones.
        np.array([np.sum(matrix * after, axis=(0, 2)) for matrix in (fresh, after)]),
        math.sqrt(ratio(np.sum(rest**2), np.sum(plus**2))),
        _Carried(after - seen_after, summed @ feed @ summed.mT + heavy @ after @ heavy),
    )


def _product(one: np.ndarray, other: np.ndarray) -> Blocks:
    return one.mT @ other / one.shape[1]


def _top(matrices: Blocks) -> float:
    return max(float(np.linalg.eigvalsh(matrices).max()), 0.0)


def _regression(products: Blocks, covariance: Blocks, ridge: Blocks, prior: Blocks) -> Blocks:
    """`(products + ridge prior) (covariance + ridge)⁻¹`."""
    return np.linalg.solve(covariance + ridge, (products + prior @ ridge).mT).mT


def _mixture(normal_equations: Float[np.ndarray, "2 3"]) -> np.ndarray:
    """The least squares weights of `K` and of the kept share, between flipping and keeping."""
    gram, right = normal_equations[:, :2], normal_equations[:, 2]
    weights = np.linalg.solve(gram + (1e-3 * np.trace(gram) or 1) * np.eye(2), right)
    return np.clip(weights, [-1, 0], [1, 1])


def _white(shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Each step's `dw` for the ensemble, with exactly the mean and covariance of white noise."""
    random, size = generator(0, Stream.PILOT), math.prod(shape[1:])
    numbers = random.normal(size=(_PATHS, size))
    numbers -= numbers.mean(axis=0)
    for part in np.array_split(numbers, -(-2 * size // _PATHS), axis=1):
        part[:] = part @ matrix_power(part.T @ part / _PATHS, -0.5)
    numbers = numbers.astype(np.float32)
    while True:
        rows = np.stack([random.permutation(_PATHS) for _ in range(shape[0])], axis=1)
        yield numbers[rows].reshape(_PATHS, *shape)


@compiled_loop
def _advance(stepper: Exponential, i: Array, centres: Array, z: Array, dw: Array) -> Array:
    """The states after `dw` and after `-dw`, a noise-free step from each, and two noises."""

    def one(z: Array, dw: Array) -> Array:
        both = jax.vmap(stepper.step, (None, None, 0))(i, centres[0] + z, jnp.stack([dw, -dw]))
        ahead = jax.vmap(stepper.step, (None, 0))(i, both - centres[1][None] + centres[0][None])
        return jnp.concatenate([both, ahead]) - centres[1][None]

    states = jax.vmap(one, out_axes=1)(z, dw)
    # Another path's `dw`, as a path's own is correlated with its state.
    t, others = (i + 0.5) * stepper.substeps * stepper.h, jnp.roll(dw[:, 0], 1, axis=0)
    y = centres.mean(axis=0)[None] + states[0]
    noise = jax.vmap(stepper.noise, (None, 0, 0))(t, y, others)
    usual = jax.vmap(stepper.noise, (None, None, 0))(t, y.mean(axis=0), others)
    return jnp.concatenate([states, jnp.stack([noise, noise - usual]).astype(states.dtype)])
