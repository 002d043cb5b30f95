"""All that the caller of `fit` has chosen."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from jaxtyping import Float

from doobridge.domains import Shape
from doobridge.guides.reverse.geometry import Geometry
from doobridge.guides.reverse.population import Population
from doobridge.guides.reverse.settings import Settings
from doobridge.processes.problem import Problem


@final
@dataclass(frozen=True, eq=False)
class Specification:
    """With many `starts`, the problem's own start is the most central of them."""

    problem: Problem
    geometry: Geometry
    training_grid: Shape
    settings: Settings
    seed: int
    starts: Float[np.ndarray, "members *grid d"] | None = None

    @cached_property
    def population(self) -> Population | None:
        return (
            None if self.starts is None else Population(np.array([*map(self.shift, self.starts)]))
        )

    def shift(self, start: np.ndarray) -> Float[np.ndarray, "*training d"]:
        """From the problem's start to another, on the training grid."""
        domain, grid = self.problem.domain, self.training_grid
        own, other = (domain.interpolate(x, grid) for x in (self.problem.start, start))
        return self.geometry.relative(other - own)
