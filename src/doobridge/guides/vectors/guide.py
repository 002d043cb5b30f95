"""A learned guide of a small state, as it is kept: continuous in time, for any number of steps."""

from dataclasses import dataclass
from typing import NamedTuple, final

import numpy as np
from jaxtyping import Bool, Float

from doobridge.guides.vectors.auxiliary import Auxiliary
from doobridge.guides.vectors.control import Control
from doobridge.operator import Operator
from doobridge.processes.steppers.splitting import Splitting


class End(NamedTuple):
    """The `seen` values of the end, as `Splitting` measures them, with deviations `noise`."""

    values: Float[np.ndarray, " values"]
    seen: Bool[np.ndarray, " values"]
    noise: Float[np.ndarray, " values"]


@final
@dataclass(frozen=True, eq=False)
class Guide:
    """With an `end` it leads forwards to that. With none it leads back from any, to the start.

    `steps` is the number that it was trained with.
    """

    auxiliary: Auxiliary
    operator: Operator
    steps: int
    end: End | None = None

    def control(self, splitting: Splitting, refinement: int = 1, heat: float = 1.0) -> Control:
        """On `refinement` times the steps, for a process whose noise is `heat` times as large."""
        steps, auxiliary = self.steps * refinement, self.auxiliary
        if self.end is None:
            return Control.of(
                splitting, auxiliary, auxiliary.from_start(steps), self.operator, True
            )
        messages, is_noisy = auxiliary.towards(steps, *self.end, heat), bool(self.end.noise.any())
        return Control.of(splitting, auxiliary, messages, self.operator, False, heat, is_noisy)
