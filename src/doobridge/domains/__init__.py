"""Where functions live: grids, quadrature, spectral transforms and resampling."""

from doobridge.domains.base import Domain, Shape
from doobridge.domains.circle import Circle
from doobridge.domains.grid import Grid
from doobridge.domains.interval import Interval
from doobridge.domains.points import Points

__all__ = ["Circle", "Domain", "Grid", "Interval", "Points", "Shape"]
