"""Stochastic gradient descent on an operator, in compiled rounds that can be resumed."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from doobridge.errors import DivergenceError
from doobridge.operator import Operator
from doobridge.runtime.devices import compiled, workers
from doobridge.runtime.progress import track
from doobridge.training.checkpoint import Checkpoint

# A short linear warm-up and a linear decay, over the percent of the training that is done.
_RATE = optax.join_schedules([optax.linear_schedule(0, 1, 3), optax.linear_schedule(1, 0, 97)], [3])

_Learner = tuple[Operator, optax.OptState]


class Schedule(NamedTuple):
    """An Optax schedule whose numbers are data, so that another length compiles nothing."""

    peak: Any
    iterations: Any

    def __call__(self, count: Any) -> Any:
        return (self.peak * _RATE(100 * (count + 0.5) / self.iterations)).astype(np.float32)


class Objective(eqx.Module):
    """A loss, and the optimiser that suits it."""

    @abstractmethod
    def value_and_grad(self, operator: Operator, batch: Any) -> tuple[Array, Operator]: ...

    @abstractmethod
    def optimiser(self, schedule: Schedule) -> optax.GradientTransformation: ...

    @abstractmethod
    def round(self, learner: _Learner, schedule: Schedule, batches: Any) -> tuple[_Learner, Array]:
        """`descend`, compiled as suits the shapes of these batches."""


def descend(
    objective: Objective, learner: _Learner, schedule: Schedule, batches: Any
) -> tuple[_Learner, Float[Array, " batches"]]:
    """One update for each batch, and the loss before it."""
    optimiser = objective.optimiser(schedule)

    def step(learner: _Learner, batch: Any) -> tuple[_Learner, Array]:
        operator, state = learner
        loss, gradient = objective.value_and_grad(operator, batch)
        updates, state = optimiser.update(gradient, state, operator)
        return (optax.apply_updates(operator, updates), state), loss

    return jax.lax.scan(step, learner, batches)


@compiled
def initial(objective: Objective, operator: Operator) -> _Learner:
    return operator, objective.optimiser(Schedule(0.0, 1)).init(operator)


@final
@dataclass(frozen=True)
class Loop:
    """`rounds` of training. `task` names its progress bar, and `checkpoints` is a folder."""

    schedule: Schedule
    rounds: int
    task: str = "training"
    progress: bool = False
    checkpoints: Path | None = None

    def run(
        self,
        objective: Objective,
        operator: Operator,
        batches: Callable[[int], Any],
        diverged: float = np.inf,
    ) -> Operator:
        """`batches(k)` makes round `k`'s, in a second thread while the round before it runs.

        They must depend on `k` alone, so that training can resume at any round. A median loss above
        `diverged` is an error.
        """
        # The first batches stand for the process, the start and the seed.
        checkpoint = Checkpoint(self.checkpoints, (fresh := batches(0), operator, self.schedule))
        done, learner = checkpoint.resume(initial(objective, operator))
        fresh, task = (batches(done), "resuming") if done else (fresh, self.task)
        with workers(1) as background:
            for index in track(range(done, self.rounds), task, self.rounds - done, self.progress):
                is_last = index + 1 == self.rounds
                coming = None if is_last else background.submit(batches, index + 1)
                learner, losses = objective.round(learner, self.schedule, fresh)
                _refuse_above(diverged, losses)
                checkpoint.save(index + 1, learner, is_last)
                fresh = coming.result() if coming else None
        # Back on one device, from wherever training ran.
        return jax.device_put(jax.device_get(learner[0]))


def _refuse_above(limit: float, losses: Array) -> None:
    # The median, as one heavy-tailed batch is no divergence. It is NaN if any loss is.
    loss = np.median(np.asarray(losses))
    if limit < np.inf and not loss < limit:
        raise DivergenceError(
            f"training diverged, with a loss of {loss:.3g} where no operator scores 0. "
            "Lower `learning_rate`, or raise `steps` if the noise changes much within a step."
        )
