"""Learn what the Gaussian filter misses of `a ∇log h`, by regression on bridges to the target.

Along a bridge, `a ∇log h` is the mean of the next step's noise over `dt`. The reversed bridge draws
the paths in antithetic pairs: the second reverses the surprise in one step and makes up for it in
those nearer the target, so both reach nearly the same state with opposite noise in their labels.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.bridge import Bridge
from doobridge.bridge.chain import Chain
from doobridge.bridge.coupled import CoupledChain
from doobridge.bridge.examples import Examples
from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.sampling import bridge_states
from doobridge.bridge.settings import ITERATIONS_IN_ROUND
from doobridge.bridge.training import descend, initial_state, label_scale, learning_rates
from doobridge.bridge.view import Moment, View
from doobridge.guides.doob import DoobDrift
from doobridge.numerics.formulas import ratio
from doobridge.operator import Operator
from doobridge.processes.randomness import Stream, generator, random_key
from doobridge.runtime.devices import compiled, workers
from doobridge.runtime.progress import track

# One target takes less training than all. A pair costs a whole path, so it serves several times.
_SHARE_OF_ITERATIONS, _EPOCHS = 1 / 6, 2
_PAIRS_IN_GROUP, _LEAST_GROUPS, _HELD_OUT = 32, 16, 0.1
# The slope of held-out labels on the operator's output that chance alone may leave.
_TRUSTED_SLOPE = 0.8


def learn_correction(
    drift: DoobDrift, bridge: Bridge, ends: Float[np.ndarray, "n *grid d"], progress: bool
) -> Operator:
    """`drift` and `ends` are on the grid to train on, and `bridge` leads to those ends."""
    settings, grid = bridge.settings, ends.shape[1:-1]
    random, batch = generator(bridge.seed, Stream.BATCHES, 0, 0), settings.batch or 1
    iterations = settings.iterations if bridge.target is None else settings.far_iterations
    rounds = math.ceil(_SHARE_OF_ITERATIONS * (iterations or 1) / ITERATIONS_IN_ROUND)
    count = rounds * ITERATIONS_IN_ROUND * batch / _EPOCHS
    count *= min(1, 2 * math.prod(bridge.training_grid) / math.prod(grid))
    pairs = _pairs(drift, bridge, ends, math.ceil(count / _PAIRS_IN_GROUP), random, progress)

    moments = jax.vmap(drift.moment)(jnp.arange(bridge.law.steps, dtype=jnp.float32))[0]
    # The output fades towards the end, which must not make the noise there count for more.
    weight = np.asarray(moments.clocks)[pairs.step, 1] ** 2
    faded = pairs._replace(label=pairs.label * weight[..., None, None] ** 0.5)
    scale = label_scale(faded, ratio(1, np.asarray(moments.inverse_spread)))
    pairs = pairs._replace(label=ratio(pairs.label, scale).astype(np.float32), weight=weight)
    held = int(_HELD_OUT * len(pairs.step))
    metric = np.diag(bridge.domain.quadrature(grid)).astype(np.float32)

    def rows(chosen: np.ndarray, *shape: int) -> Examples:
        return jax.tree.map(lambda part: part[chosen].reshape(*shape, *part.shape[2:]), pairs)

    operator = drift.view.new_operator(settings.width, random)
    learner = operator, initial_state(operator)
    rates = learning_rates(settings.learning_rate, rounds * ITERATIONS_IN_ROUND)
    for own in track(rates.reshape(rounds, -1), "training", rounds, progress):
        chosen = random.integers(held, len(pairs.step), len(own) * batch)
        learner, _ = descend(learner, drift.view, moments, metric, rows(chosen, len(own), -1), own)
    operator = jax.device_put(jax.device_get(learner[0]))

    # Where the labels were mostly noise, so is much of what was learned.
    slope = float(_slope(operator, drift.view, moments, rows(np.arange(held), -1)))
    scale *= np.clip(np.nan_to_num(slope) / _TRUSTED_SLOPE, 0, 1)
    weight = operator.projection.weight * scale[:, None]
    return eqx.tree_at(lambda operator: operator.projection.weight, operator, weight)


def _pairs(
    drift: DoobDrift,
    bridge: Bridge,
    ends: np.ndarray,
    groups: int,
    random: np.random.Generator,
    progress: bool,
) -> Examples:
    """In random order, at times spread evenly over the duration."""
    law, grid, groups = bridge.law, ends.shape[1:-1], max(groups, _LEAST_GROUPS)
    process = bridge.process.for_one_basis(math.prod(bridge.training_grid))
    bridge = bridge.variant(steps=law.steps, process=process)
    frame, size = bridge.on(grid), 2 * _PAIRS_IN_GROUP
    # The reversed bridge's last step is pinned to the start, so it has no noise to mirror.
    steps = 1 + ((np.arange(groups) + random.random()) / groups * (law.steps - 1)).astype(np.int32)

    def group(number: int) -> tuple[np.ndarray, ...]:
        step, numbers = steps[number], number * size + np.arange(size)
        wanted, key = np.array([step, step + 1]), random_key(bridge.seed, Stream.EXAMPLES, 0, 0)
        routes, mirror = numbers // 2 % len(ends), _mirror(law, step)
        states = bridge_states(
            bridge, ends, wanted, key, routes=routes, numbers=numbers, strict=False, mirror=mirror
        )
        z = ((states - frame.centre(wanted)) / frame.gauge(wanted)).astype(np.float32)
        return jax.device_get(_labelled(drift, frame.chain, step, z[:, 0], z[:, 1]))

    with workers(2) as pool:
        parts = list(track(pool.map(group, range(groups)), "bridges", groups, progress))
    deviation, shift, label = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    pairs = Examples(steps.repeat(size), deviation, label, np.ones(len(label), np.float32), shift)
    pairs = jax.tree.map(lambda part: part.reshape(-1, 2, *part.shape[1:]), pairs)
    order = random.permutation(np.flatnonzero(np.isfinite(pairs.label).all(axis=(1, 2, 3))))
    return jax.tree.map(lambda part: part[order], pairs)


def _mirror(law: LinearLaw, step: int) -> Float[np.ndarray, " steps"]:
    """The reverse step to `step`, less its part along the sum that decides the state there."""
    variance, later = law.variance, slice(step, None)
    remembered = ratio(variance[:-1], variance[1:], otherwise=1.0)[later]
    carried = np.cumprod(np.vstack([remembered[:1] ** 0, law.decay[later] * remembered]), axis=0)
    shares = carried[:-1] ** 2 * remembered * (law.power * law.noise_gain**2)[later]
    influence = np.sqrt(ratio(shares, shares.sum(axis=0)).mean(axis=1))
    normal = np.concatenate([[np.sum(influence[1:] ** 2) or 1], -influence[0] * influence[1:]])
    return np.pad(normal / np.linalg.norm(normal), (step, 0)).astype(np.float32)


@compiled
def _labelled(
    drift: DoobDrift, chain: Chain | CoupledChain, i: Array, before: Array, after: Array
) -> tuple:
    motion, position = drift.motion, i.astype(jnp.float32)
    size = drift.moment(position)[1].reshape(*(1,) * len(motion.grid.shape), -1)
    dw, basis = jax.tree.map(jnp.zeros_like, chain.draw(jax.random.key(0)))

    def one(z: Array, after: Array) -> tuple:
        noise = after - chain.forward(i, z, dw, basis)
        # A step's noise has the power of its middle.
        rest = noise / motion.dt - drift.filter(motion, position, z, 0.5)
        return *drift.inputs(position, z), ratio(rest, size, xp=jnp).reshape(-1, z.shape[-1])

    return jax.vmap(one)(before, after)


@compiled
def _slope(operator: Operator, view: View, moments: Moment, examples: Examples) -> Array:
    push = view.moved(examples.shift).push(operator, moments.at(examples.step), examples.deviation)
    weighted = push * examples.weight[:, None, None]
    return jnp.sum(weighted * examples.label) / jnp.sum(weighted * push)
