"""Free paths against bridges to their ends, at several times, until there is a verdict."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from doobridge.domains import Shape
from doobridge.errors import InputError
from doobridge.inference.calibration.detail import fine_detail
from doobridge.inference.calibration.extremes import extremes, radii
from doobridge.inference.calibration.ranks import FAINT, Differences, Ends, Scores
from doobridge.inference.calibration.report import TOLERANCE, Calibration, Statistic
from doobridge.processes.problem import Problem

States = Float[np.ndarray, "n times *grid d"]
Sampler = Callable[[np.ndarray, float], Any]

# The errors that a pass excludes: in a variance or in deviations, and in the size of fine detail.
_MATTERS, _MATTERS_IN_DETAIL = 0.2, 0.08
# Neighbours move alike, so a finer grid is ranked at this many values. Extremes are sought in all.
_RANKED_VALUES = 512
# A first check takes seconds. Each further one halves the standard errors, within about 1 GB.
_FIRST_POINTS, _MOST_VALUES, _GROWTH = 400_000, 25_000_000, 4
# Stands for what is not finite. Its square is.
_HUGE = 1e100


def usual_steps(steps: int) -> Int[np.ndarray, " times"]:
    """Early, in the middle and late."""
    edge = max(round(steps / 10), 1)
    return np.unique([edge, steps // 2, steps - edge])


def until_conclusive(check: Callable[[int], Calibration], shape: Shape) -> Calibration:
    """`check(n)` at the usual size for such states, and afresh on more paths if need be."""
    points = math.prod(shape[:-1])
    n = int(np.clip(_FIRST_POINTS // points, 500, 8000 if points <= 4 else 4000))
    most = min(_GROWTH**2 * n, _MOST_VALUES // math.prod(shape))
    while (report := check(n)).verdict == "inconclusive" and n < most:
        n = min(_GROWTH * n, most)
    return report


def calibrate(
    problem: Problem,
    grid: Shape,
    free: Callable[[int, np.ndarray], States],
    bridged: Callable[[np.ndarray, np.ndarray], States],
    n: int | None,
    wanted: Int[np.ndarray, " times"] | None,
    centres: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Calibration:
    """Compare the law of `(X_t, X_T)` with that of `(Y_t, X_T)`, for bridges `Y` to `X_T`.

    `free(n, steps)` gives unconditioned paths on `grid` after those steps, `bridged(ends, steps)`
    one bridge to each end, and `centres(steps)` the noise-free path, which by default is the free
    paths' mean. By default `n` grows until there is a verdict, and the `wanted` steps are
    `usual_steps`.
    """
    inner = usual_steps(problem.steps) if wanted is None else wanted
    if not np.all((inner > 0) & (inner < problem.steps)):
        raise InputError("calibration needs a time strictly between the two ends")
    steps, neighbours = np.append(inner, problem.steps), problem.domain.neighbours(grid)

    def check(n: int) -> Calibration:
        states = free(n, steps)
        where = (
            inner * problem.dt,
            problem.duration,
            neighbours,
            None if centres is None else centres(steps),
        )
        return compare(states, bridged(states[:, -1], inner), *where)

    return until_conclusive(check, (*grid, problem.start.shape[-1])) if n is None else check(n)


def users_bridges(sampler: Sampler, dt: float, ends: np.ndarray, steps: np.ndarray) -> States:
    """Those of a user's `sampler(ends, time)`, to each of the `ends`."""
    states = np.empty((len(ends), len(steps), *ends.shape[1:]))
    for index, time in enumerate(steps * dt):
        if (own := np.asarray(sampler(ends.copy(), float(time)))).shape != ends.shape:
            raise InputError(f"the sampler must return {ends.shape}, not {own.shape}")
        states[:, index] = own
    return states


def compare(
    free: Float[np.ndarray, "n times+1 *grid d"],
    bridges: States,
    times: Float[np.ndarray, " times"],
    duration: float,
    neighbours: Int[np.ndarray, "triples 3"],
    centres: Float[np.ndarray, "times+1 *grid d"] | None = None,
    faint: float = FAINT,
) -> Calibration:
    """As `calibrate`, for paths that are already sampled. `free` has the ends last.

    The scans leave out principal components with under the share `faint` of the first's variance.
    """
    n, _, *grid, d = free.shape
    free, bridges = (x.reshape(*x.shape[:2], -1, d) for x in (free, bridges))
    centres = (free.mean(axis=0) if centres is None else centres).reshape(free.shape[1:])
    random, most = np.random.default_rng(0), max(_RANKED_VALUES // d, 1)
    points = np.sort(random.permutation(free.shape[2])[:most])
    triples = neighbours[np.sort(random.permutation(len(neighbours))[:most])].T
    ends = Ends.of(free[:, -1, points], random, faint)

    statistics, scans, far = [], [], []
    for index, time in enumerate(map(float, times)):
        both = [free[:, index], np.fmin(bridges[:, index], _HUGE)]
        np.maximum(both[1], -_HUGE, out=both[1])
        scores = Scores(np.stack([x[:, points] for x in both]), ends, random)
        statistics += [_average(time, *row, _MATTERS) for row in scores.averages()]
        if triples.size:
            centre = centres[index][triples]
            moves = np.stack([x.take(triples, axis=1) - centre for x in both])
            rows = fine_detail(moves, centre)
            # Early on, detail is a fraction of what it will be, and few steps have made it.
            scale = 2 if time < duration / 4 else 1
            statistics += [_average(time, *row, _MATTERS_IN_DETAIL, scale) for row in rows]
        scans += [_worst(time, *scan, n, len(times)) for scan in scores.scans().items()]
        far.append(radii(both))
    paths = np.array([own[0] for own in (*far, radii([free[:, -1]]))])
    scans += [extremes(float(time), own, paths) for time, own in zip(times, far, strict=True)]
    return Calibration(tuple(statistics), tuple(scans), n, tuple(grid), tuple(map(float, times)))


def _average(
    time: float, name: str, pairs: Float[np.ndarray, "2 n"], matters: float, scale: float = 1
) -> Statistic:
    _, error, scatter = Differences.of(name, pairs)
    limits: dict[str, Any] = {"matters": scale * matters, "tolerance": scale * TOLERANCE}
    return Statistic.judged(name, time, error.item(), scatter.item(), len(pairs[0]), **limits)


def _worst(time: float, name: str, kinds: list[Differences], n: int, times: int) -> Statistic:
    errors, scatter = (np.concatenate([kind[part] for kind in kinds]) for part in (1, 2))
    # Most scans are of variances, whose relative error is twice that of a deviation.
    tolerance = TOLERANCE if name == "quantiles" else 2 * TOLERANCE
    worst = np.argmax((np.abs(errors) - tolerance) / (scatter + 1e-12))
    detail = np.repeat([kind.detail for kind in kinds], [len(kind.errors) for kind in kinds])[worst]
    found, among = (float(errors[worst]), float(scatter[worst])), times * len(errors)
    return Statistic.judged(
        name, time, *found, n, tolerance=tolerance, among=among, detail=str(detail)
    )
