"""Felsenstein's pruning, for many independent scalar Ornstein-Uhlenbeck processes on one tree.

What the data below a node say of its value `x` is one pseudo-observation `m = g x + N(0, v)`. Two
such give a contrast, which is free of `x`, and one combined observation. An exact value has
`v = 0`, and `g` is kept as a logarithm, so neither exact data nor fast decay need a special case.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from doobridge.numerics.formulas import mean_decay
from doobridge.runtime.devices import compiled_along_paths

# The `log g` of no data at all.
_NOTHING = -1e30


class Branches(NamedTuple):
    """`x' = exp(-rates lengths) x + noise`, whose variance grows by `variances factors` a unit
    time.

    Here and below, an axis `alike` is the width, or one if all coordinates are alike.
    """

    parents: Int[np.ndarray, " nodes"]
    lengths: Float[np.ndarray, " nodes"]
    factors: Float[np.ndarray, " nodes"]
    rates: Float[np.ndarray, " alike"]
    variances: Float[np.ndarray, " alike"]

    def step(self, nodes: np.ndarray, share: Any = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The decay and the added variance over that share of each branch, as `(nodes, alike)`."""
        lengths, rates = share * self.lengths[nodes, None], self.rates[None]
        memory = lengths * mean_decay(2 * rates * lengths)
        return np.exp(-rates * lengths), self.factors[nodes, None] * self.variances[None] * memory


class Pruned(NamedTuple):
    """Each node's pseudo-observation, for each column of data.

    gram: the products of the columns' standardised contrasts.
    log_volume: the sum of `log(2π variance)` over the contrasts.
    """

    means: Float[np.ndarray, "nodes columns width"]
    variances: Float[np.ndarray, "nodes alike"]
    log_gains: Float[np.ndarray, "nodes alike"]
    gram: Float[np.ndarray, "width columns columns"]
    log_volume: Float[np.ndarray, " alike"]


def prune(
    branches: Branches,
    data: Float[np.ndarray, "nodes columns width"],
    counts: Float[np.ndarray, "nodes alike"],
    noise: float,
    root: Float[np.ndarray, " width"] | None,
) -> Pruned:
    """`data` is the mean of `counts` observations. The first column's root is `root`, or flat.

    A flat root is measured as it is when its first descendant is seen, so that the density is that
    of contrasts, and does not grow without bound with the rate.
    """
    with jax.enable_x64(True):
        return Pruned(*map(np.asarray, _prune(branches, data, counts, float(noise), root)))


@compiled_along_paths
def _prune(
    branches: Branches, data: Array, counts: Array, noise: Array, root: Array | None
) -> tuple[Array, ...]:
    rates, variances = branches.rates, branches.variances
    alike = len(counts), max(counts.shape[1], len(rates), len(variances))
    own = jnp.where(counts > 0, noise**2 / jnp.maximum(counts, 1), 1)
    parts = data.reshape(len(data), -1), own, jnp.where(counts > 0, 0.0, _NOTHING)
    table = jnp.hstack([parts[0], *(jnp.broadcast_to(part, alike) for part in parts[1:])])

    def unpacked(row: Array) -> tuple[Array, Array, Array]:
        m, v, log_g = jnp.split(row, [row.shape[-1] - 2 * alike[1], row.shape[-1] - alike[1]], -1)
        return m.reshape(*row.shape[:-1], *data.shape[1:]), v, log_g

    def pair(table: Array, node: Array | int) -> tuple[Array, Array]:
        return table[branches.parents[node]], table[node]

    def merge(carry: Any, branch: Any) -> tuple[Any, Any]:
        (table, rows), (node, parent, length, factor) = carry, branch
        (m1, v1, log1), (m2, v2, log2) = map(unpacked, rows)
        v2 += jnp.exp(2 * log2) * factor * variances * length * mean_decay(2 * rates * length, jnp)
        log2 -= rates * length
        log_g, both = jnp.maximum(log1, log2), jnp.minimum(log1, log2) > _NOTHING / 2
        r1, r2 = jnp.exp(log1 - log_g), jnp.exp(log2 - log_g)
        total = r2**2 * v1 + r1**2 * v2
        m = (r1 * v2 / total)[None] * m1 + (r2 * v1 / total)[None] * m2
        v = jnp.where(log_g > _NOTHING / 2, v1 * v2 / total, 1)
        contrast = jnp.where(both, total**-0.5, 0)[None] * (r2[None] * m1 - r1[None] * m2)
        table = table.at[parent].set(jnp.concatenate([m.ravel(), v, log_g]))
        # The next rows are read now. If they were read before a write, XLA would copy the table.
        volume = jnp.where(both, jnp.log(2 * np.pi * total), 0)
        return (table, pair(table, node - 1)), (contrast, volume)

    each = jnp.arange(len(data)), branches.parents, branches.lengths, branches.factors
    (table, _), (contrasts, volumes) = jax.lax.scan(
        merge, (table, pair(table, -1)), [x[1:] for x in each], reverse=True
    )
    m, v, log_g = unpacked(table[0])
    gram, volume = _gram(contrasts), volumes.sum(axis=0)
    if root is None:
        return *unpacked(table), gram, volume + 2 * jnp.maximum(log_g, 0)
    is_known = log_g > _NOTHING / 2
    last = m.at[0].add(-jnp.exp(log_g) * root) * jnp.where(is_known, v**-0.5, 0)[None]
    volume += jnp.where(is_known, jnp.log(2 * np.pi * v), 0)
    return *unpacked(table), gram + _gram(last[None]), volume


def _gram(contrasts: Array) -> Array:
    if contrasts.shape[1] == 1:
        return jnp.sum(contrasts**2, axis=0).T[..., None]
    return jnp.einsum("naw,nbw->wab", contrasts, contrasts)
