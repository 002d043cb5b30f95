"""All that `fit` makes, and so all that a model file holds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

from doobridge.bridge import Bridge, Settings
from doobridge.domains import Shape
from doobridge.model.vectors import VectorBridges
from doobridge.processes.problem import Problem


@dataclass(frozen=True, eq=False)
class Fitted:
    """Either the `bridges` of a field, to typical targets and to any far one, or `vectors`."""

    problem: Problem
    settings: Settings
    seed: int
    training_grid: Shape
    checking_grid: Shape
    starts: Float[np.ndarray, "members *grid d"] | None = None
    bridges: tuple[Bridge, ...] = ()
    vectors: VectorBridges | None = None

    @classmethod
    def of_field(cls, bridges: list[Bridge], checking_grid: Shape) -> Self:
        own = bridges[0]
        problem = Problem(own.process, own.domain, own.start, own.law.duration, own.steps)
        grids = own.training_grid, checking_grid
        return cls(problem, own.settings, own.seed, *grids, own.starts, tuple(bridges))

    @classmethod
    def of_vectors(cls, vectors: VectorBridges) -> Self:
        own, grid = vectors.learned, vectors.learned.problem.start.shape[:-1]
        return cls(own.problem, own.settings, own.seed, grid, grid, vectors=vectors)
