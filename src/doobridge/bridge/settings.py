"""The choices that `fit` makes for the user, unless told otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from doobridge import arguments


@dataclass(frozen=True)
class Settings:
    """Each field is a keyword of `fit`.

    known_part: add the bridge of the nearest linear process to the operator's output.
    mirrored: train on one step of many mirrored pairs of paths, not on every step of whole paths.
    plain_steps: sample by plain reverse Euler steps, which miss the start by one step's noise.
    far_targets: train anew for a target beyond the training paths, before sampling to it.
    width: the operator's channels.
    levels: how many times the operator halves the grid.
    iterations: the optimiser's steps; 0 leaves the operator untrained.
    batch: the pairs, or the whole paths, in each of those steps; by default, 8 to 32.
    blur: noise on the states that the operator trains on, in deviations, which hides faint modes.
    learning_rate: the optimiser's peak rate.
    """

    known_part: bool = True
    mirrored: bool = True
    plain_steps: bool = False
    far_targets: bool = True
    width: int = 24
    levels: int = 2
    iterations: int = 3000
    batch: int | None = None
    learning_rate: float = 0.005
    blur: float = 0.0

    def __post_init__(self) -> None:
        for name, least in (("width", 1), ("levels", 0), ("iterations", 0)):
            object.__setattr__(self, name, arguments.whole(name, getattr(self, name), least))
        if self.batch is not None:
            object.__setattr__(self, "batch", arguments.whole("batch", self.batch))
        for name in ("known_part", "mirrored", "plain_steps", "far_targets"):
            object.__setattr__(self, name, bool(getattr(self, name)))
        object.__setattr__(self, "blur", abs(arguments.finite("blur", self.blur)))
        rate = arguments.positive("learning_rate", self.learning_rate)
        object.__setattr__(self, "learning_rate", rate)

    def batch_for(self, points: int) -> int:
        """A state with more points has more to teach, and costs more."""
        return self.batch or min(max(2048 // points, 8), 32)


AS_PUBLISHED: Mapping[str, Any] = MappingProxyType(
    {"known_part": False, "mirrored": False, "plain_steps": True, "far_targets": False, "batch": 16}
)
"""The paper as written: `fit(process, start, domain=domain, **AS_PUBLISHED)`."""
