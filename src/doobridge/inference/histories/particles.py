"""Guided particle filters through a tree. Each gives an unbiased likelihood, and one history.

Particles are resampled at observed nodes and at forks, by weights that look ahead through the
Gaussian messages. On each stretch between two such nodes a share of them goes unguided, and all are
weighted against that mixture, so a message that is wrong cannot hide a route.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.inference.histories import chains
from doobridge.inference.histories.guided_diffusion import GuidedDiffusion, Message
from doobridge.inference.histories.lattice import Lattice, corrections
from doobridge.inference.histories.linearisation import Cloud, Discretised
from doobridge.processes.randomness import Stream, normal, random_key
from doobridge.runtime.devices import compiled_along_paths

# The particles of all filters in one compiled call: few enough to stay in cache. And the fewest in
# one.
TOGETHER, FEWEST = 4096, 16
# Tables have at least this many rows, so that most problems compile once.
_LEAST_ROWS = 1024
# A large state is not resampled: it has this many lone particles.
LONE = 16
# A message is approximate, so the look ahead takes this power of it, which has wider tails.
_TRUST = 0.8
# The least share of either kind of particle.
_DEFENCE = 0.05
# A flat root is proposed this much more widely than its message says, in this share of particles.
_WIDER, _WIDE_SHARE = 3.0, 0.2


class Stretch(NamedTuple):
    """Whether a step is the first or the last of its stretch, and that stretch's unguided share."""

    opens: Any
    closes: Any
    unguided: Any
    earlier: Message
    before: Lattice


@final
@dataclass(frozen=True, eq=False)
class Filters:
    """The tables are padded, so that other numbers of steps take the same compiled code."""

    guide: GuidedDiffusion
    stretches: Stretch
    lattices: Lattice
    count: int
    log_products: float

    @classmethod
    def of(
        cls,
        grid: Discretised,
        scores: np.ndarray,
        cloud: Cloud,
        unguided: np.ndarray,
        has_lattice: bool,
    ) -> Self:
        """`unguided` is the share for the stretch that ends at each node."""
        guide, earlier, log_products = grid.guide(scores, cloud)
        seen, steps = grid.observations, grid.steps
        is_stop = (seen.freedoms > 0) | (
            np.bincount(seen.parents[1:], minlength=len(steps.rows)) != 1
        )
        closes, count = steps.arrives & is_stop[steps.nodes], len(steps.nodes)
        ends = np.flatnonzero(closes)[np.cumsum(closes) - closes]
        shares = np.clip(unguided[steps.nodes[ends]], _DEFENCE, 1 - _DEFENCE) * grid.scheme.is_small
        size = (
            max(2 ** (count - 1).bit_length(), _LEAST_ROWS)
            if grid.scheme.is_small
            else count - count % -64
        )

        def padded(tables: Any, rows: int = size) -> Any:
            return jax.tree.map(lambda x: np.resize(x, (rows, *x.shape[1:])), tables)

        guide, earlier, lattices = (
            replace(guide, steps=padded(guide.steps)),
            padded(earlier),
            Lattice.about(cloud, grid.scheme.noises),
        )
        lattices = padded(lattices, size + 1)
        lattices, before = corrections(
            guide, earlier, padded(steps.sources), count, lattices, scores if has_lattice else None
        )
        stretches = Stretch(
            padded(np.append(True, closes[:-1])), padded(closes), padded(shares), earlier, before
        )
        return cls(guide, stretches, lattices, count, log_products)

    def run(
        self, scores: Float[np.ndarray, "filters k"], particles: int, random: np.random.Generator
    ) -> tuple[Float[np.ndarray, " filters"], Cloud, Float[np.ndarray, " steps"]]:
        """The log likelihoods, a history for each, and the unguided share of the
        weight.
        """
        together, fewest = (TOGETHER, FEWEST) if self.guide.scheme.is_small else (LONE, 1)
        each, seed = together // particles, int(random.integers(2**63))

        def call(number: int) -> list[np.ndarray]:
            own = scores[number * each : (number + 1) * each]
            rows = own[np.arange(together // fewest) % len(own)]
            key = random_key(seed, Stream.RESAMPLING, number)
            how = self.guide, self.stretches, self.lattices, self.count, rows, particles, key
            logs, histories, shares = map(np.asarray, _filtered(*how))
            return [
                logs[: len(own)],
                histories[: self.count + 1, :, : len(own)].transpose(2, 0, 1),
                shares[None],
            ]

        parts = chains.at_once(call, -(-len(scores) // each))
        logs, histories, shares = map(np.concatenate, zip(*parts, strict=True))
        return (
            logs.astype(float) + _TRUST * self.log_products,
            histories,
            shares.mean(axis=0)[: self.count],
        )


@compiled_along_paths
def _filtered(
    guide: GuidedDiffusion,
    stretches: Stretch,
    lattices: Lattice,
    count: Array,
    scores: Float[Array, "filters k"],
    particles: Array,
    key: PRNGKeyArray,
) -> tuple[Array, Float[Array, "rows values filters"], Array]:
    """Filter `j` has the particles from `j * particles` on. Those that get none are idle."""
    is_small, filters, rows = guide.scheme.is_small, len(scores), len(stretches.opens)
    size, free, noises = (
        TOGETHER if is_small else LONE,
        guide.root.spread.shape[1],
        guide.scheme.noises,
    )
    index = jnp.arange(size)
    owners = index // particles
    inferred = jax.vmap(lambda row: guide.parameters.at(row, jnp))(scores)
    inferred = {name: inferred[name][owners] for name in guide.parameters.priors}
    # Sums over a filter's particles, and back.
    by_filter: Any = {"segment_ids": owners, "num_segments": filters, "indices_are_sorted": True}

    def each(function: Callable[..., Any], *columns: Array) -> Any:
        def one(own: dict, *column: Array) -> Any:
            return function({**guide.parameters.given, **own}, *column)

        if is_small:
            return jax.vmap(one, -1, -1)(inferred, *columns)
        # One at a time, as batched calls of LAPACK can deadlock.
        found = jax.lax.map(lambda own: one(*own), (inferred, *(x.T for x in columns)))
        return jax.tree.map(jnp.transpose, found)

    def lattice_at(row: Array | int) -> Lattice:
        return Lattice(*(part[row] for part in lattices))

    def first(values: dict, z: Array) -> tuple[Array, Array]:
        x, log = guide.first(values, z)
        square = z @ z if free else 0.0
        wide = np.log(_WIDE_SHARE) - free * np.log(_WIDER) - square / (2 * _WIDER**2)
        proposal = (
            jnp.logaddexp(np.log(1 - _WIDE_SHARE) - square / 2, wide) - free * np.log(2 * np.pi) / 2
        )
        return x, log - proposal + _TRUST * (guide.root.later.log(x) + lattice_at(0).log(x))

    keys = jax.random.split(key, 5)
    widths = jnp.where(jax.random.uniform(keys[0], (1, size)) < _WIDE_SHARE * is_small, _WIDER, 1)
    x, weights = each(first, widths * jax.random.normal(keys[1], (free, size)))

    def advance(i: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        slots, weights, ratios, is_guided, logs, table, parents, shares = carry
        step, stretch = jax.tree.map(lambda part: part[i], (guide.steps, stretches))
        x, own, after = slots[step.read], jax.random.fold_in(keys[3], i), lattice_at(i + 1)

        def opened() -> tuple[Array, ...]:
            ahead = each(lambda _, x: stretch.earlier.log(x) + stretch.before.log(x), x)
            return (
                weights - _TRUST * ahead,
                0 * weights.clip(0, 1),
                jax.random.uniform(own, (size,)) >= stretch.unguided,
            )

        weights, ratios, is_guided = jax.lax.cond(
            stretch.opens, opened, lambda: (weights, ratios, is_guided)
        )
        z = (
            normal(jax.random.fold_in(keys[2], i), noises * size)
            .reshape(noises, size)
            .astype(x.dtype)
        )
        x, ratio = each(
            lambda values, x, z, g: guide.moved(values, step, x, z, g, after.tilt),
            x,
            z,
            is_guided | stretch.closes,
        )
        slots = slots.at[step.write].set(x)

        def closed() -> tuple[Array, ...]:
            ahead = each(
                lambda values, x: (
                    step.seen.log(x, values["noise"]) + _TRUST * (step.later.log(x) + after.log(x))
                ),
                x,
            )
            mixture = jnp.logaddexp(
                jnp.log(stretch.unguided), jnp.log1p(-stretch.unguided) + ratios
            )
            total = weights + ahead - ratio - mixture
            total = jnp.where(jnp.isfinite(total), total, -1e30)
            top = jax.ops.segment_max(total, **by_filter)
            masses = jnp.exp(total - top[owners])
            sums = jax.ops.segment_sum(masses, **by_filter)
            masses *= particles / sums[owners]
            # Systematic resampling: a particle's copies end where its cumulative mass does.
            cumulative = jnp.cumsum(masses - 1)
            cumulative += index + 1 - (cumulative - masses + 1)[owners * particles]
            offsets = jax.random.uniform(jax.random.fold_in(keys[4], i), (filters,))
            ends = jnp.ceil(cumulative - offsets[owners]).astype(int)
            ends = ends.clip(owners * particles, (owners + 1) * particles)
            chosen = jnp.cumsum(jnp.zeros(size + 1, int).at[ends].add(1))[:-1]
            chosen = chosen.clip(owners * particles, (owners + 1) * particles - 1)
            gained = top + jnp.log(sums / particles)
            return (
                slots[..., chosen],
                jnp.zeros_like(weights),
                logs + gained,
                chosen,
                jnp.mean(masses * ~is_guided),
            )

        def passed() -> tuple[Array, ...]:
            return slots, weights, logs, index, jnp.zeros((), weights.dtype)

        slots, weights, logs, chosen, share = jax.lax.cond(stretch.closes, closed, passed)
        kept = (
            table.at[i + 1].set(x),
            parents.at[i].set(chosen.astype(jnp.int16)),
            shares.at[i].set(share),
        )
        return slots, weights, ratios + ratio, is_guided, logs, *kept

    zeros, table = jnp.zeros(size, x.dtype), jnp.zeros((rows + 1, *x.shape), x.dtype).at[0].set(x)
    carry = (
        jnp.tile(x[None], (guide.slots, 1, 1)),
        weights,
        zeros,
        zeros == 0,
        jnp.zeros(filters, x.dtype),
    )
    tables = table, jnp.zeros((rows, size), jnp.int16), jnp.zeros(rows, x.dtype)
    *_, logs, table, parents, shares = jax.lax.fori_loop(0, count, advance, (*carry, *tables))

    def traced(back: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        row = count - back
        chosen = jnp.where(row > 0, parents[row - 1, carry[0]], carry[0])
        return chosen, carry[1].at[row].set(table[row, :, chosen].T - guide.origin[:, None])

    last = jnp.arange(filters) * particles + jax.random.randint(key, (filters,), 0, particles)
    histories = jnp.zeros((rows + 1, len(x), filters), x.dtype)
    _, histories = jax.lax.fori_loop(0, count + 1, traced, (jnp.minimum(last, size - 1), histories))
    return jnp.where(logs > -1e29, logs, -jnp.inf), histories, shares
