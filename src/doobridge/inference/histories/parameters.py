"""The inferred parameters as functions of normal scores: `θ = F⁻¹(Φ(u))`, for a prior's `F`.

Every prior is then a standard normal `u`, whatever its support, so that one optimiser and one
sampler serve them all. `F⁻¹` is a table, which JAX can differentiate.
"""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, Self, final

import equinox as eqx
import numpy as np
from jaxtyping import Float
from scipy import special

from doobridge.errors import InputError
from doobridge.processes.base import Process
from doobridge.processes.parameters import with_fields
from doobridge.validation import arguments

# A Cauchy prior's score is 7 at 10¹¹ times its scale.
WIDEST = 7.0
_SCORES = np.linspace(-WIDEST, WIDEST, 1401)
# A difference of scores that stands clear of float32's rounding of a process's coefficients.
_DIFFERENCE = 3e-4
# In that many rounds, each this much wider at most, such a difference grows to the prior's width.
_CURVATURE_ROUNDS, _GROWTH = 4, 10
# Beyond this size, a search follows the logarithm of a log density.
_FAR = 1e3

Values = dict[str, Any]


@final
class Prior(eqx.Module):
    """The quantile at each normal score; its logarithm if the parameter `is_positive`."""

    table: Float[np.ndarray, " scores"]
    is_positive: bool = eqx.field(static=True)

    @classmethod
    def half_cauchy(cls, scale: float) -> Self:
        """Flat below `scale`, and with a tail that the data overrule at any distance above it."""
        tail = np.log(np.tan(np.pi / 2 * special.ndtr(-np.abs(_SCORES))))
        return cls(np.log(scale) - np.sign(_SCORES) * tail, True)

    @classmethod
    def cauchy(cls, centre: float, scale: float) -> Self:
        tail = 1 / np.tan(np.pi * special.ndtr(-np.abs(_SCORES)))
        return cls(centre + scale * np.sign(_SCORES) * tail, False)

    @classmethod
    def given(cls, name: str, prior: Any) -> Self:
        """From a frozen distribution of `scipy.stats`, or from `(low, high)`.

        A range is uniform in the logarithm if it is positive, and otherwise uniform.
        """
        shares = special.ndtr(_SCORES)
        quantile: Callable[[np.ndarray], Any] | None = getattr(prior, "ppf", None)
        if quantile is not None:
            table = arguments.finite_array(
                f"the quantiles of the prior of {name}", quantile(shares)
            )
            is_positive = bool(table[0] > 0)
            return cls(np.log(table) if is_positive else table, is_positive)
        ends = np.ravel(arguments.finite_array(f"the prior of {name}", prior))
        if len(ends) != 2 or not ends[0] < ends[1]:
            raise InputError(
                f"the prior of {name} must be (low, high) or a distribution such as "
                f"scipy.stats.lognorm(1, scale=0.1), not {prior!r}"
            )
        low, high = np.log(ends) if ends[0] > 0 else ends
        return cls(low + (high - low) * shares, bool(ends[0] > 0))

    def positive(self, name: str) -> Self:
        """This prior, for a size. It may start at zero, but not below."""
        if self.table[0] < 0:
            raise InputError(f"{name} is positive, but its prior reaches {self.table[0]:.3g}")
        return type(self)(np.log(np.maximum(self.table, 1e-12 * self.table[-1])), True)

    def value(self, score: Any, xp: Any = np) -> Any:
        # Not `_SCORES`: JAX remembers the precision in which it first saw a NumPy constant.
        found = xp.interp(score, xp.linspace(-WIDEST, WIDEST, len(self.table)), self.table)
        return xp.exp(found) if self.is_positive else found

    def score(self, value: float) -> float:
        """That of a first guess. One that the prior rules out starts from the median."""
        if self.is_positive:
            value = np.log(value) if value > 0 else -np.inf
        return float(np.interp(value, self.table, _SCORES, 0, 0))


@final
class Parameters(eqx.Module):
    """`given` has a value for every parameter. It is a first guess for those with `priors`.

    `own` names those that are fields of the process.
    """

    process: Process
    given: Mapping[str, float]
    # A pytree keeps the order of no other mapping.
    priors: Mapping[str, Prior] = eqx.field(converter=OrderedDict)
    own: tuple[str, ...] = eqx.field(static=True)

    def __len__(self) -> int:
        return len(self.priors)

    @property
    def guess(self) -> Float[np.ndarray, " k"]:
        return np.array([prior.score(self.given[name]) for name, prior in self.priors.items()])

    @property
    def is_exact(self) -> bool:
        """Whether the observations have no noise."""
        return "noise" not in self.priors and self.given["noise"] == 0

    def at(self, scores: Float[Any, " k"], xp: Any = np) -> Values:
        found = {
            name: prior.value(scores[k], xp) for k, (name, prior) in enumerate(self.priors.items())
        }
        return {**self.given, **found}

    def process_at(self, values: Values) -> Any:
        return with_fields(self.process, **{name: values[name] for name in self.own})

    def held(self, values: Values) -> Self:
        """With none inferred."""
        return type(self)(self.process_at(values), values, {}, ())

    def freeing(self, name: str, prior: Prior) -> Self:
        """These parameters, with one more inferred."""
        given = {name: 0.0, **self.given}
        return type(self)(self.process, given, {**self.priors, name: prior}, self.own)

    def advice(self, slowest: int) -> str:
        """For chains in which that quantity mixed worst. The parameters are watched first."""
        if slowest < len(self):
            return (
                f"The data hardly determine {list(self.priors)[slowest]}, or allow several values "
                "of it: hold it fixed, or narrow it in `priors`"
            )
        return (
            "The data are unlikely under this process, or nearly exact where its noise is faint: "
            "infer its parameters and the noise, or raise `noise`"
        )


# From rows of scores to the log density at each.
LogDensities = Callable[[Float[np.ndarray, "m k"]], Float[np.ndarray, " m"]]


def maximised(
    log_densities: LogDensities, starts: list[np.ndarray], tolerance: float = 1e-6
) -> Float[np.ndarray, " k"]:
    """The highest of the local maxima that are reached from the `starts`, to about `tolerance`."""
    from scipy.optimize import minimize

    def climbed(start: np.ndarray) -> np.ndarray:
        steps = _DIFFERENCE * np.vstack([0 * start, np.eye(len(start)), -np.eye(len(start))])

        def loss(scores: np.ndarray) -> tuple[float, np.ndarray]:
            # Far from the data a log density falls exponentially, which misleads a line search.
            losses = np.arcsinh(np.minimum(-log_densities(scores + steps), 1e300) / _FAR) * _FAR
            return losses[0], np.subtract(*np.split(losses[1:], 2)) / (2 * _DIFFERENCE)

        bounds, options = (
            [(-WIDEST, WIDEST)] * len(start),
            {"ftol": tolerance / _FAR, "maxiter": 100},
        )
        return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x

    found = np.array([climbed(start) for start in starts])
    return found[log_densities(found).argmax()]


def laplace_covariance(log_posteriors: LogDensities, mode: np.ndarray) -> Float[np.ndarray, "k k"]:
    """The inverse curvature at `mode`, and no wider than the prior.

    Each round takes differences along the axes that the last one found, over about one deviation.
    """
    (i, j), axes = np.triu_indices(len(mode)), _DIFFERENCE * np.eye(len(mode))
    for _ in range(_CURVATURE_ROUNDS if len(mode) else 0):
        moves = (axes[i] + axes[j]) / 2
        logs = np.maximum(log_posteriors(mode + np.vstack([0 * mode, moves, -moves])), -1e12)
        bends = np.zeros_like(axes)
        bends[i, j] = bends[j, i] = 2 * logs[0] - np.add(*np.split(logs[1:], 2))
        alone = np.diag(bends)
        spectrum, turns = np.linalg.eigh(2 * bends - (alone + alone[:, None]) / 2)
        axes = (turns / np.sqrt(np.maximum(np.abs(spectrum), _GROWTH**-2))).T @ axes
        _, sizes, turns = np.linalg.svd(axes)
        axes = np.minimum(sizes, 1)[:, None] * turns
    return axes.T @ axes
