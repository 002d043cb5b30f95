"""Importance weights: the forward steps' densities over the reverse steps'.

Weighted bridges have the chain's exact law, whatever the operator's error, and the mean weight is
the density of the target.
"""

from dataclasses import dataclass, field
from typing import Self, final

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.errors import InputError
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.dynamics import Dynamics
from doobridge.guides.reverse.sampling import weighted_bridge_states
from doobridge.inference.redrawing import refuse_many
from doobridge.numerics.formulas import ratio
from doobridge.numerics.weights import effective_share, resampled
from doobridge.processes import Paths
from doobridge.processes.randomness import Stream, generator
from doobridge.results.diagnostics import Diagnostics
from doobridge.runtime.devices import compiled
from doobridge.validation import arguments

# Each step of each path factorises a covariance of this size.
MOST_VALUES = 512
# The least eigenvalue of the noise's correlation matrix that float32 can still invert.
_SINGULAR = 1e-4
# With fewer effective paths than this, not even the standard error can be trusted.
LEAST_EFFECTIVE = 20


@final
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
        chosen = resampled(self.log_weights, n, random)
        before = self.diagnostics or Diagnostics("weighted paths", {"ess": self.ess})
        figures = {**before.evidence, "distinct_paths": len(np.unique(chosen))}
        told = Diagnostics(f"{before.method}, resampled", figures)
        return Paths(self.times, self.values[random.permutation(chosen)], diagnostics=told)


def has_density(bridge: Bridge, target: np.ndarray) -> bool:
    """Whether the noise moves every value in its own way, at the start and at the target."""
    if target.size > MOST_VALUES or bridge.law.is_damped or not bridge.law.diffusion.all():
        return False
    if bridge.process.state_space() is not None:
        return False  # a reflected step is not Gaussian
    frame = bridge.on(target.shape[:-1])
    ends = np.stack([np.zeros(target.shape, np.float32), frame.final_deviation(target)])
    for matrix in np.asarray(
        _covariances(frame.discretisation.dynamics, np.array([0, bridge.law.steps - 1]), ends),
        float,
    ):
        deviations = np.sqrt(np.diag(matrix))
        correlation = ratio(matrix, np.outer(deviations, deviations))
        if not np.isfinite(matrix).all() or np.linalg.eigvalsh(correlation)[0] < _SINGULAR:
            return False
    return True


def weighted_states(
    bridge: Bridge, target: np.ndarray, n: int, steps: np.ndarray, key: PRNGKeyArray
) -> tuple[np.ndarray, Float[np.ndarray, " n"]]:
    """Bridges after their own `steps`, and log weights whose mean is the target's density."""
    values, log_weights = weighted_bridge_states(bridge, target, n, steps, key)
    # A path that is not finite, or passes a bound, has no weight. It holds the target instead.
    lost = ~np.isfinite(values.reshape(n, -1).sum(axis=1))
    refuse_many(int(lost.sum()), n, is_all_lost=bool(lost.all()))
    lost |= ~np.isfinite(log_weights)
    values[lost], log_weights[lost] = target, -np.inf
    return values, log_weights


@compiled
def _covariances(dynamics: Dynamics, steps: Array, states: Array) -> Array:
    return jax.vmap(dynamics.covariance)(steps, states)
