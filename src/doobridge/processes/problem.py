"""What is to be bridged, before any target is known."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from doobridge.domains import Domain, Grid
from doobridge.processes.base import Process


@dataclass(frozen=True, eq=False)
class Problem:
    """`process` on `domain`, from `start` for `duration`, with results at `steps` even steps."""

    process: Process
    domain: Domain
    start: Float[np.ndarray, "*grid d"]
    duration: float
    steps: int

    @property
    def grid(self) -> Grid:
        """That of the start."""
        return Grid.of(self.domain, self.start.shape[:-1])
