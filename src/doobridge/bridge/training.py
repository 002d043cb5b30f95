"""Regress the operator on the labels of unconditioned paths."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from doobridge.bridge.checkpoint import Checkpoint
from doobridge.bridge.coupled import CoupledChain, CoupledLaw
from doobridge.bridge.examples import Examples, antithetic_pairs, mirrored_pairs, whole_paths
from doobridge.bridge.learned import Bridge
from doobridge.bridge.settings import ITERATIONS_IN_ROUND
from doobridge.bridge.view import Moment, View
from doobridge.errors import DivergenceError
from doobridge.operator import Operator
from doobridge.processes.probe import is_linear
from doobridge.processes.randomness import Stream, generator, random_key
from doobridge.runtime.devices import compiled, compiled_loop, summed, workers
from doobridge.runtime.progress import track

_Learner = tuple[Operator, optax.OptState]

_WARM_UP = 0.03
_FAINTEST = 0.003
# Labels this small, in units of the known part, are rounding error: the known part is exact.
_EXACT = 1e-3
# The size of what a regression leaves to learn. Antithetic pairs cancel too little to show it.
_BEYOND_REGRESSION = 0.5
# A coupled field's operator is blind to modes with this share of the largest one's variance. Its
# known part already has what is linear in them, and the rest is a feedback of high gain.
_HIDDEN = 0.01
# Labels have unit size and an operator that outputs zero has loss zero, so these are far worse.
_DIVERGED, _WORSE_THAN_NOTHING = 10.0, 0.1

# The clip is for rare outliers alone: one that acts on most batches biases the regression.
_OPTIMISER = optax.chain(
    optax.clip_by_global_norm(30.0),
    optax.scale_by_adam(b2=0.99),
    optax.add_decayed_weights(0.01),
)


def train(
    bridge: Bridge, momentum: np.ndarray | None, progress: bool, checkpoints: Path | None
) -> Operator | None:
    """Train in compiled rounds, while a second thread simulates the next round's examples.

    A round's examples depend on the seed and its number alone, so training can resume at any.
    """
    settings, law, seed, population = bridge.settings, bridge.law, bridge.seed, bridge.population
    iterations = settings.iterations if bridge.target is None else settings.far_iterations
    if not iterations or not bridge.has_to_learn:
        return None
    chain, view, *_ = bridge.on(bridge.training_grid)
    if isinstance(chain, CoupledChain):
        motion = chain.motion
        start = np.asarray(motion.origin)
        if is_linear(motion.process, start, motion.grid, law.duration, law.spread[-1]):
            return None
    rounds = math.ceil(iterations / ITERATIONS_IN_ROUND)
    length = math.ceil(iterations / rounds)
    count = length * (settings.batch or 1)
    if settings.mirrored:
        process = chain.motion.process.for_one_basis(math.prod(bridge.training_grid))
        chain = replace(chain, motion=replace(chain.motion, process=process))

    def simulate(index: int) -> Examples:
        key = random_key(seed, Stream.EXAMPLES, index)
        random = generator(seed, Stream.BATCHES, index)
        if isinstance(chain, CoupledChain):
            examples = antithetic_pairs(chain, momentum, count, key, random)
        elif settings.mirrored:
            examples = mirrored_pairs(chain, law, momentum, population, count, key, random)
        else:
            return whole_paths(chain, population, count, key, random)
        chosen = random.permutation(len(examples.step))[:count]
        examples = jax.tree.map(lambda part: part[chosen], examples)
        return _blurred(bridge, examples, random)

    operator = view.new_operator(settings.width, generator(seed, Stream.WEIGHTS))
    rates = learning_rates(settings.learning_rate, rounds * length).reshape(rounds, length)

    def batches(examples: Examples) -> Examples:
        examples = examples._replace(label=examples.label / scale)
        return jax.tree.map(lambda part: part.reshape(length, -1, *part.shape[2:]), examples)

    fresh = simulate(0)
    scale = label_scale(fresh, law.spread) if settings.mirrored else np.ones(1, "f4")
    if isinstance(chain, CoupledChain):
        scale = np.full(bridge.start.shape[-1], _BEYOND_REGRESSION, "f4")
    if scale.max() < _EXACT:
        return None
    scale = np.maximum(scale, np.float32(_EXACT))
    fixed = jax.device_put((view, bridge.moments, _metric(bridge, fresh)))
    # The first examples stand for the process, the start and the seed.
    checkpoint = Checkpoint(checkpoints, (fresh, fixed, operator, rates))
    done, learner = checkpoint.resume((operator, initial_state(operator)))
    fresh = simulate(done) if done else fresh
    task = (
        "resuming" if done else "training" if bridge.target is None else "training for a far target"
    )
    with workers(1) as background:
        for index in track(range(done, rounds), task, rounds - done, progress):
            coming = background.submit(simulate, index + 1)
            learner, losses = descend(learner, *fixed, batches(fresh), rates[index])
            _refuse_above(_DIVERGED, losses)
            checkpoint.save(index + 1, learner, is_last=index + 1 == rounds)
            fresh = coming.result()
    # Back on one device, from wherever training ran.
    operator = jax.device_put(jax.device_get(learner[0]))
    _refuse_above(_WORSE_THAN_NOTHING, descend(learner, *fixed, batches(fresh), 0 * rates[0])[1])
    weight = operator.projection.weight * scale[:, None]
    return eqx.tree_at(lambda operator: operator.projection.weight, operator, weight)


def learning_rates(peak: float, iterations: int) -> np.ndarray:
    share = (np.arange(iterations) + 0.5) / iterations
    return (peak * np.minimum(share / _WARM_UP, 1) * (1 - share)).astype(np.float32)


def label_scale(pairs: Examples, spread: np.ndarray) -> Float[np.ndarray, " d"]:
    """The size of what a mirrored pair does not cancel, which bounds what there is to learn."""
    unit = np.where(spread > 0, spread, 1)[pairs.step[:, 0], None]
    gap = np.square((pairs.deviation[:, 0] - pairs.deviation[:, 1]) / (2 * unit))
    share = (pairs.weight / pairs.weight.sum(axis=1, keepdims=True))[..., None, None]
    left = np.sum(share * pairs.label, axis=1) ** 2
    left += pairs.label.var(axis=1) * gap.mean(axis=2)[..., None]
    return np.sqrt(left.mean(axis=(0, 1))).astype(np.float32)


def _metric(bridge: Bridge, examples: Examples) -> Float[np.ndarray, "points points"]:
    """The loss's norm. It lifts the faint modes, which carry the roughness but little variance."""
    root = np.sqrt(bridge.domain.quadrature(bridge.training_grid))
    if isinstance(bridge.law, CoupledLaw):
        # The noise that a pair leaves is that of the state, but far more in the stiff modes.
        spectrum, axes = _principal(examples.label.mean(axis=1) * root[:, None])
        weights = (np.maximum(spectrum, 0) + _FAINTEST) ** -0.5
        weights /= max(weights @ spectrum, 1)
    elif bridge.settings.pointwise or not bridge.settings.mirrored:
        return np.diag(root**2).astype(np.float32)
    else:
        spectrum, axes = _principal(_scores(bridge, examples) * root[:, None])
        weights = (spectrum / spectrum[-1] + _FAINTEST) ** (0 if bridge.settings.blur else -0.5)
        weights /= weights @ spectrum / spectrum.sum()
    return (np.outer(root, root) * (axes * weights @ axes.T)).astype(np.float32)


def _scores(bridge: Bridge, examples: Examples) -> Float[np.ndarray, "n points d"]:
    return examples.deviation[:, 0] * bridge.moments.inverse_spread[examples.step[:, 0], None]


def _principal(values: Float[np.ndarray, "n points d"]) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of the mean products between points."""
    rows = values.swapaxes(0, 1).reshape(values.shape[1], -1)
    return np.linalg.eigh(rows @ rows.T / rows.shape[1])


def _blurred(bridge: Bridge, pairs: Examples, random: np.random.Generator) -> Examples:
    blur = bridge.settings.blur
    if isinstance(bridge.law, CoupledLaw):
        blur += math.sqrt(_HIDDEN * _principal(_scores(bridge, pairs))[0][-1])
    if not blur:
        return pairs
    # The same for both members of a pair, so that their noise still cancels.
    noise = random.normal(0, blur, pairs.deviation[:, :1].shape)
    noise *= bridge.law.spread[pairs.step[:, :1], None]
    return pairs._replace(deviation=pairs.deviation + noise.astype(np.float32))


def _refuse_above(limit: float, losses: Array) -> None:
    # The median, as one heavy-tailed batch is no divergence. It is NaN if any loss is.
    loss = np.median(np.asarray(losses))
    if not loss < limit:
        raise DivergenceError(
            f"training diverged, with a loss of {loss:.3g} where no operator scores 0. "
            "Lower `learning_rate`, or raise `steps` if the noise changes much within a step."
        )


def _loss(operator: Operator, view: View, moments: Moment, metric: Array, batch: Examples) -> Array:
    """The squared error less the labels' own square, which is noise that no operator changes."""
    push = view.moved(batch.shift).push(operator, moments.at(batch.step), batch.deviation)
    error = jnp.einsum("pq,sqd->spd", metric, push) * (push - 2 * batch.label)
    return batch.weight @ jnp.sum(error, axis=1).mean(axis=1)


initial_state = compiled(_OPTIMISER.init)


@compiled_loop
def descend(
    learner: _Learner, view: View, moments: Moment, metric: Array, batches: Examples, rates: Array
) -> tuple[_Learner, Array]:
    def step(learner: _Learner, inputs: tuple[Examples, Array]) -> tuple[_Learner, Array]:
        (operator, state), (batch, rate) = learner, inputs
        batch = batch._replace(weight=batch.weight / len(batch.weight))
        slope = partial(jax.value_and_grad(_loss), operator, view, moments, metric)
        loss, gradient = summed(slope, batch)
        descent, state = _OPTIMISER.update(gradient, state, operator)
        return (jax.tree.map(lambda w, u: w - rate * u, operator, descent), state), loss

    return jax.lax.scan(step, learner, (batches, rates))
