"""NumPy's `.npy` files."""

import io
import tokenize

import numpy as np

from doobridge.errors import InputError


def read_npy(content: bytes) -> list[np.ndarray]:
    """`(points,)` is one function, `(points, d)` one shape and `(shapes, points, d)` several."""
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, SyntaxError, MemoryError, tokenize.TokenError) as error:
        raise InputError(f"not a whole .npy file of numbers ({error})") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"the array holds {array.dtype}, not real numbers")
    if not 1 <= array.ndim <= 3 or array.size == 0:
        raise InputError(
            f"the array must have shape (points, d) or (shapes, points, d), not {array.shape}"
        )
    array = array.astype(np.float64)
    return list(array) if array.ndim == 3 else [array.reshape(len(array), -1)]
