"""A smooth growth curve that all individuals share: `Σₖ φₖ(t) βₖ`, for Gaussian states `βₖ`.

It is a straight line of size `trend` plus an integrated Brownian motion of size `bend`, whose
posterior mean is a cubic smoothing spline. Growth slows with age, so both run on the clock
`log(1 + warp s) / log(1 + warp)`, where `s` goes from 0 at the start to 1 at the last observation.
"""

import numpy as np
from jaxtyping import Float

from doobridge.inference.histories.observations import Observations
from doobridge.inference.histories.parameters import Values

# Between knots this close, a spline misses under a thousandth of the variance.
_KNOTS = np.arange(1, 11)[None] / 10
# Growth may go where the process hardly does, with this share of its mean variance.
EVERYWHERE = 0.01


def basis(observations: Observations, values: Values) -> Float[np.ndarray, "nodes k"]:
    """`φₖ` at each node."""
    ages = observations.times - observations.times[0]
    shares = ages / (ages[observations.hosts].max() or 1)
    clock = np.log1p(values["warp"] * shares)[:, None] / np.log1p(values["warp"])
    bends = _integrated_brownian(clock) @ _WHITENING
    return np.hstack([values["trend"] * clock, values["bend"] * bends])


def _integrated_brownian(times: np.ndarray) -> np.ndarray:
    """Its covariance between a column of times and the knots."""
    early, late = np.minimum(times, _KNOTS), np.maximum(times, _KNOTS)
    return early**2 * (3 * late - early) / 6


_WHITENING = np.linalg.inv(np.linalg.cholesky(_integrated_brownian(_KNOTS.T))).T
