"""Forward guiding of a field or a flow by the Gaussian messages of a backward filter.

With the residual `e = offset[i] - root[i] mean(i, z)`, step `i` draws its noise from

    q(ξ) ∝ N(ξ; 0, I) exp(-‖e - reach[i] ξ‖² / 2).

The control acts on the noise, so the weight `N / q` exists however smooth or singular that is.
"""

from enum import Enum
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special

from doobridge.guides.filter import whitening
from doobridge.guides.forward.solver import Solver, Stepper
from doobridge.runtime.devices import compiled_loop

# The usual rule of a particle filter.
_RESAMPLING_ESS = 0.5


class Guide(NamedTuple):
    """One message a step, turned so that the rows of `reach` are orthogonal."""

    root: Float[Any, "steps rows values"]
    offset: Float[Any, "steps rows"]
    reach: Float[Any, "steps rows noises"]

    @classmethod
    def filtered(
        cls, slopes: np.ndarray, reaches: np.ndarray, data: np.ndarray, errors: np.ndarray
    ) -> Self:
        """For `data[i] = slopes[i] mean(i, z) + Σ_{j ≥ i} reaches[j] ξ[j] + error`.

        The error has the covariance `errors[i]`.
        """
        guide = cls(*(np.empty(x.shape, np.float32) for x in (slopes, data, reaches)))
        later, identity = np.zeros_like(errors[0]), np.eye(data.shape[1])
        for i in reversed(range(len(data))):
            reach, covariance = reaches[i].astype(float), errors[i] + later
            # Under an unstable drift the covariance outgrows the digits of its least directions.
            covariance += 1e-14 * np.trace(covariance) * identity
            root = whitening(covariance)[0]
            whitened = root @ reach
            turn = np.linalg.eigh(whitened @ whitened.T)[1].T
            guide.root[i] = turn @ root @ slopes[i]
            guide.offset[i], guide.reach[i] = turn @ root @ data[i], turn @ whitened
            later += reach @ reach.T
        return jax.device_put(guide)

    def residual(self, i: Array, mean: Float[Array, "paths values"]) -> Float[Array, "paths rows"]:
        return self.offset[i][None] - mean @ self.root[i].T

    def forecast(self, i: Array, residual: Array) -> Float[Array, " paths"]:
        """`log h` before the step, but for a constant."""
        return -jnp.sum(residual**2 / self._variance(i), axis=1) / 2

    def noise(self, i: Array, residual: Array, white: Array) -> Float[Array, "paths noises"]:
        """A draw from `q`, given one from `N`."""
        variance = self._variance(i)
        shrunk = white @ self.reach[i].T / (variance + jnp.sqrt(variance))
        return white + (residual / variance - shrunk) @ self.reach[i]

    def log_ratio(self, i: Array, residual: Array, noise: Array) -> Float[Array, " paths"]:
        """`log(q / N)` of any noise."""
        variance, after = self._variance(i), residual - noise @ self.reach[i].T
        return jnp.sum(residual**2 / variance - after**2 + jnp.log(variance), axis=1) / 2

    def _variance(self, i: Array) -> Float[Array, "1 rows"]:
        return 1 + jnp.sum(self.reach[i] ** 2, axis=1)[None]


class Particles(NamedTuple):
    """After step `i`, particle `k` is the one that made the step as number `parents[i, k]`.

    `log_weights` are those of the final particles, before the observation's likelihood.
    `surprises` are how much larger they would be for paths that were guided all the way.
    """

    states: Float[np.ndarray, "steps paths values"]
    noise: Float[np.ndarray, "steps paths noises"]
    parents: Int[np.ndarray, "steps paths"]
    log_weights: Float[np.ndarray, " paths"]
    surprises: Float[np.ndarray, " paths"]

    def lineages(self) -> Int[np.ndarray, "steps paths"]:
        """Where in `states` each final particle's own path is."""
        rows = self.parents.copy()
        for i in reversed(range(len(rows) - 1)):
            rows[i] = rows[i, rows[i + 1]]
        return rows

    def log_weights_of_families(self) -> Float[np.ndarray, " paths"]:
        """Summed over the descendants of each first particle, which makes them independent."""
        logs = np.full_like(self.log_weights, -np.inf)
        np.logaddexp.at(logs, self.lineages()[0], self.log_weights)
        return logs


class Strategy(Enum):
    """How a run's paths are proposed.

    A `LATE` path goes free until a random time in the last quarter, so it can take a route
    that a Gaussian guide would miss. Paths are weighted against the whole mixture.
    """

    PLAIN = "guided paths"
    DEFENSIVE = "a mixture of guided and free paths"
    LATE = "paths that are guided late"
    RESAMPLED = "a guided particle filter"


# The share of paths that go free at first. A fifth bounds the weights at little cost.
_LATE_SHARES = {Strategy.DEFENSIVE: 0.2, Strategy.LATE: 1.0}
# A path that is guided only this late has already chosen its route.
_LAST_PART = 0.25


def propose(
    solver: Solver,
    guides: tuple[Guide, ...],
    paths: int,
    strategy: Strategy,
    random: np.random.Generator,
) -> Particles:
    """Each path follows one of the `guides`. A `RESAMPLED` run takes only one."""
    steps, count, late = solver.steps, len(guides), _LATE_SHARES.get(strategy, 0.0)
    left = np.arange(steps, 0, -1)
    chances = (left <= max(_LAST_PART * steps, 1)) / left
    chances *= late / chances.sum()
    chances[0] += 1 - late
    plan = random.choice(steps, paths, p=chances), random.integers(count, size=paths)
    draws = solver.draw(paths, random), random.random(steps, np.float32), np.array(plan, np.int32)
    # Idle guides round the number up, so that few programs are compiled.
    guides += guides[:1] * (2 ** (count - 1).bit_length() - count)
    resampling = np.float32(_RESAMPLING_ESS * (strategy is Strategy.RESAMPLED))
    states, noise, parents, log_weights, log_ratios = map(
        np.asarray, _guided(solver.stepper, guides, *draws, resampling)
    )
    if strategy is Strategy.RESAMPLED:
        return Particles(states, noise, parents, log_weights.astype(float), np.zeros(paths))
    with np.errstate(divide="ignore", invalid="ignore"):
        since = np.cumsum(log_ratios[::-1, :count], axis=0, dtype=float)[::-1]
        since = special.logsumexp(since, axis=1) - np.log(count)
        log_weights = -special.logsumexp(since + np.log(chances)[:, None], axis=0)
        return Particles(states, noise, parents, log_weights, -since[0] - log_weights)


@compiled_loop
def _guided(
    stepper: Stepper,
    guides: tuple[Guide, ...],
    white: Array,
    uniforms: Array,
    plan: Array,
    resampling: Array,
) -> tuple[Array, ...]:
    (steps, paths, _), (firsts, choices) = white.shape, plan
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *guides)

    def step(carry: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        (z, log_weights), (i, white, uniform) = carry, inputs
        mean = jax.vmap(stepper.mean, (None, 0))(i, z)
        residuals = jax.vmap(Guide.residual, (0, None, None))(stacked, i, mean)
        noises = jax.vmap(Guide.noise, (0, None, 0, None))(stacked, i, residuals, white)
        noise = jnp.where((i >= firsts)[:, None], noises[choices, jnp.arange(paths)], white)
        log_ratios = jax.vmap(Guide.log_ratio, (0, None, 0, None))(stacked, i, residuals, noise)
        moved = stepper.steps_of_all(i, z, noise)

        # A particle is worth its weight times the message's forecast of the data.
        forecast = guides[0].forecast(i, residuals[0])
        worth = jnp.where(jnp.isfinite(forecast + log_weights), forecast + log_weights, -jnp.inf)
        shares = jnp.exp(worth - (total := jax.nn.logsumexp(worth)))
        is_due = (resampling * paths * jnp.sum(shares**2) > 1) & (i < steps - 1)
        marks = (jnp.arange(paths, dtype=jnp.float32) + uniform) / paths
        drawn = jnp.sum(jnp.cumsum(shares)[None, :-1] < marks[:, None], axis=1)
        parents = jnp.where(is_due, drawn, jnp.arange(paths)).astype(jnp.int32)
        log_weights = jnp.where(is_due, total - np.log(paths).astype("f4") - forecast, log_weights)
        carry = moved[parents], (log_weights - log_ratios[0])[parents]
        return carry, (moved, noise, parents, log_ratios)

    first = jnp.zeros((paths, stepper.values), jnp.float32), jnp.zeros(paths, jnp.float32)
    last, (*parts, log_ratios) = jax.lax.scan(step, first, (jnp.arange(steps), white, uniforms))
    return *parts, last[1], log_ratios
