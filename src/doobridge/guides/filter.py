"""The Gaussian backward filter of van der Meulen and Schauer, in square-root form.

A message is `h(x) = exp(log_scale - ‖root x - offset‖² / 2)`: the likelihood of all that is
observed later, given the state `x` now. It has one row for each direction that the data inform, so
it needs no inverse of the noise, and its cost is linear in the size of the state.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float


class Message(NamedTuple):
    """`x` is measured from a reference path, about which the process is linearised."""

    root: Float[Any, "rows values"]
    offset: Float[Any, " rows"]
    log_scale: Any

    @classmethod
    def observing(cls, matrix: np.ndarray, data: np.ndarray, covariance: np.ndarray) -> Self:
        """The density of `data = matrix x + noise`, where the noise has that covariance."""
        return cls(matrix, data, -len(data) * np.log(2 * np.pi) / 2)._whitened(covariance)

    def before(self, pulled: np.ndarray, reach: np.ndarray, shift: np.ndarray) -> Self:
        """The message one step earlier, for the step `x' = A x + shift + Γ w` with normal `w`.

        `pulled` is `root A` and `reach` is `root Γ`, so neither `A` nor `Γ` need be formed.
        """
        moved = type(self)(pulled, self.offset - self.root @ shift, self.log_scale)
        return moved._whitened(np.eye(len(reach)) + reach @ reach.T)

    def _whitened(self, covariance: np.ndarray) -> Self:
        factor = np.linalg.cholesky(covariance)
        inverse = np.linalg.inv(factor)
        volume = np.log(np.diagonal(factor)).sum()
        return type(self)(inverse @ self.root, inverse @ self.offset, self.log_scale - volume)
