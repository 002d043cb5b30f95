"""Shape files, and what makes raw shapes the ends of a bridge. No JAX."""

from doobridge.numerics.geometry import radius
from doobridge.shapes.alignment import Similarity, procrustes
from doobridge.shapes.collection import Shapes
from doobridge.shapes.curves import resample
from doobridge.shapes.finishing import shape_alone
from doobridge.shapes.groups import prepare_groups
from doobridge.shapes.kinds import Kind, kind_of
from doobridge.shapes.outlines import crosses_itself
from doobridge.shapes.preparation import Prepared, prepare, procrustes_mean
from doobridge.shapes.reading import read_fields, read_shapes
from doobridge.shapes.writing import write_blocks, write_paths, write_shapes

__all__ = [
    "Kind",
    "Prepared",
    "Shapes",
    "Similarity",
    "crosses_itself",
    "kind_of",
    "prepare",
    "prepare_groups",
    "procrustes",
    "procrustes_mean",
    "radius",
    "read_fields",
    "read_shapes",
    "resample",
    "shape_alone",
    "write_blocks",
    "write_paths",
    "write_shapes",
]
