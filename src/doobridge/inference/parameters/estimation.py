"""A process's parameters, and the observation noise, from observed ends."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, final

import numpy as np
from scipy import special

from doobridge.domains import Domain
from doobridge.errors import DivergenceError, InputError
from doobridge.inference.parameters.gaussian_fit import UNDETERMINED, Family, GaussianFit, Score
from doobridge.inference.parameters.indirect import Correction
from doobridge.numerics.geometry import farthest_first
from doobridge.processes import Process
from doobridge.processes.checks import checked_problem
from doobridge.processes.parameters import parameters_of
from doobridge.processes.probe import fingerprint
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, generator
from doobridge.runtime.progress import track
from doobridge.shapes.alignment import pose_directions
from doobridge.shapes.sample import can_be_placed
from doobridge.validation import arguments

# Paths that give a variance to 3%, which the correction refines; and bounds on the two searches.
_FIT_PATHS, _MOST_SWEEPS, _MOST_HALVINGS = 2048, 6, 6
# The Gaussian fit assumes at least this much noise, as a share of the moves. With less it would
# rest on fine detail that is far from Gaussian. The correction takes the assumption out again.
_LEAST_NOISE = 0.05
# The Gaussian likelihood costs the cube of the points.
_MOST_POINTS = 1024
# The multiples of a guess that are tried first, as it may be far off.
_SCAN = np.log([1 / 8, 1 / 3, 3, 8])
# In standard errors: where the likelihood is traced, to see if it is far from a parabola.
_PROFILE = np.linspace(-3.5, 3.5, 9)
# The variance of a pose, beside that of a coordinate, below which shapes must have been aligned.
_ALIGNED = 1e-3
_LOG_ROOT_2PI = float(np.log(2 * np.pi) / 2)
_POSITIVE = ("amplitude", "length", "diffusivity")
# A standard error, of a logarithm, beyond which a parameter may as well lie across zero.
_NEAR_ZERO = 0.2

# A log likelihood, the fit with its signs, and `theta`.
_Trial = tuple[float, GaussianFit, np.ndarray]


@final
@dataclass(frozen=True, eq=False)
class Estimate:
    """The result of `estimate`. Printing it gives a table.

    process: the process with the estimated parameters.
    noise: the standard deviation of the observation noise.
    intervals: the two ends of each parameter's confidence interval, "noise" too unless fixed.
    aligned: whether the shapes' position, rotation and size were taken as unknown.
    log_likelihood: the maximum of the Gaussian one, on the points that were used. It compares
        processes on the same shapes, with the same `points` and `aligned`.
    """

    process: Process
    noise: float
    intervals: dict[str, tuple[float, float]]
    level: float
    shapes: int
    aligned: bool
    log_likelihood: float
    _profiles: Callable[[], dict[str, tuple[np.ndarray, np.ndarray]]] = dataclasses.field(
        repr=False
    )

    @cached_property
    def profiles(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Values of each parameter, and there the Gaussian profile log likelihood less its maximum.

        They take about as long again as the estimate, and are found when first asked for.
        """
        return self._profiles()

    @property
    def values(self) -> dict[str, float]:
        names = [name for name in self.intervals if name != "noise"]
        return {name: getattr(self.process, name) for name in names} | {"noise": self.noise}

    def as_dict(self) -> dict[str, Any]:
        """For JSON, in which an interval with no end has `None` there."""
        intervals = {
            name: [end if np.isfinite(end) else None for end in ends]
            for name, ends in self.intervals.items()
        }
        about = {"process": type(self.process).__name__, "shapes": self.shapes}
        about |= {"aligned": self.aligned, "log_likelihood": self.log_likelihood}
        return about | self.values | {"level": self.level, "intervals": intervals}

    def __str__(self) -> str:
        rows = [
            f"{name:<12}{self.values[name]:>11.4g}   {low:.4g} to {high:.4g}"
            for name, (low, high) in self.intervals.items()
        ]
        of = f"{self.shapes} {'aligned ' * self.aligned}shapes"
        rows.append(f"Gaussian log likelihood {self.log_likelihood:.1f}, of {of}")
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
    noise: float = 0.0,
    points: int = 64,
    level: float = 0.95,
    aligned: bool | None = None,
    progress: bool = False,
) -> Estimate:
    """The parameters under which `targets`, `(shapes, *grid, d)`, are noisy ends from `start`.

    The search starts at `process`, whose float attributes are the parameters, but for those named
    in `fixed`. So is "noise", the observations' standard deviation, which is held at `noise` or
    sought from there. It uses at most `points` points of each shape, and halves the time step of
    `steps` until that no longer matters.

    With `aligned`, the shapes are known only up to position, rotation and size, and the parameters
    are in the units of `start`. By default that holds if they have plainly been aligned.
    """
    problem = checked_problem(process, start, domain, duration, steps)
    targets = problem.domain.states("targets", targets, problem.start.shape[-1])
    problem = dataclasses.replace(problem.on(targets.shape[1:-1]), steps=max(problem.steps, 2))
    start = problem.start
    level, fixed = arguments.share("level", level), [fixed] if isinstance(fixed, str) else fixed
    if (noise := arguments.finite("noise", noise)) < 0:
        raise InputError(f"noise must be at least 0, not {noise:g}")
    held = noise if "noise" in fixed else None
    places = problem.domain.embedding(start.shape[:-1])
    count = min(arguments.whole("points", points, most=_MOST_POINTS), len(places))
    is_line = domain.axes == 1 and domain.has_every_grid
    seen = np.arange(count) * len(start) // count if is_line else farthest_first(places, count)
    moves = (
        (targets - start).reshape(len(targets), len(places), -1)[:, seen].reshape(len(targets), -1)
    )
    aligned = _are_aligned(start, targets) if aligned is None else aligned
    if aligned:
        ends = np.concatenate([start[None], targets]).reshape(-1, len(places), start.shape[-1])
        if start.shape[-1] not in (2, 3) or count < 3 or not all(map(can_be_placed, ends[:, seen])):
            raise InputError("aligned=True is for shapes of 3 or more points in 2-D or 3-D")
    moves = Family(problem, (), (), seen, aligned).observed(moves)
    size = float(np.sqrt(np.mean(moves**2)))
    if size <= 1e-12 * aligned * start.std():
        raise InputError("every target equals the start, so there is nothing to estimate")
    family = dataclasses.replace(family_of(problem, fixed, seen, size), aligned=aligned)
    if held is not None and not family.names:
        raise InputError("every parameter is fixed, so there is nothing to estimate")
    seeds = generator(seed, Stream.ESTIMATE).integers(2**31, size=2).tolist()

    stages = iter(track(range(3), "estimating", 3, progress))
    next(stages)
    scatter = (np.sqrt(np.mean(moves.var(axis=0))) if len(moves) > 4 else size) or size
    signed = [name for name in family.names if _is_signed(family, name, scatter)]
    for _ in range(_MOST_HALVINGS + 1):
        fit = GaussianFit(family, moves, _FIT_PATHS, seeds[0])
        correction = Correction(*_search(fit, signed, scatter, noise, held), held, seeds[1])
        if correction.is_resolved():
            break
        family = family.changed(steps=2 * family.steps)
    else:
        raise DivergenceError(
            f"the estimate still depends on the time step at {fit.family.steps:,} steps. Raise "
            "`steps`, or check that the process is not too stiff"
        )
    next(stages)
    best, covariance = correction.solve()
    next(stages)
    profiles = partial(_profiles, correction, covariance, max(_LEAST_NOISE * scatter, held or 0))
    log_likelihood = correction.fit.log_likelihood(correction.theta) - moves.size * _LOG_ROOT_2PI
    next(stages, None)

    family, errors = correction.fit.family, np.sqrt(np.diag(covariance))
    reach = special.ndtri((1 + level) / 2) * errors
    reach[:-1][errors[:-1] > UNDETERMINED] = np.inf
    one, other = (
        family.parameters(end) | {"noise": float(np.sqrt(max(end[-1], 0)))}
        for end in (best - reach, best + reach)
    )
    intervals = {
        name: (min(one[name], other[name]), max(one[name], other[name]))
        for name in one
        if name not in fixed
    }
    noise = float(np.sqrt(best[-1])) if held is None else held
    return Estimate(
        family.at(best), noise, intervals, level, len(targets), aligned, log_likelihood, profiles
    )


def family_of(problem: Problem, fixed: Sequence[str], seen: np.ndarray, size: float) -> Family:
    """`size` is that of the moves, the unit of a parameter that is a position."""
    values = parameters_of(problem.process)
    if not values:
        raise InputError(
            "this process has no float attributes to estimate; to give your own some, subclass "
            "db.Process"
        )
    if unknown := [name for name in fixed if name not in (*values, "noise")]:
        known = ", ".join([*values, "noise"])
        raise InputError(f"fixed names {unknown[0]!r}, but the parameters are {known}")
    names = tuple(name for name in values if name not in fixed)
    units = tuple(size if name == "mean" else None if values[name] else 1.0 for name in names)
    return Family(problem, names, units, seen)


def _is_signed(family: Family, name: str, spread: float) -> bool:
    """False for a size, such as an amplitude or a length, whose other sign is the same or none."""
    if name in _POSITIVE or family.units[family.names.index(name)]:
        return False
    if family.problem.equation.known_variance() is not None:
        return True
    given, flipped = (
        fingerprint(each.problem, np.array(spread)) for each in (family, family.flipped(name))
    )
    # The rows are drifts and noises in turn, and the noise's own sign is no part of the law.
    given[1::2], flipped[1::2] = np.abs(given[1::2]), np.abs(flipped[1::2])
    is_same = np.allclose(given, flipped, rtol=1e-5, atol=0, equal_nan=True)
    return bool(np.isfinite(flipped[:2]).all()) and not is_same


def _search(
    fit: GaussianFit, signed: Sequence[str], scatter: float, noise: float, held: float | None
) -> tuple[GaussianFit, np.ndarray, Score]:
    """The Gaussian fit, in coordinates that suit its maximum; that maximum; and the score there."""
    least = max(_LEAST_NOISE * scatter, held or 0)
    guess = max(noise or 0.3 * scatter, least) if held is None else least
    noises = least, held is not None
    fit, theta = _scan(fit, np.append(fit.family.first, np.log(guess)), signed)
    score = fit.score(theta := _maximum(fit, theta, *noises))
    if (linear := _linear_near_zero(fit, theta, score, signed, held is not None)) is not None:
        fit = dataclasses.replace(fit, family=linear)
        score = fit.score(theta := _maximum(fit, np.append(linear.first, theta[-1]), *noises))
    return fit, theta, score


def _scan(
    fit: GaussianFit, theta: np.ndarray, signed: Sequence[str]
) -> tuple[GaussianFit, np.ndarray]:
    """A wide, rough search along each parameter, as a far guess may have no slope to follow."""
    rough = dataclasses.replace(fit, paths=_FIT_PATHS // 4)
    names, scatter = fit.family.names, 0.9 * fit.moves.var(axis=0).sum()
    is_amplitude = np.array([name == "amplitude" for name in (*names, "noise")])

    def tried(rough: GaussianFit, theta: np.ndarray) -> list[_Trial]:
        """Also at the amplitude that matches the scatter, or no other change could help."""
        value, variance = rough.rough_likelihood(theta)
        trials = [(value, rough, theta)]
        if is_amplitude.any() and len(fit.moves) >= 3 and scatter and variance > 0:
            theta = theta + is_amplitude * np.log(scatter / variance) / 2
            trials.append((rough.rough_likelihood(theta)[0], rough, theta))
        return trials

    best = max(tried(rough, theta), key=itemgetter(0))
    for _ in range(_MOST_SWEEPS):
        before = best
        for index in np.flatnonzero(~is_amplitude[:-1]):
            if names[index] in signed:
                flipped = dataclasses.replace(rough, family=best[1].family.flipped(names[index]))
                best = max(best, *tried(flipped, best[2]), key=itemgetter(0))
            line = best[2] + np.outer(_SCAN, np.eye(len(theta))[index])
            best = max(
                best, *(t for point in line for t in tried(best[1], point)), key=itemgetter(0)
            )
        if best is before:
            break
    return dataclasses.replace(fit, family=best[1].family), best[2]


def _maximum(fit: GaussianFit, theta: np.ndarray, least_noise: float, is_held: bool) -> np.ndarray:
    return fit.maximise(
        theta, _bounds(fit, theta, least_noise, is_held), np.zeros_like(theta), 0.01
    )


def _linear_near_zero(
    fit: GaussianFit, theta: np.ndarray, score: Score, signed: Sequence[str], holds_noise: bool
) -> Family | None:
    """The family at `theta`, with a unit for each signed parameter that is near zero, if any is.

    A logarithm serves a guess of any size, but neither a search nor an interval can cross zero.
    """
    family, shapes = fit.family, len(fit.moves)
    errors = np.sqrt(np.diag(score.inverse(shapes, holds_noise)) / shapes)
    units = list(family.units)
    for index, (name, value) in enumerate(family.parameters(theta).items()):
        if name in signed and (error := errors[index]) > _NEAR_ZERO:
            guess = abs(getattr(family.process, name))
            units[index] = max(abs(value), abs(value) * error if error < UNDETERMINED else guess)
    if tuple(units) == family.units:
        return None
    return dataclasses.replace(family.changed(process=family.at(theta)), units=tuple(units))


def _profiles(
    correction: Correction, covariance: np.ndarray, least_noise: float
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """At each value of a parameter, the Gaussian likelihood's maximum over all the others."""
    fit, theta, profiles = correction.fit, correction.theta, {}
    for index, name in enumerate(fit.family.names):
        # The searches start where the other parameters follow this one to first order.
        direction = covariance[index] / np.sqrt(covariance[index, index])
        direction[-1] /= 2 * np.exp(2 * theta[-1])
        line = theta + np.outer(_PROFILE, direction / max(np.abs(direction[:-1]).max() / 0.4, 1))
        logs = np.full(len(line), -np.inf)
        for k, point in enumerate(line):
            bounds = _bounds(fit, point, least_noise, correction.noise is not None)
            bounds[:, index] = point[index]
            with suppress(DivergenceError):
                best = fit.maximise(np.clip(point, *bounds), bounds, np.zeros_like(point), 0.01)
                logs[k] = fit.log_likelihood(best)
        line = line - correction.step_error()
        values = np.array([fit.family.parameters(point)[name] for point in line])
        order = [k for k in np.argsort(values) if np.isfinite(logs[k])]
        profiles[name] = values[order], logs[order] - logs.max()
    return profiles


def _bounds(fit: GaussianFit, theta: np.ndarray, least_noise: float, is_held: bool) -> np.ndarray:
    """Wide ones around `theta`, as two rows."""
    reach = [np.inf if unit else 12 for unit in fit.family.units]
    noises = np.log(least_noise) + np.array([0, 0 if is_held else 24])
    return np.column_stack([[theta[:-1] - reach, theta[:-1] + reach], noises])


def _are_aligned(start: np.ndarray, targets: np.ndarray) -> bool:
    """Whether shapes differ far less in position and rotation than even white noise makes them."""
    if start.ndim != 2 or start.shape[1] not in (2, 3) or len(start) <= 3 or len(targets) < 2:
        return False
    moves, pose = targets - targets.mean(axis=0), pose_directions(targets.mean(axis=0), size=False)
    along = np.tensordot(moves, pose, ([1, 2], [1, 2]))
    return bool(np.mean(along**2) < _ALIGNED * np.mean(moves**2))
