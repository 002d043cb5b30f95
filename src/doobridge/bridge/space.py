"""What the operator of a flow is told about space, and how its push moves space."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.numerics.formulas import gaussian_kernel, ratio
from doobridge.runtime.devices import in_blocks

# The learned part of a flow's drift is a product of velocity fields, so its length is shorter.
_SMOOTHING = 0.5
# Modes below this share of the kernel's largest are damped, or digitising noise would be a force.
_RIDGE = 4e-3
_SOLVER_STEPS = 4

Batch = Float[Array, "samples points d"]
# With the points last, every product with a kernel runs along them.
_Rows = Float[Array, "samples rows points"]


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

    def smoothed(self, push: Batch, moves_at_anchors: Batch, moves: Batch) -> Batch:
        """Pushes at the anchors as a smooth velocity field of space, at the points.

        Points that are close then move alike, so a push neither roughens an outline nor makes it
        cross itself.
        """
        anchors = self.anchors[None] + moves_at_anchors.mT * self.inverse_length
        points = self.points[None] + moves.mT * self.inverse_length
        weights, anchors = _with_ones(push.mT), anchors / _SMOOTHING
        sums = in_blocks(lambda some: weights @ kernel_between(anchors, some), points / _SMOOTHING)
        return (sums[:, :-1] / (sums[:, -1:] + 1e-3)).mT

    def bend(self, moves: Batch, z: Batch) -> Batch:
        """How a geodesic that has come by `z` turns over its second half, in the flow's lengths.

        With little noise this is all there is to learn, and a network would be slow to find it, as
        it goes through the inverse of the kernel. It is the midpoint rule on Hamilton's equations.
        """
        end, z = self.anchors[None] + moves.mT * self.inverse_length, z.mT * self.inverse_length
        middle, (samples, d, count) = end - z / 2, z.shape
        kernel = kernel_between(middle, middle)
        momentum = self._solve(kernel, z)
        moments = _with_ones(middle)[:, :, None] * momentum[:, None]
        sums = (moments.reshape(samples, -1, count) @ kernel).reshape(moments.shape)
        velocity = sums[:, -1]
        force = sum(
            (middle * velocity[:, k, None] - sums[:, :-1, k]) * momentum[:, k, None]
            for k in range(d)
        )
        return ((momentum + force / 2) @ kernel_between(end, end) - velocity).mT

    def _solve(self, kernel: Array, velocity: _Rows) -> _Rows:
        """A few conjugate gradient steps, preconditioned by the kernel at the start."""

        def step(_: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            momentum, left, direction, before = carry
            guess = left @ self.inverse_kernel
            size = jnp.sum(left * guess, axis=2, keepdims=True)
            direction = guess + ratio(size, before, xp=jnp) * direction
            image = direction @ kernel + self.ridge * direction
            stride = ratio(size, jnp.sum(direction * image, axis=2, keepdims=True), xp=jnp)
            return momentum + stride * direction, left - stride * image, direction, size

        zeros = jnp.zeros_like(velocity)
        return jax.lax.fori_loop(0, _SOLVER_STEPS, step, (zeros, velocity, zeros, zeros[..., :1]))[
            0
        ]


def kernel_between(one: _Rows, other: _Rows) -> Float[Array, "samples one other"]:
    # The squared distances are a matrix product, as XLA does not vectorise the plain differences.
    halves = [-sum(row**2 for row in jnp.split(x, x.shape[1], axis=1)) / 2 for x in (one, other)]
    left = _with_ones(jnp.concatenate([one, halves[0]], axis=1))
    right = jnp.concatenate([_with_ones(other), halves[1]], axis=1)
    return jnp.exp(jnp.minimum(left.mT @ right, 0))


def _with_ones(rows: _Rows) -> _Rows:
    return jnp.concatenate([rows, jnp.ones_like(rows[:, :1])], axis=1)
