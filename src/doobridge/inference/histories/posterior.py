"""What every method returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import numpy as np
from jaxtyping import Float, Int

from doobridge.inference.histories.parameters import Parameters, Values
from doobridge.inference.likelihood import Likelihood
from doobridge.results.diagnostics import Diagnostics

States = Float[np.ndarray, "n rows values"]
# A branch is drawn at this many even steps, if its method has none of its own.
BRANCH_STEPS = 16


@final
@dataclass(frozen=True, eq=False)
class Posterior:
    """`n` joint draws. Its functions give the same draws at every call, and work only when called.

    states: at the nodes asked for.
    inside: within the branch to a node, given the states at its two ends: the shares of its length,
        and the states there.
    draws: the value of every parameter in each draw; `best` is the most likely one.
    finished: a costly last change to the states at some nodes, for those that are handed out.
    moments: the exact means and variances at all nodes, if the law is Gaussian.
    """

    states: Callable[[Int[np.ndarray, " rows"]], States]
    inside: Callable[[int, States], tuple[Float[np.ndarray, " rows"], States]]
    draws: list[Values]
    best: Values
    diagnostics: Diagnostics
    likelihood: Callable[[], Likelihood]
    moments: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None
    finished: Callable[[Int[np.ndarray, " rows"], States], States] | None = None

    def inferred(self, parameters: Parameters) -> list[str]:
        """The names that were asked for, and any that the method added."""
        return [*parameters.priors, *(name for name in self.best if name not in parameters.given)]


def likelihood(
    value: float, noise: float, error: float = 0.0, ess: float = 1.0, step_error: float = 0.0
) -> Likelihood:
    how = float(value), float(error), float(ess), float(step_error)
    return Likelihood(*how, "observation noise" if noise else "transition density", float(noise))
