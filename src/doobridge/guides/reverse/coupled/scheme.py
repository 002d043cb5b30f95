"""A drift with a stencil has a law of its own on each grid, so each grid is measured anew."""

import math
from dataclasses import dataclass, field, replace
from typing import Self, final

import jax
import numpy as np

from doobridge.domains import Grid, Shape
from doobridge.errors import InputError
from doobridge.guides.reverse.coupled.discretisation import CoupledDiscretisation
from doobridge.guides.reverse.coupled.modes import Modes
from doobridge.guides.reverse.coupled.regression import Measured, regressed
from doobridge.guides.reverse.discretisation import DrivenModes, Scheme
from doobridge.guides.reverse.dynamics import Dynamics
from doobridge.guides.reverse.law import AuxiliaryLaw
from doobridge.guides.reverse.settings import Settings
from doobridge.numerics.formulas import ratio
from doobridge.processes.bounds import Bounds
from doobridge.processes.probe import is_linear
from doobridge.processes.problem import Problem
from doobridge.processes.steppers.exponential import Exponential
from doobridge.runtime.devices import compiled_loop
from doobridge.validation import limits

# The most that the nonlinear drift may change a deviation in one reverse step, the fewest such
# steps, and how many of them one of the user's is cut into at most to meet the first.
_CURVATURE, _LEAST_STEPS, _MOST_CUTS = 0.02, 50, 4
# A curvature below this is rounding error.
_STRAIGHT = 1e-4
# The noise in a mode, beside that in the loudest, below which the operator leaves it alone.
# With all modes, Burgers bridges have 8% too much variance, and not 6%.
_SEEN = 1e-3
# The share of a step's noise that a coarser grid must hold to do for the operator.
_HELD = 0.7
# A spread that differs by more than this factor between grids is that of another law.
_SAME_LAW = 1.2

# A discretisation, and the standard deviation after each of its steps, `(steps, d)`.
_OnGrid = tuple[CoupledDiscretisation, np.ndarray]


@final
@dataclass(frozen=True, eq=False)
class CoupledScheme(Scheme):
    """What is left to learn is smooth, so the grid of `modes` may be coarser than training's."""

    modes: DrivenModes
    # Measuring takes seconds and always gives the same, so each grid and step is measured once.
    _memo: dict[tuple[Shape, int], _OnGrid] = field(default_factory=dict, repr=False)

    @classmethod
    def measured(cls, problem: Problem, bounds: Bounds | None) -> tuple[AuxiliaryLaw, Self]:
        """On the problem's steps, or as many times more as the nonlinear drift needs."""
        discretisation, rows = _measure(problem, bounds)
        if not is_linear(problem, rows[-1].std):
            excess = min(np.mean([row.curvature for row in rows]) / _CURVATURE, _MOST_CUTS)
            if (cuts := math.ceil(max(excess, _LEAST_STEPS / problem.steps))) > 1:
                problem = replace(problem, steps=cuts * problem.steps)
                discretisation, rows = _measure(problem, bounds)
        std = np.array([row.std for row in rows])
        diffusion = np.maximum([row.renewal for row in rows], 0) * std**2 / problem.dt
        tables = np.zeros_like(std), diffusion, std
        law = AuxiliaryLaw(problem.duration, *tables, is_damped=True, bounds=bounds)
        memo = {(problem.grid.shape, law.steps): (discretisation, std)}
        return law, cls(_driven_modes(rows, problem.grid), memo)

    def discretised(
        self, problem: Problem, law: AuxiliaryLaw, settings: Settings, has_many_starts: bool
    ) -> CoupledDiscretisation:
        gain = ratio(law.diffusion * law.dt, law.std).astype(np.float32)
        return replace(self._on(problem, law)[0], residual_gain=jax.device_put(gain))

    def driven_modes(self, problem: Problem) -> DrivenModes:
        return self.modes

    def check_same_law(self, problem: Problem, law: AuxiliaryLaw) -> None:
        own, trained = (np.linalg.norm(std, axis=0) for std in (self._on(problem, law)[1], law.std))
        factors = ratio(own, trained, 1.0)[law.diffusion.any(axis=0)]
        if not np.all((factors < _SAME_LAW) & (factors > 1 / _SAME_LAW)):
            raise InputError(
                f"the process has another law on {problem.grid.shape} points: its spread there is "
                f"{factors[np.abs(factors - 1).argmax()]:.2f} times that on the training grid. Fit "
                "it on this grid, or scale white noise by 1 / sqrt(dx) and differences by 1 / dx"
            )

    def _on(self, problem: Problem, law: AuxiliaryLaw) -> _OnGrid:
        if (key := (problem.grid.shape, law.steps)) not in self._memo:
            discretisation, rows = _measure(replace(problem, steps=law.steps), law.bounds)
            self._memo[key] = discretisation, np.array([row.std for row in rows])
        return self._memo[key]


_displacement = compiled_loop(Exponential.displacement)


def _measure(
    problem: Problem, bounds: Bounds | None
) -> tuple[CoupledDiscretisation, list[Measured]]:
    stepper, steps = Exponential.of(problem, bounds), problem.steps
    shape, dt = stepper.origin.shape, float(stepper.h) * stepper.substeps
    modes = Modes.of(stepper)
    size = 60.0 * steps * math.prod(shape) ** 2 / len(modes.order)
    limits.fit_in_memory(size, "the reversed steps", "use a coarser grid or fewer `steps`")
    displacement = np.asarray(_displacement(stepper, np.zeros((steps + 1, *shape), np.float32)))
    rows = list(regressed(stepper, modes, displacement))
    halves = displacement.repeat(2, axis=0)
    halves, zeros = jax.device_put(((halves[1:] + halves[:-1]) / 2, 0 * displacement[:1]))
    dynamics = Dynamics(
        stepper.process, stepper.grid, stepper.origin, halves, dt, zeros, stepper.bounds
    )
    table = jax.tree.map(lambda *column: np.stack(column), *(row.reversal for row in rows))
    if modes.basis is not None:
        modes = replace(modes, basis=modes.basis.astype(np.float32))
    gain = np.zeros((steps, shape[-1]), np.float32)
    # A linear drift is reversed exactly, and white noise drives every mode.
    replays = max(row.curvature for row in rows) > _STRAIGHT and np.abs(table.unforced).max() > 0.1
    return jax.device_put(
        CoupledDiscretisation(dynamics, stepper, modes, table, gain, bool(replays))
    ), rows


def _driven_modes(rows: list[Measured], grid: Grid) -> DrivenModes:
    """On the coarser of two grids, if that holds the noise."""
    domain, d = grid.domain, len(rows[0].std)
    # Each time counts alike, and each component by the share of its spread that its noise makes.
    kicks = np.array([ratio(row.kicks.reshape(len(row.kicks), -1, d), row.std) for row in rows])
    kicks = ratio(kicks, np.sqrt(np.mean(kicks**2, axis=(1, 2, 3), keepdims=True)))
    coarse = kicks = kicks.reshape(-1, *kicks.shape[2:])
    shape, largest = grid.shape, domain.training_sizes[-domain.axes]
    for size in (largest // 2, largest) if domain.has_every_grid else ():
        shape = tuple(min(size, own) for own in grid.shape)
        coarse = kicks if shape == grid.shape else domain.transfer(grid.shape, shape)(kicks)
        if np.mean(coarse**2) > _HELD * np.mean(kicks**2):
            break
    spectrum, axes = np.linalg.eigh(np.tensordot(coarse, coarse, ([0, 2], [0, 2])))
    seen = axes[:, spectrum >= _SEEN * spectrum[-1]]
    return DrivenModes(shape, (seen @ seen.T).astype(np.float32), is_closed=True)
