"""Stationary Gaussian fields and real transforms on an evenly spaced ring of points."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# The Gaussian kernel and its spectrum are below rounding error this many widths out.
REACH = 6.0
# Up to this many points a matrix product beats the FFT.
_MATRIX_POINTS = 128


def ring_spectrum(points: int, length: float) -> Float[np.ndarray, " modes"]:
    """The variance in each frequency from 0 up, on a ring of circumference one."""
    length = max(length, 1 / (REACH * points))  # any shorter length is white noise on this ring
    top = math.ceil(REACH / (2 * math.pi * length))
    frequency = np.arange(-top, top + 1)
    # Frequencies beyond the ring alias onto it, which keeps the covariance at its points exact.
    alias = np.minimum(frequency % points, -frequency % points)
    power = np.bincount(alias, np.exp(-0.5 * (2 * math.pi * frequency * length) ** 2))
    return power / power.sum()


def ring_field(
    white: Float[Array, "2 modes d"], points: int, length: float
) -> Float[Array, "points d"]:
    power = ring_spectrum(points, length)
    # The inverse real FFT counts each frequency twice, except the lowest and the highest.
    count = np.where(2 * np.arange(len(power)) % points == 0, 1, 2)
    scale = (np.sqrt(power) / count).astype(white.dtype)[:, None]

    def coloured(white: Any, xp: Any) -> Any:
        return xp.fft.irfft(scale * (white[0] + 1j * white[1]), points, axis=0, norm="forward")

    xp: Any = white.__array_namespace__()
    if (size := 2 * len(power)) * points > _MATRIX_POINTS**2:
        return coloured(white, xp)
    waves = coloured(np.eye(size).reshape(2, -1, size), np).astype(white.dtype)
    return xp.asarray(waves) @ white.reshape(size, -1)


def along_first_axis(linear: Callable[[Any, Any], Any], values: Array) -> Array:
    """`linear(values, xp)`, which is written with the FFT."""
    if len(values) > _MATRIX_POINTS:
        return linear(values, jnp)
    return jnp.tensordot(linear(np.eye(len(values)), np).astype(values.dtype), values, 1)
