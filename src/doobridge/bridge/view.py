"""How the operator sees a state on one grid: unit-free inputs in, a unit-free push out."""

import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.bridge.linear import LinearLaw, ratio
from doobridge.bridge.settings import Settings
from doobridge.domains import Domain, Shape
from doobridge.operator import Operator, Plan
from doobridge.processes import Process

CLOCKS = 2
# The learned part of a flow's drift is a product of velocity fields, so its length is shorter.
_SMOOTHING = 0.5

Batch = Float[Array, "samples points d"]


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


class Smoothing(eqx.Module):
    """Turns pushes at the training grid's points into a smooth velocity field of space.

    Points that are close in space then move alike, so a push neither roughens an outline nor
    makes it cross itself. Positions are centred, and in units of the kernel's width.
    """

    anchors: Float[Array, "anchors d"]
    points: Float[Array, "points d"]
    restriction: Float[Array, "anchors points"] | None
    extension: Float[Array, "points anchors"]
    inverse_width: Float[Array, ""]

    def restrict(self, z: Batch) -> Batch:
        return z if self.restriction is None else jnp.einsum("ap,spd->sad", self.restriction, z)

    def __call__(self, push: Batch, z_at_anchors: Batch, z: Batch) -> Batch:
        anchors = self.anchors[None] + z_at_anchors * self.inverse_width
        points = self.points[None] + z * self.inverse_width
        axes = range(z.shape[-1])
        kernel = jnp.exp(-sum((points[:, :, None, k] - anchors[:, None, :, k]) ** 2 for k in axes))
        summed = jnp.stack([(kernel * push[:, None, :, k]).sum(axis=2) for k in axes], axis=-1)
        return summed / (kernel.sum(axis=2)[..., None] + 1e-3)


class View(eqx.Module):
    plan: Plan
    scenery: Float[Array, "points features"]
    inverse_reach: Float[Array, " d"]
    smoothing: Smoothing | None

    @classmethod
    def of(
        cls,
        process: Process,
        domain: Domain,
        landmarks: list[np.ndarray],
        law: LinearLaw,
        grid: Shape,
        training_grid: Shape,
        settings: Settings,
    ) -> Self:
        """`landmarks` are the states that the operator always sees: the start, and a far target."""

        def on(shape: Shape, state: np.ndarray) -> np.ndarray:
            return domain.interpolate(state, shape).reshape(-1, state.shape[-1])

        coarse = on(training_grid, landmarks[0])
        middle, reach = coarse.mean(axis=0), law.spread.max(axis=0)
        smoothing, length = None, process.smoothness_in_space()
        if length is not None:
            width = np.sqrt(2) * _SMOOTHING * length
            same = grid == training_grid
            smoothing = Smoothing(
                _single((coarse - middle) / width),
                _single((on(grid, landmarks[0]) - middle) / width),
                None if same else _single(domain.resampling(grid, training_grid)),
                _single(np.eye(len(coarse)) if same else domain.resampling(training_grid, grid)),
                _single(1 / width),
            )
            grid = training_grid
        features = [np.ones((math.prod(grid), 1)), domain.embedding(grid)]
        for state in landmarks:
            seen = on(training_grid, state)
            # A nearly constant state must not have its rounding errors scaled up into features.
            size = np.maximum(seen.std(axis=0), 0.01 * reach)
            features.append(ratio(on(grid, state) - seen.mean(axis=0), size))
        scenery, plan = np.hstack(features), Plan.of(domain, grid, training_grid, settings.levels)
        return cls(plan, _single(scenery), _single(ratio(1, reach)), smoothing)

    def new_operator(self, width: int, random: np.random.Generator) -> Operator:
        d = len(self.inverse_reach)
        return Operator(2 * d + self.scenery.shape[1], d, CLOCKS, width, self.plan, random)

    def push(self, operator: Operator | None, moment: Moment, z: Batch) -> Batch:
        """The learned part of the drift, in units of the known part's typical size."""
        if operator is None:
            return jnp.zeros_like(z)
        seen = z if self.smoothing is None else self.smoothing.restrict(z)
        state = seen.transpose(1, 2, 0)
        inputs = [
            state * moment.inverse_spread.T[None],
            state * self.inverse_reach[None, :, None],
            jnp.broadcast_to(self.scenery[..., None], (*self.scenery.shape, len(z))),
        ]
        push = operator(jnp.concatenate(inputs, axis=1), moment.clocks.T, self.plan)
        push = push.transpose(2, 0, 1)
        if self.smoothing is None:
            return push
        push = self.smoothing(push, seen, z)
        if moment.balance is None:
            return push
        excess = moment.balance @ (seen * moment.inverse_spread[:, None])
        return push - jnp.einsum("pa,sad->spd", self.smoothing.extension, excess)


def _single(values: np.ndarray) -> Array:
    return np.asarray(values, np.float32)  # type: ignore[return-value]
