"""Pick the reader for a file."""

from pathlib import Path

import numpy as np

from doobridge.errors import InputError
from doobridge.files import AnyPath, read_bytes
from doobridge.shapes.arrays import read_npy
from doobridge.shapes.tables import read_table


def read_shapes(path: AnyPath) -> dict[str, np.ndarray]:
    """The `(points, d)` shapes of a `.npy` file or a plain table, named by position from 1.

    Coordinates are as stored, and a missing one is NaN.
    """
    content = read_bytes(path)
    reader = read_npy if Path(path).suffix.lower() == ".npy" else read_table
    try:
        if not content.strip():
            raise InputError("the file is empty")
        shapes = reader(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return {str(position): shape for position, shape in enumerate(shapes, 1)}
