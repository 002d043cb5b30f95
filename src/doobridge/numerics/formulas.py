"""Small formulas that several layers share."""

from types import ModuleType
from typing import Any

import numpy as np


def ratio(top: Any, bottom: Any, otherwise: float = 0.0, xp: ModuleType = np) -> Any:
    """`top / bottom`, with a stated value where nothing moves and `bottom` is zero."""
    return xp.where(bottom != 0, top / xp.where(bottom != 0, bottom, 1), otherwise)


def total(values: Any, axis: int = 0) -> Any:
    """The sum along a short axis, term by term, which XLA fuses with the work around it."""
    first, *rest = (values[(slice(None),) * axis + (k,)] for k in range(values.shape[axis]))
    return sum(rest, first)


def mean_decay(exponent: Any, xp: ModuleType = np) -> Any:
    """The mean of `exp(-u)` for `u` between 0 and `exponent`."""
    return ratio(-xp.expm1(-exponent), exponent, 1.0, xp)


def matrix_power(matrices: np.ndarray, exponent: float, ridge: float = 0.0) -> np.ndarray:
    """Of symmetric matrices, with any negative eigenvalue taken as zero, plus `ridge`."""
    spectrum, axes = np.linalg.eigh(matrices)
    return axes * ((np.maximum(spectrum, 0) + ridge) ** exponent)[..., None, :] @ axes.mT


def gaussian_kernel(points: np.ndarray, others: np.ndarray, length: float) -> np.ndarray:
    axes = zip(np.transpose(points) / length, np.transpose(others) / length, strict=True)
    return np.exp(sum(np.subtract.outer(*axis) ** 2 for axis in axes) / -2, dtype=float)


def flattened(stack: np.ndarray) -> np.ndarray:
    """`(n, ...)` to `(n, values)`."""
    return stack.reshape(len(stack), -1)


def spaced(count: int, most: int) -> np.ndarray:
    """At most that many indices, the first and last among them."""
    return np.unique(np.linspace(0, count - 1, most).round().astype(int))
