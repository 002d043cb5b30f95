"""The Markov chain that is simulated, learned and reversed: what each kind of it supplies."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from doobridge.domains import Shape
from doobridge.guides.reverse.dynamics import Dynamics
from doobridge.guides.reverse.law import AuxiliaryLaw
from doobridge.guides.reverse.settings import Settings
from doobridge.processes.base import State
from doobridge.processes.problem import Problem

Path = Float[Array, "steps+1 *grid d"]


class Discretisation(eqx.Module):
    """`z[i + 1] = forward(i, z[i], dw)`, and `z[i] = backward(i, z[i + 1], residual, dw)`.

    `z`, `(*grid, d)`, is one path's deviation from the noise-free path, as `dynamics` measures it.
    Step `i` lies between the times `i dt` and `(i + 1) dt`, and `dw` is standard normal.
    `residual` is the learned part of `G`, in units of the auxiliary bridge's typical drift.
    """

    dynamics: Dynamics

    @property
    @abstractmethod
    def steps(self) -> int: ...

    @property
    @abstractmethod
    def dw_shape(self) -> Shape: ...

    @abstractmethod
    def draw(self, key: PRNGKeyArray, backwards: bool = False) -> tuple[Array, Array]:
        """A step's `dw`, and the `other` normal numbers that it takes."""

    @abstractmethod
    def forward(self, i: Array, z: State, dw: Array, other: Array) -> State: ...

    @abstractmethod
    def forward_weighted(
        self, i: Array, z: State, dw: Array, other: Array, momentum: State
    ) -> tuple[State, Array]:
        """`forward` for a `Controlled` process, and the step's part in `log(dP / dQ)`.

        That is Girsanov's weight back to the free process, less its first order, `-momentum · z`.
        A function of the present state changes where paths end, but not how they get there.
        """

    @abstractmethod
    def backward(self, i: Array, z: State, residual: State, dw: Array, other: Array) -> State:
        """A step of `dY = (-f + G) dt + g dB`. The step to the start has no noise."""

    @abstractmethod
    def label(self, i: Array, before: State, z: State) -> State:
        """The paper's `b` less the auxiliary drift: the `residual` that steps back to `before`."""

    @abstractmethod
    def clipped(self, i: Array, z: State) -> State:
        """The nearest state in the range of training.

        What is not linear is evaluated there. So it is bounded, and the linear part brings back a
        path that strays.
        """

    @abstractmethod
    def auxiliary_drift(self, position: Array, z: State, isotropic: State) -> State:
        """The part of `G` that is not learned, after `position` steps.

        `isotropic` is `-a z / Var z`, which it is for a linear process whose modes are all alike.
        """

    @property
    def replays(self) -> bool:
        """Whether a reversed path must be kept whole, and given to `replayed`."""
        return False

    def replayed(self, path: Path) -> Path:
        return path


class DrivenModes(NamedTuple):
    """The modes that the noise drives, for a process with a stiff drift.

    The exact `G` steers the others by a feedback of high gain, and a learned one overshoots. So the
    operator runs on `grid` and reads the state through `projector`. If `is_closed`, so is its
    output.
    """

    grid: Shape
    projector: Float[np.ndarray, "points points"]
    is_closed: bool


class Scheme(ABC):
    """How a process is discretised on any grid. The pilot simulation chooses it."""

    @abstractmethod
    def discretised(
        self, problem: Problem, law: AuxiliaryLaw, settings: Settings, has_many_starts: bool
    ) -> Discretisation:
        """On the grid of `problem`, with the steps of `law`."""

    @abstractmethod
    def driven_modes(self, problem: Problem) -> DrivenModes | None:
        """For `problem` on the training grid; `None` if the operator may see every mode."""

    @abstractmethod
    def check_same_law(self, problem: Problem, law: AuxiliaryLaw) -> None:
        """Refuse a grid on which an operator that was trained under `law` would be wrong."""
