"""What a domain must supply for the processes and the operator to run on it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Array, Complex, Float, Int

from doobridge.domains.transfer import Transfer
from doobridge.errors import InputError
from doobridge.validation import arguments, limits

_COLUMNS = 32

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Domain(ABC):
    """A set on which states are functions. A state is an array `(*grid, d)`."""

    axes: ClassVar[int]
    least_points: ClassVar[int]
    # Whether a process on this domain is defined on grids other than the start's.
    has_every_grid: ClassVar[bool] = True
    # The training grids to choose from, in points along each axis.
    training_sizes: ClassVar[tuple[int, ...]] = (16, 24, 32, 48, 64)

    def holding(self, start: np.ndarray) -> Self:
        """This domain, for a problem with that start."""
        return self

    def coordinates(self, grid: int | Sequence[int]) -> Float[np.ndarray, "*grid k"]:
        """The coordinates `s` of a grid of that shape."""
        return self.locate(self.grid_shape(grid))

    @abstractmethod
    def locate(self, grid: Shape) -> Float[np.ndarray, "*grid k"]:
        """`coordinates`, for a shape that is already checked."""

    @abstractmethod
    def embedding(self, grid: Shape) -> Float[np.ndarray, " points features"]:
        """Smooth, unit-free coordinates for the operator to read."""

    @abstractmethod
    def quadrature(self, grid: Shape) -> Float[np.ndarray, " points"]:
        """Weights that add up to one."""

    @abstractmethod
    def neighbours(self, grid: Shape) -> Int[np.ndarray, "triples 3"]:
        """Points between two neighbours, as flat indices: before, the point itself, after."""

    @abstractmethod
    def transform(
        self, grid: Shape, band: Shape
    ) -> tuple[Complex[np.ndarray, "modes points"], Complex[np.ndarray, "points modes"]]:
        """Analysis and synthesis on `grid`, for the modes that a grid of shape `band` resolves.

        A function of those modes is the real part of `synthesis @ analysis @ values`. Analysis
        gives zero for a mode that `grid` itself cannot resolve.
        """

    @abstractmethod
    def interpolate(
        self, values: Float[np.ndarray, "*old d"], grid: Shape
    ) -> Float[np.ndarray, "*grid d"]:
        """The function through `values`, at the points of another grid."""

    @abstractmethod
    def field_shape(self, grid: Shape, length: float) -> Shape:
        """The shape of the white noise from which `field` makes one function."""

    @abstractmethod
    def field(
        self, white: Float[Array, "*field d"], grid: Shape, length: float
    ) -> Float[Array, "*grid d"]:
        """Colour white noise with a Gaussian kernel's spectrum, keeping the pointwise variance.

        Given a NumPy array, it compiles nothing.
        """

    def correlation(self, grid: Shape, length: float, seen: np.ndarray) -> np.ndarray:
        """That of `field` between the points `seen`."""
        shape = self.field_shape(grid, length)
        size, total = math.prod(shape), np.zeros((len(seen),) * 2)
        for first in range(0, size, _COLUMNS):
            units: Any = np.eye(size, _COLUMNS, -first).reshape(*shape, -1)
            root = np.reshape(self.field(units, grid, length), (-1, _COLUMNS))[seen]
            total += root @ root.T
        return total

    def resampling(self, old: Shape, new: Shape) -> Float[np.ndarray, "new old"]:
        """Carry the modes that both grids resolve from one to the other."""
        band = tuple(map(min, old, new))
        return (self.transform(new, band)[1] @ self.transform(old, band)[0]).real

    def transfer(self, old: Shape, new: Shape) -> Transfer:
        """`resampling`, in factors where it has them."""
        return Transfer((self.resampling(old, new),))

    def insulated(self) -> Self:
        """This domain, with fields that are reflected at its boundary, as diffusion is."""
        raise InputError(
            f"there is no diffusion on {self}: use Circle, Interval, Torus or Rectangle"
        )

    def laplacian(self, grid: Shape) -> Float[np.ndarray, "*grid"]:
        """Minus the Laplacian's eigenvalue for each coefficient of `modal`."""
        raise NotImplementedError

    def modal(self, values: Float[Array, "*grid d"]) -> Float[Array, "*grid d"]:
        """Values to real coefficients in the Laplacian's modes. It is its own inverse."""
        raise NotImplementedError

    def grid_shape(self, grid: Any, name: str = "grid") -> Shape:
        sizes = tuple(grid) if np.ndim(grid) else (grid,) * self.axes
        if len(sizes) != self.axes:
            raise InputError(f"{name} must have {self.axes} size(s) on {self}, not {grid}")
        shape = tuple(arguments.whole(name, size, self.least_points) for size in sizes)
        arguments.whole(name, math.prod(shape), most=limits.POINTS)
        return shape

    def state(self, name: str, value: Any) -> Float[np.ndarray, "*grid d"]:
        """Check that `value` is a state on this domain."""
        array = arguments.finite_array(name, value)
        self.check_shape(name, array.shape)
        return array

    def states(self, name: str, value: Any, d: int | None = None) -> Float[np.ndarray, "n *grid d"]:
        array = arguments.finite_array(name, value)
        if array.ndim != self.axes + 2 or len(array) == 0:
            raise InputError(f"{name} must have shape (n, *grid, d), not {array.shape}")
        self.check_shape(f"each of {name}", array.shape[1:], d)
        return array

    def check_shape(self, name: str, shape: Shape, d: int | None = None) -> None:
        """`d` is the start's number of values at each point."""
        if len(shape) != self.axes + 1 or shape[-1] == 0:
            hints = {
                (1, 1): f"; for scalar values use {name}[..., None]",
                (2, 2): f"; for scalar values use {name}[..., None], and for a curve, Circle()",
                (1, 3): "; for a 2-D grid use Torus(), Rectangle() or Sphere()",
                (2, 1): "; for a function of one variable use Circle() or Interval()",
            }
            grid = "points" if self.axes == 1 else "rows, columns"
            hint = hints.get((self.axes, len(shape)), "")
            raise InputError(f"{name} must have shape ({grid}, d) on {self}, not {shape}{hint}")
        if d not in (None, shape[-1]):
            raise InputError(f"{name} has {shape[-1]} values at each point, but the start has {d}")
        arguments.whole(
            f"the values at a point of {name}", shape[-1], most=limits.VALUES_AT_A_POINT
        )
        self.grid_shape(shape[:-1], f"the number of points in {name}")
