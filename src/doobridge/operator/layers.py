"""The operator's layers.

Activations are `(points, channels, samples)`. With the samples last, each transform is a plain
matrix product with no transpose. Nothing here sums over the samples.
"""

from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.operator.plan import Passage

Field = Float[Array, "points channels samples"]

# With fewer samples a product for each point is too small to pay, so one runs along the points.
_FEW_SAMPLES = 32


def _normal(random: np.random.Generator, shape: tuple[int, ...], gain: float) -> Array:
    weights = random.normal(0, gain / np.sqrt(shape[-1]), shape)
    return jax.device_put(weights.astype(np.float32))


def over_points(matrix: Any, values: Field) -> Field:
    """As a product of two matrices, the only kind whose gradient XLA takes with no transpose."""
    return (matrix @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])


@final
class Pointwise(eqx.Module):
    """A linear map of the channels."""

    weight: Float[Array, "outputs inputs"]

    def __init__(
        self, inputs: int, outputs: int, random: np.random.Generator, gain: float = 1.0
    ) -> None:
        self.weight = _normal(random, (outputs, inputs), gain)

    def __call__(self, values: Array) -> Array:
        if values.shape[-1] < _FEW_SAMPLES:
            return (values.mT @ self.weight.T).mT
        return jnp.broadcast_to(self.weight, (*values.shape[:-2], *self.weight.shape)) @ values


@final
class FourierLayer(eqx.Module):
    """`silu(a(t) F⁻¹ R F v + b(t) W v + c(t))`, from one grid to the next."""

    spectral: Float[Array, "2 modes width width"]
    pointwise: Pointwise
    modulation: Pointwise

    def __init__(self, width: int, modes: int, time: int, random: np.random.Generator) -> None:
        self.spectral = _normal(random, (2, modes, width, width), gain=0.1)
        self.pointwise = Pointwise(width, width, random, gain=1.5)
        self.modulation = Pointwise(time, 3 * width, random, gain=0.1)

    def __call__(self, values: Field, time: Float[Array, "time samples"], way: Passage) -> Field:
        spectral = self._spectral(values, way) if len(way.analysis) else 0.0
        if way.resampling is None:
            pointwise = self.pointwise(values)
        elif len(way.resampling) < len(values):
            pointwise = self.pointwise(over_points(way.resampling, values))
        else:
            pointwise = over_points(way.resampling, self.pointwise(values))

        spectral_gain, pointwise_gain, bias = jnp.split(self.modulation(time)[None], 3, axis=1)
        return jax.nn.silu((1 + spectral_gain) * spectral + (1 + pointwise_gain) * pointwise + bias)

    def _spectral(self, values: Field, way: Passage) -> Field:
        real, imaginary = self.spectral
        mixing = jnp.block([[real, -imaginary], [imaginary, real]])
        coefficients = over_points(way.analysis.reshape(-1, len(values)), values)
        mixed = mixing @ coefficients.reshape(len(mixing), -1, values.shape[-1])
        return over_points(
            way.synthesis.reshape(-1, len(coefficients)), mixed.reshape(coefficients.shape)
        )
