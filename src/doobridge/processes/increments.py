"""The normal numbers of one step: a `dw` of unit variance, and the basis that it weights."""

import math

from jaxtyping import Array, PRNGKeyArray

from doobridge.domains import Grid
from doobridge.processes.randomness import normal
from doobridge.processes.structure import Structured


def increment(process: Structured, key: PRNGKeyArray, grid: Grid, d: int) -> tuple[Array, Array]:
    """A fresh `dw` and `basis`, as `process.noise` takes them."""
    return as_increment(process, normal(key, increment_size(process, grid, d)), grid, d)


def increment_size(process: Structured, grid: Grid, d: int) -> int:
    return math.prod(process.dw_shape(grid, d)) + math.prod(process.basis_shape(d))


def as_increment(process: Structured, numbers: Array, grid: Grid, d: int) -> tuple[Array, Array]:
    """`increment_size` numbers, cut into a `dw` and its basis."""
    size = math.prod(shape := process.dw_shape(grid, d))
    return numbers[:size].reshape(shape), numbers[size:].reshape(process.basis_shape(d))
