"""The geometry of a field: its points are fixed places in the domain, each with its own values."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Domain, Shape
from doobridge.guides.reverse.discretisation import DrivenModes
from doobridge.guides.reverse.geometry import Geometry
from doobridge.guides.reverse.operator_input import Batch, Channels, Encoding, Instant, standardised
from doobridge.guides.reverse.settings import ITERATIONS, Settings

# The variance, in normal scores, of the digitising noise that does not make a target far.
_RIDGE = 0.1


@final
class FunctionEncoding(Encoding):
    """The operator reads `projector z`. If `is_closed`, its output is projected too."""

    projector: Float[Array, "points points"] | None = None
    is_closed: bool = eqx.field(static=True, default=False)

    @property
    def count(self) -> int:
        return 2

    def relative(self, shift: Batch) -> Batch:
        return shift

    def channels(
        self, z: Batch, shift: Batch | None, instant: Instant, inverse_reach: Array
    ) -> list[Channels]:
        state = self._projected(self.restricted(z).transpose(1, 2, 0))
        return standardised(state, instant, inverse_reach)

    def decoded(self, output: Channels, z: Batch, shift: Batch | None, instant: Instant) -> Batch:
        output = self._projected(output) if self.is_closed else output
        return self.extended(output.transpose(2, 0, 1))

    def _projected(self, state: Channels) -> Channels:
        return state if self.projector is None else jnp.tensordot(self.projector, state, 1)


@final
class FunctionGeometry(Geometry):
    digitising_noise = 1.0

    def iterations(self, settings: Settings) -> int:
        return ITERATIONS

    def encoding(
        self,
        domain: Domain,
        references: list[np.ndarray],
        grid: Shape,
        training_grid: Shape,
        modes: DrivenModes | None,
        settings: Settings,
    ) -> FunctionEncoding:
        """The operator runs on the state's own grid, unless only a few modes are driven."""
        if modes is None:
            return FunctionEncoding(grid, None, None)
        ways: Any = None, None
        if grid != modes.grid:
            ways = domain.transfer(grid, modes.grid), domain.transfer(modes.grid, grid)
        return FunctionEncoding(modes.grid, ways[0], ways[1], modes.projector, modes.is_closed)  # type: ignore[arg-type]

    def forward_references(
        self, target: np.ndarray, smooth: np.ndarray, deviation: np.ndarray
    ) -> list[np.ndarray]:
        return [smooth, deviation]

    def relative(self, shift: np.ndarray) -> np.ndarray:
        return shift

    def band(self, training_grid: Shape, grid: Shape, smoothed: bool) -> Shape:
        return tuple(map(min, training_grid, grid)) if smoothed else grid

    def gains(self, variances: np.ndarray) -> np.ndarray:
        return (variances + _RIDGE) ** -0.5

    def check_targets(self, domain: Domain, start: np.ndarray, targets: np.ndarray) -> None:
        pass

    def with_blank_correction(self, bridge: Any) -> Any:
        return bridge

    def finished(self, bridge: Any) -> Any:
        return bridge

    def mend(
        self,
        domain: Domain,
        start: np.ndarray,
        targets: np.ndarray,
        routes: np.ndarray,
        values: np.ndarray,
    ) -> tuple[int, None]:
        return 0, None
