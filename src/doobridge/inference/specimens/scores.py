"""How well predictions meet what was held out: their error, and what their regions cover."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, final

import numpy as np
from jaxtyping import Float

LEVEL = 0.95
# Below this coverage, a 95% region is reported as too narrow.
LEAST_COVERAGE = 0.9
OURS = "doobridge"


def ranks_among(draws: Float[np.ndarray, "n points d"], truth: np.ndarray) -> np.ndarray:
    """For each point, the level of the smallest region that holds the truth; NaN if it is missing.

    A region is the ellipsoid of the draws' covariance that holds that share of the draws. Half of
    them give its shape and half its size, so that the ranks are uniform even with few draws.
    """
    shaping, sizing = draws[::2], draws[1::2]
    mean, d = shaping.mean(axis=0), draws.shape[-1]
    moves = (shaping - mean).swapaxes(0, 1)
    covariances = moves.mT @ moves / len(shaping)
    # A landmark on a plane of symmetry may not move across it at all.
    floor = 1e-6 * np.trace(covariances, axis1=1, axis2=2).mean() + 1e-24
    precisions = np.linalg.inv(covariances + floor * np.eye(d))
    moves = (np.concatenate([truth[None], sizing]) - mean).swapaxes(0, 1)
    squares = np.sum(moves @ precisions * moves, axis=-1)
    ranks = (np.sum(squares[:, 1:] < squares[:, :1], axis=1) + 0.5) / (len(sizing) + 1)
    return np.where(np.isnan(squares[:, 0]), np.nan, ranks)


def gaussian_ranks(residuals: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """As `ranks_among`, for `(..., d)` residuals from Gaussians with `(..., d, d)` covariances."""
    from scipy import special

    squares = np.sum(residuals * np.linalg.solve(covariances, residuals[..., None])[..., 0], -1)
    return special.chdtr(residuals.shape[-1], squares)


@final
@dataclass(frozen=True, eq=False)
class Score:
    """One method's mean squared error on each case, in radii, and its ranks if it has regions."""

    squares: list[float] = field(default_factory=list)
    ranks: list[np.ndarray] = field(default_factory=list)

    def add(self, residuals: np.ndarray, ranks: np.ndarray | None = None) -> None:
        """One case: `(points, d)` residuals, NaN where the truth is not known."""
        self.squares.append(float(np.nanmean(np.sum(residuals**2, axis=-1))))
        if ranks is not None:
            self.ranks.append(ranks[np.isfinite(ranks)])

    @property
    def error(self) -> float:
        return float(np.sqrt(np.mean(self.squares)))

    def coverage(self, level: float = LEVEL) -> float | None:
        return float(np.mean([np.mean(x < level) for x in self.ranks])) if self.ranks else None

    def as_dict(self) -> dict[str, Any]:
        return {"error": self.error, "coverage": self.coverage()}


@final
@dataclass(frozen=True, eq=False)
class HeldOut:
    """The `scores` of several methods, ours first, on the same cases of `what` was held out."""

    what: str
    scores: dict[str, Score]

    @classmethod
    def of(cls, what: str, rivals: Iterable[str] = ()) -> "HeldOut":
        return cls(what, {name: Score() for name in (OURS, *rivals)})

    @property
    def cases(self) -> int:
        return len(self.scores[OURS].squares)

    @property
    def covers(self) -> bool:
        return (self.scores[OURS].coverage() or 0) >= LEAST_COVERAGE

    @property
    def summary(self) -> str:
        coverage = self.scores[OURS].coverage()
        text = f"{LEVEL:.0%} regions cover {coverage:.0%} of {self.what} ({self.cases} cases)"
        return text if self.covers else f"{text}, so they are too narrow for such specimens"

    def as_dict(self) -> dict[str, Any]:
        methods = {name: score.as_dict() for name, score in self.scores.items()}
        about = {"tested": True, "text": self.summary, "held_out": self.what, "cases": self.cases}
        about |= {"level": LEVEL, "covers": self.covers}
        return about | self.scores[OURS].as_dict() | {"methods": methods}

    def __str__(self) -> str:
        rows = [f"{'method':<22}{'RMS error, radii':>17}{f'{LEVEL:.0%} covers':>13}"]
        for name, score in self.scores.items():
            covered = "" if score.coverage() is None else f"{score.coverage():.0%}"
            rows.append(f"{name:<22}{score.error:>17.4f}{covered:>13}".rstrip())
        return "\n".join([f"Predicting {self.what}, {self.cases} cases", *rows])
