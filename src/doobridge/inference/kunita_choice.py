"""A Kunita flow under which the gap between two shapes is typical."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from doobridge.domains import Circle
from doobridge.errors import InputError
from doobridge.inference.estimation import family_of
from doobridge.inference.gaussian_fit import GaussianFit
from doobridge.outlines import radius
from doobridge.processes import KunitaFlow

# Averaging neighbours removes most digitising noise. What is left, however it is correlated, must
# fit under a floor of white noise, a share of the gap, or the length would shrink to follow it.
_BLOCKS, _NOISE_FLOOR = 64, 0.15
# In units of the start's radius.
_SHORTEST, _USUAL_LENGTH, _LONGEST, _LEAST_GAP = 0.15, 0.5, 3.0, 1e-3
# One pair of shapes says little, so each log has a prior: this far around the gap and usual length.
_PRIOR_WIDTHS = {"amplitude": 0.15, "length": 0.7}
_PATHS, _STEPS = 2048, 8


@dataclass(frozen=True)
class KunitaChoice:
    """`residual_share` is the part of the squared gap that is too rough for the flow."""

    process: KunitaFlow
    residual_share: float


def choose_kunita(
    start: Any, target: Any, *, amplitude: float | None = None, length: float | None = None
) -> KunitaChoice:
    """The most probable amplitude and length for a unit duration, unless they are given.

    This is the first stage of `estimate`, on one pair of corresponding outlines.
    """
    start, target = Circle().state("start", start), Circle().state("target", target)
    if start.shape != target.shape:
        raise InputError(f"start is {start.shape} and target {target.shape}: they must match")
    if not np.ptp(start, axis=0).any():
        raise InputError("all points of the start coincide")
    gap, size = target - start, radius(start)
    blocks = np.array_split(np.arange(len(gap)), min(_BLOCKS, len(gap)))
    moves, places = (np.array([part[b].mean(axis=0) for b in blocks]) for part in (gap, start))
    typical = max(float(np.sqrt(np.mean(moves**2))), _LEAST_GAP * size)

    given = {"amplitude": amplitude, "length": length}
    guess = KunitaFlow(
        typical if amplitude is None else amplitude,
        _USUAL_LENGTH * size if length is None else length,
    )
    fixed = [name for name, value in given.items() if value is not None]
    family = family_of(guess, fixed, places, np.arange(len(places)), Circle(), 1.0, _STEPS, typical)
    limits = {
        "amplitude": (typical / 5, 10 * typical),
        "length": (_SHORTEST * size, _LONGEST * size),
    }
    bounds = np.log([*(limits[name] for name in family.names), (_NOISE_FLOOR * typical, typical)])
    theta = GaussianFit(family, moves.reshape(1, -1), _PATHS, seed=0).maximise(
        np.append(family.first, bounds[-1, 0]),
        bounds.T,
        np.array([*(_PRIOR_WIDTHS[name] ** -2 for name in family.names), 0]),
        tolerance=0.015,
    )
    flow = KunitaFlow(**{"amplitude": amplitude, "length": length} | family.parameters(theta))  # type: ignore[arg-type]

    def kernel(points: np.ndarray) -> np.ndarray:
        return np.exp(-np.sum(((points[:, None] - places) / flow.length) ** 2, axis=2) / 2)

    covariance = kernel(places) + (np.exp(theta[-1]) / flow.amplitude) ** 2 * np.eye(len(places))
    residual = gap - kernel(start) @ np.linalg.solve(covariance, moves)
    share = np.sum(residual**2) / np.sum(gap**2) if gap.any() else 0.0
    return KunitaChoice(flow, float(min(share, 1)))
