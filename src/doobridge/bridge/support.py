"""Refuse a target that no path of the process can end at. Digitising noise is no reason to."""

import math

import numpy as np
from jaxtyping import Float

from doobridge.bridge.learned import Bridge
from doobridge.bridge.sampling import free_states
from doobridge.domains import Circle
from doobridge.errors import InputError
from doobridge.numerics.formulas import ratio
from doobridge.numerics.geometry import radius
from doobridge.processes.randomness import Stream, random_key
from doobridge.shapes import outlines

# In standard deviations: a miss that is too much in any case, and one that is if it is most of the
# gap. Under very weak noise, the search's own error, a share of the gap, can be many deviations.
_OUT_OF_REACH, _BEYOND_DIGITISING, _SEARCH_ERROR = 10, 1.0, 0.02
# The spread in a direction, beside the largest, that is rounding error.
_FLAT = 1e-5
_MOST_VALUES, _LEAST_AREA = 1024, 0.1
_ADVICE = "If the target was measured with error, give `noise`"


def check_support(bridge: Bridge, targets: Float[np.ndarray, "n *grid d"]) -> None:
    """What can be told with no search. A model with a coverage searches where that ends."""
    if (bounds := bridge.process.state_space()) is not None:
        bounds.check("the target", targets)
    if bridge.process.smoothness_in_space() is not None:
        _check_order(bridge, targets)
    elif bridge.coverage is None and bridge.process.known_variance() is None:
        _check_span(bridge, targets)


def check_reached(steered: Bridge, free: Bridge, target: np.ndarray) -> None:
    """After the search for the control that comes nearest to `target`."""
    if free.process.smoothness_in_space() is not None:
        return  # a flow can take an outline anywhere, but for detail that travels on a line
    frames = [bridge.on(free.training_grid) for bridge in (steered, free)]
    end = free.coarse(target[None], smoothed=True)[0]
    left, gap = (np.linalg.norm(end - frame.centre(frame.chain.steps)) for frame in frames)
    miss = np.sqrt(
        np.mean((frames[0].final_deviation(end) * steered.moments.inverse_spread[-1]) ** 2)
    )
    limit = _BEYOND_DIGITISING if 2 * left**2 > gap**2 else _OUT_OF_REACH
    if not (miss < limit or left < _SEARCH_ERROR * gap):
        raise InputError(
            "the process cannot reach the target: the nearest state that its noise leads to is "
            f"{miss:.3g} standard deviations away, as when multiplicative noise would have to "
            f"change a sign. {_ADVICE}"
        )


def _check_order(bridge: Bridge, targets: np.ndarray) -> None:
    """A flow keeps the order of points on a line, and the sense in which an outline runs."""
    start = bridge.domain.interpolate(bridge.start, targets.shape[1:-1])
    if start.shape[-1] == 1:
        moves = [x.reshape(-1, start.size) - x.mean() for x in (targets, start)]
        spreads = [x.std(axis=1) for x in moves]
        agreement = ratio(np.mean(moves[0] * moves[1], axis=1), spreads[0] * spreads[1])
        if agreement.min() < -0.5:
            raise InputError(
                "the process cannot reach the target: a flow of a line keeps the order of the "
                "values, and the target reverses it. For functions, use db.Brownian"
            )
    elif isinstance(bridge.domain, Circle) and start.shape[-1] == 2 and len(start) > 2:
        for target in targets:
            areas = [ratio(outlines.signed_area(x), radius(x) ** 2) for x in (start, target)]
            is_reversed = np.prod(areas) < 0 and np.abs(areas).min() > _LEAST_AREA
            if is_reversed and not outlines.crosses_itself(start):
                raise InputError(
                    "the process cannot reach the target: it runs the other way round than the "
                    "start, and a flow cannot turn an outline inside out. Reverse its points, or "
                    "let db.prepare match them"
                )


def _check_span(bridge: Bridge, targets: np.ndarray) -> None:
    grid = bridge.training_grid
    values = math.prod(grid) * targets.shape[-1]
    if values > _MOST_VALUES:
        return
    frame, key = bridge.on(grid), random_key(bridge.seed, Stream.SURVEY, 4)
    ends = free_states(bridge, grid, values + 64, np.array([bridge.steps]), key)[:, 0]
    ends, gaps = (
        frame.final_deviation(x).astype(float)
        for x in (ends, bridge.coarse(targets, smoothed=True))
    )
    # Each component in its own unit; one that never moves takes the largest.
    unit = np.sqrt(np.mean(ends.reshape(-1, ends.shape[-1]) ** 2, axis=0))
    unit = np.where(unit > 0, unit, unit.max() or 1e-6 * np.abs(bridge.start).max() or 1)
    ends, gaps = ((x / unit).reshape(len(x), -1) for x in (ends, gaps))
    _, spread, axes = np.linalg.svd(ends, full_matrices=False)
    outside = np.sum((gaps @ axes[spread <= _FLAT * spread[0]].T) ** 2, axis=1) / values
    share = ratio(outside, np.mean(gaps**2, axis=1))
    if np.any(refused := (share > 0.5) & (outside > _BEYOND_DIGITISING**2)):
        raise InputError(
            f"the process cannot reach the target: {share[refused].max():.0%} of the squared gap "
            f"lies in directions that its noise never moves. {_ADVICE}"
        )
