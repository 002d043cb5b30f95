"""A learned reversed bridge."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self, final

import numpy as np
from jaxtyping import Bool, Float

from doobridge.domains import Shape
from doobridge.guides.reverse.auxiliary import AuxiliaryBridge, Frame
from doobridge.guides.reverse.coupled.scheme import CoupledScheme
from doobridge.guides.reverse.coverage import Coverage
from doobridge.guides.reverse.law import AuxiliaryLaw
from doobridge.guides.reverse.operator_input import Instant, Residual
from doobridge.guides.reverse.specification import Specification
from doobridge.operator import Operator
from doobridge.processes.structure import Structured
from doobridge.results.evidence import Evidence


@final
@dataclass(frozen=True, eq=False)
class Bridge:
    """`dY = (-f + G) dt + g dB` from a target back to `start`, with `G = auxiliary + residual`.

    The residual is `operator`, less a linear `stein` correction if there is one; with no operator
    the auxiliary bridge is all there is. `coverage` holds the targets that training saw, and with
    none any will do. `evidence` is how its law was tested. `start` may be any of a population.
    """

    auxiliary: AuxiliaryBridge
    start: Float[np.ndarray, "*grid d"]
    operator: Operator | None = None
    stein: Float[np.ndarray, "steps anchors anchors"] | None = None
    coverage: Coverage | None = None
    evidence: Evidence | None = None

    @classmethod
    def untrained(cls, auxiliary: AuxiliaryBridge) -> Self:
        return cls(auxiliary, auxiliary.spec.problem.start)

    @property
    def spec(self) -> Specification:
        return self.auxiliary.spec

    @property
    def process(self) -> Structured:
        return self.auxiliary.process

    @property
    def law(self) -> AuxiliaryLaw:
        return self.auxiliary.law

    @property
    def target(self) -> np.ndarray | None:
        """The far one that it was trained for, if any."""
        return self.auxiliary.target

    @property
    def iterations(self) -> int:
        """Those that its settings ask for."""
        settings = self.spec.settings
        return (settings.iterations if self.target is None else settings.far_iterations) or 0

    @property
    def has_to_learn(self) -> bool:
        """Whether training is wanted, and could add to the auxiliary bridge."""
        is_exact = self.process.is_linear and self.spec.settings.known_part
        return self.spec.settings.iterations != 0 and self.law.steps > 1 and not is_exact

    def inner(self, steps: Any) -> Any:
        """The user's steps, counted in the bridge's own shorter ones."""
        return steps * (self.law.steps // self.spec.problem.steps)

    def changed(self, **parts: Any) -> Self:
        """With those parts of the auxiliary bridge replaced."""
        return replace(self, auxiliary=replace(self.auxiliary, **parts))

    def with_settings(self, **settings: Any) -> Self:
        return self.changed(
            spec=replace(self.spec, settings=replace(self.spec.settings, **settings))
        )

    def refined(self, factor: int) -> Self:
        """The same bridge on shorter steps; the operator is continuous in time."""
        stein = None if self.stein is None else np.repeat(self.stein, factor, axis=0)
        return replace(self.changed(law=self.law.refined(factor)), stein=stein)

    @cached_property
    def on(self) -> Callable[[Shape], Frame]:
        """From a grid to the frame of this start on it, which is computed once."""
        if self.start is self.spec.problem.start:
            return self.auxiliary.frame
        return cache(lambda grid: self.auxiliary.frame(grid).moved(self.start_on(grid)))

    def start_on(self, grid: Shape) -> np.ndarray:
        return self.auxiliary.state_on(self.start, grid)

    @cached_property
    def instants(self) -> Instant:
        return Instant.table(self.law, self.stein)

    def residual(self, grid: Shape, start: Any = None) -> Residual | None:
        """On that grid, from this bridge's start or from another, which may be a traced array."""
        if self.operator is None:
            return None
        operator_input = self.auxiliary.operator_input(grid)
        if start is not None or self.start is not self.spec.problem.start:
            start = self.start_on(grid) if start is None else start
            shift = start - self.auxiliary.frame(grid).start
            operator_input = operator_input.moved(shift.reshape(1, -1, shift.shape[-1]))
        return Residual(self.operator, operator_input, self.instants)

    def coarse(
        self, states: Float[np.ndarray, "n *grid d"], smoothed: bool = False
    ) -> Float[np.ndarray, "n *training d"]:
        """End states on the training grid; if `smoothed`, without digitising noise."""
        domain, trained, grid = (
            self.spec.problem.domain,
            self.spec.training_grid,
            states.shape[1:-1],
        )
        # The differences of a coupled field give each grid a noise-free path of its own.
        is_coupled = isinstance(self.auxiliary.scheme, CoupledScheme)
        own, coarse = (
            self.on(each).end if is_coupled else domain.interpolate(self.start, each)
            for each in (grid, trained)
        )
        moves = states - own
        if (band := self.spec.geometry.band(trained, grid, smoothed)) != grid:
            flat = domain.transfer(grid, band)(moves.reshape(len(moves), math.prod(grid), -1))
            moves = flat.reshape(len(moves), *band, -1)
        return coarse + np.moveaxis(domain.interpolate(np.moveaxis(moves, 0, -2), trained), -2, 0)

    def covers(self, targets: Float[np.ndarray, "n *grid d"]) -> Bool[np.ndarray, " n"]:
        """Whether each target is like the ends of the paths that the operator was trained on."""
        if self.coverage is None:
            return np.ones(len(targets), bool)
        ends = self.on(self.spec.training_grid).final_deviation(self.coarse(targets))
        return self.coverage.covers(ends)
