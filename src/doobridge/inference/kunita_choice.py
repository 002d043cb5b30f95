"""A Kunita flow under which the gap between two shapes is typical."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from doobridge import arguments
from doobridge.domains import Circle
from doobridge.errors import InputError
from doobridge.processes import KunitaFlow

# Averaging neighbours removes most digitising noise. What is left, however it is correlated, must
# fit under a floor of white noise, or the length would shrink to follow it.
_BLOCKS, _NOISE_FLOOR = 64, 0.02
# In units of the start's radius. The prior decides only where the gap says nothing.
_PRIOR_WIDTH = 0.3
_LENGTHS, _USUAL_LENGTH, _LEAST_GAP = np.geomspace(0.15, 3, 80), 0.5, 1e-3


@dataclass(frozen=True)
class KunitaChoice:
    """`residual_share` is the part of the squared gap that is too rough for the flow."""

    process: KunitaFlow
    residual_share: float


def choose_kunita(
    start: Any, target: Any, *, amplitude: float | None = None, length: float | None = None
) -> KunitaChoice:
    """The most probable amplitude and length for a unit duration, unless they are given.

    The displacements of corresponding points are modelled as a Gaussian field of their midpoints,
    with the flow's covariance, plus white noise.
    """
    start, target = Circle().state("start", start), Circle().state("target", target)
    if start.shape != target.shape:
        raise InputError(
            f"start has shape {start.shape} and target {target.shape}: they must match"
        )
    size = np.sqrt(start.var(axis=0).sum())
    if not np.ptp(start, axis=0).any():
        raise InputError("all points of the start coincide")
    gap, middle = (target - start) / size, ((start + target) / 2 - start.mean(axis=0)) / size
    blocks = np.array_split(np.arange(len(gap)), min(_BLOCKS, len(gap)))
    moves, places = (np.array([part[b].mean(axis=0) for b in blocks]) for part in (gap, middle))

    typical = max(np.mean(moves**2), _LEAST_GAP**2)
    signals = typical * np.geomspace(0.05, 100, 200)
    if amplitude is not None:
        signals = np.array([arguments.positive("amplitude", amplitude) / size]) ** 2
    lengths = _LENGTHS if length is None else [arguments.positive("length", length) / size]
    noises = typical * np.geomspace(_NOISE_FLOOR, 1, 20)

    def kernel(points: np.ndarray, length: float) -> np.ndarray:
        return np.exp(-np.sum((points[:, None] - places) ** 2, axis=2) / (2 * length**2))

    def best_at(length: float) -> tuple[float, float, float, float]:
        spectrum, vectors = np.linalg.eigh(kernel(places, length))
        variance = signals[:, None, None] * np.maximum(spectrum, 0) + noises[:, None]
        squares = np.sum((vectors.T @ moves) ** 2, axis=1)
        cost = np.sum(gap.shape[1] * np.log(variance) + squares / variance, axis=2)
        cost += (np.log(signals / typical)[:, None] / _PRIOR_WIDTH) ** 2
        signal, noise = np.unravel_index(cost.argmin(), cost.shape)
        prior = (
            np.log(length / _USUAL_LENGTH) ** 2
            if moves.any()
            else -cost.min() + abs(length - _USUAL_LENGTH)
        )
        return cost.min() + prior, length, float(signals[signal]), float(noises[noise])

    _, best, signal, noise = min(map(best_at, lengths))
    covariance = kernel(places, best) + noise / signal * np.eye(len(places))
    residual = gap - kernel(middle, best) @ np.linalg.solve(covariance, moves)
    share = np.sum(residual**2) / np.sum(gap**2) if gap.any() else 0.0
    process = KunitaFlow(amplitude or np.sqrt(signal) * size, length or best * size)
    return KunitaChoice(process, float(min(share, 1)))
