"""Learn what the Gaussian filter misses of `a ∇log h`, by regression on bridges to the target.

Along a bridge, `a ∇log h` is the mean of the next step's noise over `dt`. The reversed bridge draws
the paths in antithetic pairs: the second reverses the surprise in one step and makes up for it in
those nearer the target, so both reach nearly the same state with opposite noise in their labels.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.guides.forward.doob import DoobDrift
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.discretisation import Discretisation
from doobridge.guides.reverse.law import AuxiliaryLaw
from doobridge.guides.reverse.noise import ReflectedNoise
from doobridge.guides.reverse.sampling import bridge_states
from doobridge.guides.reverse.settings import ITERATIONS_IN_ROUND
from doobridge.numerics.formulas import ratio
from doobridge.operator import Operator
from doobridge.processes.randomness import Stream, generator, random_key
from doobridge.runtime.devices import compiled, workers
from doobridge.runtime.progress import track
from doobridge.training.examples import Examples
from doobridge.training.loop import Loop, Schedule
from doobridge.training.regression import Regression, label_scale, rescaled

# One target takes less training than all. A pair costs a whole path, so it serves several times.
_SHARE_OF_ITERATIONS, _EPOCHS = 1 / 6, 2
# Pairs at one time, the fewest times, and the share of pairs that judges the result.
_PAIRS_IN_GROUP, _LEAST_GROUPS, _HELD_OUT = 32, 16, 0.1
# The slope of held-out labels on the operator's output that chance alone may leave.
_TRUSTED_SLOPE = 0.8
# In standard deviations. Reversed paths stray a little from the curved surface on which true ones
# lie, and the operator would learn a steep function of that. Blurred, it cannot see it.
_BLUR = 0.15


def learn_correction(
    drift: DoobDrift, bridge: Bridge, ends: Float[np.ndarray, "n *grid d"], progress: bool
) -> Operator:
    """`drift` and `ends` are on the grid to train on, and `bridge` leads to those ends."""
    settings, grid = bridge.spec.settings, ends.shape[1:-1]
    random, batch = generator(bridge.spec.seed, Stream.BATCHES, 0, 0), settings.batch or 1
    rounds = math.ceil(_SHARE_OF_ITERATIONS * (bridge.iterations or 1) / ITERATIONS_IN_ROUND)
    count = rounds * ITERATIONS_IN_ROUND * batch / _EPOCHS
    count *= min(1, 2 * math.prod(bridge.spec.training_grid) / math.prod(grid))
    pairs = _pairs(drift, bridge, ends, math.ceil(count / _PAIRS_IN_GROUP), random, progress)

    instants = jax.vmap(drift.instant)(jnp.arange(bridge.law.steps, dtype=jnp.float32))[0]
    # The output fades towards the end, which must not make the noise there count for more.
    weight = np.asarray(instants.clocks)[pairs.step, 1] ** 2
    faded = pairs._replace(label=pairs.label * weight[..., None, None] ** 0.5)
    scale = label_scale(faded, ratio(1, np.asarray(instants.inverse_std)))
    pairs = pairs._replace(label=ratio(pairs.label, scale).astype(np.float32), weight=weight)
    blur = _BLUR * ratio(1, np.asarray(instants.inverse_std))[pairs.step[:, :1], None]
    blur = blur * random.standard_normal(pairs.deviation[:, :1].shape)
    pairs = pairs._replace(deviation=pairs.deviation + blur.astype(np.float32))
    held = int(_HELD_OUT * len(pairs.step))
    metric = np.diag(bridge.spec.problem.domain.quadrature(grid)).astype(np.float32)

    def rows(chosen: np.ndarray, *shape: int) -> Examples:
        return jax.tree.map(lambda part: part[chosen].reshape(*shape, *part.shape[2:]), pairs)

    operator = drift.operator_input.new_operator(settings.width, random)
    chosen = random.integers(held, len(pairs.step), (rounds, ITERATIONS_IN_ROUND * batch))
    objective = Regression(drift.operator_input, instants, metric)
    loop = Loop(
        Schedule(settings.learning_rate, rounds * ITERATIONS_IN_ROUND), rounds, progress=progress
    )
    operator = loop.run(objective, operator, lambda k: rows(chosen[k], ITERATIONS_IN_ROUND, -1))

    # Where the labels were mostly noise, so is much of what was learned.
    slope = float(_slope(objective, operator, rows(np.arange(held), -1)))
    return rescaled(operator, scale * np.clip(np.nan_to_num(slope) / _TRUSTED_SLOPE, 0, 1))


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
    process = bridge.process.for_one_basis(math.prod(bridge.spec.training_grid))
    bridge = bridge.changed(process=process)
    frame, size = bridge.on(grid), 2 * _PAIRS_IN_GROUP
    # The reversed bridge's last step is pinned to the start, so it has no noise to reflect.
    steps = 1 + ((np.arange(groups) + random.random()) / groups * (law.steps - 1)).astype(np.int32)

    def group(number: int) -> tuple[np.ndarray, ...]:
        step, numbers = steps[number], number * size + np.arange(size)
        wanted, key = (
            np.array([step, step + 1]),
            random_key(bridge.spec.seed, Stream.EXAMPLES, 0, 0),
        )
        noise, routes = ReflectedNoise(key, _reflection(law, step)), numbers // 2 % len(ends)
        states = bridge_states(bridge, ends, wanted, noise, routes=routes, numbers=numbers)
        z = ((states - frame.centre(wanted)) / frame.local_scale(wanted)).astype(np.float32)
        return jax.device_get(_labelled(drift, frame.discretisation, step, z[:, 0], z[:, 1]))

    with workers(2) as pool:
        parts = list(track(pool.map(group, range(groups)), "bridges", groups, progress))
    deviation, shift, label = jax.tree.map(lambda *x: np.concatenate(x), *parts)
    pairs = Examples(steps.repeat(size), deviation, label, np.ones(len(label), np.float32), shift)
    pairs = jax.tree.map(lambda part: part.reshape(-1, 2, *part.shape[1:]), pairs)
    order = random.permutation(np.flatnonzero(np.isfinite(pairs.label).all(axis=(1, 2, 3))))
    return jax.tree.map(lambda part: part[order], pairs)


def _reflection(law: AuxiliaryLaw, step: int) -> Float[np.ndarray, " steps"]:
    """The reverse step to `step`, less its part along the sum that decides the state there."""
    variance, later = law.variance, slice(step, None)
    remembered = ratio(variance[:-1], variance[1:], otherwise=1.0)[later]
    carried = np.cumprod(np.vstack([remembered[:1] ** 0, law.decay[later] * remembered]), axis=0)
    shares = carried[:-1] ** 2 * remembered * (law.diffusion * law.noise_gain**2)[later]
    influence = np.sqrt(ratio(shares, shares.sum(axis=0)).mean(axis=1))
    normal = np.concatenate([[np.sum(influence[1:] ** 2) or 1], -influence[0] * influence[1:]])
    return np.pad(normal / np.linalg.norm(normal), (step, 0)).astype(np.float32)


@compiled
def _labelled(
    drift: DoobDrift, discretisation: Discretisation, i: Array, before: Array, after: Array
) -> tuple:
    dynamics, position = drift.dynamics, i.astype(jnp.float32)
    size = drift.instant(position)[1].reshape(*(1,) * len(dynamics.grid.shape), -1)
    dw, basis = jax.tree.map(jnp.zeros_like, discretisation.draw(jax.random.key(0)))

    def one(z: Array, after: Array) -> tuple:
        noise = after - discretisation.forward(i, z, dw, basis)
        # A step's noise has the variance of its middle.
        rest = noise / dynamics.dt - drift.filter(dynamics, position, z, 0.5)
        return *drift.inputs(position, z), ratio(rest, size, xp=jnp).reshape(-1, z.shape[-1])

    return jax.vmap(one)(before, after)


@compiled
def _slope(objective: Regression, operator: Operator, examples: Examples) -> Array:
    residual = objective.residual(operator, examples)
    weighted = residual * examples.weight[:, None, None]
    return jnp.sum(weighted * examples.label) / jnp.sum(weighted * residual)
