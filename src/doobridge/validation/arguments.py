"""Checks of the numbers and arrays that users pass in."""

import math
import operator
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.validation import limits


def finite(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be a number, not {value!r}") from None
    if not math.isfinite(number):
        raise InputError(f"{name} must be finite, not {value}")
    return number


def positive(name: str, value: Any) -> float:
    number = finite(name, value)
    if number <= 0:
        raise InputError(f"{name} must be positive, not {value}")
    return number


def size(name: str, value: Any) -> float:
    """A positive length, time or rate that float32 can compute with."""
    number = positive(name, value)
    if not limits.SMALLEST <= number <= limits.LARGEST:
        raise InputError(
            f"{name} must lie between {limits.SMALLEST:g} and {limits.LARGEST:g}, not at "
            f"{number:g}: choose other units"
        )
    return number


def share(name: str, value: Any) -> float:
    if not 0 < (number := finite(name, value)) < 1:
        raise InputError(f"{name} must lie between 0 and 1, not at {value}")
    return number


def paths(value: Any, least: int = 1) -> int:
    return whole("n", value, least, limits.PATHS)


def whole(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}") from None
    if number < least:
        raise InputError(f"{name} must be at least {least}, not {value}")
    if number > most:
        raise InputError(f"{name} must be at most {most:,}, not {number:,}")
    return number


def real_array(name: str, value: Any) -> np.ndarray:
    """A float64 copy, so that the caller's later changes do not reach a model."""
    try:
        if np.iscomplexobj(value):
            raise TypeError
        return np.array(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{name} must be an array of real numbers") from None


def finite_array(name: str, value: Any) -> np.ndarray:
    array = real_array(name, value)
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise InputError(f"{name} must be finite, but holds {array[index]} at index {index}")
    return array
