"""A Kunita flow under which the gap between two shapes is typical."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from doobridge.domains import Circle
from doobridge.errors import InputError
from doobridge.inference.parameters.estimation import family_of
from doobridge.inference.parameters.gaussian_fit import GaussianFit
from doobridge.numerics.formulas import gaussian_kernel
from doobridge.numerics.geometry import farthest_first, radius
from doobridge.processes import KunitaFlow
from doobridge.processes.problem import Problem
from doobridge.validation import arguments

__all__ = ["KunitaChoice", "choose_kunita"]

# Averaging neighbours removes most digitising noise. What is left, however it is correlated, must
# fit under a floor of white noise, a share of the gap, or the length would shrink to follow it.
_BLOCKS, _NOISE_FLOOR = 64, 0.15
# In units of the start's radius.
_SHORTEST, _USUAL_LENGTH, _LONGEST, _LEAST_GAP = 0.15, 0.5, 3.0, 1e-3
# One pair of shapes says little, so each log has a prior: this far around the gap and usual length.
_PRIOR_WIDTHS = {"amplitude": 0.15, "length": 0.7}
# Amplitude over length. A stronger flow folds an outline more finely than the operator can follow.
_MOST_STRAIN = 0.5
_PATHS, _STEPS = 2048, 8


@final
@dataclass(frozen=True)
class KunitaChoice:
    """`residual_share` is the part of the squared gap that is too rough for the flow."""

    process: KunitaFlow
    residual_share: float


def choose_kunita(
    start: Any,
    target: Any,
    *,
    amplitude: float | None = None,
    length: float | None = None,
    duration: float = 1.0,
) -> KunitaChoice:
    """The most probable amplitude and length, unless they are given.

    This is the first stage of `estimate`, on two `(points, d)` shapes whose points correspond, or
    on two stacks of such pairs. Points that a target lacks are left out.
    """
    starts, targets = (
        arguments.finite_array("start", start),
        arguments.real_array("target", target),
    )
    if starts.shape != targets.shape or starts.ndim not in (2, 3) or not starts.size:
        raise InputError(
            f"start is {starts.shape} and target {targets.shape}: both must be one (points, d)"
        )
    seen = np.isfinite(targets).all(axis=-1).reshape(-1, starts.shape[-2]).all(axis=0)
    if not seen.any():
        raise InputError("the target has no finite point")
    starts, targets = starts[..., seen, :], targets[..., seen, :]
    gaps = (targets - starts).reshape(-1, *starts.shape[-2:])
    start, root = (
        starts.reshape(gaps.shape).mean(axis=0),
        arguments.positive("duration", duration) ** 0.5,
    )
    if not np.ptp(start, axis=0).any():
        raise InputError("all points of the start coincide")
    size, blocks = radius(start), _blocks(start)
    moves, places = (
        np.stack([x[..., b, :].mean(axis=-2) for b in blocks], -2) for x in (gaps, start)
    )
    typical = max(float(np.sqrt(np.mean(moves**2))), _LEAST_GAP * size)
    # The search is for a unit duration.
    amplitude = None if amplitude is None else arguments.positive("amplitude", amplitude) * root

    given = {"amplitude": amplitude, "length": length}
    first = typical if amplitude is None else amplitude
    shortest = max(_SHORTEST * size, first / _MOST_STRAIN)
    guess = KunitaFlow(first, max(_USUAL_LENGTH * size, shortest) if length is None else length)
    fixed = [name for name, value in given.items() if value is not None]
    family = family_of(
        Problem(guess, Circle(), places, 1.0, _STEPS), fixed, np.arange(len(places)), typical
    )
    limits = {
        "amplitude": (typical / 5, 10 * typical),
        "length": (shortest, max(_LONGEST * size, 2 * shortest)),
    }
    bounds = np.log([*(limits[name] for name in family.names), (_NOISE_FLOOR * typical, typical)])
    theta = GaussianFit(family, moves.reshape(len(moves), -1), _PATHS, seed=0).maximise(
        np.append(family.first, bounds[-1, 0]),
        bounds.T,
        np.array([*(_PRIOR_WIDTHS[name] ** -2 for name in family.names), 0]),
        tolerance=0.015,
    )
    found: dict[str, Any] = given | family.parameters(theta)
    if amplitude is None and length is None:
        found["amplitude"] = min(found["amplitude"], _MOST_STRAIN * found["length"])
    flow = KunitaFlow(**found)

    covariance = gaussian_kernel(places, places, flow.length) + (
        np.exp(theta[-1]) / flow.amplitude
    ) ** 2 * np.eye(len(places))
    residual = gaps - gaussian_kernel(start, places, flow.length) @ np.linalg.solve(
        covariance, moves
    )
    share = np.sum(residual**2) / np.sum(gaps**2) if gaps.any() else 0.0
    return KunitaChoice(KunitaFlow(flow.amplitude / root, flow.length), float(min(share, 1)))


def _blocks(points: np.ndarray) -> list[np.ndarray]:
    """Points that lie together, in whatever order they are listed."""
    from scipy.spatial.distance import cdist

    if len(points) <= _BLOCKS:
        return list(np.arange(len(points))[:, None])
    nearest = cdist(points, points[farthest_first(points, _BLOCKS)]).argmin(axis=1)
    return [np.flatnonzero(nearest == centre) for centre in np.unique(nearest)]
