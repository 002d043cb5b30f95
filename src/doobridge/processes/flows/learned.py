"""A flow whose velocity fields come from a sample of specimens."""

from typing import Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from doobridge.domains import Grid, Shape
from doobridge.errors import InputError
from doobridge.numerics.formulas import gaussian_kernel, spaced, total
from doobridge.numerics.geometry import radius
from doobridge.processes.base import State
from doobridge.processes.flows.base import Flow
from doobridge.processes.parameters import with_fields
from doobridge.runtime.devices import in_blocks
from doobridge.shapes.alignment import Similarity, onto_each
from doobridge.validation import arguments

# The flow follows a shape into another frame if that leaves this share of their distance. A shape
# that is then still this many radii away is none of the sample's kind.
_NEARER, _UNLIKE = 0.7, 0.5
_COMPARED = 2000
_TOGETHER, _NODES_TOGETHER = 32, 2


@final
class LearnedFlow(Flow):
    """`dX(s) = amplitude Σₖ φₖ(X(s)) dWₖ`. Made by `learn_flow`.

    `φₖ(x) = Σ_c weights[k, cells[c]] exp(-|u - c|² / 2)`, with `x = corner + u @ steps`, is a sum
    of bumps at the nodes `c` of a lattice. A bump is a product over the axes, which keeps a step
    cheap. On the shape `template`, a coordinate's variance is `amplitude²` per unit time, on
    average.
    """

    corner: Float[np.ndarray, " d"] = eqx.field(repr=False)
    steps: Float[np.ndarray, "d d"] = eqx.field(repr=False)
    cells: Int[np.ndarray, " *lattice"] = eqx.field(repr=False)
    weights: Float[np.ndarray, "fields bumps d"] = eqx.field(repr=False)
    template: Float[np.ndarray, "points d"] = eqx.field(repr=False)

    @classmethod
    def of(
        cls, centres: np.ndarray, width: float, fields: np.ndarray, template: np.ndarray
    ) -> Self:
        """From `fields`, the weights of bumps whose `centres` are multiples of their `width`."""
        nodes, corner = np.rint(centres / width).astype(int), centres.min(axis=0)
        nodes -= nodes.min(axis=0)
        box = nodes.max(axis=0) + 1
        # Idle nodes, bumps and fields round their numbers up, so that flows share compiled code.
        cells = np.full(box + -box % _NODES_TOGETHER, len(nodes), np.int32)
        cells[tuple(nodes.T)] = np.arange(len(nodes))
        idle = -len(fields) % _TOGETHER, 1 + -(len(nodes) + 1) % _TOGETHER, 0
        on_template = gaussian_kernel(template, centres, width) @ fields
        amplitude = float(np.sqrt(np.sum(on_template**2, axis=0).mean()))
        weights = np.pad(fields / amplitude, [(0, count) for count in idle])
        return cls(amplitude, corner, width * np.eye(len(corner)), cells, weights, template)  # type: ignore[call-arg]

    @property  # type: ignore[misc]
    def length(self) -> float:  # type: ignore[override]
        """The bumps' width. It is no parameter, as the fields were fitted with it."""
        return (self.steps[0] ** 2).sum() ** 0.5

    def with_amplitude(self, amplitude: float) -> Self:
        return with_fields(self, amplitude=arguments.size("amplitude", amplitude))

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        weights = self.amplitude * jnp.tensordot(dw, self.weights, 1)
        return self._field(weights, x.reshape(-1, x.shape[-1])).reshape(x.shape)

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        self._check(d)
        return (len(self.weights),)

    def kernel(self, points: Array, others: Array) -> Array:
        def fields(points: Array) -> Float[Array, "points d fields"]:
            first, across = self._bumps(self._places(points))
            nodes = (first[:, None] * across[None]).reshape(self.cells.size, -1)
            return jnp.tensordot(nodes, jnp.asarray(self.weights).T[:, self.cells.ravel()], (0, 1))

        own = self.amplitude * fields(points)
        return jnp.tensordot(
            own, own if others is points else self.amplitude * fields(others), (2, 2)
        )

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        origin = start.reshape(-1, start.shape[-1]).mean(axis=0)
        moved = with_fields(self, corner=self.corner - origin, template=self.template - origin)
        return moved, start - origin

    def placed_on(self, state: np.ndarray) -> Self:
        """Moved, turned and resized onto a shape that lies in another frame than the specimens."""
        self._check(state.shape[-1])
        shape = state.reshape(-1, state.shape[-1])
        # Points correspond by their share of the way through the list, as on another grid.
        rows = np.arange(len(shape)) * len(self.template) // len(shape)
        if len(shape) <= shape.shape[1] or not radius(shape):
            return self
        distances = [_distance(self.template, shape)]
        move = onto_each(self.template[rows], shape, mirrors=True)
        distances.append(_distance(move(self.template), shape) / _NEARER)
        if min(distances) > _UNLIKE:
            raise InputError(
                "the shape is unlike the specimens that this flow was learned from. It must have "
                "their points, in their order, or else lie in the frame of the flow's `template`"
            )
        return self if distances[0] <= distances[1] else self.moved(move)

    def moved(self, move: Similarity) -> Self:
        scale = np.asarray(move.scale).item()
        return with_fields(
            self.with_amplitude(scale * self.amplitude),
            corner=move(self.corner[None])[0],
            steps=scale * self.steps @ move.rotation,
            weights=self.weights @ move.rotation,
            template=move(self.template),
        )

    def _check(self, d: int) -> None:
        if d != len(self.corner):
            raise InputError(f"this flow was learned in {len(self.corner)}-D, not in {d}-D")

    def _field(
        self, weights: Float[ArrayLike, "bumps d"], points: Array
    ) -> Float[Array, "points d"]:
        box, d = self.cells.shape, len(self.corner)
        table = jnp.asarray(weights).T[:, self.cells].reshape(d * box[0], -1)

        # With the points last, so that all of it runs along them in vector units.
        def velocity(places: Array) -> Array:
            first, across = self._bumps(places)
            sums = (table @ across).reshape(d, box[0], -1)
            return total(sums * first[None], 1)

        return in_blocks(velocity, self._places(points)).T

    def _places(self, points: Array) -> Float[Array, "d points"]:
        return (self.steps / self.length**2) @ (points - self.corner[None]).T

    def _bumps(self, places: Array) -> tuple[Array, Array]:
        """Each bump's factor along the lattice's first axis, and that across it, as `(nodes,
        points)`.
        """
        first, *rest = (
            jnp.exp(-((u[None] - jnp.arange(n, dtype=u.dtype)[:, None]) ** 2) / 2)
            for u, n in zip(places, self.cells.shape, strict=True)
        )
        across = rest[0] if len(rest) == 1 else rest[0][:, None] * rest[1][None]
        return first, across.reshape(-1, places.shape[1])


def _distance(template: np.ndarray, shape: np.ndarray) -> float:
    """From the shape's points to the nearest of the template's, and back if they are as many."""
    from scipy.spatial import KDTree

    def one_way(some: np.ndarray, others: np.ndarray) -> float:
        return np.sqrt(np.mean(KDTree(others).query(some[spaced(len(some), _COMPARED)])[0] ** 2))

    back = one_way(template, shape) if len(shape) >= len(template) else 0.0
    return max(one_way(shape, template), back) / radius(template)
