"""What a smoothed series and a reconstructed history share."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from doobridge.errors import InputError
from doobridge.inference.histories import poses
from doobridge.inference.histories.chains import Run
from doobridge.inference.histories.parameters import Parameters
from doobridge.inference.histories.posterior import Posterior
from doobridge.inference.likelihood import Likelihood
from doobridge.model.histories.arranging import Arranged
from doobridge.processes.base import Process
from doobridge.results.diagnostics import Diagnostics
from doobridge.validation import limits

# Up to this many values, all nodes are kept once they are drawn. Beyond it, only those asked for
# are.
_KEPT = 2**24


class Result(ABC):
    """Joint draws of equal weight. Draw `j` of every state and of every parameter belong together.

    Attributes:
        parameters: From each inferred name to its `(n,)` draws.
        best: Every parameter's best value, which `fixed=` takes.
        process: The process at the best parameters.
        noise: The standard deviation of the observation noise, at the best parameters.
        diagnostics: The method, and its evidence, such as "r_hat" and "ess".
        specimens: `(specimens, *grid, d)`, the data in the frame of the results.
    """

    def __init__(
        self, arranged: Arranged, parameters: Parameters, posterior: Posterior, run: Run
    ) -> None:
        self._seen, self._homes, self._predicted, self.specimens = arranged
        self._posterior, self._run = posterior, run
        self.parameters: dict[str, np.ndarray] = {
            name: self._draws_of(name) for name in posterior.inferred(parameters)
        }
        self.best: dict[str, float] = {name: float(x) for name, x in posterior.best.items()}
        self.process: Process = parameters.process_at(self.best)
        self.noise: float = self.best["noise"]
        self.diagnostics: Diagnostics = posterior.diagnostics

    @cached_property
    def values(self) -> Float[np.ndarray, "n rows *grid d"]:
        """The draws: at a series' `times`, or at every node in the order of `tree.names`."""
        return self._values()

    @abstractmethod
    def _values(self) -> np.ndarray: ...

    @cached_property
    def log_likelihood(self) -> Likelihood:
        """At the given parameters, or at the best ones. It is computed when it is first read.

        If the first state has a flat prior, it is the density of the contrasts.
        """
        return self._posterior.likelihood()

    def to_arviz(self) -> Any:
        """The draws of the parameters and the states, as one chain of ArviZ."""
        try:
            import arviz
        except ImportError:
            raise InputError("to_arviz needs ArviZ: pip install 'doobridge[arviz]'") from None
        draws = {**self.parameters, "values": self.values}
        posterior = {name: value[None] for name, value in draws.items()}
        is_old = arviz.__version__.startswith("0.")
        return arviz.from_dict(posterior if is_old else {"posterior": posterior})

    def _draws_of(self, name: str) -> Float[np.ndarray, " n"]:
        return np.array([values[name] for values in self._posterior.draws], float)

    def _states(self, nodes: Any) -> Float[np.ndarray, "n nodes *grid d"]:
        """At the layout's nodes."""
        homes, seen, n = self._homes[nodes], self._seen, self._run.n
        what = f"{n} draws of {len(homes)} states"
        limits.fit_in_memory(24 * n * len(homes) * seen.size, what, "ask for fewer draws or nodes")
        # With inferred parameters, one node costs nearly as much as all.
        wants_all = bool(self.parameters) or 4 * len(homes) > len(seen.parents)
        is_kept = "_all" in vars(self) or (wants_all and n * len(seen.parents) * seen.size <= _KEPT)
        states = self._all[:, homes] if is_kept else self._posterior.states(homes)
        if self._posterior.finished is not None:
            states = self._posterior.finished(homes, states)
        return states.reshape(n, len(homes), *seen.shape)

    @cached_property
    def _all(self) -> np.ndarray:
        return self._posterior.states(np.arange(len(self._seen.parents)))

    def _moment(self, which: int, nodes: Any) -> Float[np.ndarray, "nodes *grid d"] | None:
        if self._posterior.moments is None:
            return None
        return self._posterior.moments()[which][self._homes[nodes]].reshape(-1, *self._seen.shape)

    def _measured(self, states: np.ndarray, stream: int) -> np.ndarray:
        """New specimens of `(n, ...)` states."""
        noise = self._draws_of("noise").reshape(-1, *[1] * (states.ndim - 1))
        specimens = states + noise * self._run.random(6, stream).normal(size=states.shape)
        if (reference := self._seen.reference) is None:
            return specimens
        return poses.posed(specimens.reshape(-1, *reference.shape), reference).reshape(states.shape)
