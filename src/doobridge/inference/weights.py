"""Importance weights: the forward steps' densities over the reverse steps'.

Weighted bridges have the chain's exact law, whatever the operator's error, and the mean weight is
the density of the target.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.bridge import Bridge
from doobridge.bridge.chain import Chain
from doobridge.bridge.redrawing import refuse_many
from doobridge.bridge.sampling import states_of
from doobridge.bridge.view import Moment, View
from doobridge.errors import InputError
from doobridge.inference.metropolis import effective_share
from doobridge.numerics.formulas import ratio
from doobridge.operator import Operator
from doobridge.processes import Paths
from doobridge.processes.paths import record, room_for
from doobridge.processes.randomness import Stream, generator, normal, path_keys
from doobridge.results.diagnostics import Diagnostics
from doobridge.runtime.devices import compiled, compiled_loop, mapped
from doobridge.validation import arguments

MOST_VALUES = 512
# The least eigenvalue of the noise's correlation matrix that float32 can still invert.
_SINGULAR = 1e-4
# With fewer effective paths than this, not even the standard error can be trusted.
LEAST_EFFECTIVE = 20


@dataclass(frozen=True, eq=False)
class WeightedPaths(Paths):
    """Bridges with weights that remove the operator's error from any average over them."""

    log_weights: Float[np.ndarray, " n"] = field(kw_only=True)

    @classmethod
    def of(
        cls,
        times: np.ndarray,
        values: np.ndarray,
        log_weights: np.ndarray,
        proposal: str = "reverse bridge",
    ) -> Self:
        figures: dict[str, float] = {"ess": effective_share(log_weights)}
        if lost := int(np.sum(log_weights == -np.inf)):
            figures["not_finite"] = lost
        told = Diagnostics(f"{proposal} with importance weights", figures)
        return cls(times, values, diagnostics=told, log_weights=log_weights)

    @property
    def weights(self) -> Float[np.ndarray, " n"]:
        """They add up to one."""
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @property
    def ess(self) -> float:
        """The effective sample size, as a share of the paths."""
        return effective_share(self.log_weights)

    def resample(self, n: int | None = None, seed: int = 0) -> Paths:
        """`n` equally weighted paths, some repeated; by default, the effective number."""
        effective = self.ess * len(self.values)
        if effective < min(LEAST_EFFECTIVE, len(self.values) / 2):
            raise InputError(
                f"the weights leave only {effective:.1f} effective paths: sample more of them"
            )
        n = round(effective) if n is None else arguments.paths(n)
        random = generator(seed, Stream.RESAMPLING)
        marks = (np.arange(n) + random.random()) / n
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], marks)
        before = self.diagnostics or Diagnostics("weighted paths", {"ess": self.ess})
        figures = {**before.evidence, "distinct_paths": len(np.unique(chosen))}
        told = Diagnostics(f"{before.method}, resampled", figures)
        return Paths(self.times, self.values[random.permutation(chosen)], diagnostics=told)


def has_density(bridge: Bridge, target: np.ndarray) -> bool:
    """Whether the noise moves every value in its own way, at the start and at the target."""
    if target.size > MOST_VALUES or bridge.law.damped or not bridge.law.power.all():
        return False
    if bridge.process.state_space() is not None:
        return False  # a reflected step is not Gaussian
    frame = bridge.on(target.shape[:-1])
    ends = np.stack([np.zeros(target.shape, np.float32), frame.final_deviation(target)])
    for matrix in np.asarray(_covariances(frame.chain, ends), float):
        deviations = np.sqrt(np.diag(matrix))
        correlation = ratio(matrix, np.outer(deviations, deviations))
        if not np.isfinite(matrix).all() or np.linalg.eigvalsh(correlation)[0] < _SINGULAR:
            return False
    return True


def weighted_states(
    bridge: Bridge, target: np.ndarray, n: int, wanted: np.ndarray, key: PRNGKeyArray
) -> tuple[np.ndarray, Float[np.ndarray, " n"]]:
    """Bridges after the `wanted` steps, and log weights whose mean is the target's density."""
    frame = bridge.on(target.shape[:-1])
    end, log_weights = frame.final_deviation(target), np.empty(n)
    learned = frame.view, bridge.moments, bridge.operator

    def run(paths: np.ndarray, slots: np.ndarray, kept: int) -> np.ndarray:
        # A weight is whole only at the start, so that is recorded too, in a row of its own.
        slots = np.where(slots == kept, kept + 1, slots)
        slots[0] = first = min(slots[0], kept)
        rows, logs = _weighted(frame.chain, *learned, end, key, paths, slots, kept + 1)
        log_weights[paths] = np.asarray(logs)[:, first]
        return np.asarray(rows)[:, :-1]

    values = room_for(n, (len(wanted), *target.shape))
    states_of(bridge, frame, run, values, wanted, False, strict=False)
    # A path that is not finite, or passes a bound, has no weight. It holds the target instead.
    lost = ~np.isfinite(values.reshape(n, -1).sum(axis=1))
    refuse_many(int(lost.sum()), n, is_all_lost=bool(lost.all()))
    lost |= ~np.isfinite(log_weights)
    values[lost], log_weights[lost] = target, -np.inf
    values[:, wanted == bridge.steps] = target
    units = np.log(frame.gauge(-1)).sum() + target.size * math.log(math.tau) / 2
    return values, log_weights - units


def _root_and_inverse(covariance: Array) -> tuple[Array, Array]:
    if len(covariance) == 1:
        return covariance**0.5, covariance**-0.5

    # One matrix at a time: jaxlib's batched LAPACK calls wait for XLA's own thread pool, and two of
    # them at once can deadlock on two cores.
    @jax.custom_batching.sequential_vmap
    def factorise(covariance: Array) -> tuple[Array, Array]:
        root = jnp.linalg.cholesky(covariance)
        return root, solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True)

    return factorise(covariance)


@compiled
def _covariances(chain: Chain, ends: Array) -> Array:
    return jax.vmap(chain.motion.covariance)(jnp.array([0, chain.steps - 1]), ends)


@partial(compiled_loop, static="kept")
def _weighted(
    chain: Chain,
    view: View,
    moments: Moment,
    operator: Operator | None,
    end: Array,
    key: PRNGKeyArray,
    paths: Array,
    slots: Array,
    kept: int,
) -> tuple[Array, Array]:
    motion = chain.motion

    def one(i: Array, z: Array, learned: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        row, is_free = chain.at(i), i > 0

        def root(z: Array, gain: Array) -> tuple[Array, Array]:
            factor, inverse = _root_and_inverse(motion.covariance(i, z).astype(z.dtype))
            gain = jnp.broadcast_to(gain, z.shape).ravel()
            return gain[:, None] * factor, inverse / gain[None]

        # Gaussian steps, as the density needs, even where the process draws its own in other ways.
        back, _ = root(z, jnp.where(is_free, row.reverse_noise_gain, 1))
        white = normal(jax.random.fold_in(key, i), z.size)
        before = is_free * (chain.backward_mean(i, z, learned) + (back @ white).reshape(z.shape))
        mean = chain.advance(i, before, motion.pull(i, before) - motion.steering(i, before), 0.0)
        forth, unforth = root(before, row.noise_gain)
        needed = unforth @ (z - mean).ravel().astype(z.dtype)
        volume = jnp.log(jnp.where(is_free, jnp.diag(back), 1) / jnp.diag(forth))
        change = jnp.sum(volume + (is_free * white**2 - needed**2) / 2)
        if motion.bounds is not None:
            change = jnp.where(jnp.allclose(motion.confined(i, before), before), change, -jnp.inf)
        return before, change

    def step(keys: PRNGKeyArray, state: tuple[Array, Array], i: Array) -> tuple[Array, Array]:
        z, log_weight = state
        learned = view.push(operator, moments.at(i[None]), z.reshape(len(z), -1, z.shape[-1]))
        z, change = jax.vmap(partial(one, i))(z, learned.reshape(z.shape), keys)
        return z, log_weight + change

    def share(paths: Array) -> tuple[Array, Array]:
        first = jnp.broadcast_to(end, (len(paths), *end.shape)), jnp.zeros(len(paths), jnp.float32)
        return record(partial(step, path_keys(key, paths)), first, slots, kept, backwards=True)

    return mapped(share, paths)
