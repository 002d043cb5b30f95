"""The thin-plate spline."""

from collections.abc import Callable

import numpy as np

from doobridge.numerics.geometry import radius


def thin_plate(source: np.ndarray, image: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The smoothest warp of space that takes the `(points, d)` of `source` to those of `image`."""
    from scipy.interpolate import RBFInterpolator

    middle = source.mean(axis=0)
    _, spread, axes = np.linalg.svd(source - middle, full_matrices=False)
    # The affine part needs points that span the space, so a flat direction is left out.
    frame = axes[spread > 1e-6 * spread[0]].T / radius(source)
    kernel = "thin_plate_spline" if source.shape[1] == 2 else "linear"
    # A little smoothing, as landmarks may coincide.
    spline = RBFInterpolator((source - middle) @ frame, image, None, 1e-3, kernel, degree=1)
    return lambda points: spline((points - middle) @ frame)
