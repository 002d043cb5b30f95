"""A linear map from one grid to another."""

from typing import Any, final

import equinox as eqx


@final
class Transfer(eqx.Module):
    """The Kronecker product of its factors, which is never formed."""

    factors: tuple[Any, ...]

    def __call__(self, values: Any) -> Any:
        """`(samples, old points, d)` to `(samples, new points, d)`, in NumPy or in JAX."""
        xp, (samples, _, d) = values.__array_namespace__(), values.shape
        values = values.reshape(samples, *(factor.shape[1] for factor in self.factors), d)
        for axis, factor in enumerate(self.factors, 1):
            values = xp.moveaxis(xp.tensordot(values, factor, ((axis,), (1,))), -1, axis)
        return values.reshape(samples, -1, d)
