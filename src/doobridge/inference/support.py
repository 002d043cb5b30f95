"""Refuse a target that no path of the process can end at. Digitising noise is no reason to."""

import math

import numpy as np
from jaxtyping import Float

from doobridge.errors import InputError
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.sampling import free_ends
from doobridge.numerics.formulas import ratio
from doobridge.processes.randomness import Stream, random_key

# A miss of this many times the digitising noise is too much, even if it is a small part of the gap.
# Under very weak noise, the search's own error, a share of the gap, can be many deviations.
_OUT_OF_REACH, _SEARCH_ERROR = 10, 0.02
# The spread in a direction, beside the largest, that is rounding error.
_FLAT = 1e-5
# The span takes a singular value decomposition, whose cost is cubic.
_MOST_VALUES = 1024
_ADVICE = "If the target was measured with error, give `noise`"


def check_support(bridge: Bridge, targets: Float[np.ndarray, "n *grid d"]) -> None:
    """Refuse a target outside the bounds, or outside the span of the noise.

    This takes no search. A bridge with a coverage searches for a control where that ends.
    """
    if (bounds := bridge.process.state_space()) is not None:
        bounds.check("the target", targets)
    domain = bridge.spec.problem.domain
    bridge.spec.geometry.check_targets(domain, bridge.start_on(targets.shape[1:-1]), targets)
    if bridge.coverage is None and bridge.process.known_variance() is None:
        _check_span(bridge, targets)


def check_reached(controlled: Bridge, free: Bridge, target: np.ndarray) -> None:
    """Refuse a target that the best control still leaves the noise-free path far from."""
    frames = [bridge.on(free.spec.training_grid) for bridge in (controlled, free)]
    end = free.coarse(target[None], smoothed=True)[0]
    left, gap = (np.linalg.norm(end - frame.end) for frame in frames)
    scores = frames[0].final_deviation(end) * controlled.instants.inverse_std[-1]
    miss = np.sqrt(np.mean(scores**2))
    limit = free.spec.geometry.digitising_noise * (1 if 2 * left**2 > gap**2 else _OUT_OF_REACH)
    if not (miss < limit or left < _SEARCH_ERROR * gap):
        raise InputError(
            "the process cannot reach the target: the nearest state that its noise leads to is "
            f"{miss:.3g} standard deviations away, as when multiplicative noise would have to "
            f"change a sign. {_ADVICE}"
        )


def _check_span(bridge: Bridge, targets: np.ndarray) -> None:
    grid = bridge.spec.training_grid
    values = math.prod(grid) * targets.shape[-1]
    if values > _MOST_VALUES:
        return
    frame, key = bridge.on(grid), random_key(bridge.spec.seed, Stream.SURVEY, 4)
    ends = free_ends(bridge, values + 64, key)
    ends, gaps = (
        frame.final_deviation(x).astype(float)
        for x in (ends, bridge.coarse(targets, smoothed=True))
    )
    # Each component in its own unit; one that never moves takes the largest.
    unit = np.sqrt(np.mean(ends.reshape(-1, ends.shape[-1]) ** 2, axis=0))
    unit = np.where(unit > 0, unit, unit.max() or 1e-6 * np.abs(bridge.start).max() or 1)
    ends, gaps = ((x / unit).reshape(len(x), -1) for x in (ends, gaps))
    _, std, axes = np.linalg.svd(ends, full_matrices=False)
    outside = np.sum((gaps @ axes[std <= _FLAT * std[0]].T) ** 2, axis=1) / values
    share = ratio(outside, np.mean(gaps**2, axis=1))
    if np.any(refused := (share > 0.5) & (outside > bridge.spec.geometry.digitising_noise**2)):
        raise InputError(
            f"the process cannot reach the target: {share[refused].max():.0%} of the squared gap "
            f"lies in directions that its noise never moves. {_ADVICE}"
        )
