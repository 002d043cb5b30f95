"""The fixed matrices with which the operator runs on one grid."""

import itertools
import math
from typing import Self, final

import equinox as eqx
import numpy as np
from jaxtyping import Float

from doobridge.domains import Domain, Shape

# The top layers leave the grid's highest modes to the pointwise branch. That branch alone carries
# detail on finer grids, so training must not be able to do without it.
_TOP_BAND = 0.875


@final
class Passage(eqx.Module):
    """From one layer's grid to the next. With few modes a matrix product beats the FFT."""

    analysis: Float[np.ndarray, "modes 2 old"]
    synthesis: Float[np.ndarray, "new modes 2"]
    resampling: Float[np.ndarray, "new old"] | None

    @classmethod
    def between(cls, domain: Domain, old: Shape, new: Shape, band: Shape) -> Self:
        analysis, synthesis = domain.transform(old, band)[0], domain.transform(new, band)[1]
        return cls(
            np.stack([analysis.real, analysis.imag], 1).astype(np.float32),
            np.stack([synthesis.real, -synthesis.imag], 2).astype(np.float32),
            None if old == new else domain.resampling(old, new).astype(np.float32),
        )


@final
class Plan(eqx.Module):
    """Only the top of the U is on the state's grid; the levels below follow the training grid."""

    top: Passage
    down: tuple[Passage, ...]
    up: tuple[Passage, ...]

    @classmethod
    def pointwise(cls, levels: int, points: int = 1) -> Self:
        """With no modes, so the operator is a plain network on each point alone."""
        way = Passage(
            np.zeros((0, 2, points), np.float32), np.zeros((points, 0, 2), np.float32), None
        )
        return cls(way, (way,) * levels, (way,) * levels)

    @classmethod
    def of(cls, domain: Domain, grid: Shape, training_grid: Shape, levels: int) -> Self:
        def shrunk(factor: float) -> Shape:
            return tuple(max(math.ceil(factor * n), domain.least_points) for n in training_grid)

        grids = [grid, *(shrunk(0.5**level) for level in range(1, levels + 1))]
        stairs = list(itertools.pairwise(grids))
        return cls(
            Passage.between(domain, grid, grid, shrunk(_TOP_BAND)),
            tuple(Passage.between(domain, fine, coarse, coarse) for fine, coarse in stairs),
            tuple(Passage.between(domain, coarse, fine, coarse) for fine, coarse in stairs[::-1]),
        )
