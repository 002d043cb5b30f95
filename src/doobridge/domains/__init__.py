"""Where functions live: grids, quadrature, spectral transforms and resampling."""

from doobridge.domains.base import Domain, Shape
from doobridge.domains.circle import Circle
from doobridge.domains.grid import Grid
from doobridge.domains.interval import Interval
from doobridge.domains.points import Points
from doobridge.domains.rectangle import Rectangle
from doobridge.domains.sphere import Sphere
from doobridge.domains.torus import Torus
from doobridge.domains.transfer import Transfer

__all__ = [
    "Circle",
    "Domain",
    "Grid",
    "Interval",
    "Points",
    "Rectangle",
    "Shape",
    "Sphere",
    "Torus",
    "Transfer",
]
