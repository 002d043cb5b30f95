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
    batch: the pairs, or the whole paths, in each of those steps.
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
    batch: int = 32
    learning_rate: float = 0.005
    blur: float = 0.0

    def __post_init__(self) -> None:
        for name, least in (("width", 1), ("levels", 0), ("iterations", 0), ("batch", 1)):
            object.__setattr__(self, name, arguments.whole(name, getattr(self, name), least))
        for name in ("known_part", "mirrored", "plain_steps", "far_targets"):
            object.__setattr__(self, name, bool(getattr(self, name)))
        object.__setattr__(self, "blur", abs(arguments.finite("blur", self.blur)))
        rate = arguments.positive("learning_rate", self.learning_rate)
        object.__setattr__(self, "learning_rate", rate)


AS_PUBLISHED: Mapping[str, Any] = MappingProxyType(
    {"known_part": False, "mirrored": False, "plain_steps": True, "far_targets": False, "batch": 16}
)
"""The paper as written: `fit(process, start, domain=domain, **AS_PUBLISHED)`."""
