"""All that defines a learned bridge, and its parts on any grid."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float

from doobridge.bridge.chain import Chain
from doobridge.bridge.control import steer
from doobridge.bridge.coupled import CoupledChain, CoupledLaw
from doobridge.bridge.coverage import Coverage
from doobridge.bridge.evidence import Evidence
from doobridge.bridge.linear import LinearLaw
from doobridge.bridge.motion import Motion
from doobridge.bridge.population import Population
from doobridge.bridge.settings import Settings
from doobridge.bridge.view import Moment, View
from doobridge.domains import Domain, Grid, Shape
from doobridge.errors import DivergenceError
from doobridge.operator import Operator
from doobridge.processes import Process
from doobridge.processes.confinement import clip_in_place
from doobridge.processes.steered import Steered
from doobridge.runtime.devices import compiled


class OnGrid(NamedTuple):
    """A state is `start + travel + gauge z`. A table that never changes has one row."""

    chain: Chain | CoupledChain
    view: View
    start: Float[np.ndarray, "*grid d"]

    def centre(self, steps: np.ndarray | int) -> np.ndarray:
        travel = np.asarray(self.chain.motion.travel)
        return self.start + travel[np.minimum(2 * steps, len(travel) - 1)]

    def gauge(self, steps: np.ndarray | int) -> np.ndarray:
        logs = np.asarray(self.chain.motion.log_gauge)
        return np.exp(logs[np.minimum(steps, len(logs) - 1)], dtype=float)

    def final_deviation(self, ends: np.ndarray) -> np.ndarray:
        return ((ends - self.centre(self.chain.steps)) / self.gauge(-1)).astype(np.float32)

    def moved(self, start: Any) -> "OnGrid":
        """From another start of the population. It may be a traced array."""
        shift = start - self.start
        view = self.view.moved(shift.reshape(1, -1, shift.shape[-1]))
        return OnGrid(_moved(self.chain, shift), view, start)


_moved = compiled(Chain.moved)


@dataclass(frozen=True, eq=False)
class Bridge:
    """`operator` is `None` where the known part is all there is, and `coverage` where any target
    will do. A bridge to a far `target` is that of a `Steered` process, for which it is typical.

    One that serves many `starts` begins at their most central. `central` is that bridge, in a copy
    that begins at another.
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
    starts: Float[np.ndarray, "members *grid d"] | None = None
    central: "Bridge | None" = None
    evidence: Evidence | None = None
    _grids: dict[tuple[Shape, bool], OnGrid] = field(default_factory=dict, repr=False)

    @cached_property
    def moments(self) -> Moment:
        return Moment.table(self.law, self.balance)

    @property
    def has_to_learn(self) -> bool:
        """Whether training is wanted, and could add to the known part."""
        is_exact = self.process.is_linear and self.settings.known_part
        return self.settings.iterations != 0 and self.law.steps > 1 and not is_exact

    @cached_property
    def population(self) -> Population | None:
        return (
            None if self.starts is None else Population(np.array([*map(self.shift, self.starts)]))
        )

    def shift(self, start: np.ndarray) -> np.ndarray:
        """From this bridge's start to another, on the training grid. A flow ignores position."""
        own, other = (self.domain.interpolate(x, self.training_grid) for x in (self.start, start))
        if self.process.smoothness_in_space() is None:
            return other - own
        return other - own - (other - own).reshape(-1, own.shape[-1]).mean(axis=0)

    def from_start(self, start: np.ndarray) -> Self:
        return self.variant(start=start, starts=None, central=self)

    def variant(self, **changes: object) -> Self:
        """A copy with another process or law, for which the grids must be prepared anew."""
        if self.central is not None and "central" not in changes:
            changes["central"] = self.central.variant(**changes)
        return replace(self, _grids={}, **changes)  # type: ignore[arg-type]

    def refined(self, factor: int) -> Self:
        """The same bridge on shorter steps; the operator is continuous in time."""
        balance = None if self.balance is None else np.repeat(self.balance, factor, axis=0)
        return self.variant(law=self.law.refined(factor), balance=balance)

    def on(self, shape: Shape) -> OnGrid:
        # A copy with an operator shares these, and needs its view on other grids too.
        if (
            key := (shape, shape != self.training_grid and self.operator is None)
        ) not in self._grids:
            # These are constants even when `drift` is called under the user's own `jax.jit`.
            with jax.core.eval_context():
                frame = self._prepare(shape)
            if not np.isfinite(frame.chain.motion.travel).all():
                raise DivergenceError(
                    f"the drift explodes on a grid of {shape} points: fit again with more `steps`"
                )
            self._grids[key] = frame
        return self._grids[key]

    def coarse(
        self, states: Float[np.ndarray, "n *grid d"], smoothed: bool = False
    ) -> Float[np.ndarray, "n *coarse d"]:
        """States at the points of the training grid; if `smoothed`, without digitising noise."""
        domain, shape = self.domain, states.shape[1:-1]
        # The differences of a coupled field give each grid a noise-free path of its own.
        is_coupled = isinstance(self.law, CoupledLaw)
        own, coarse = (
            self.on(each).centre(self.law.steps)
            if is_coupled
            else domain.interpolate(self.start, each)
            for each in (shape, self.training_grid)
        )
        moves = states - own
        # A flow has no finer detail than this, so what there is must be digitising noise.
        is_flow = self.process.smoothness_in_space() is not None
        detail = 4 // domain.axes if is_flow else 1
        finest = tuple(min(detail * m, n) for m, n in zip(self.training_grid, shape, strict=True))
        if (is_flow or smoothed) and finest != shape:
            flat = domain.transfer(shape, finest)(moves.reshape(len(moves), math.prod(shape), -1))
            moves = flat.reshape(len(moves), *finest, -1)
        moves = domain.interpolate(np.moveaxis(moves, 0, -2), self.training_grid)
        return coarse + np.moveaxis(moves, -2, 0)

    def covers(self, targets: Float[np.ndarray, "n *grid d"]) -> np.ndarray:
        if self.coverage is None:
            return np.ones(len(targets), bool)
        ends = self.on(self.training_grid).final_deviation(self.coarse(targets))
        return self.coverage.covers(ends)

    def _prepare(self, shape: Shape) -> OnGrid:
        domain, law = self.domain, self.law
        grid, start = Grid.of(domain, shape), domain.interpolate(self.start, shape)
        start = clip_in_place(law.bounds, start.copy())  # interpolation may overshoot
        if self.central is not None:
            return self.central.on(shape).moved(start)
        process, near = self._process_on(grid, start).recentred(start)
        landmarks = [self.start] if self.target is None else [self.start, self.target]
        # With no operator the view is never used, and on a fine grid it would be large.
        seen = self.training_grid if self.operator is None else shape
        view = View.of(
            process,
            domain,
            landmarks,
            self.population,
            law,
            seen,
            self.training_grid,
            self.settings,
        )
        if isinstance(law, CoupledLaw):
            return OnGrid(law.chain(process, near, grid, self.operator is not None), view, start)
        motion = Motion.of(process, near, grid, law.dt, law.steps, law.bounds)
        if law.gauged or (self.starts is not None and process.known_variance() is None):
            motion = motion.gauged(law.gauged)
        return OnGrid(Chain.of(motion, law, self.settings), view, start)

    def _process_on(self, grid: Grid, start: np.ndarray) -> Process:
        process = self.process
        if not isinstance(process, Steered) or self.target is None:
            return process
        if process.control.shape[1:] == process.driver.dw_shape(grid, start.shape[-1]):
            return process
        # This grid has other noises than the training grid, so it needs a control of its own.
        target = self.domain.interpolate(self.target, grid.shape)
        return steer(process.free, process.driver, start, target, grid, self.law).process
