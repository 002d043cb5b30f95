"""How the operator sees a state on one grid: unit-free inputs in, a unit-free push out."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.bridge.coupled import CoupledLaw
from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.population import Population
from doobridge.bridge.settings import Settings
from doobridge.bridge.space import Batch, Space
from doobridge.domains import Domain, Grid, Shape, Transfer
from doobridge.numerics.formulas import gaussian_kernel, ratio
from doobridge.operator import Operator, Plan
from doobridge.processes import Process
from doobridge.processes.damping import Damping
from doobridge.runtime.devices import compiled

CLOCKS = 2
_RIDGE, _BOUND = 1e-4, 2.0
# The noise in a mode, beside that in the loudest, below which the operator does not see it.
_DRIVEN = 1e-3


class Moment(eqx.Module):
    """What the operator knows of the time. In a table there is one row a step."""

    inverse_spread: Float[Array, "*rows d"]
    clocks: Float[Array, "*rows clocks"]
    balance: Float[Array, "*rows anchors anchors"] | None

    @classmethod
    def table(cls, law: LinearLaw, balance: np.ndarray | None) -> Self:
        return jax.tree.map(_single, cls(ratio(1, law.spread), law.clocks, balance))  # type: ignore[arg-type]

    def at(self, steps: Array) -> Self:
        return jax.tree.map(lambda table: table[steps], self)


class View(eqx.Module):
    """Where the learned part is smooth, under a flow or damping, the operator runs on the training
    grid alone, between `restriction` and `extension`. `shift` leads from the central start of a
    population to each sample's own.
    """

    plan: Plan
    scenery: Float[Array, "points features"]
    inverse_reach: Float[Array, " d"]
    inverse_size: Float[Array, " d"]
    space: Space | None
    restriction: Transfer | None
    extension: Transfer | None
    sight: Float[Array, "points points"] | None
    shift: Batch | None = None
    sees_bend: bool = eqx.field(static=True, default=False)
    pushes_unseen: bool = eqx.field(static=True, default=True)

    @classmethod
    def of(
        cls,
        process: Process,
        domain: Domain,
        landmarks: list[np.ndarray],
        population: Population | None,
        law: LinearLaw,
        grid: Shape,
        training_grid: Shape,
        settings: Settings,
    ) -> Self:
        """`landmarks` are the states that the operator always sees: the start, and a far target."""

        def on(shape: Shape, state: np.ndarray) -> np.ndarray:
            return domain.interpolate(state, shape).reshape(-1, state.shape[-1])

        is_coupled = isinstance(law, CoupledLaw)
        training_grid = law.operator_grid if isinstance(law, CoupledLaw) else training_grid
        coarse, fine = on(training_grid, landmarks[0]), on(grid, landmarks[0])
        reach, length = law.spread.max(axis=0), process.smoothness_in_space()
        space = None if length is None else Space.of(coarse, fine, length)
        restriction = extension = None
        if (length is not None or law.damped) and grid != training_grid:
            restriction = domain.transfer(grid, training_grid)
            extension = domain.transfer(training_grid, grid)
            if length is not None and not domain.has_every_grid:
                extension = _through_space(coarse, fine, length)
            grid = training_grid
        features = [np.ones((math.prod(grid), 1)), domain.embedding(grid)]
        for state in landmarks:
            seen = on(training_grid, state)
            size = np.hypot(seen.std(axis=0), 0 if population is None else population.spread)
            # A nearly constant state must not have its rounding errors scaled up into features.
            inverse_size = ratio(1, np.maximum(size, 0.01 * reach))
            features.append((on(grid, state) - seen.mean(axis=0)) * inverse_size)
        sight: Any = None
        if isinstance(law, CoupledLaw):
            sight = law.sight
        elif damping := process.damping(Grid.of(domain, training_grid)):
            sight = _sight(damping, training_grid)
        if settings.pointwise:
            plan = Plan.pointwise(settings.levels, math.prod(grid))
        else:
            plan = Plan.of(domain, grid, training_grid, settings.levels)
        parts = (
            np.hstack(features),
            ratio(1, reach),
            inverse_size,
            space,
            restriction,
            extension,
            sight,
        )
        sees_bend = settings.geodesic and space is not None and len(landmarks) == 1
        return cls(
            plan, *jax.tree.map(_single, parts), sees_bend=sees_bend, pushes_unseen=not is_coupled
        )  # type: ignore[misc]

    def moved(self, shift: Any) -> Self:
        if shift is None:
            return self
        if self.space is not None:
            shift = shift - shift.mean(axis=1, keepdims=True)
        return replace(self, shift=shift.astype(np.float32))

    def new_operator(self, width: int, random: np.random.Generator) -> Operator:
        d = len(self.inverse_reach)
        return Operator(
            (2 + self.sees_bend) * d + self.scenery.shape[1], d, CLOCKS, width, self.plan, random
        )

    def push(self, operator: Operator | None, moment: Moment, z: Batch) -> Batch:
        """The learned part of the drift, in units of the known part's typical size."""
        if operator is None:
            return jnp.zeros_like(z)
        restrict, extend = (way or (lambda x: x) for way in (self.restriction, self.extension))
        seen = restrict(z)
        state, scenery = seen.transpose(1, 2, 0), self.scenery[..., None]
        state = state if self.sight is None else jnp.tensordot(self.sight, state, 1)
        scenery = jnp.broadcast_to(scenery, (*self.scenery.shape, len(z)))
        moves, seen_moves = z, seen
        if self.shift is not None:
            shift = restrict(self.shift)
            moves, seen_moves = z + self.shift, seen + shift
            start = shift.transpose(1, 2, 0) * self.inverse_size[None, :, None]
            # Bounded, or a start in the tail of the population would take the operator far out.
            start = _BOUND * jnp.tanh((scenery[:, -z.shape[-1] :] + start) / _BOUND)
            scenery = scenery.at[:, -z.shape[-1] :].set(start)
        scaled = [state * moment.inverse_spread.T[None], state * self.inverse_reach[None, :, None]]
        if self.space is not None and self.sees_bend:
            unit = moment.inverse_spread * self.inverse_reach[None] / self.space.inverse_length**2
            bend = self.space.bend(seen_moves, seen) * unit[:, None]
            scaled.append(jnp.tanh(bend / _BOUND).transpose(1, 2, 0))
        push = operator(jnp.concatenate([*scaled, scenery], axis=1), moment.clocks.T, self.plan)
        if not self.pushes_unseen and self.sight is not None:
            push = jnp.tensordot(self.sight, push, 1)
        push = push.transpose(2, 0, 1)
        if self.space is None:
            return extend(push)
        push = self.space.smoothed(push, seen_moves, moves)
        if moment.balance is None:
            return push
        return push - extend(moment.balance @ (seen * moment.inverse_spread[:, None]))


@partial(compiled, static="grid")
def _sight(damping: Damping, grid: Shape) -> Array:
    """The projection on the modes that the noise drives.

    The exact drift steers the others by a feedback of high gain, and a learned one overshoots.
    """
    units = jnp.eye(math.prod(grid)).reshape(*grid, -1)
    return damping.mix((damping.power >= _DRIVEN, units)).reshape(math.prod(grid), -1)


def _through_space(anchors: np.ndarray, points: np.ndarray, length: float) -> Transfer:
    """Interpolation by the flow's own kernel, so that landmarks that are close get like values."""
    gram = gaussian_kernel(anchors, anchors, length) + _RIDGE * np.eye(len(anchors))
    return Transfer((np.linalg.solve(gram, gaussian_kernel(anchors, points, length)).T,))


def _single(values: np.ndarray) -> Array:
    return np.asarray(values, np.float32)  # type: ignore[return-value]
