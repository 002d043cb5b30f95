"""Calibration: bridges to the ends of unconditioned paths must have those paths' law."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from doobridge.domains import Shape
from doobridge.errors import InputError
from doobridge.numerics import ratio

TOLERANCE, STANDARD_ERRORS = 0.03, 3.0
# Second differences below this share of the spread are float32's rounding.
_SMOOTH = 1e-5

States = Float[np.ndarray, "n points d"]


@dataclass(frozen=True)
class Statistic:
    """`error` is the bridges' value less the truth, as a share of the truth or in deviations."""

    name: str
    error: float
    standard_error: float

    @property
    def passed(self) -> bool:
        return abs(self.error) <= TOLERANCE + STANDARD_ERRORS * self.standard_error


@dataclass(frozen=True)
class Calibration:
    """The report of `Model.check`. Printing it gives a table."""

    statistics: tuple[Statistic, ...]
    n: int
    points: Shape
    time: float

    @property
    def passed(self) -> bool:
        return all(statistic.passed for statistic in self.statistics)

    @property
    def verdict(self) -> str:
        return (
            f"{'passed' if self.passed else 'FAILED'}: {self.n} paths on "
            f"{' × '.join(map(str, self.points))} points at time {self.time:g}"
        )

    def __getitem__(self, name: str) -> Statistic:
        return {statistic.name: statistic for statistic in self.statistics}[name]

    def as_dict(self) -> dict[str, Any]:
        rows = [asdict(statistic) | {"passed": statistic.passed} for statistic in self.statistics]
        return {"passed": self.passed, **asdict(self), "statistics": rows, "tolerance": TOLERANCE}

    def __str__(self) -> str:
        rows = [
            f"{row.name:<12}{row.error:>+8.1%}{row.standard_error:>16.1%}"
            f"   {'ok' if row.passed else 'FAILED'}"
            for row in self.statistics
        ]
        return "\n".join(
            [f"{'statistic':<12}{'error':>8}{'standard error':>16}", *rows, self.verdict]
        )


def calibrate(
    free: Callable[[np.ndarray], Float[np.ndarray, "n times *grid d"]],
    bridged: Callable[[np.ndarray, np.ndarray], Float[np.ndarray, "n times *grid d"]],
    wanted: Int[np.ndarray, " times"],
    steps: int,
    duration: float,
    neighbours: Int[np.ndarray, "triples 3"],
    centres: Float[np.ndarray, "times+1 *grid d"] | None = None,
) -> Calibration:
    """Compare the law of `(X_t, X_T)` with that of `(Y_t, X_T)`, for bridges `Y` to `X_T`.

    `free(steps)` gives unconditioned paths after those steps, and `bridged(ends, steps)` one
    bridge to each end. `centres` is the noise-free path at the `wanted` steps and at the end; by
    default, the mean of the free paths.
    """
    if not np.all((wanted > 0) & (wanted < steps)):
        raise InputError("calibration needs a time strictly between the two ends")
    states = free(np.append(wanted, steps))
    n, _, *grid, d = states.shape
    bridges = bridged(states[:, -1], wanted)
    centres = states.mean(axis=0) if centres is None else centres
    centre, last = centres[[0, -1]].reshape(2, -1, d)
    truth, ours, end = (x.reshape(n, -1, d) for x in (states[:, 0], bridges[:, 0], states[:, -1]))
    moves = np.stack([truth, ours]) - centre
    rows = [
        *_coarse(moves, end - last),
        *_fine(moves, centre, neighbours),
    ]
    # Each bridge shares its end with one free path, so their difference is what varies.
    statistics = [
        Statistic(name, float(np.mean(b - a)), float(np.std(b - a, ddof=1) / np.sqrt(n)))
        for name, (a, b) in rows
    ]
    return Calibration(tuple(statistics), n, tuple(grid), wanted[0] * duration / steps)


def _coarse(moves: np.ndarray, end: States) -> Iterator[tuple[str, np.ndarray]]:
    """Each statistic for every free path and every bridge, scaled so that 0.01 is one percent."""
    now, end = (
        ratio(x, np.sqrt(np.mean(y**2, axis=0))) for x, y in ((moves, moves[0]), (end, end))
    )
    moving = np.mean(now[0] ** 2) or 1
    yield "size", np.mean(now**2, axis=(2, 3)) / moving
    yield "pull", np.mean(now * end, axis=(2, 3)) / moving

    # The two above are right for the known part by construction. These see what is nonlinear.
    score = special.ndtri((end.argsort(axis=0).argsort(axis=0) + 0.5) / len(end))
    extreme = ratio(np.abs(score) - np.abs(score).mean(axis=0), np.abs(score).std(axis=0))
    surprise = now - end * np.mean(now[0] * end, axis=0)
    odd = {"shift": now, "bend": now * extreme, "lean": np.abs(surprise) * score}
    d = end.shape[-1]
    for name, values in odd.items():
        for axis in range(d if d <= 3 else 1):
            part = values[..., axis] if d <= 3 else values.mean(axis=3)
            yield (f"{name} {'xyz'[axis]}" if d in (2, 3) else name), part.mean(axis=2)


def _fine(
    moves: np.ndarray, centre: np.ndarray, neighbours: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    if not len(neighbours):
        return
    before, here, after = neighbours.T
    lengths = np.linalg.norm(centre[after] - centre[here], axis=1)
    if centre.shape[1] > 1 and lengths.any():
        edges = (centre[after] - centre[here]) + (moves[:, :, after] - moves[:, :, here])
        logs = np.log(np.linalg.norm(edges[:, :, lengths > 0], axis=3) / lengths[lengths > 0])
        squares = np.mean((logs - logs[0].mean()) ** 2, axis=2)
        if squares[0].mean() > _SMOOTH**2:
            yield "stretch", squares / (2 * squares[0].mean())
    scaled = ratio(moves, np.sqrt(np.mean(moves[0] ** 2, axis=(0, 1))))
    bends = scaled[:, :, before] + scaled[:, :, after] - 2 * scaled[:, :, here]
    yield "roughness", np.mean(np.log(np.sum(bends**2, axis=3) + _SMOOTH**2), axis=2) / 2
