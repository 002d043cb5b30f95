"""How the operator reads and moves the points of a flow.

It runs on the training grid's points, the *anchors*, and a Gaussian kernel turns its output there
into a velocity field of space. Batches are `(samples, points, d)`.
"""

from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float

from doobridge.guides.reverse.operator_input import (
    BOUND,
    Batch,
    Channels,
    Encoding,
    Instant,
    standardised,
)
from doobridge.numerics.formulas import gaussian_kernel
from doobridge.runtime.devices import in_blocks

# The learned part of a flow's drift is a product of velocity fields, so its length is shorter.
_SMOOTHING = 0.5
# Modes below this share of the kernel's largest are damped, or digitising noise would be a force.
_RIDGE = 4e-3
# The bend is only an input, which the operator corrects, so a rough one will do.
_SOLVER_STEPS = 4

# With the points last, every product with a kernel runs along them.
_Rows = Float[Array, "samples rows points"]


@final
class Space(eqx.Module):
    """The start's points, and the training grid's as `anchors`: centred, in the flow's lengths."""

    anchors: Float[Array, "d anchors"]
    points: Float[Array, "d points"]
    inverse_length: Float[Array, ""]
    ridge: Float[Array, ""]
    inverse_kernel: Float[Array, "anchors anchors"]

    @classmethod
    def of(cls, anchors: np.ndarray, points: np.ndarray, length: float) -> Self:
        middle, kernel = anchors.mean(axis=0), gaussian_kernel(anchors, anchors, length)
        ridge = _RIDGE * np.linalg.norm(kernel, 2)
        inverse = np.linalg.inv(kernel + ridge * np.eye(len(kernel)))
        places = ((x - middle).T / length for x in (anchors, points))
        return cls(*places, 1 / length, ridge, inverse)  # type: ignore[call-arg]

    def smoothed(self, residual: Batch, moves_at_anchors: Batch, moves: Batch) -> Batch:
        """`Σₐ k(x, a) residual(a) / Σₐ k(x, a)`: the anchors' output as a field, at the points.

        Points that are close then move alike, so the residual neither roughens an outline nor
        makes it cross itself.
        """
        anchors = self.anchors[None] + moves_at_anchors.mT * self.inverse_length
        points = self.points[None] + moves.mT * self.inverse_length
        weights, anchors = _with_ones(residual.mT), anchors / _SMOOTHING
        sums = in_blocks(
            lambda some: weights @ gaussian_kernels(anchors, some), points / _SMOOTHING
        )
        return (sums[:, :-1] / (sums[:, -1:] + 1e-3)).mT

    def bend(self, moves: Batch, z: Batch) -> Batch:
        """How a geodesic that has come by `z` turns over its second half, in the flow's lengths.

        With little noise this is all there is to learn, and a network would be slow to find it, as
        it goes through the inverse of the kernel. It is the midpoint rule on Hamilton's equations.
        """
        end, z = self.anchors[None] + moves.mT * self.inverse_length, z.mT * self.inverse_length
        middle, (samples, d, count) = end - z / 2, z.shape
        kernel = gaussian_kernels(middle, middle)
        momentum = self._solve(kernel, z)
        moments = _with_ones(middle)[:, :, None] * momentum[:, None]
        sums = (moments.reshape(samples, -1, count) @ kernel).reshape(moments.shape)
        velocity = sums[:, -1]
        force = sum(
            (middle * velocity[:, k, None] - sums[:, :-1, k]) * momentum[:, k, None]
            for k in range(d)
        )
        return ((momentum + force / 2) @ gaussian_kernels(end, end) - velocity).mT

    def _solve(self, kernel: Array, velocity: _Rows) -> _Rows:
        """`(kernel + ridge)⁻¹ velocity`, by conjugate gradients from the kernel at the start."""

        def solve(kernel: Array, row: Array) -> Array:
            how: dict[str, Any] = {"tol": 0, "atol": 1e-15, "maxiter": _SOLVER_STEPS}
            damped, guess = (
                (lambda p: p @ kernel + self.ridge * p),
                (lambda v: v @ self.inverse_kernel),
            )
            return cg(damped, row, M=guess, **how)[0]

        return jax.vmap(jax.vmap(solve, (None, 0)))(kernel, velocity)


@final
class FlowEncoding(Encoding):
    """If `sees_bend`, the operator is also shown how the geodesic to each state bends.

    The projectors act on the operator's input and output, as flattened states of the anchors.
    """

    space: Space
    sees_bend: bool = eqx.field(static=True)
    input_projector: Float[Array, "values values"] | None = None
    output_projector: Float[Array, "values values"] | None = None

    @property
    def count(self) -> int:
        return 2 + self.sees_bend

    def relative(self, shift: Batch) -> Batch:
        return shift - shift.mean(axis=1, keepdims=True)

    def channels(
        self, z: Batch, shift: Batch | None, instant: Instant, inverse_reach: Array
    ) -> list[Channels]:
        at_anchors = _projected(self.restricted(z), self.input_projector)
        channels = standardised(at_anchors.transpose(1, 2, 0), instant, inverse_reach)
        if not self.sees_bend:
            return channels
        unit = instant.inverse_std * inverse_reach[None] / self.space.inverse_length**2
        bend = self.space.bend(self._moves(z, shift)[0], at_anchors) * unit[:, None]
        return [*channels, jnp.tanh(bend / BOUND).transpose(1, 2, 0)]

    def decoded(self, output: Channels, z: Batch, shift: Batch | None, instant: Instant) -> Batch:
        output = _projected(output.transpose(2, 0, 1), self.output_projector)
        field = self.space.smoothed(output, *self._moves(z, shift))
        if instant.stein is None:
            return field
        scores = self.restricted(z) * instant.inverse_std[:, None]
        return field - self.extended(instant.stein @ scores)

    def _moves(self, z: Batch, shift: Batch | None) -> tuple[Batch, Batch]:
        """From the start that `space` holds: at the anchors, and at all points."""
        if shift is None:
            return self.restricted(z), z
        return self.restricted(z) + self.restricted(shift), z + shift


def _projected(states: Batch, matrix: Array | None) -> Batch:
    return (
        states
        if matrix is None
        else (states.reshape(len(states), -1) @ matrix).reshape(states.shape)
    )


def gaussian_kernels(one: _Rows, other: _Rows) -> Float[Array, "samples one other"]:
    # The squared distances are a matrix product, as XLA does not vectorise the plain differences.
    halves = [-sum(row**2 for row in jnp.split(x, x.shape[1], axis=1)) / 2 for x in (one, other)]
    left = _with_ones(jnp.concatenate([one, halves[0]], axis=1))
    right = jnp.concatenate([_with_ones(other), halves[1]], axis=1)
    return jnp.exp(jnp.minimum(left.mT @ right, 0))


def _with_ones(rows: _Rows) -> _Rows:
    return jnp.concatenate([rows, jnp.ones_like(rows[:, :1])], axis=1)
