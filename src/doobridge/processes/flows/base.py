"""What a stochastic flow of space must supply."""

from abc import abstractmethod
from typing import ClassVar

import equinox as eqx
from jaxtyping import Array, Float

from doobridge.domains import Grid
from doobridge.processes.base import State
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled


class Flow(Structured):
    """`dX(s) = dV(X(s))`: each point rides one Gaussian velocity field `V` that is white in time.

    A state `(*grid, d)` is points in `d` dimensions. `V` has the size `amplitude` and is smooth
    over `length`. A subclass states `length`, `kernel`, `noise` and `dw_shape`. If it draws a
    random basis in each step, it also states `basis_shape`, `on_fixed_basis` and `on_stored_basis`.
    """

    amplitude: float
    length: eqx.AbstractVar[float]

    has_drift = False
    is_consistent = True
    # Whether `kernel` is `amplitude² exp(-|x - y|² / (2 length²)) I`.
    is_gaussian: ClassVar[bool] = False

    @abstractmethod
    def kernel(
        self, points: Float[Array, "n d"], others: Float[Array, "m d"]
    ) -> Float[Array, "n d m d"]:
        """`E[dV(points) dV(others)ᵀ] / dt`."""

    def covariance(self, t: Array, x: State, grid: Grid) -> Float[Array, "values values"]:
        points = x.reshape(-1, x.shape[-1])
        return self.kernel(points, points).reshape(x.size, x.size)

    def known_variance(self) -> float:
        return self.amplitude**2

    def strain_rate(self) -> float:
        return (self.amplitude / self.length) ** 2


@compiled
def kernel_between(flow: Flow, points: Array, others: Array) -> Array:
    return flow.kernel(points, others)
