"""Training examples from unconditioned paths: a deviation `z`, and the label `b = -g dW / dt`.

One step's label is almost all noise. An antithetic pair cancels it: the second path reverses the
noise of the last step, and compensates for that in the earlier ones, so both end in nearly the same
state with opposite noise in their labels. That is a reflection of the Gaussian increments, so each
path keeps the process's law and the loss keeps its minimum.

Where `g` depends on the state, the pair's mean label keeps Milstein's term `(∇g · g dw) dw`, whose
noise is larger than all there is to learn. It is replaced by its mean, as a control variate.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from doobridge.guides.reverse.coupled.discretisation import CoupledDiscretisation
from doobridge.guides.reverse.dynamics import Dynamics
from doobridge.guides.reverse.law import AuxiliaryLaw
from doobridge.guides.reverse.modal import ModalDiscretisation
from doobridge.guides.reverse.population import Population
from doobridge.numerics.formulas import ratio
from doobridge.processes.base import State
from doobridge.processes.randomness import normal as draw_normal
from doobridge.processes.randomness import path_keys, step_key
from doobridge.processes.simulation import enough_steps
from doobridge.runtime.devices import compiled_loop, is_accelerated, mapped

# Pairs that end at one time fill a vector unit. A coupled path is dear, so it gives a few.
_PAIRS_IN_GROUP, _PAIRS_ON_PATH = 64, 3
# Weights are clipped here, so that a few paths cannot take over a batch.
_LOG_WEIGHT = 2.0
# A trace from this many probes keeps a thirtieth of the variance of one from a single probe.
_PROBES, _TRUST_PROBES = 32, 4


class Examples(NamedTuple):
    """In families, an antithetic pair or a whole path, that must share a batch."""

    step: Int[Any, "families members"]
    deviation: Float[Any, "families members points d"]
    label: Float[Any, "families members points d"]
    weight: Float[Any, "families members"]
    shift: Float[Any, "families members points d"] | None


def compensated_pairs(
    discretisation: ModalDiscretisation,
    law: AuxiliaryLaw,
    momentum: np.ndarray | None,
    population: Population | None,
    count: int,
    key: PRNGKeyArray,
    random: np.random.Generator,
) -> Examples:
    """At least `count` pairs, which end at times spread evenly over the duration.

    `momentum` is that of a controlled process, whose paths are weighted back to the free process.
    """
    groups = -(-count // _PAIRS_IN_GROUP)
    # The first step is pinned to the start, so it has nothing to learn.
    last = 1 + ((np.arange(groups) + random.random()) / groups * (law.steps - 1)).astype(np.int32)
    # Fresh paths are what training is short of, so steady noise takes a few long steps.
    most = enough_steps(discretisation.dynamics.process, law.duration, law.steps)
    if damping := discretisation.dynamics.damping:
        # Each mode forgets at its own rate, so each has a reflection of its own.
        each, d = law.of_modes(damping.distinct()[0]), law.rate.shape[1]
        influences = [each.influence(step, each=True).reshape(step + 1, -1, d) for step in last]
    else:
        influences = [law.influence(step)[:, None, None] for step in last]
    reflections = np.array([_reflection(influence, most) for influence in influences], np.float32)
    counts = np.minimum(last, most) + 1
    shifts = None if population is None else population.draw(groups, random)
    deviation, label, log_weight = _pairs(
        discretisation, momentum, shifts, last, counts, reflections, key
    )
    steps = np.repeat(last, 2 * _PAIRS_IN_GROUP).reshape(-1, 2)
    return _examples(
        steps, deviation, label, _clipped(np.asarray(log_weight)).reshape(-1, 2), shifts
    )


def antithetic_pairs(
    discretisation: CoupledDiscretisation,
    momentum: np.ndarray | None,
    count: int,
    key: PRNGKeyArray,
    random: np.random.Generator,
) -> Examples:
    """At least `count` pairs that differ in the sign of their last step's noise, a few to a path.

    The modes of a coupled field share their noise, so no reflection makes up for it in all of them.
    """
    each = min(_PAIRS_ON_PATH * discretisation.stepper.substeps, 4 * _PAIRS_ON_PATH)
    groups = -(-count // (each * _PAIRS_IN_GROUP))
    shares = (np.arange(groups * each) + random.random()) / (groups * each)
    last = 1 + (shares.reshape(each, groups).T * (discretisation.steps - 1)).astype(np.int32)
    deviation, label, log_weight = _antithetic(discretisation, momentum, last, key)
    weight = _clipped(np.asarray(log_weight).reshape(-1, _PAIRS_IN_GROUP, 2)).reshape(-1, 2)
    steps = np.repeat(last, 2 * _PAIRS_IN_GROUP).reshape(-1, 2)
    return _examples(steps, deviation, label, weight, None)


def _clipped(log_weight: Float[np.ndarray, "groups pairs 2"]) -> np.ndarray:
    """Weights with mean one at each time. The ratio within a pair, which is signal, is kept."""
    shared = log_weight.mean(axis=2, keepdims=True)
    middle = np.median(shared, axis=1, keepdims=True)
    within = np.clip(log_weight - shared, -_LOG_WEIGHT, _LOG_WEIGHT)
    weight = np.exp(np.clip(shared - middle, -_LOG_WEIGHT, _LOG_WEIGHT) + within)
    return weight / weight.mean(axis=(1, 2), keepdims=True)


def whole_paths(
    discretisation: ModalDiscretisation,
    population: Population | None,
    count: int,
    key: PRNGKeyArray,
    random: np.random.Generator,
) -> Examples:
    """Every step of `count` paths, as in the paper."""
    steps = np.tile(np.arange(discretisation.steps, dtype=np.int32), (count, 1))
    shifts = None if population is None else population.draw(count, random)
    deviation, label = _paths(discretisation, shifts, key, count)
    return _examples(steps, deviation, label, np.ones(steps.shape, np.float32), shifts)


def _examples(
    step: np.ndarray, deviation: Array, label: Array, weight: np.ndarray, shifts: np.ndarray | None
) -> Examples:
    shape = (*step.shape, -1, deviation.shape[-1])
    if shifts is not None:
        shifts = np.repeat(shifts, step.size // len(shifts), axis=0).reshape(shape)
    return Examples(
        step, np.asarray(deviation).reshape(shape), np.asarray(label).reshape(shape), weight, shifts
    )


def _reflection(influence: Float[np.ndarray, "steps rates d"], most: int) -> np.ndarray:
    """For each step: the reflection's unit normal, how to draw an increment given the increments'
    part along that normal, and the root of the number of steps merged into this one.

    The normal is the last step, less its part along the sum that decides where a path ends.
    """
    last = len(influence) - 1
    firsts = np.rint(np.linspace(0, last, min(last, most) + 1)).astype(int)
    influence = np.sqrt(np.add.reduceat(influence**2, firsts))
    earlier = np.sum(influence[:-1] ** 2, axis=0, keepdims=True)
    normal = np.concatenate([-influence[:-1] * influence[-1], earlier])
    normal = ratio(normal, np.linalg.norm(normal, axis=0))
    # What is left of the normal below this is beyond float32, and is not worth making up for.
    left = np.cumsum(normal[::-1] ** 2, axis=0)[::-1]
    slope = ratio(normal, left * (left > 1e-30))
    std, merged = np.sqrt(np.maximum(1 - slope * normal, 0)), np.diff(firsts, append=last + 1)
    columns = np.stack(np.broadcast_arrays(normal, slope, std, merged[:, None, None] ** 0.5), 1)
    return np.pad(columns, [(0, most + 1 - len(firsts)), (0, 0), (0, 0), (0, 0)])


@compiled_loop
def _pairs(
    discretisation: ModalDiscretisation,
    momentum: Array | None,
    shifts: Array | None,
    last: Array,
    counts: Array,
    reflections: Array,
    key: PRNGKeyArray,
) -> tuple[Array, ...]:
    def group(inputs: tuple) -> tuple[Array, ...]:
        number, shift, last, count, reflection = inputs
        keys = path_keys(key, number * _PAIRS_IN_GROUP + jnp.arange(_PAIRS_IN_GROUP))
        return _group(discretisation.moved(shift), momentum, last, count, reflection, keys)

    def share(*groups: Array) -> tuple[Array, ...]:
        return jax.vmap(group)(groups) if is_accelerated() else jax.lax.map(group, groups)

    return mapped(share, jnp.arange(len(last)), shifts, last, counts, reflections)


def _group(
    discretisation: ModalDiscretisation,
    momentum: Array | None,
    last: Array,
    count: Array,
    reflection: Array,
    keys: PRNGKeyArray,
) -> tuple[Array, ...]:
    dynamics, damping = discretisation.dynamics, discretisation.dynamics.damping

    def increments(dw: Array, basis: Array) -> Array:
        """Under damping, whose noise is additive, they are the noise's own modes."""
        still = jnp.zeros(dynamics.shape, jnp.float32)
        return damping.modal(dynamics.noise(last, still, dw, basis)) if damping else dw

    @partial(jax.vmap, in_axes=(None, 0, 0, None))
    def forward(i: Array, z: Array, dw: Array, basis: Array) -> tuple[Array, Array]:
        drift = dynamics.drift(i, z)
        noise = damping.modal(dw) if damping else dynamics.noise(i, z, dw, basis)
        log_weight = jnp.zeros((), jnp.float32)
        if momentum is not None:
            still = jnp.zeros(dynamics.shape, z.dtype)
            shake = still if damping else noise - dynamics.noise(i, still, dw, basis)
            log_weight = dynamics.log_weight(i, z, drift, shake, momentum[i])
        return discretisation.advance(i, z, drift, noise), log_weight

    def pair(key: PRNGKeyArray) -> tuple[Array, ...]:
        # Both paths keep one basis, or the earlier steps could not make up for the last.
        first_dw, basis = dynamics.draw(key)
        surprise = increments(first_dw, basis)

        def step(i: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            _, z, owed, log_weight = carry
            normal, slope, std, stretch = map(
                discretisation.spread_out if damping else jnp.squeeze, reflection[i]
            )
            fresh = draw_normal(step_key(key, i + 1), first_dw.size).reshape(first_dw.shape)
            dw = slope * owed + std * increments(fresh, basis)
            both = jnp.stack([stretch * dw, stretch * (dw - 2 * normal * surprise)])
            after, change = forward(i, z, both, basis)
            return z, after, owed - normal * dw, log_weight + change

        zeros = jnp.zeros((2, *dynamics.shape), jnp.float32)
        first = zeros, zeros, surprise, jnp.zeros(2, jnp.float32)
        before, z, _, log_weight = jax.lax.fori_loop(0, count, step, first)
        label = jax.vmap(discretisation.label, (None, 0, 0))(last, before, z)
        if not damping:
            row, share = discretisation.at(last), reflection[count - 1, 0].squeeze()
            gain = ratio((share * row.noise_gain) ** 2, row.residual_gain, xp=jnp)
            how = z.mean(axis=0), surprise, basis, step_key(key, count + 1)
            label -= (gain * _milstein(dynamics, last, *how))[None]
        return z, label, log_weight

    return jax.vmap(pair)(keys)


def _milstein(
    dynamics: Dynamics, i: Array, z: State, dw: Array, basis: Array, key: PRNGKeyArray
) -> State:
    """`(∇g · g dw) dw` less its mean over `dw`: Milstein's term, which has mean zero at any `z`.

    The mean is a trace. It is exact for a few noises, and estimated from random signs for many.
    """

    def term(dw: Array) -> tuple[State, State]:
        noise = partial(dynamics.noise, i, dw=dw, basis=basis)
        return jax.jvp(noise, (z,), (noise(z),))

    if not dynamics.process.has_ito_correction():
        return term(dw)[1]
    count = min(dw.size, _PROBES)
    probes: Any = np.float32(np.arange(dw.size) % _PROBES == np.arange(count)[:, None])
    if dw.size > count:
        # The trust has probes of its own: if it varied with the mean's, it would bias the labels.
        normals = draw_normal(key, (1 + _TRUST_PROBES) * dw.size).reshape(-1, dw.size)
        probes = jnp.concatenate([probes * jnp.sign(normals[:1]), normals[1:] / _TRUST_PROBES**0.5])
    kicks, terms = jax.vmap(term)(jnp.concatenate([dw[None], probes.reshape(-1, *dw.shape)]))
    mean, own = terms[1 : 1 + count].sum(axis=0), slice(1 + count * (dw.size > count), None)
    # Beside a bound the noise changes within a step by more than its slope says.
    variance = jnp.sum(kicks[own] ** 2, axis=0)
    trust = ratio(variance, variance + dynamics.dt * terms[own].sum(axis=0) ** 2, xp=jnp)
    return jnp.nan_to_num(trust * (terms[0] - mean), posinf=0, neginf=0)


@compiled_loop
def _antithetic(
    discretisation: CoupledDiscretisation, momentum: Array | None, last: Array, key: PRNGKeyArray
) -> tuple[Array, ...]:
    still = jnp.zeros(discretisation.dynamics.shape, jnp.float32)

    def forward(i: Array, state: tuple[Array, Array], dw: Array) -> tuple[Array, Array]:
        if momentum is None:
            return discretisation.forward(i, state[0], dw), state[1]
        z, change = discretisation.forward_weighted(i, state[0], dw, dw, momentum[i])
        return z, state[1] + change

    def path(last: Array, key: PRNGKeyArray) -> tuple[Array, ...]:
        def draw(i: Array) -> Array:
            return discretisation.draw(step_key(key, i))[0]

        def pair(state: tuple[Array, Array], ends: tuple[Array, Array]) -> tuple[Any, Any]:
            state = jax.lax.fori_loop(*ends, lambda i, state: forward(i, state, draw(i)), state)
            dw = draw(i := ends[1])
            z, log_weight = jax.vmap(partial(forward, i, state))(jnp.stack([dw, -dw]))
            return state, (z, jax.vmap(partial(discretisation.label, i, state[0]))(z), log_weight)

        firsts = jnp.concatenate([jnp.zeros_like(last[:1]), last[:-1]])
        return jax.lax.scan(pair, (still, jnp.zeros((), jnp.float32)), (firsts, last))[1]

    def group(inputs: tuple[Array, ...]) -> tuple[Array, ...]:
        keys = path_keys(key, inputs[0] * _PAIRS_IN_GROUP + jnp.arange(_PAIRS_IN_GROUP))
        return jax.vmap(path, (None, 0), out_axes=1)(inputs[1], keys)

    def share(*groups: Array) -> tuple[Array, ...]:
        return jax.vmap(group)(groups) if is_accelerated() else jax.lax.map(group, groups)

    return mapped(share, jnp.arange(len(last)), last)


@partial(compiled_loop, static="count")
def _paths(
    central: ModalDiscretisation, shifts: Array | None, key: PRNGKeyArray, count: int
) -> tuple[Array, Array]:
    def path(key: PRNGKeyArray, shift: Array | None) -> tuple[Array, Array]:
        discretisation = central.moved(shift)

        def step(before: Array, i: Array) -> tuple[Array, tuple[Array, Array]]:
            noise = discretisation.dynamics.draw(step_key(key, i))
            z = discretisation.forward(i, before, *noise)
            return z, (z, discretisation.label(i, before, z))

        steps = jnp.arange(discretisation.steps)
        return jax.lax.scan(step, jnp.zeros(discretisation.dynamics.shape, jnp.float32), steps)[1]

    return jax.vmap(path)(path_keys(key, jnp.arange(count)), shifts)
