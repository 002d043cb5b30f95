"""Fields that are not periodic."""

from dataclasses import dataclass, field, replace
from typing import Self, final

import numpy as np

from doobridge.domains.base import Domain, Shape
from doobridge.domains.interval import Interval
from doobridge.domains.product import Product
from doobridge.errors import InputError
from doobridge.validation import arguments


@final
@dataclass(frozen=True)
class Rectangle(Product):
    """An even grid with its edges: `x` has the ends of the first axis and `y` those of the second.

    The transform is the 2-D cosine series, so opposite edges do not touch and nothing is padded.
    """

    x: tuple[float, float] = (0.0, 1.0)
    y: tuple[float, float] = (0.0, 1.0)
    _reflects: bool = field(default=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("x", "y"):
            ends = arguments.finite_array(name, getattr(self, name))
            if ends.shape != (2,) or ends[0] >= ends[1]:
                raise InputError(
                    "a rectangle takes two rising ends for each axis, as in "
                    f"Rectangle((0, 2), (0, 1)), not {name} = {getattr(self, name)}"
                )
            object.__setattr__(self, name, tuple(ends.tolist()))

    @property
    def factors(self) -> tuple[Domain, Domain]:
        return Interval(*self.x, _reflects=self._reflects), Interval(
            *self.y, _reflects=self._reflects
        )

    def insulated(self) -> Self:
        return replace(self, _reflects=True)

    def transform(self, grid: Shape, band: Shape) -> tuple[np.ndarray, np.ndarray]:
        (across, rows), (along, columns) = self._transforms(grid, band)
        # Cosines, and as their imaginary part the sines that a derivative would give.
        synthesis = np.kron(rows, columns) + np.kron(rows.imag, columns.imag)
        return np.kron(across, along), synthesis
