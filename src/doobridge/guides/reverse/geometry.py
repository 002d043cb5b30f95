"""What the points of a state are to each other: values of a function, or particles in space."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Bool, Float

from doobridge.domains import Domain, Shape
from doobridge.guides.reverse.discretisation import DrivenModes
from doobridge.guides.reverse.operator_input import Encoding
from doobridge.guides.reverse.settings import Settings


class Geometry(ABC):
    """All that a bridge does differently for functions and for flows. `fit` picks one, once."""

    # How far a target may lie from every state that the process reaches, in standard deviations.
    digitising_noise: ClassVar[float]

    def calibration_paths(self) -> int:
        """The paths of a first calibration, which resolve an error of about 8%."""
        return 2048

    @abstractmethod
    def iterations(self, settings: Settings) -> int:
        """The usual length of training for typical targets."""

    @abstractmethod
    def encoding(
        self,
        domain: Domain,
        references: list[np.ndarray],
        grid: Shape,
        training_grid: Shape,
        modes: DrivenModes | None,
        settings: Settings,
    ) -> Encoding:
        """For deviations on `grid` from the first of the `references`."""

    @abstractmethod
    def forward_references(
        self, target: np.ndarray, smooth: np.ndarray, deviation: np.ndarray
    ) -> list[np.ndarray]:
        """What the operator of a forward bridge always sees of its `target`.

        `smooth` is that target on the training grid, and `deviation` is from the noise-free end.
        """

    @abstractmethod
    def relative(self, shift: Float[np.ndarray, "*grid d"]) -> Float[np.ndarray, "*grid d"]:
        """The part of a change of the start that changes the law of the deviations."""

    @abstractmethod
    def band(self, training_grid: Shape, grid: Shape, smoothed: bool) -> Shape:
        """The grid whose modes are kept when a state on `grid` is taken to the training grid."""

    @abstractmethod
    def gains(self, variances: np.ndarray) -> np.ndarray:
        """How much each principal axis of the ends' normal scores counts towards being far."""

    @abstractmethod
    def check_targets(self, domain: Domain, start: np.ndarray, targets: np.ndarray) -> None:
        """Refuse `(n, *grid, d)` targets that no process of this kind reaches from `start`."""

    @abstractmethod
    def with_blank_correction(self, bridge: Any) -> Any:
        """A `Bridge` with zeros for what `finished` adds, so that it compiles to the same code."""

    @abstractmethod
    def finished(self, bridge: Any) -> Any:
        """A `Bridge` to typical targets that has just been trained, with any last correction."""

    @abstractmethod
    def mend(
        self,
        domain: Domain,
        start: np.ndarray,
        targets: np.ndarray,
        routes: np.ndarray,
        values: Float[np.ndarray, "n times *grid d"],
    ) -> tuple[int, Bool[np.ndarray, " n"] | None]:
        """Undo in place what the paths to `targets[routes]` do and the process cannot.

        Returns how many states changed and, if there is such a fault, which paths still have it.
        """
