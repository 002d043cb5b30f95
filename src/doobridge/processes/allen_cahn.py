"""The stochastic Allen-Cahn equation."""

import math
from typing import final

from jaxtyping import Array

from doobridge.domains import Grid
from doobridge.processes.base import State
from doobridge.processes.heat import Diffusing


@final
class AllenCahn(Diffusing):
    """`dX = (diffusivity ΔX + X - X³) dt + amplitude dW`: two phases, at -1 and at +1.

    The noise and the boundary are those of `StochasticHeat`.
    """

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        return x - x**3

    def finest_detail(self) -> float:
        """The width of a front between the phases."""
        return math.sqrt(2 * self.diffusivity)
