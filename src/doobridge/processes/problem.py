"""What is to be bridged, before any target is known. Each layer passes it to the next."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, final

import numpy as np
from jaxtyping import Float

from doobridge.domains import Domain, Grid, Shape
from doobridge.processes.base import Process
from doobridge.processes.structure import Structured, structured


@final
@dataclass(frozen=True, eq=False)
class Problem:
    """`process` on `domain`, from `start` for `duration`, with results at `steps` even steps."""

    process: Process
    domain: Domain
    start: Float[np.ndarray, "*grid d"]
    duration: float
    steps: int

    @cached_property
    def equation(self) -> Structured:
        """The process, with what may be assumed of it."""
        return structured(self.process)

    @cached_property
    def grid(self) -> Grid:
        """That of the start."""
        return Grid.of(self.domain, self.start.shape[:-1])

    @property
    def dt(self) -> float:
        return self.duration / self.steps

    def times(self, steps: np.ndarray) -> np.ndarray:
        """The time after each of those numbers of steps."""
        return np.linspace(0, self.duration, self.steps + 1)[steps]

    def on(self, shape: Shape) -> Self:
        """The same problem on a grid of that shape, with the start interpolated."""
        return replace(self, start=self.domain.interpolate(self.start, shape))

    def recentred(self) -> Self:
        """The problem with the same deviations from its start, near the origin if it can be."""
        process, start = self.equation.recentred(self.start)
        return replace(self, process=process, start=start)
