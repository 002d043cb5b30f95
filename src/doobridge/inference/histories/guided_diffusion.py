"""Any diffusion's history as a function of standard normal innovations.

Each step's noise `w` is drawn from its law given a Gaussian message, as if the kick were linear.
Whatever the message, the density of that draw is known, so the weight of a history is exact.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from doobridge.inference.histories.observations import Within
from doobridge.inference.histories.parameters import Parameters, Values
from doobridge.inference.histories.scheme import SMALL, Scheme, State, Timing
from doobridge.numerics.formulas import total


class Message(NamedTuple):
    """`log h(x) = -‖root (x - centre) - offset‖² / 2`."""

    root: Float[Any, "... values values"]
    centre: Float[Any, "... values"]
    offset: Float[Any, "... values"]

    def miss(self, x: State) -> State:
        return self.offset - _times(self.root, x - self.centre)

    def log(self, x: State) -> Array:
        return -_squares(self.miss(x)) / 2


class Seen(NamedTuple):
    """A node's mean specimen. No value is seen more closely than `floor`.

    Along the orthonormal directions `free` of the weighted values, it says nothing.
    """

    mean: Float[Any, "... values"]
    counts: Float[Any, "... values"]
    floor: Float[Any, "... values"]
    free: Float[Any, "... values k"]

    def weights(self, noise: Any, xp: Any = jnp) -> Any:
        """The inverse deviations, which are zero where nothing is seen."""
        return (self.counts > 0) / xp.maximum(
            noise / xp.sqrt(xp.maximum(self.counts, 1)), self.floor
        )

    def weighted(self, move: State, noise: Array) -> State:
        """In the specimens' deviations, and without what they cannot tell."""
        move = self.weights(noise) * move
        return move - self.free @ (move @ self.free) if self.free.size else move

    def log_volume(self, noise: Any, xp: Any = jnp) -> Any:
        """Of each value. Those that are seen share the loss of the free directions."""
        logs = xp.log(xp.where(self.counts > 0, self.weights(noise, xp) / np.sqrt(2 * np.pi), 1))
        return logs * (1 - (self.free**2).sum(axis=-1)) if self.free.size else logs

    def log(self, x: State, noise: Array) -> Array:
        return _sum(self.log_volume(noise)) - _squares(self.weighted(x - self.mean, noise)) / 2


class Step(NamedTuple):
    """`timing.factor` is the branch's class. `later` is about the step's end, without `seen`."""

    read: Any
    write: Any
    timing: Timing
    seen: Seen
    later: Message


class Root(NamedTuple):
    """`x = mean + spread y`, with no `y` if the root is given.

    Both `seen` and `later` are diagonal in `y`, so its law can follow the noise.
    """

    mean: Float[Any, " values"]
    spread: Float[Any, "values free"]
    log_volume: Any
    seen: Seen
    later: Message


class Move(NamedTuple):
    """`log_ratio` is the log density of the step's `w` under the guide, less that under the
    process.
    """

    state: State
    log_ratio: Array


@final
class GuidedDiffusion(eqx.Module):
    """Its histories are measured from `origin`."""

    parameters: Parameters
    scheme: Scheme
    steps: Step
    root: Root
    within: Within
    origin: Float[np.ndarray, " values"]
    rates: tuple[str, ...] = eqx.field(static=True)
    slots: int = eqx.field(static=True)

    @property
    def size(self) -> int:
        return self.root.spread.shape[1] + len(self.steps.read) * self.scheme.noises

    def first(self, values: Values, z: Array) -> tuple[State, Array]:
        """The root, and the log of its volume times the density of what only it and the noise
        explain.
        """
        x, spread, log, seen, later = self.root
        if len(z):
            weighted = partial(seen.weighted, noise=values["noise"])
            rows = jnp.vstack([jax.vmap(weighted, 1, 1)(spread), later.root @ spread])
            misses = jnp.concatenate([weighted(seen.mean - x), later.miss(x)])
            precisions = _sum(rows**2)
            x += _times(
                spread, _sum(rows * misses[:, None]) / precisions + z / jnp.sqrt(precisions)
            )
            log -= _sum(jnp.log(precisions)) / 2
        log += seen.log(x, values["noise"])
        log += self.within.log_density(jnp.where(values["noise"] > 0, values["noise"], 1), jnp)
        inside = self.scheme.confined(x)
        return inside, jnp.where(jnp.all(inside == x), log, -jnp.inf)

    def moved(
        self,
        values: Values,
        step: Step,
        x: State,
        z: Array,
        is_guided: Any = True,
        tilt: Callable[[State], State] = jnp.zeros_like,
    ) -> Move:
        """One step. If it is not guided, `w` is `z`. `tilt` adds to the message's gradient."""
        scheme, process = self.scheme, self.parameters.process_at(values)
        timing = timing_at(values, self.rates, step.timing)
        x = scheme.drifted(process, timing, x)
        reach, weighted = (
            scheme.reach(process, timing, x),
            partial(step.seen.weighted, noise=values["noise"]),
        )
        misses = step.later.miss(x), weighted(step.seen.mean - x), tilt(x)
        draw = _drawn_term_by_term if scheme.is_small else _drawn
        w, log_ratio = draw(step.later.root, weighted, reach, misses, z, is_guided)
        return Move(scheme.kicked(process, timing, x, w), log_ratio)

    def density(self, scores: Array, z: Array) -> tuple[Array, Float[Array, "rows values"]]:
        """The log of the joint density of `z` and the data, and the history."""
        values, free = self.parameters.at(scores, jnp), self.root.spread.shape[1]
        first, log = self.first(values, z[:free])

        def advance(slots: Any, inputs: Any) -> tuple[Any, Any]:
            step, white = inputs
            x, log_ratio = self.moved(values, step, slots[step.read], white)
            log = step.seen.log(x, values["noise"]) - log_ratio - white @ white / 2
            return slots.at[step.write].set(x), (x, log)

        white, slots = (
            z[free:].reshape(-1, self.scheme.noises),
            jnp.tile(first[None], (self.slots, 1)),
        )
        _, (states, logs) = jax.lax.scan(advance, slots, (self.steps, white))
        log += logs.sum() - white.size * np.log(2 * np.pi) / 2
        return log, jnp.vstack([first, states]) - self.origin[None]


def timing_at(values: Values, rates: tuple[str, ...], timing: Timing) -> Timing:
    """With the factor of its branch's class."""
    factor = 1.0
    for number, name in enumerate(rates, 1):
        factor = jnp.where(timing.factor == number, values[name], factor)  # type: ignore[assignment]
    return timing._replace(factor=factor)


def _drawn(
    root: Array,
    weighted: Callable[[State], State],
    reach: Array,
    misses: tuple[Array, ...],
    z: Array,
    is_guided: Any,
) -> tuple[Array, Array]:
    """`w`, given that the first two `misses` are `root reach w` and `weighted(reach w)`.

    They have standard normal errors. The third is a further gradient of the log density.
    """
    rows = jnp.vstack([root @ reach, jax.vmap(weighted, 1, 1)(reach)])
    factor = jnp.linalg.cholesky(jnp.eye(len(z)) + rows.T @ rows, symmetrize_input=False)
    mean = solve_triangular(
        factor, jnp.concatenate(misses[:2]) @ rows + misses[2] @ reach, lower=True
    )
    w = solve_triangular(factor, mean + z, lower=True, trans=1)
    if is_guided is not True:
        w, z = jnp.where(is_guided, w, z), jnp.where(is_guided, z, z @ factor - mean)
    return w, (w @ w - z @ z) / 2 + jnp.log(factor.diagonal()).sum()


def _drawn_term_by_term(
    root: Array,
    weighted: Callable[[State], State],
    reach: Array,
    misses: tuple[Array, ...],
    z: Array,
    is_guided: Any,
) -> tuple[Array, Array]:
    """`_drawn` in scalars, which over many particles is far faster than LAPACK."""
    noises = range(len(z))
    columns = [(_times(root, reach[:, j]), weighted(reach[:, j])) for j in noises]

    def product(one: tuple[Array, ...], other: tuple[Array, ...]) -> Array:
        return total(one[0] * other[0] + one[1] * other[1])

    factor: dict[tuple[int, int], Array] = {}
    mean: list[Array] = []
    for i in noises:
        for j in range(i + 1):
            left = product(columns[i], columns[j]) - sum(
                factor[i, k] * factor[j, k] for k in range(j)
            )
            factor[i, j] = jnp.sqrt(1 + jnp.maximum(left, 0)) if i == j else left / factor[j, j]
        left = product(columns[i], misses) + total(reach[:, i] * misses[2])
        left -= sum(factor[i, k] * mean[k] for k in range(i))
        mean.append(left / factor[i, i])
    w: dict[int, Array] = {}
    log_ratio = jnp.zeros(())
    for i in reversed(noises):
        left = mean[i] - sum(factor[k, i] * w[k] for k in noises[i + 1 :])
        w[i] = jnp.where(is_guided, (left + z[i]) / factor[i, i], z[i])
        own = jnp.where(is_guided, z[i], factor[i, i] * z[i] - left)
        log_ratio += (w[i] ** 2 - own**2) / 2 + jnp.log(factor[i, i])
    return jnp.stack([w[i] for i in noises]), log_ratio


def _sum(terms: Array, axis: int = 0) -> Array:
    return total(terms, axis) if terms.shape[axis] <= SMALL else terms.sum(axis=axis)


def _squares(x: Array) -> Array:
    return _sum(x * x)


def _times(matrix: Array, x: Array) -> Array:
    return _sum(matrix * x[None], 1)
