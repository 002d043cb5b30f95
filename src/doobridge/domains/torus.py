"""Fields that are periodic along both axes."""

from dataclasses import dataclass
from typing import Self, final

import numpy as np

from doobridge.domains.base import Domain, Shape
from doobridge.domains.circle import Circle
from doobridge.domains.product import Product


@final
@dataclass(frozen=True)
class Torus(Product):
    """`s = (i / rows, j / columns)`, in `[0, 1)²`. The transform is the 2-D Fourier series."""

    @property
    def factors(self) -> tuple[Domain, Domain]:
        return Circle(), Circle()

    def insulated(self) -> Self:
        return self

    def transform(self, grid: Shape, band: Shape) -> tuple[np.ndarray, np.ndarray]:
        (analysis, synthesis), columns = self._transforms(grid, band)
        # The real part is taken only once, so the rows need their negative frequencies too.
        analysis = np.vstack([analysis[:1], analysis[1:] / 2, analysis[1:].conj() / 2])
        synthesis = np.hstack([synthesis, synthesis[:, 1:].conj()])
        return np.kron(analysis, columns[0]), np.kron(synthesis, columns[1])
