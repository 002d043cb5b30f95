"""A stiff, linear part of a drift, which every stepper takes exactly."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.domains import Domain
from doobridge.numerics.formulas import mean_decay


@final
class Damping(eqx.Module):
    """The drift `-rates x`, in the modes of `domain`. By default there is none.

    `loudness` is the noise's variance in each mode, over that in the loudest.
    """

    rates: Any = 0.0
    loudness: Any = 1.0
    domain: Domain | None = eqx.field(static=True, default=None)

    def __bool__(self) -> bool:
        return self.domain is not None

    def distinct(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rates without repeats, the loudness at each, and which of them each mode has."""
        rates, first, modes = np.unique(np.asarray(self.rates, float)[..., 0], True, True)
        return rates, np.ravel(self.loudness)[first], modes

    def modal(self, values: Array) -> Array:
        """To the modes, or back from them."""
        return values if self.domain is None else self.domain.modal(values)

    def mix(self, *terms: tuple[Any, Any]) -> Array:
        """The sum of states, each with its modes multiplied by a factor."""
        return self.modal(sum(factor * self.modal(state) for factor, state in terms))  # type: ignore[arg-type]

    def step(self, dt: Any, rate: Any, x: Array, drift: Array, noise: Array) -> Array:
        """Exponential Euler, with a further `rate` on every mode; `noise` is for a unit step."""
        exponent = (self.rates + rate) * dt
        return self.mix(
            (jnp.exp(-exponent), x),
            (dt * mean_decay(exponent, jnp), drift),
            (jnp.sqrt(dt * mean_decay(2 * exponent, jnp)), noise),
        ).astype(x.dtype)
