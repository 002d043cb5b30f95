"""The normal numbers of many paths. Those of a path depend on the key and its number alone."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from doobridge.guides.reverse.discretisation import Discretisation
from doobridge.processes.randomness import path_keys, step_key

# From a step to each path's `dw` and other numbers.
Draws = Callable[[Array], tuple[Array, Array]]


class Noise(eqx.Module):
    key: PRNGKeyArray

    @abstractmethod
    def draws(
        self, discretisation: Discretisation, paths: Int[Array, " paths"], backwards: bool
    ) -> Draws: ...


@final
class WhiteNoise(Noise):
    """If `antithetic`, each odd path takes the `dw` of the one before, with its sign changed.

    `dw` has the standard deviation `size`.
    """

    antithetic: bool = False
    size: float = 1.0

    def draws(self, discretisation: Discretisation, paths: Array, backwards: bool) -> Draws:
        is_second = paths % 2 * self.antithetic
        keys = path_keys(self.key, paths - is_second)
        signs = (self.size * (1 - 2 * is_second)).astype(jnp.float32)

        def one(key: PRNGKeyArray, sign: Array, i: Array) -> tuple[Array, Array]:
            dw, other = discretisation.draw(step_key(key, i), backwards)
            return sign * dw, other

        return partial(jax.vmap(one, (0, 0, None)), keys, signs)


@final
class ReflectedNoise(Noise):
    """Each odd path takes `dw - 2 normal (normal · dw)` of the one before, along the steps."""

    normal: Float[Any, " steps"]

    def draws(self, discretisation: Discretisation, paths: Array, backwards: bool) -> Draws:
        draws = WhiteNoise(self.key).draws(discretisation, paths // 2, backwards)
        dw, basis = draws(jnp.array(0))
        steps, signs = len(self.normal), (paths % 2).reshape(-1, *(1,) * (dw.ndim - 1))
        along = jax.lax.fori_loop(0, steps, lambda i, x: x + self.normal[i] * draws(i)[0], 0 * dw)
        # On a fresh basis, the other steps could not make up for the one that is reversed.
        keeps_basis = 0 not in discretisation.dynamics.process.basis_shape(1)

        def reflected(i: Array) -> tuple[Array, Array]:
            dw, fresh = draws(i)
            return dw - 2 * signs * self.normal[i] * along, basis if keeps_basis else fresh

        return reflected
