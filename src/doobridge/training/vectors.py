"""Fit a small state's guide by maximum likelihood of the noise that true paths have.

The loss is the Kullback-Leibler divergence from the bridge to the guide, which is also what spreads
the log weights. Backwards, free paths are true ones, and antithetic steps cancel most of their
noise. Forwards, the guide's own weighted paths are (the cross-entropy method).
"""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from doobridge.guides.vectors.control import Control, Inputs, apply, correction
from doobridge.guides.vectors.proposals import Proposals
from doobridge.numerics.formulas import ratio
from doobridge.numerics.weights import resampled
from doobridge.operator import Operator, Plan
from doobridge.processes.steppers.splitting import Noises
from doobridge.runtime.devices import compiled_along_paths
from doobridge.training.loop import Loop, Objective, Schedule, descend

# A batch fills the vector units, and a round hides the cost of a call.
_BATCH, _ROUND = 512, 50
# The states from which one example is picked, and those that give the cloud's mean and deviation.
_CANDIDATES, _CLOUD = 8, 8192
# Beyond this many deviations a state gains no more emphasis, so no stray one takes over.
_FARTHEST = 8.0


class _Examples(NamedTuple):
    """The standardised noise teaches the precision, and `label`, which varies less, the mean."""

    inputs: Inputs
    label: Noises
    white: Noises
    weights: Float[Array, "2 paths"]


def fit_backwards(
    control: Control,
    knots: np.ndarray,
    states: Float[np.ndarray, "knots values paths"],
    iterations: int,
    rate: float,
    random: np.random.Generator,
    progress: bool,
    checkpoints: Path | None,
    means: Float[np.ndarray, "knots noises paths"] | None = None,
) -> Control:
    """From `states` after the steps `knots`: free ones, or guided ones whose noise has `means`.

    A rare route has few states, yet a guide that misses it has weights that no chain can mend. So
    the loss is weighted by `_emphasis` of the state, which leaves its minimum where it was.
    """
    from scipy.interpolate import make_interp_spline

    # The guide meets the start within its last message, so the paths must set out from that.
    blur = np.linalg.inv(np.asarray(control.table.root)[int(control.steps) - 1])
    cloud = np.stack([states[..., :_CLOUD].mean(axis=2), states[..., :_CLOUD].std(axis=2)], axis=1)
    cloud[:, 1] = ratio(1, np.hypot(cloud[:, 1], np.linalg.norm(blur, axis=1)))
    line = make_interp_spline(knots, cloud, k=1)
    clouds = np.stack([cloud, line(knots + 1)], axis=1).astype(np.float32)

    def examples(random: np.random.Generator) -> _Examples:
        shape, offered = (_ROUND, _BATCH // 2), _CANDIDATES * _ROUND * _BATCH // 2
        rows, paths = (
            random.integers(1, len(knots) - 1, offered),
            random.integers(states.shape[2], size=offered),
        )
        z = states[rows, :, paths].T
        z = z + blur @ random.standard_normal(z.shape, np.float32)
        emphasis = _emphasis(z, *clouds[rows, 0].transpose(1, 2, 0))
        chosen = random.permutation(resampled(np.log(emphasis), math.prod(shape), random))
        rows, paths, z = (
            part[..., chosen].reshape(*part.shape[:-1], *shape) for part in (rows, paths, z)
        )
        w = random.standard_normal((_ROUND, control.splitting.noises, _BATCH // 2), np.float32)
        mean = 0 * w if means is None else means[rows, :, paths].mT
        after = np.moveaxis(clouds[rows, 1], 1, -1), emphasis[chosen].reshape(shape)
        return _antithetic(control, knots[rows], z.swapaxes(0, 1), w, mean, *after)

    return _fitted(control, examples, iterations, rate, random, progress, checkpoints)


def fit_forwards(
    control: Control,
    knots: np.ndarray,
    paths: Proposals,
    weights: Float[np.ndarray, " paths"],
    baseline: float,
    iterations: int,
    rate: float,
    random: np.random.Generator,
) -> Control:
    """From guided `paths` with `weights` of mean one.

    A step's own surprise has mean zero under the guide, so it is a control variate: the label moves
    from the guide's mean by `weight - baseline` times it. With the ESS as the `baseline`, the
    label has no noise once the guide is right.
    """
    often = np.where(weights > 0, np.maximum(weights, baseline), 0)
    share = np.stack([weights - baseline, weights]) / np.maximum(often, baseline)

    def examples(random: np.random.Generator) -> _Examples:
        shape = _ROUND, _BATCH
        rows = random.integers(len(knots) - 1, size=shape)
        chosen = random.choice(len(often), shape, p=often / often.sum())
        z, w, mean = (table[rows, :, chosen].mT for table in paths[1:])
        label = mean + share[0, chosen][:, None] * (w - mean)
        return _weighted(
            control, knots[rows], z, label, w, np.stack([np.ones(shape), share[1, chosen]], 1)
        )

    return _fitted(control, examples, iterations, rate, random, False, None)


def _fitted(
    control: Control,
    examples: Callable[[np.random.Generator], _Examples],
    iterations: int,
    rate: float,
    random: np.random.Generator,
    progress: bool,
    checkpoints: Path | None,
) -> Control:
    if not iterations:
        return control
    seed, rounds = int(random.integers(2**62)), -(-iterations // _ROUND)
    loop = Loop(Schedule(rate, rounds * _ROUND), rounds, "training", progress, checkpoints)

    def batches(index: int) -> _Examples:
        return examples(np.random.default_rng([seed, index]))

    return replace(control, operator=loop.run(_Likelihood(control.plan), control.operator, batches))


def _emphasis(z: Any, mean: Any, inverse_std: Any) -> Any:
    """`1 + r²`, levelled off, for the RMS score `r` of each of `(values, paths)` states."""
    squares = (((z - mean) * inverse_std) ** 2).mean(axis=0)
    return 1 + squares / (1 + squares / _FARTHEST**2)


def _examples(
    control: Control, i: Array, z: Array, label: Array, w: Array, weights: Array
) -> _Examples:
    middle = control.splitting.confined(control.splitting.half_drift(*control.time(i), z))
    law, inputs = control.look(i, z, middle)
    label, white = control.white_of(law, label), control.white_of(law, w)
    is_sound = jnp.isfinite(jnp.concatenate([inputs.features, *inputs.pulls, white])).all(axis=0)
    found = _Examples(inputs, label, white, weights)
    return jax.tree.map(
        lambda part: jnp.where(jnp.broadcast_to(is_sound, part.shape), part, 0).astype("f4"), found
    )


@compiled_along_paths
def _antithetic(control: Control, *batches: Array) -> _Examples:
    def batch(inputs: tuple[Array, ...]) -> _Examples:
        step, z, w, mean, cloud, picked = inputs
        step, z, cloud, picked = (jnp.concatenate([x, x], -1) for x in (step, z, cloud, picked))
        z, w = control.splitting.confined(z), jnp.hstack([mean + w, mean - w]).astype(z.dtype)
        after, back = control.splitting.step(step / control.steps, 1 / control.steps, z, w)
        # States were picked by their emphasis before the step, and the loss must have that after
        # it.
        weight = _emphasis(after, *cloud) / picked
        return _examples(
            control, control.steps - 1 - step, after, back, back, jnp.stack([weight] * 2)
        )

    return jax.lax.map(batch, batches)


@compiled_along_paths
def _weighted(control: Control, *batches: Array) -> _Examples:
    return jax.lax.map(lambda batch: _examples(control, *batch), batches)


def _loss(operator: Operator, plan: Plan, batch: _Examples) -> Array:
    shift, precision = correction(operator, plan, batch.inputs)
    fixed = jax.lax.stop_gradient
    errors = (
        apply(fixed(precision), batch.label - shift),
        apply(precision, batch.white - fixed(shift)),
    )
    volume = jnp.log(jnp.diagonal(precision)).sum(axis=1)
    mean, std = (jnp.sum(error**2, axis=0) / 2 for error in errors)
    return jnp.mean(batch.weights[0] * mean + batch.weights[1] * (std - volume))


_descend = compiled_along_paths(descend, is_wide=True)


@final
class _Likelihood(Objective):
    plan: Plan

    def value_and_grad(self, operator: Operator, batch: _Examples) -> tuple[Array, Operator]:
        return jax.value_and_grad(_loss)(operator, self.plan, batch)

    def optimiser(self, schedule: Schedule) -> optax.GradientTransformation:
        adam = optax.adam(schedule, b2=0.99)
        return optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), adam)

    def round(self, learner: Any, schedule: Schedule, batches: _Examples) -> tuple[Any, Array]:
        return _descend(self, learner, schedule, batches)
