"""Shape files and outlines, in NumPy alone."""

from doobridge.outlines import crosses_itself, radius
from doobridge.shapes.reading import read_shapes

__all__ = ["crosses_itself", "radius", "read_shapes"]
