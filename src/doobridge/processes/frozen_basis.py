"""Any process with a random basis, on a fixed sample of its bases."""

import math
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import special

from doobridge.domains import Grid, Shape
from doobridge.processes.base import Process, State
from doobridge.processes.bounds import Bounds
from doobridge.processes.damping import Damping

_COLUMNS = 512


class FrozenBasis(Process):
    """`dX = f dt + Σₖ g(basesₖ) dWₖ / √K`, with the `f` and `g` of `free`.

    For a flow these are random Fourier features, whose correlations are right to a few hundredths.
    """

    free: Process
    bases: Float[np.ndarray, "K *basis"]

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        return self.free.drift(t, x, grid)

    def damping(self, grid: Grid) -> Damping:
        return self.free.damping(grid)

    def state_space(self) -> Bounds | None:
        return self.free.state_space()

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        each = jax.vmap(lambda dw, basis: self.free.noise(t, x, grid, dw, basis))(dw, self.bases)
        return each.sum(axis=0) / math.sqrt(len(self.bases))

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        return (len(self.bases), *self.free.dw_shape(grid, d))

    def covariance(self, t: Array, x: State, grid: Grid) -> Array:
        return covariance_over_bases(self.free, t, x, grid)

    def known_variance(self) -> float | None:
        return self.free.known_variance()


def with_frozen_basis(process: Process, d: int) -> Process:
    """The process itself, if it has no random basis."""
    shape = process.basis_shape(d)
    return process if 0 in shape else FrozenBasis(process, _bases(shape))


def covariance_over_bases(
    process: Process, t: Array, x: State, grid: Grid
) -> Float[Array, "values values"]:
    """The mean of `g g*` over the frozen bases."""
    bases, shape = _bases(process.basis_shape(x.shape[-1])), process.dw_shape(grid, x.shape[-1])
    columns = jax.jacrev(lambda dw, basis: process.noise(t, x, grid, dw, basis).ravel())
    roots = jax.vmap(columns, (None, 0), 1)(jnp.zeros(shape, x.dtype), bases).reshape(x.size, -1)
    return roots @ roots.T / len(bases)


@cache
def _bases(shape: Shape) -> Float[np.ndarray, "K *basis"]:
    """Normal numbers whose columns, such as wave vectors, together form a Halton sequence."""
    from scipy.stats import qmc

    count, size = -(-_COLUMNS // shape[-1]), math.prod(shape[:-1])
    # Not scrambled, so that a saved control outlives any change of generator.
    points = qmc.Halton(size, scramble=False).random(count * shape[-1] + 1)[1:]
    bases = special.ndtri(points).reshape(count, shape[-1], *shape[:-1])
    return np.moveaxis(bases, 1, -1).astype(np.float32)
