"""The starts that one operator serves."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from jaxtyping import Float

from doobridge.numerics.formulas import ratio

# How far from the mean a start may lie, as a multiple of the farthest member's distance, both
# overall and at any one point.
_MARGIN = 2.5


@final
@dataclass(frozen=True, eq=False)
class Population:
    """`shifts` lead from the central start to each member, on the training grid."""

    shifts: Float[np.ndarray, "members *grid d"]

    def draw(self, count: int, random: np.random.Generator) -> Float[np.ndarray, "count *grid d"]:
        """Blends of two members, so that the operator cannot learn the members by heart."""
        one, other = self.shifts[random.integers(len(self.shifts), size=(2, count))]
        share = random.beta(0.5, 0.5, (count, *(1,) * (one.ndim - 1)))
        return (one + share * (other - one)).astype(np.float32)

    @cached_property
    def std(self) -> Float[np.ndarray, " d"]:
        return np.sqrt(self.shifts.var(axis=0).reshape(-1, self.shifts.shape[-1]).mean(axis=0))

    def distances(self, shifts: np.ndarray) -> np.ndarray:
        """Of each from the members' mean. In a component that they share, any change is far."""
        gaps = shifts - self.shifts.mean(axis=0)
        unit = np.maximum(self.std, 1e-3 * self.std.max())
        return np.sqrt(np.mean(ratio(gaps, unit, np.inf).reshape(len(gaps), -1) ** 2, axis=1))

    def covers(self, shift: np.ndarray) -> bool:
        both, middle = (self.shifts, shift[None]), self.shifts.mean(axis=0)
        own, new = (np.abs(x - middle).reshape(-1, shift.shape[-1]).max(axis=0) for x in both)
        is_near = self.distances(shift[None])[0] <= _MARGIN * self.distances(self.shifts).max()
        return bool(is_near and np.all(new <= _MARGIN * own + 1e-3 * own.max()))


def most_central(states: np.ndarray) -> np.ndarray:
    distances = np.square(states - states.mean(axis=0)).reshape(len(states), -1).sum(axis=1)
    return states[distances.argmin()].copy()
