"""The choices that `fit` makes for the user, unless told otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from types import MappingProxyType
from typing import Any, Self, final

from doobridge.validation import arguments, limits

__all__ = ["AS_PUBLISHED", "Settings"]

# By then the residual's error is near that of 100 time steps.
ITERATIONS = 3000
_RANGES = {
    "width": (1, 1024),
    "levels": (0, 12),
    "iterations": (0, limits.ITERATIONS),
    "far_iterations": (0, limits.ITERATIONS),
    "batch": (1, 65536),
}
# Long enough to hide the cost of a call, and short enough to hold the examples in memory.
ITERATIONS_IN_ROUND = 100


@final
@dataclass(frozen=True)
class Settings:
    """Each field is a keyword of `fit`.

    known_part: add the auxiliary bridge, that of the nearest linear process, to the operator.
    mirrored: train on one step of many antithetic pairs of paths, not on each step of whole paths.
    plain_steps: sample by plain reverse Euler steps, which miss the start by one step's noise.
    far_targets: train anew for a target beyond the training paths, before sampling to it.
    geodesic: show a flow's operator how the most likely path to each state bends.
    pointwise: let the operator see each point alone, as is enough for that point's own law if the
        drift and the size of the noise are pointwise.
    width: the operator's channels.
    levels: how many times the operator halves the grid.
    iterations: the optimiser's steps; 0 leaves the operator untrained. By default 3,000, or for
        a flow whose operator sees the geodesic, 700 in the plane and 1,400 in space.
    stops_early: take as few as a fifth of those steps, if the held-out error is small. By default,
        unless `iterations` or `far_iterations` is given, or `known_part` is off.
    far_iterations: those for a far target; by default, `iterations` if given, or else 3,000.
    batch: the pairs, or the whole paths, in each of those steps; by default, 8 to 32, or 96
        for a single point.
    blur: noise on the states that the operator trains on, in deviations, which hides faint modes.
    learning_rate: the optimiser's peak rate.
    """

    known_part: bool = True
    mirrored: bool = True
    plain_steps: bool = False
    far_targets: bool = True
    geodesic: bool = True
    pointwise: bool = False
    width: int = 24
    levels: int = 2
    iterations: int | None = None
    far_iterations: int | None = None
    batch: int | None = None
    learning_rate: float = 0.005
    blur: float = 0.0
    stops_early: bool | None = None

    def __post_init__(self) -> None:
        for name, ends in _RANGES.items():
            if getattr(self, name) is not None or name in ("width", "levels"):
                object.__setattr__(self, name, arguments.whole(name, getattr(self, name), *ends))
        for name in (field.name for field in fields(self) if field.type is bool):
            object.__setattr__(self, name, bool(getattr(self, name)))
        object.__setattr__(self, "blur", abs(arguments.finite("blur", self.blur)))
        rate = arguments.positive("learning_rate", self.learning_rate)
        object.__setattr__(self, "learning_rate", rate)

    def chosen_for(self, points: int, iterations: int = ITERATIONS) -> Self:
        """With nothing left open, for a state of that many points and that usual training."""
        given = self.iterations
        # An operator that stands in for the known part is limited by the optimiser, not by noise.
        is_open = given is None and self.far_iterations is None and self.known_part
        return replace(
            self,
            stops_early=is_open if self.stops_early is None else bool(self.stops_early),
            iterations=iterations if given is None else given,
            far_iterations=next(
                n for n in (self.far_iterations, given, ITERATIONS) if n is not None
            ),
            batch=self.batch or (96 if points == 1 else min(max(2048 // points, 8), 32)),
        )

    def bytes_to_train(self, points: int, d: int, steps: int) -> float:
        """Roughly: a round's examples, the activations, and the weights with Adam's moments."""
        samples = (self.batch or 1) * (2 if self.mirrored else steps)
        examples = 6 * d * ITERATIONS_IN_ROUND * samples
        return 4.0 * points * (examples + 30 * self.width * samples + 20 * self.width**2)


AS_PUBLISHED: Mapping[str, Any] = MappingProxyType(
    {
        "known_part": False,
        "mirrored": False,
        "plain_steps": True,
        "far_targets": False,
        "geodesic": False,
        "batch": 16,
    }
)
"""The paper as written: `fit(process, start, domain=domain, **AS_PUBLISHED)`."""
