"""The guide of a small state: a law for the noise `w` of each step, in either direction of time.

Linearised in `w`, a step meets a Gaussian message as `‖miss + B w‖²`, which with `w`'s own prior
gives a Gaussian. The operator corrects that Gaussian's mean and precision. The control acts on the
noise, so a step's weight is the ratio of two densities of `w`, whatever the rank of `g`.

Arrays have the paths last.
"""

import math
from typing import Any, NamedTuple, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.guides.vectors.auxiliary import Auxiliary, Messages, inverse_root
from doobridge.numerics.formulas import ratio, total
from doobridge.operator import Operator, Plan
from doobridge.processes.steppers.splitting import Noises, Splitting, States

# The features of the time, and of each value, that `look` makes.
_CLOCKS, _INPUTS = 9, 5
# Beyond this many deviations the operator's inputs level off, so a stray path meets a known force.
BOUND = 5.0
# Tables have this many rows, or a multiple, so that another number of steps compiles nothing.
ROWS = 4096


class Row(NamedTuple):
    """What the guide knows of a step: its message, and how to make the operator's inputs."""

    root: Float[Array, "values values"]
    centre: Float[Array, " values"]
    offset: Float[Array, " values"]
    reach: Float[Array, "values values"]
    mean: Float[Array, " values"]
    whitening: Float[Array, "values values"]
    clocks: Float[Array, " clocks"]
    # The root of the step's length over the time in which the control changes. It is zero in the
    # last step, which the message alone decides.
    size: Float[Array, ""]


class Inputs(NamedTuple):
    """What the operator is given for one step. `pulls` are two directions that it may scale."""

    features: Float[Array, "features paths"]
    size: Float[Array, " paths"]
    pulls: Float[Array, "2 noises paths"]


class Gaussian(NamedTuple):
    """The filter's law for `w`: `factorᵀ (w - mean) / heat` is standard normal."""

    mean: Noises
    factor: Float[Array, "noises noises paths"]
    miss: States
    response: Float[Array, "values noises paths"]


@final
class Control(eqx.Module):
    """Step `i` of `steps` has row `i` of `table`. The process's noise is `heat` times as large.

    The far end `is_noisy` if it was seen with noise.
    """

    splitting: Splitting
    table: Row
    # The centre and the inverse scale of the state, of its drift, and of its noise's variance.
    units: Float[Array, "2 3 values"]
    log_scale: Float[Array, ""]
    steps: Any
    heat: Any
    is_noisy: Any
    operator: Operator
    plan: Plan
    backwards: bool = eqx.field(static=True)

    @classmethod
    def of(
        cls,
        splitting: Splitting,
        auxiliary: Auxiliary,
        messages: Messages,
        operator: Operator,
        backwards: bool,
        heat: float = 1.0,
        is_noisy: bool = False,
    ) -> Self:
        steps = len(messages.root)
        left = 1 - np.arange(steps) / steps
        times = left if backwards else 1 - left
        std = auxiliary.covariance.diagonal(0, 1, 2).mean(axis=0) + auxiliary.mean.var(axis=0)
        if backwards:
            whitening = np.concatenate([messages.root[:1], messages.root[:-1]])
        else:
            whitening = inverse_root(
                auxiliary.at(auxiliary.covariance, times) + np.diag(1e-3 * std)
            )
        size = np.sqrt(np.minimum((1 / left + auxiliary.rate.mean()) / steps, 1))
        size[-1] = 0
        angles = np.pi * np.stack([left, 3 * left, 2 * left**0.5])
        clocks = np.vstack(
            [np.sin(angles), np.cos(angles), left**0.5, np.log(left + 1e-3) / 3, 0 * left + 1]
        ).T
        mean = auxiliary.at(auxiliary.mean, times, smooth=True)
        rows = ROWS * 2 ** max(math.ceil(math.log2(steps / ROWS)), 0)
        table = jax.tree.map(
            lambda column: np.pad(column, [(0, rows - steps)] + [(0, 0)] * (column.ndim - 1)),
            Row(*messages[:4], mean, whitening, clocks, size),  # type: ignore[arg-type]
        )
        drift = np.mean(auxiliary.scatter**2, axis=0) + auxiliary.drift.var(axis=0)
        diffusion = auxiliary.diffusion.diagonal(0, 1, 2).mean(axis=0)
        centres = auxiliary.mean.mean(axis=0), auxiliary.drift.mean(axis=0), 0 * diffusion
        scales = std**0.5, (drift + 1e-2 * std) ** 0.5, diffusion
        units = np.array([centres, ratio(1, np.array(scales))])
        numbers: tuple[Row, Array, Array, Any, Any, Any] = jax.device_put(
            (table, units, np.float64(messages.log_scale), steps, float(heat), np.bool_(is_noisy))
        )
        return cls(splitting, *numbers, operator, Plan.pointwise(len(operator.down)), backwards)

    @staticmethod
    def new_operator(
        splitting: Splitting, width: int, levels: int, random: np.random.Generator
    ) -> Operator:
        """It gives an offset, the gains of two pulls, and a triangular change of precision."""
        outputs = splitting.noises + 2 + math.comb(splitting.noises + 1, 2)
        plan = Plan.pointwise(levels)
        return Operator(_INPUTS * splitting.values + _CLOCKS, outputs, 0, width, plan, random)

    def time(self, i: Array) -> tuple[Array, Array]:
        """When step `i` begins, and its signed length."""
        share = i / self.steps
        return (1 - share, -1 / self.steps) if self.backwards else (share, 1 / self.steps)

    def look(self, i: Array, z: States, middle: States) -> tuple[Gaussian, Inputs]:
        """For step `i`, one for all paths or one each, whose first half drift ends at `middle`."""
        splitting, (t, dt) = self.splitting, self.time(i)
        row = jax.tree.map(
            lambda column: jnp.moveaxis(column[jnp.atleast_1d(i)], 0, -1), self.table
        )
        noise = splitting.noise(t + dt / 2, middle)
        kick = noise * jnp.sqrt(jnp.abs(dt))
        # The second half of the drift, from the first and the velocity between them.
        ahead = z + dt * splitting.velocity(t + dt / 2, middle)
        miss = apply(row.root, ahead - row.centre) - row.offset
        response = total(row.reach[:, :, None] * kick[None], axis=1)
        hot = self.heat * response
        factor = _cholesky(
            jnp.eye(hot.shape[1])[..., None] + total(hot[:, None] * hot[:, :, None], 0)
        )
        pull = -_solve(factor, apply(hot.swapaxes(0, 1), miss))
        mean = self.heat * _solve(factor, pull, transposed=True)

        # The noise that would do what the drift does. A reversible process's reversal is twice it.
        diffusion = total(kick**2, axis=1)
        mimic = apply(kick.swapaxes(0, 1), ratio(4 * (middle - z), diffusion, xp=jnp)) / self.heat
        mimic = apply(
            factor.swapaxes(0, 1), mimic * jax.lax.rsqrt(1 + total(mimic**2) / BOUND**2)[None]
        )
        plain = jnp.stack([z, 2 * (middle - z) / dt, diffusion / jnp.abs(dt)])
        state, drift, loudness = (plain - self.units[0, ..., None]) * self.units[1, ..., None]
        scores = [
            apply(row.whitening, z - row.mean),
            miss,
            state,
            drift,
            jnp.log(loudness + 1e-9) / 2,
        ]
        bounded = [score * jax.lax.rsqrt(1 + (score / BOUND) ** 2) for score in scores]
        clocks = jnp.broadcast_to(row.clocks, (_CLOCKS, z.shape[1]))
        # Written into place, which XLA vectorises, as it does not a concatenation.
        features, first = jnp.zeros((_INPUTS * len(z) + _CLOCKS, z.shape[1]), jnp.float32), 0
        for part in (*bounded, clocks):
            features = features.at[first : (first := first + len(part))].set(_single(part))
        inputs = Inputs(features, row.size, jnp.stack([pull, mimic]))
        return Gaussian(mean, factor, miss, response), jax.tree.map(_single, inputs)

    def noise_for(self, law: Gaussian, white: Noises) -> Noises:
        return law.mean + self.heat * _solve(law.factor, white, transposed=True)

    def white_of(self, law: Gaussian, w: Noises) -> Noises:
        return apply(law.factor.swapaxes(0, 1), w - law.mean) / self.heat

    def propose(self, law: Gaussian, inputs: Inputs, fresh: Noises) -> tuple[Noises, Noises, Array]:
        """The step's noise from standard normal numbers, its mean, and its log weight."""
        shift, precision = correction(self.operator, self.plan, inputs)
        w = self.noise_for(law, shift + _solve(precision, fresh))
        volume = jnp.log(jnp.prod(jnp.diagonal(law.factor) * jnp.diagonal(precision), axis=1))
        log_weight = total(fresh**2 - (w / self.heat) ** 2, axis=0) / 2 - volume
        return w, self.noise_for(law, shift), log_weight


def correction(operator: Operator, plan: Plan, inputs: Inputs) -> tuple[Noises, Array]:
    """The mean of the filter's standardised noise, and a triangular root of its precision."""
    count, size = inputs.pulls.shape[1], inputs.size[None]
    # The time is among the features: modulating each sample by its own would double the cost.
    outputs = operator(inputs.features[None], jnp.zeros((0, 1), jnp.float32), plan)[0]
    offset, gains, entries = jnp.split(outputs, [count, count + 2])
    shift = size * offset + (size > 0) * total(gains[:, None] * inputs.pulls, axis=0)
    places = np.zeros((count, count), int)
    places[np.tril_indices(count)] = np.arange(len(entries))
    change = (size**2 * entries)[places]
    below = np.tri(count, k=-1, dtype=np.float32)[..., None] * change
    return shift, jnp.where(np.eye(count, dtype=bool)[..., None], jnp.exp(change), below)


def apply(matrices: Array, vectors: Array) -> Array:
    return total(matrices * vectors[None], axis=1)


# LAPACK would take one small matrix at a time. These run along the paths.
def _cholesky(matrices: Array) -> Array:
    def column(rest: Array, k: Array) -> tuple[Array, Array]:
        # Each pivot is at least one, but for rounding.
        own = rest[k] * jax.lax.rsqrt(jnp.maximum(rest[k, k], 1))[None]
        own = jnp.where(jnp.arange(len(rest))[:, None] >= k, own, 0)
        return rest - own[:, None] * own[None], own

    return jax.lax.scan(column, matrices, jnp.arange(len(matrices)))[1].swapaxes(0, 1)


def _solve(lower: Array, vectors: Array, transposed: bool = False) -> Array:
    def row(rest: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        k, column = inputs
        found = rest[k] / column[k]
        return rest - column * found[None], found

    columns = jnp.arange(len(lower)), lower if transposed else lower.swapaxes(0, 1)
    vectors = vectors.astype(jnp.result_type(lower, vectors))
    return jax.lax.scan(row, vectors, columns, reverse=transposed)[1]


def _single(values: Array) -> Array:
    return values.astype(jnp.float32)
