"""All that defines a learned bridge, and its parts on any grid."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from doobridge.bridge.centre import noise_free_path
from doobridge.bridge.chain import Chain
from doobridge.bridge.control import steer
from doobridge.bridge.coverage import Coverage
from doobridge.bridge.gauge import log_gauge
from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.motion import Motion
from doobridge.bridge.settings import Settings
from doobridge.bridge.view import Moment, View
from doobridge.domains import Domain, Grid, Shape
from doobridge.errors import DivergenceError
from doobridge.operator import Operator
from doobridge.processes import Process
from doobridge.processes.steered import Steered


class OnGrid(NamedTuple):
    """A state is `start + travel + gauge z`. A table that never changes has one row."""

    chain: Chain
    view: View
    start: Float[np.ndarray, "*grid d"]
    travel: Float[np.ndarray, "halves *grid d"]
    log_gauge: Float[np.ndarray, "steps+1 *grid d"]

    def centre(self, steps: np.ndarray | int) -> np.ndarray:
        return self.start + self.travel[np.minimum(2 * steps, len(self.travel) - 1)]

    def gauge(self, steps: np.ndarray | int) -> np.ndarray:
        return np.exp(self.log_gauge[np.minimum(steps, len(self.log_gauge) - 1)], dtype=float)

    def final_deviation(self, ends: np.ndarray) -> np.ndarray:
        return ((ends - self.centre(self.chain.steps)) / self.gauge(-1)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Bridge:
    """`operator` is `None` where the known part is all there is, and `coverage` where any target
    will do. A bridge to a far `target` is that of a `Steered` process, for which it is typical.
    """

    process: Process
    domain: Domain
    start: np.ndarray
    steps: int
    training_grid: Shape
    settings: Settings
    seed: int
    law: LinearLaw
    target: np.ndarray | None = None
    operator: Operator | None = None
    balance: Float[np.ndarray, "steps anchors anchors"] | None = None
    coverage: Coverage | None = None
    _grids: dict[Shape, OnGrid] = field(default_factory=dict, repr=False)

    @property
    def moments(self) -> Moment:
        return Moment.table(self.law, self.balance)

    def variant(self, **changes: object) -> Self:
        """A copy with another process or law, for which the grids must be prepared anew."""
        return replace(self, _grids={}, **changes)  # type: ignore[arg-type]

    def refined(self, factor: int) -> Self:
        """The same bridge on shorter steps; the operator is continuous in time."""
        balance = None if self.balance is None else np.repeat(self.balance, factor, axis=0)
        return self.variant(law=self.law.refined(factor), balance=balance)

    def on(self, shape: Shape) -> OnGrid:
        if shape not in self._grids:
            # These are constants even when `drift` is called under the user's own `jax.jit`.
            with jax.core.eval_context():
                self._grids[shape] = self._prepare(shape)
        return self._grids[shape]

    def coarse(self, states: Float[np.ndarray, "n *grid d"]) -> Float[np.ndarray, "n *coarse d"]:
        """States at the points of the training grid."""
        domain, shape = self.domain, states.shape[1:-1]
        moves = np.moveaxis(states - domain.interpolate(self.start, shape), 0, -2)
        finest = tuple(min(4 * m, n) for m, n in zip(self.training_grid, shape, strict=True))
        if self.process.smoothness_in_space() is not None and finest != shape:
            # A flow has no finer detail than this, so what there is must be digitising noise.
            flat = domain.resampling(shape, finest) @ moves.reshape(np.prod(shape), -1)
            moves = flat.reshape(*finest, *moves.shape[-2:])
        moves = np.moveaxis(domain.interpolate(moves, self.training_grid), -2, 0)
        return domain.interpolate(self.start, self.training_grid) + moves

    def covers(self, targets: Float[np.ndarray, "n *grid d"]) -> np.ndarray:
        if self.coverage is None:
            return np.ones(len(targets), bool)
        ends = self.on(self.training_grid).final_deviation(self.coarse(targets))
        return self.coverage.covers(ends)

    def _prepare(self, shape: Shape) -> OnGrid:
        domain, law = self.domain, self.law
        grid, start = Grid.of(domain, shape), domain.interpolate(self.start, shape)
        process, near = self._process_on(grid, start).recentred(start)
        travel = noise_free_path(process, near, grid, law.duration, law.steps)
        if not np.isfinite(travel).all():
            raise DivergenceError(
                f"the drift explodes on a grid of {shape} points: fit again with more `steps`"
            )
        gauge = np.zeros((1, *start.shape), np.float32)
        if law.gauged:
            gauge = log_gauge(process, near + travel, grid, law.dt)
        motion = jax.device_put(Motion(process, grid, near + travel, gauge, law.dt))  # type: ignore[arg-type]
        landmarks = [self.start] if self.target is None else [self.start, self.target]
        view = View.of(process, domain, landmarks, law, shape, self.training_grid, self.settings)
        return OnGrid(Chain.of(motion, law, self.settings), view, start, travel, gauge)

    def _process_on(self, grid: Grid, start: np.ndarray) -> Process:
        process = self.process
        if not isinstance(process, Steered) or self.target is None:
            return process
        if process.control.shape[1:] == process.driver.dw_shape(grid, start.shape[-1]):
            return process
        # This grid has other noises than the training grid, so it needs a control of its own.
        target = self.domain.interpolate(self.target, grid.shape)
        return steer(process.free, process.driver, start, target, grid, self.law).process
