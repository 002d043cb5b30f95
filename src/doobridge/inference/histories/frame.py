"""A normal law of many values that is standard in all but a few directions: a mass matrix."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from doobridge.numerics.formulas import matrix_power

# The most directions that are fitted. With fewer draws for each, chance would choose them.
_RANK, _DRAWS_AN_AXIS = 48, 4


class Frame(NamedTuple):
    """Coordinates `q` in which the posterior is nearly standard normal.

    The position is `centre + units q`, after `q` is stretched by `widths` along orthonormal `axes`.
    """

    centre: Float[np.ndarray, " size"]
    units: Float[np.ndarray, " size"]
    axes: Float[np.ndarray, "rank size"]
    widths: Float[np.ndarray, " rank"]

    @classmethod
    def fitted(
        cls, positions: np.ndarray, gradients: np.ndarray, units: np.ndarray, k: int
    ) -> Self:
        """To rows of draws, along the `k` scores and wherever the force is most unlike a normal's.

        The draws' covariance is too small until chains have mixed, and the inverse of the
        gradients' is too small where the law is not normal. Their geometric mean is exact for a
        normal law from any draws, and minimises the Fisher divergence from any other law.
        """
        q, forces = (x - x.mean(axis=0) for x in (positions / units, gradients * units))
        errors = (q + forces)[:, k:]
        turns = np.linalg.eigh(errors @ errors.T)[1][:, ::-1]
        rank = min(_RANK, len(q) // _DRAWS_AN_AXIS, errors.shape[1])
        axes = np.pad(np.linalg.qr(errors.T @ turns[:, :rank])[0].T, [(0, 0), (k, 0)])
        axes = np.vstack([np.eye(k, len(units)), axes])
        spread, pull = (
            (x.T @ x + np.eye(len(axes))) / len(x) for x in (q @ axes.T, forces @ axes.T)
        )
        root, inverse = matrix_power(pull, 0.5), matrix_power(pull, -0.5)
        mean = inverse @ matrix_power(root @ spread @ root, 0.5) @ inverse
        frame = cls.of_covariance(positions.mean(axis=0), units, axes, mean)
        # The mean gradient is zero, so that of the draws tells the error of their mean.
        return frame._replace(centre=frame.position(frame.force(gradients.mean(axis=0))))

    @classmethod
    def of_covariance(
        cls, centre: np.ndarray, units: np.ndarray, axes: np.ndarray, covariance: np.ndarray
    ) -> Self:
        """With that covariance, in `units`, along the orthonormal `axes`."""
        variances, turns = np.linalg.eigh(covariance)
        return cls(centre, units, turns.T @ axes, np.sqrt(variances))

    def widened(self, k: int, factor: float) -> Self:
        """With the first `k` values that much wider, and the rest as they were given those."""
        along = self.widths[:, None] ** 2 * self.axes[:, :k]
        more = (factor**2 - 1) * along @ np.linalg.solve(self.axes[:, :k].T @ along, along.T)
        return self.of_covariance(*self[:3], np.diag(self.widths**2) + more)

    def position(self, q: np.ndarray) -> np.ndarray:
        return self.centre + self.units * self._stretched(q, 1)

    def coordinates(self, position: np.ndarray) -> np.ndarray:
        return self._stretched((position - self.centre) / self.units, -1)

    def force(self, gradient: np.ndarray) -> np.ndarray:
        return self._stretched(self.units * gradient, 1)

    def normal(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density of the normal law for which this is the frame, and its gradient."""
        q = self.coordinates(position)
        log = -np.sum(q**2 + np.log(2 * np.pi * self.units**2)) / 2 - np.log(self.widths).sum()
        return log, -self._stretched(q, -1) / self.units

    def given(self, scores: np.ndarray) -> Self:
        """The frame of that law's innovations, given the scores."""
        k, gains = len(scores), self.widths**-2 - 1
        basis, within = np.linalg.qr(self.axes[:, k:].T)
        covariance = np.linalg.inv(np.eye(len(within)) + (within * gains) @ within.T)
        frame = self.of_covariance(self.centre[k:], self.units[k:], basis.T, covariance)
        pull = self.normal(np.append(scores, frame.centre))[1][k:]
        return frame._replace(centre=frame.position(frame.force(pull)))

    def _stretched(self, q: np.ndarray, power: int) -> np.ndarray:
        return q + ((self.widths**power - 1) * (self.axes @ q)) @ self.axes
