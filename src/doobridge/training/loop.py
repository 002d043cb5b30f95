"""Stochastic gradient descent on an operator, in compiled rounds that can be resumed."""

import math
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, final

import equinox as eqx
import jax
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from doobridge.errors import DivergenceError
from doobridge.operator import Operator
from doobridge.runtime.devices import compiled, workers
from doobridge.runtime.progress import track
from doobridge.training.checkpoint import Checkpoint

# A short linear warm-up and a linear decay, over the percent of the training that is done.
_RATE = optax.join_schedules([optax.linear_schedule(0, 1, 3), optax.linear_schedule(1, 0, 97)], [3])

# The rounds whose batches are made side by side, as a simulation keeps little more than a core
# busy.
_AHEAD = 2

_Learner = tuple[Operator, optax.OptState]
_Share = Callable[[Any, float], float]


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
    optimiser, (flat, unravel) = objective.optimiser(schedule), ravel_pytree(learner[0])

    # As one vector, so that the optimiser is compiled once and not for each array of weights.
    def step(now: tuple[Array, optax.OptState], batch: Any) -> tuple[Any, Array]:
        flat, state = now
        loss, gradient = objective.value_and_grad(unravel(flat), batch)
        updates, state = optimiser.update(ravel_pytree(gradient)[0], state, flat)
        return (optax.apply_updates(flat, updates), state), loss

    (flat, state), losses = jax.lax.scan(step, (flat, learner[1]), batches)
    return (unravel(flat), state), losses


@compiled
def initial(objective: Objective, operator: Operator) -> _Learner:
    return operator, objective.optimiser(Schedule(0.0, 1)).init(ravel_pytree(operator)[0])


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
        share_needed: _Share = lambda batches, loss: 1.0,
    ) -> Operator:
        """`batches(k)` makes round `k`'s, in other threads while the rounds before it run.

        They must depend on `k` alone, so that training can resume at any round. A median loss above
        `diverged` is an error. `share_needed`, given some early batches and their mean loss, says
        what share of the rounds to run; the schedule is shortened to match.
        """
        # The first batches stand for the process, the start and the seed.
        checkpoint = Checkpoint(self.checkpoints, (fresh := batches(0), operator, self.schedule))
        first = initial(objective, operator), np.int32(self.rounds)
        done, (learner, rounds) = checkpoint.resume(first)
        fresh, task = (batches(done), "resuming") if done else (fresh, self.task)
        rounds, length = int(rounds), self.schedule.iterations // self.rounds

        coming: dict[int, Future] = {}
        with workers(_AHEAD) as background:
            for index in track(range(done, self.rounds), task, self.rounds - done, self.progress):
                if index >= rounds:
                    continue  # so that the progress bar fills
                # Until the first round is over, only one more is sure to be needed.
                for later in range(index + 1, min(index + 1 + (_AHEAD if index else 1), rounds)):
                    coming[later] = coming.get(later) or background.submit(batches, later)
                schedule = Schedule(self.schedule.peak, rounds * length)
                learner, losses = objective.round(learner, schedule, fresh)
                _refuse_above(diverged, losses)
                if index == 0 and rounds > 2:
                    rounds = max(
                        math.ceil(rounds * _of_second_half(share_needed, losses, fresh)), 2
                    )
                checkpoint.save(index + 1, (learner, np.int32(rounds)), index + 1 == rounds)
                fresh = coming.pop(index + 1).result() if index + 1 < rounds else None
        # Back on one device, from wherever training ran.
        return jax.device_put(jax.device_get(learner[0]))


def _of_second_half(share_needed: _Share, losses: Array, batches: Any) -> float:
    """By then the loss is near enough to its end to tell how long to go on."""
    late = jax.tree.map(lambda rows: np.asarray(rows)[len(rows) // 2 :], (batches, losses))
    share = share_needed(late[0], float(late[1].mean()))
    return share if share < 1 else 1.0


def _refuse_above(limit: float, losses: Array) -> None:
    # The median, as one heavy-tailed batch is no divergence. It is NaN if any loss is.
    loss = np.median(np.asarray(losses))
    if limit < np.inf and not loss < limit:
        raise DivergenceError(
            f"training diverged, with a loss of {loss:.3g} where no operator scores 0. "
            "Lower `learning_rate`, or raise `steps` if the noise changes much within a step."
        )
