"""Checks of the numbers and arrays that users pass in."""

import math
import operator
import os
from typing import Any

import numpy as np

from doobridge.errors import InputError


def finite(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, not {value!r}") from None
    if not math.isfinite(number):
        raise InputError(f"{name} must be finite, not {value}")
    return number


def positive(name: str, value: Any) -> float:
    number = finite(name, value)
    if number <= 0:
        raise InputError(f"{name} must be positive, not {value}")
    return number


def whole(name: str, value: Any, least: int = 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise InputError(f"{name} must be at least {least}, not {value}")
    return number


def real_array(name: str, value: Any) -> np.ndarray:
    """A float64 copy, so that the caller's later changes do not reach a model."""
    try:
        if np.iscomplexobj(value):
            raise TypeError
        return np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of real numbers") from None


def finite_array(name: str, value: Any) -> np.ndarray:
    array = real_array(name, value)
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise InputError(f"{name} must be finite, but holds {array[index]} at index {index}")
    return array


def fits_in_memory(paths: int, bytes_each: int) -> None:
    """Refuse at once a result that the system would otherwise kill the process for."""
    if not hasattr(os, "sysconf"):
        return
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if paths * bytes_each > 0.8 * memory:
        raise InputError(
            f"{paths} paths would take {paths * bytes_each / 1e9:.3g} GB, and this machine has "
            f"{memory / 1e9:.3g}: ask for fewer paths or keep fewer times"
        )
