"""The box in which a process lives. A bound that the process reaches reflects it.

`natural_bounds.state_space` finds the box, whether the user declared it or not.
"""

from typing import Any, Self, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.errors import InputError
from doobridge.validation import arguments


@final
class Bounds(eqx.Module):
    """`low ≤ x ≤ high`, with one entry for each of the `d` values at a point, or one for all."""

    low: Float[Any, " d"]
    high: Float[Any, " d"]

    @classmethod
    def of(cls, bounds: Any) -> Self:
        """From a user's `(low, high)`, in which `None` is no bound."""
        try:
            ends = [
                [open_end if x is None else x for x in np.ravel(np.array(end, object))]
                for end, open_end in zip(bounds, (-np.inf, np.inf), strict=True)
            ]
            low, high = np.broadcast_arrays(*(arguments.real_array("bounds", x) for x in ends))
        except (TypeError, ValueError):
            raise InputError(
                f"bounds must be (low, high), each a number, None, or one for each value at a "
                f"point, not {bounds!r}"
            ) from None
        if not np.all(low < high):
            raise InputError(f"bounds must have low < high, not {bounds!r}")
        return cls(low.copy(), high.copy())

    def check(self, name: str, states: np.ndarray) -> None:
        """Refuse states outside the box. NaN is a value that was not seen."""
        if len(self.low) not in (1, d := states.shape[-1]):
            raise InputError(f"bounds has {len(self.low)} entries, but a point has {d} values")
        low, high = (np.broadcast_to(end, states.shape) for end in (self.low, self.high))
        if (outside := (states < low) | (states > high)).any():
            raise InputError(
                f"{name} holds {states[outside][0]:g}, but the process stays between "
                f"{low[outside][0]:g} and {high[outside][0]:g}, so it cannot reach that"
            )

    def reflect(self, x: Array) -> Array:
        """The mirror image of each value that has left the box."""
        low, high = self.like(x)
        inside = jnp.clip(x, low, high)
        return jnp.clip(inside + (inside - x), low, high)

    def like(self, x: Array) -> tuple[Array, Array]:
        """The two ends, with the shape and precision of `x`."""
        low, high = (jnp.asarray(end, x.dtype) for end in (self.low, self.high))
        return jnp.broadcast_to(low, x.shape), jnp.broadcast_to(high, x.shape)
