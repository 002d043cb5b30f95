"""What a Gaussian message lacks, on a lattice about the cloud: `log h = log h_Gaussian + c`.

Across a barrier the pull must be strong on the way up and vanish on the way down, which no Gaussian
message can do, and the weights then have no variance. In up to three dimensions, `c` follows the
backward equation by a semi-Lagrangian scheme. Like the message, it changes only the proposals.
"""

import itertools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from doobridge.inference.histories.guided_diffusion import GuidedDiffusion, Message
from doobridge.inference.histories.scheme import State
from doobridge.runtime.devices import compiled_along_paths

# The points along each axis, for each number of values. A step then costs less than a filter's.
_POINTS = {1: 64, 2: 20, 3: 8}
# The nodes of Gauss and Hermite's rule along each noise, for each number of noises.
_NODES = {1: 9, 2: 5, 3: 3}
# The lattice reaches this many of the cloud's deviations beyond it.
_MARGIN = 2.5
# Where `c` is this far from its mean, no particle that matters will be.
_LARGEST = 60.0


class Lattice(NamedTuple):
    """`c`, by multilinear interpolation. Beyond the lattice it is flat, and so with no lattice."""

    low: Float[Any, "... values"]
    spacing: Float[Any, "... values"]
    table: Float[Any, "... points"]

    @classmethod
    def about(cls, cloud: Float[np.ndarray, "draws rows values"], noises: int) -> Self:
        """One for each row, with `c = 0`."""
        _, rows, size = cloud.shape
        points = _POINTS.get(size, 0) ** size * (noises in _NODES)
        margin = _MARGIN * cloud.std(axis=0) + 1e-5 * np.abs(cloud).max(axis=(0, 1)) + 1e-20
        spacing = (np.ptp(cloud, axis=0) + 2 * margin) / (_POINTS.get(size, 2) - 1)
        return cls(cloud.min(axis=0) - margin, spacing, np.zeros((rows, points)))

    def log(self, x: State) -> Array:
        if not self.table.size:
            return jnp.zeros((), x.dtype)
        side = _POINTS[len(x)]
        places = jnp.clip(jnp.nan_to_num((x - self.low) / self.spacing), 0, side - 1)
        cells = jnp.minimum(places.astype(int), side - 2)
        first, terms = sum(cells[k] * side**k for k in range(len(x))), []
        for corner in itertools.product((0, 1), repeat=len(x)):
            term = self.table[first + sum(up * side**k for k, up in enumerate(corner))]
            for k, up in enumerate(corner):
                term *= places[k] - cells[k] if up else 1 + cells[k] - places[k]
            terms.append(term)
        return sum(terms[1:], terms[0])

    def tilt(self, x: State) -> State:
        return jax.grad(self.log)(x)

    def points(self) -> Float[Array, "values points"]:
        size = len(self.low)
        steps = np.indices((_POINTS[size],) * size).reshape(size, -1)[::-1]
        return self.low[:, None] + self.spacing[:, None] * steps


def corrections(
    guide: GuidedDiffusion,
    earlier: Message,
    sources: Array,
    count: int,
    lattices: Lattice,
    scores: np.ndarray | None,
) -> tuple[Lattice, Lattice]:
    """For each row, and before each of `count` steps. A row's is the sum of its steps'.

    They are zero without `scores`.
    """
    tables = lattices.table, lattices.table[1:]
    if lattices.table.size and scores is not None:
        tables = _solved(guide, earlier, sources, count, lattices, scores)
    return lattices._replace(table=tables[0]), Lattice(
        lattices.low[sources], lattices.spacing[sources], tables[1]
    )


@compiled_along_paths
def _solved(
    guide: GuidedDiffusion,
    earlier: Message,
    sources: Array,
    count: Array,
    lattices: Lattice,
    scores: Array,
) -> tuple[Array, Array]:
    values, noises = guide.parameters.at(scores, jnp), guide.scheme.noises
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES[noises])
    places = np.indices((len(nodes),) * noises).reshape(noises, -1)
    rule, log_weights = nodes[places], np.log(weights[places]).sum(axis=0)[:, None]

    def back(done: Array, tables: tuple[Array, Array]) -> tuple[Array, Array]:
        i, rows = count - 1 - done, lattices._replace(table=tables[0])
        step, message = jax.tree.map(lambda part: part[i], (guide.steps, earlier))
        before, after = (Lattice(*(part[row] for part in rows)) for row in (sources[i], i + 1))

        def log_weight(x: State, z: Array) -> Array:
            x = guide.scheme.confined(x)
            # With no tilt from `c` itself, the scheme is monotone, and so stable.
            y, log_ratio = guide.moved(values, step, x, z)
            ahead = step.seen.log(y, values["noise"]) + step.later.log(y) + after.log(y)
            return ahead - log_ratio - message.log(x)

        points = before.points()
        pairs = (
            jnp.tile(points, (1, len(log_weights))),
            jnp.asarray(rule.repeat(points.shape[1], 1), points.dtype),
        )
        logs = jax.vmap(log_weight, -1)(*pairs).reshape(len(log_weights), -1) + log_weights
        logs = logsumexp(jnp.where(jnp.isfinite(logs), logs, -jnp.inf), axis=0)
        # The middle of the lattice is where the cloud is.
        side = _POINTS[len(points)]
        middle = logs[sum(side // 2 * side**k for k in range(len(points)))]
        table = jnp.clip(
            jnp.nan_to_num(logs - jnp.where(jnp.isfinite(middle), middle, 0)), -_LARGEST, _LARGEST
        )
        return tables[0].at[sources[i]].add(table), tables[1].at[i].set(table)

    return jax.lax.fori_loop(0, count, back, (lattices.table, lattices.table[1:]))
