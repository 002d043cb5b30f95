"""A process's parameters, and the observation noise, from observed ends."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from doobridge import arguments
from doobridge.domains import Domain
from doobridge.errors import InputError
from doobridge.inference.gaussian_fit import Family, GaussianFit
from doobridge.outlines import farthest_first
from doobridge.processes import Process
from doobridge.processes.randomness import Stream, generator
from doobridge.processes.simulation import checked_problem
from doobridge.progress import track

_FIT_PATHS, _CORRECTION_PATHS = 2048, 8192
# The Gaussian fit assumes at least this much noise, as a share of the moves. With less it would
# rest on fine detail that is far from Gaussian. The correction takes the assumption out again.
_LEAST_NOISE = 0.05
_MOST_POINTS = 1024
_SCAN = np.log([1 / 8, 1 / 3, 1, 3, 8])
_PROFILE = np.linspace(-3.5, 3.5, 9)
# A standard error, of a logarithm, beyond which the data do not determine a parameter.
_UNDETERMINED = 3.0


@dataclass(frozen=True, eq=False)
class Estimate:
    """The result of `estimate`. Printing it gives a table.

    process: the process with the estimated parameters.
    noise: the standard deviation of the observation noise.
    intervals: the two ends of each parameter's confidence interval, and of that of "noise".
    profiles: values of each parameter, and the Gaussian log likelihood there less its maximum.
    """

    process: Process
    noise: float
    intervals: dict[str, tuple[float, float]]
    level: float
    shapes: int
    profiles: dict[str, tuple[np.ndarray, np.ndarray]] = dataclasses.field(repr=False)

    @property
    def values(self) -> dict[str, float]:
        return {name: getattr(self.process, name) for name in self.profiles} | {"noise": self.noise}

    def as_dict(self) -> dict[str, Any]:
        """For JSON, in which an interval with no end has `None` there."""
        intervals = {
            name: [end if np.isfinite(end) else None for end in ends]
            for name, ends in self.intervals.items()
        }
        about = {"process": type(self.process).__name__, "shapes": self.shapes}
        return about | self.values | {"level": self.level, "intervals": intervals}

    def __str__(self) -> str:
        rows = [
            f"{name:<12}{self.values[name]:>11.4g}   {low:.4g} to {high:.4g}"
            for name, (low, high) in self.intervals.items()
        ]
        return "\n".join([f"{'parameter':<12}{'estimate':>11}   {self.level:.0%} interval", *rows])


def estimate(
    process: Process,
    start: Any,
    targets: Any,
    *,
    domain: Domain,
    duration: float = 1.0,
    steps: int = 100,
    seed: int = 0,
    fixed: Sequence[str] = (),
    points: int = 64,
    level: float = 0.95,
    progress: bool = False,
) -> Estimate:
    """The parameters under which `targets`, `(shapes, *grid, d)`, are noisy ends from `start`.

    The search starts at `process`, whose float attributes are the parameters, but for those named
    in `fixed`. It uses at most `points` points of each shape.
    """
    start, _, duration, steps = checked_problem(process, start, domain, duration, steps)
    targets = domain.holding(start).states("targets", targets, start.shape[-1])
    start = domain.holding(start).interpolate(start, targets.shape[1:-1])
    level = arguments.share("level", level)
    places = domain.holding(start).embedding(start.shape[:-1])
    count = min(arguments.whole("points", points, most=_MOST_POINTS), len(places))
    is_line = domain.axes == 1 and domain.has_every_grid
    seen = np.arange(count) * len(start) // count if is_line else farthest_first(places, count)
    moves = (
        (targets - start).reshape(len(targets), len(places), -1)[:, seen].reshape(len(targets), -1)
    )
    size = float(np.sqrt(np.mean(moves**2)))
    if size == 0:
        raise InputError("every target equals the start, so there is nothing to estimate")
    family = family_of(process, fixed, start, seen, domain, duration, steps, size)
    seeds = generator(seed, Stream.ESTIMATE).integers(2**31, size=2).tolist()
    fit = GaussianFit(family, moves, _FIT_PATHS, seeds[0])

    stages = iter(track(range(3), "estimating", 3, progress))
    next(stages)
    scatter = np.sqrt(np.mean(moves.var(axis=0))) if len(moves) > 4 else size
    theta = _scan(fit, np.append(family.first, np.log(0.3 * (scatter or size))))
    bounds = np.stack([theta - 12, theta + 12])
    bounds[0, -1] = np.log(_LEAST_NOISE * (scatter or size))
    theta = fit.maximise(theta, bounds, np.zeros_like(theta), 0.01)
    next(stages)
    best, covariance = _correct(fit, theta, seeds[1])
    next(stages)
    errors = np.sqrt(np.diag(covariance))
    profiles = {
        name: _profile(fit, theta, covariance, index) for index, name in enumerate(family.names)
    }
    next(stages, None)

    reach = special.ndtri((1 + level) / 2) * errors
    reach[:-1][errors[:-1] > _UNDETERMINED] = np.inf
    low, high = (
        family.parameters(end) | {"noise": float(np.sqrt(max(end[-1], 0)))}
        for end in (best - reach, best + reach)
    )
    intervals = {name: (low[name], high[name]) for name in low}
    noise = float(np.sqrt(best[-1]))
    return Estimate(family.at(best), noise, intervals, level, len(targets), profiles)


def family_of(
    process: Process,
    fixed: Sequence[str],
    start: np.ndarray,
    seen: np.ndarray,
    domain: Domain,
    duration: float,
    steps: int,
    size: float,
) -> Family:
    """`size` is that of the moves, the unit of a parameter that is a position."""
    values = {field.name: getattr(process, field.name) for field in dataclasses.fields(process)}
    values = {name: value for name, value in values.items() if isinstance(value, float)}
    fixed = [fixed] if isinstance(fixed, str) else fixed
    if not values:
        raise InputError(
            "this process has no float attributes to estimate; to give your own some, subclass "
            "db.Process"
        )
    if unknown := [name for name in fixed if name not in values]:
        raise InputError(f"fixed names {unknown[0]!r}, but the parameters are {', '.join(values)}")
    names = tuple(name for name in values if name not in fixed)
    units = tuple(
        size if name == "mean" else None if values[name] > 0 else -values[name] or 1.0
        for name in names
    )
    return Family(process, names, units, start, seen, domain, duration, steps)


def _scan(fit: GaussianFit, theta: np.ndarray) -> np.ndarray:
    """A wide, rough search along each parameter, as a far guess may have no slope to follow."""
    rough = dataclasses.replace(fit, paths=_FIT_PATHS // 4)
    family, scatter = fit.family, 0.9 * fit.moves.var(axis=0).sum()
    is_amplitude = np.array([name == "amplitude" for name in (*family.names, "noise")])

    def rescaled(theta: np.ndarray) -> np.ndarray:
        """With the amplitude that matches the data's scatter, or no other change could help."""
        if not is_amplitude.any() or len(fit.moves) < 3 or not scatter:
            return theta
        covariance = family.moments(theta, rough.paths, fit.seed, family.steps_for(theta))[1]
        return theta + is_amplitude * np.log(scatter / np.trace(covariance)) / 2

    theta = rescaled(theta)
    for direction in np.tile(np.eye(len(theta))[~is_amplitude][:-1], (2, 1)):
        theta = max(map(rescaled, theta + np.outer(_SCAN, direction)), key=rough.log_likelihood)
    return theta


def _correct(fit: GaussianFit, theta: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Indirect inference: the parameters at which fresh simulations score as the data do.

    Returns them, with the noise's variance last, and their covariance.
    """
    family, score = fit.family, fit.score(theta)
    # A vague prior on the logarithms, for a parameter that the data say nothing about.
    vague = np.append(np.full(len(theta) - 1, (10 * _UNDETERMINED) ** -2), 0) / len(fit.moves)
    information = score.information + np.diag(vague)
    scale = np.sqrt(np.outer(np.diag(information), np.diag(information)))
    inverse = np.linalg.inv(information / scale + 1e-9 * np.eye(len(scale))) / scale
    observed, best = score(fit.moves).mean(axis=0), np.append(theta[:-1], np.exp(2 * theta[-1]))
    white = np.random.default_rng(seed + 1).standard_normal((_CORRECTION_PATHS, len(score.mean)))
    for _ in range(2):
        variance = best[-1]
        moves = family.draw(best, _CORRECTION_PATHS, seed, family.steps)
        scores = score(moves + np.sqrt(variance) * white)
        step = inverse @ (observed - scores.mean(axis=0))
        # The variance stops at zero, or the amplitude could grow to pay for a negative one.
        step[:-1] -= inverse[-1, :-1] * min(variance + step[-1], 0) / inverse[-1, -1]
        step[-1] = max(step[-1], -variance)
        # Along a ridge the step is arbitrary, and the interval will say so.
        step /= max(np.abs(step[:-1]).max(initial=0) / 0.5, 1)
        best = best + step
    share = 1 / len(fit.moves) + 1 / _CORRECTION_PATHS
    if share * np.diag(inverse)[:-1].max(initial=0) > _UNDETERMINED**2:
        return best, share * inverse
    return best, share * np.atleast_2d(np.cov((scores @ inverse).T))


def _profile(
    fit: GaussianFit, theta: np.ndarray, covariance: np.ndarray, index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Along the line on which the other parameters follow this one, to first order."""
    direction = covariance[index] / np.sqrt(covariance[index, index])
    direction[-1] /= 2 * np.exp(2 * theta[-1])
    line = theta + np.outer(_PROFILE, direction / max(np.abs(direction).max() / 0.4, 1))
    logs = np.array([fit.log_likelihood(point) for point in line])
    name = fit.family.names[index]
    return np.array([fit.family.parameters(point)[name] for point in line]), logs - logs.max()
