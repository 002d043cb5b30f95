"""The auxiliary bridge: the part of a reversed bridge that needs no training, on any grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, final

import jax
import numpy as np
from jaxtyping import Float

from doobridge.domains import Shape
from doobridge.errors import DivergenceError
from doobridge.guides.reverse.discretisation import Discretisation, Scheme
from doobridge.guides.reverse.law import AuxiliaryLaw
from doobridge.guides.reverse.modal import ModalDiscretisation
from doobridge.guides.reverse.operator_input import OperatorInput, static_features
from doobridge.guides.reverse.specification import Specification
from doobridge.operator import Plan
from doobridge.processes.problem import Problem
from doobridge.processes.steppers.confinement import clip_in_place
from doobridge.processes.structure import Structured
from doobridge.runtime.devices import compiled


class Frame(NamedTuple):
    """`x = centre + scale z` on one grid: the caller's float64 states, and float32 deviations."""

    discretisation: Discretisation
    start: Float[np.ndarray, "*grid d"]

    def centre(self, steps: np.ndarray | int) -> np.ndarray:
        """The noise-free path after those steps."""
        table = np.asarray(self.discretisation.dynamics.displacement)
        return self.start + table[np.minimum(2 * steps, len(table) - 1)]

    def local_scale(self, steps: np.ndarray | int) -> np.ndarray:
        logs = np.asarray(self.discretisation.dynamics.log_scale)
        return np.exp(logs[np.minimum(steps, len(logs) - 1)], dtype=float)

    @property
    def end(self) -> np.ndarray:
        """That of the noise-free path."""
        return self.centre(self.discretisation.steps)

    def final_deviation(self, ends: np.ndarray) -> np.ndarray:
        return ((ends - self.end) / self.local_scale(-1)).astype(np.float32)

    def moved(self, start: Any) -> "Frame":
        """From another start of a population, in the same units. It may be a traced array."""
        return Frame(_moved(self.discretisation, start - self.start), start)


_moved = compiled(ModalDiscretisation.moved)


@final
@dataclass(frozen=True, eq=False)
class AuxiliaryBridge:
    """The reversal of the linear `law` that stands for `process`, discretised by `scheme`.

    `process` is the problem's own, or for a far `target` the `Controlled` one that ends near it.
    """

    spec: Specification
    process: Structured
    law: AuxiliaryLaw
    scheme: Scheme
    target: np.ndarray | None = None

    @cached_property
    def frame(self) -> Callable[[Shape], Frame]:
        """From a grid to the frame on it, which is computed once."""
        return cache(self._frame)

    @cached_property
    def operator_input(self) -> Callable[[Shape], OperatorInput]:
        """From a grid to what the reversed bridge's operator reads on it, computed once."""
        references = [self.spec.problem.start, *([] if self.target is None else [self.target])]
        return cache(lambda grid: self.input_for(references, grid, self.spec.starts is not None))

    def problem_on(self, grid: Shape) -> Problem:
        """The problem that is simulated on that grid."""
        problem = self.spec.problem
        return replace(problem, process=self.process, start=self.state_on(problem.start, grid))

    def state_on(self, state: np.ndarray, grid: Shape) -> np.ndarray:
        """Within the bounds, which interpolation may overshoot."""
        return clip_in_place(
            self.law.bounds, self.spec.problem.domain.interpolate(state, grid).copy()
        )

    def input_for(self, references: list[np.ndarray], grid: Shape, many: bool) -> OperatorInput:
        """For an operator that always sees those states, from one start or from `many`."""
        spec, domain, settings = self.spec, self.spec.problem.domain, self.spec.settings
        # These are constants even under the user's own `jax.jit`.
        with jax.core.eval_context():
            self.scheme.check_same_law(self.problem_on(grid).recentred(), self.law)
            modes = self.scheme.driven_modes(self.problem_on(spec.training_grid))
        trained = spec.training_grid if modes is None else modes.grid
        encoding = spec.geometry.encoding(domain, references, grid, trained, modes, settings)
        if settings.pointwise:
            plan = Plan.pointwise(settings.levels, int(np.prod(encoding.grid)))
        else:
            plan = Plan.of(domain, encoding.grid, trained, settings.levels)
        scatter = spec.population.std if many and spec.population else 0.0
        features = static_features(domain, references, encoding.grid, trained, self.law, scatter)
        return OperatorInput.of(encoding, plan, features, self.law, many)

    def _frame(self, grid: Shape) -> Frame:
        problem, many = self.problem_on(grid), self.spec.starts is not None
        with jax.core.eval_context():
            found = self.scheme.discretised(problem.recentred(), self.law, self.spec.settings, many)
        if not np.isfinite(found.dynamics.displacement).all():
            raise DivergenceError(
                f"the drift explodes on a grid of {grid} points: fit again with more `steps`"
            )
        return Frame(found, problem.start)
