"""Fit a small state's guide by maximum likelihood of the noise that true paths have.

The loss is the Kullback-Leibler divergence from the bridge to the guide, which is also what spreads
the log weights. Backwards, free paths are true ones, and antithetic steps cancel most of their
noise. Forwards, the guide's own weighted paths are (the cross-entropy method).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from doobridge.bridge.checkpoint import Checkpoint
from doobridge.guides.control import Control, Inputs, apply, correction
from doobridge.guides.proposals import Proposals
from doobridge.operator import Operator, Plan
from doobridge.processes.splitting import Noises
from doobridge.runtime.devices import compiled, compiled_along_paths, workers
from doobridge.runtime.progress import track

_BATCH, _ROUND = 512, 50
_OPTIMISER = optax.chain(
    optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99)
)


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
    """From `states` after the steps `knots`: free ones, or guided ones whose noise has `means`."""
    # The guide meets the start within its last message, so the paths must set out from that.
    blur = np.linalg.inv(np.asarray(control.table.root)[int(control.steps) - 1])

    def examples(random: np.random.Generator) -> _Examples:
        shape = _ROUND, _BATCH // 2
        rows, paths = (
            random.integers(1, len(knots) - 1, shape),
            random.integers(states.shape[2], size=shape),
        )
        w = random.standard_normal((_ROUND, control.splitting.noises, _BATCH // 2), np.float32)
        z = states[rows, :, paths].mT
        z = z + blur @ random.standard_normal(z.shape, np.float32)
        return _antithetic(
            control, knots[rows], z, w, 0 * w if means is None else means[rows, :, paths].mT
        )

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
        return _weighted(control, knots[rows], z, label, w, share[1, chosen])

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
    """In rounds whose examples depend on their number alone, so training can resume at any."""
    if not iterations:
        return control
    shares = (np.arange(iterations + -iterations % _ROUND) + 0.5) / iterations
    rounds = np.interp(shares, [0, 0.03, 1], [0, rate, 0]).reshape(-1, _ROUND).astype(np.float32)
    seed = int(random.integers(2**62))

    def simulate(index: int) -> _Examples:
        return examples(np.random.default_rng([seed, index]))

    # The first examples stand for the process, the start and the seed.
    checkpoint = Checkpoint(checkpoints, (batches := simulate(0), control.operator, rounds))
    done, learner = checkpoint.resume((control.operator, _initial_state(control.operator)))
    batches, task = (simulate(done), "resuming") if done else (batches, "training")
    with workers(1) as background:
        for index in track(range(done, len(rounds)), task, len(rounds) - done, progress):
            is_last = index + 1 == len(rounds)
            coming = None if is_last else background.submit(simulate, index + 1)
            learner = jax.block_until_ready(_round(learner, control.plan, batches, rounds[index]))
            checkpoint.save(index + 1, learner, is_last)
            batches = coming.result() if coming else batches
    return replace(control, operator=learner[0])


def _examples(
    control: Control, i: Array, z: Array, label: Array, w: Array, weight: Array
) -> _Examples:
    middle = control.splitting.confined(control.splitting.half_drift(*control.time(i), z))
    law, inputs = control.look(i, z, middle)
    label, white = control.white_of(law, label), control.white_of(law, w)
    is_sound = jnp.isfinite(jnp.concatenate([inputs.features, *inputs.pulls, white])).all(axis=0)
    found = _Examples(inputs, label, white, jnp.stack([jnp.ones_like(weight), weight]))
    return jax.tree.map(
        lambda part: jnp.where(jnp.broadcast_to(is_sound, part.shape), part, 0).astype("f4"), found
    )


@compiled_along_paths
def _antithetic(
    control: Control, steps: Array, states: Array, noises: Array, means: Array
) -> _Examples:
    def batch(inputs: tuple[Array, ...]) -> _Examples:
        step, z, w, mean = inputs
        step, z, w = (
            jnp.tile(step, 2),
            jnp.tile(z, (1, 2)),
            jnp.hstack([mean + w, mean - w]).astype(z.dtype),
        )
        z = control.splitting.confined(z)
        after, back = control.splitting.step(step / control.steps, 1 / control.steps, z, w)
        return _examples(control, control.steps - 1 - step, after, back, back, jnp.ones_like(z[0]))

    return jax.lax.map(batch, (steps, states, noises, means))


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
    mean, spread = (jnp.sum(error**2, axis=0) / 2 for error in errors)
    return jnp.mean(batch.weights[0] * mean + batch.weights[1] * (spread - volume))


_initial_state = compiled(_OPTIMISER.init)


@partial(compiled_along_paths, is_wide=True)
def _round(learner: tuple, plan: Plan, batches: _Examples, rates: Array) -> tuple:
    def step(learner: tuple, inputs: tuple[_Examples, Array]) -> tuple[tuple, None]:
        (operator, state), (batch, rate) = learner, inputs
        descent, state = _OPTIMISER.update(jax.grad(_loss)(operator, plan, batch), state)
        return (jax.tree.map(lambda w, u: w - rate * u, operator, descent), state), None

    return jax.lax.scan(step, learner, (batches, rates))[0]
