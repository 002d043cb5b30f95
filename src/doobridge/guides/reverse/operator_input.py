"""What the operator reads and writes on one grid. Both are free of units.

    residual(t, z) = decoded(operator(channels(z) ++ static features, clocks(t)))

`z` is a batch of deviations from the noise-free path, `(samples, points, d)`.
"""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Domain, Shape, Transfer
from doobridge.guides.reverse.law import AuxiliaryLaw
from doobridge.numerics.formulas import ratio
from doobridge.operator import Operator, Plan

# The time, and the share of the noise that is spent.
CLOCKS = 2
# Features level off at this many deviations, or a rare one would take the operator far out.
BOUND = 2.0

Batch = Float[Array, "samples points d"]
# The operator's own layout.
Channels = Float[Array, "points d samples"]


@final
class Instant(eqx.Module):
    """What is known of the time, for each sample or, in a table, for the end of each step.

    `stein` is a linear correction of the operator's output, for an encoding that takes one.
    """

    inverse_std: Float[Array, "*rows d"]
    clocks: Float[Array, "*rows clocks"]
    stein: Float[Array, "*rows anchors anchors"] | None

    @classmethod
    def table(cls, law: AuxiliaryLaw, stein: np.ndarray | None) -> Self:
        return in_float32(cls(ratio(1, law.std), law.clocks, stein))  # type: ignore[arg-type]

    def at(self, steps: Array) -> Self:
        return jax.tree.map(lambda table: table[steps], self)


class Encoding(eqx.Module):
    """From deviations on the state's grid to the operator's `grid`, and from its output back.

    `shift` leads from the start that the encoding was made for to each sample's own.
    """

    grid: Shape = eqx.field(static=True)
    restriction: Transfer | None
    extension: Transfer | None

    def restricted(self, z: Batch) -> Batch:
        return z if self.restriction is None else self.restriction(z)

    def extended(self, z: Batch) -> Batch:
        return z if self.extension is None else self.extension(z)

    @property
    @abstractmethod
    def count(self) -> int:
        """The length of `channels`."""

    @abstractmethod
    def relative(self, shift: Batch) -> Batch:
        """The part of a change of the start that the operator is to see."""

    @abstractmethod
    def channels(
        self, z: Batch, shift: Batch | None, instant: Instant, inverse_reach: Float[Array, " d"]
    ) -> list[Channels]: ...

    @abstractmethod
    def decoded(
        self, output: Channels, z: Batch, shift: Batch | None, instant: Instant
    ) -> Batch: ...


@final
class OperatorInput(eqx.Module):
    """`features` never change along a path: a constant, the coordinates, and some reference states.

    The last of those is scaled by `inverse_size`, and if `follows_start` it moves with `shift`.
    `inverse_reach` is one over the largest standard deviation of each component.
    """

    encoding: Encoding
    plan: Plan
    features: Float[Array, "points features"]
    inverse_reach: Float[Array, " d"]
    inverse_size: Float[Array, " d"]
    follows_start: bool = eqx.field(static=True)
    shift: Batch | None = None

    @classmethod
    def of(
        cls,
        encoding: Encoding,
        plan: Plan,
        features: tuple[np.ndarray, np.ndarray],
        law: AuxiliaryLaw,
        follows_start: bool,
    ) -> Self:
        """`features` is what `static_features` returns."""
        parts = features[0], ratio(1, law.std.max(axis=0)), features[1]
        return cls(in_float32(encoding), plan, *in_float32(parts), follows_start=follows_start)  # type: ignore[misc]

    def moved(self, shift: Any) -> Self:
        """For paths that each begin `shift` away, `(samples, points, d)`."""
        if shift is None:
            return self
        return replace(self, shift=self.encoding.relative(shift).astype(np.float32))

    def new_operator(self, width: int, random: np.random.Generator) -> Operator:
        d = len(self.inverse_reach)
        inputs = self.encoding.count * d + self.features.shape[1]
        return Operator(inputs, d, CLOCKS, width, self.plan, random)

    def residual(self, operator: Operator, instant: Instant, z: Batch) -> Batch:
        """The learned part of `G`, in units of the auxiliary bridge's typical drift."""
        channels = self.encoding.channels(z, self.shift, instant, self.inverse_reach)
        inputs = jnp.concatenate([*channels, self._features(len(z))], axis=1)
        output = operator(inputs, instant.clocks.T, self.plan)
        return self.encoding.decoded(output, z, self.shift, instant)

    def _features(self, samples: int) -> Array:
        features = jnp.broadcast_to(self.features[..., None], (*self.features.shape, samples))
        if self.shift is None or not self.follows_start:
            return features
        d, shift = len(self.inverse_size), self.encoding.restricted(self.shift).transpose(1, 2, 0)
        start = features[:, -d:] + shift * self.inverse_size[None, :, None]
        return features.at[:, -d:].set(BOUND * jnp.tanh(start / BOUND))


@final
class Residual(eqx.Module):
    """The trained operator on one grid, as a function of the step and of a batch of deviations."""

    operator: Operator
    operator_input: OperatorInput
    instants: Instant

    def __call__(self, i: Array, z: Float[Array, "samples *grid d"]) -> Array:
        flat, instant = z.reshape(len(z), -1, z.shape[-1]), self.instants.at(i[None])
        return self.operator_input.residual(self.operator, instant, flat).reshape(z.shape)


def static_features(
    domain: Domain,
    references: list[np.ndarray],
    grid: Shape,
    training_grid: Shape,
    law: AuxiliaryLaw,
    scatter: np.ndarray | float,
) -> tuple[Float[np.ndarray, "points features"], Float[np.ndarray, " d"]]:
    """The features on `grid`, and the inverse size of the last of the `references`.

    Each is standardised on the training grid. `scatter` is that of a population's starts.
    """
    features = [np.ones((math.prod(grid), 1)), domain.embedding(grid)]
    for state in references:
        coarse, fine = (flat_on(domain, state, shape) for shape in (training_grid, grid))
        # A nearly constant state must not have its rounding errors scaled up into features.
        size = np.maximum(np.hypot(coarse.std(axis=0), scatter), 0.01 * law.std.max(axis=0))
        features.append((fine - coarse.mean(axis=0)) * ratio(1, size))
    return np.hstack(features), ratio(1, size)


def standardised(state: Channels, instant: Instant, inverse_reach: Array) -> list[Channels]:
    """A deviation in units of its standard deviation now, and of the largest that it has."""
    return [state * instant.inverse_std.T[None], state * inverse_reach[None, :, None]]


def flat_on(domain: Domain, state: np.ndarray, grid: Shape) -> Float[np.ndarray, "points d"]:
    return domain.interpolate(state, grid).reshape(-1, state.shape[-1])


def in_float32(tree: Any) -> Any:
    return jax.tree.map(lambda values: np.asarray(values, np.float32), tree)
