"""The direction and starting point with which one curve best fits another of as many points."""

from typing import NamedTuple

import numpy as np

from doobridge.numerics.geometry import radius
from doobridge.shapes.alignment import Alignment
from doobridge.shapes.outlines import signed_area

# An outline that encloses less than this, in squared radii, has no clear sense of rotation.
_LEAST_AREA = 0.02


class Order(NamedTuple):
    """`distance` is the RMS gap, in the first curve's units."""

    distance: float
    reverse: bool
    first: int

    def indices(self, count: int) -> np.ndarray:
        return np.roll(np.arange(count)[:: -1 if self.reverse else 1], -self.first)


def orders(
    onto: np.ndarray, curve: np.ndarray, closed: bool, alignment: Alignment
) -> tuple[float, list[Order]]:
    """The distance in the order given, and the orders that beat their neighbours, best first."""
    distances = [_distances(onto, curve[::way], closed, alignment) for way in (1, -1)]
    found = [
        Order(float(row[first]), bool(reverse), int(first))
        for reverse, row in enumerate(distances)
        for first in np.flatnonzero((row <= np.roll(row, 1)) & (row <= np.roll(row, -1)))
    ]
    return float(distances[0][0]), sorted(order for order in found if order.distance < np.inf)


def _distances(
    onto: np.ndarray, curve: np.ndarray, closed: bool, alignment: Alignment
) -> np.ndarray:
    """For each starting point. An outline that would be turned inside out is infinitely far."""
    size, d = radius(onto), onto.shape[1]
    a = (onto - onto.mean(axis=0)) / size
    b = (curve - (curve if alignment.align else onto).mean(axis=0)) / size
    if alignment.align and not alignment.keep_size:
        b /= radius(b)
    if closed:
        spectra = np.fft.rfft(b, axis=0)[:, :, None] * np.fft.rfft(a, axis=0).conj()[:, None]
        products = np.fft.irfft(spectra, len(a), axis=0) / len(a)
    else:
        products = (b.T @ a)[None] / len(a)
    rotations = alignment.rotations(products) if alignment.align else np.eye(d)[None]
    squares = 1 + np.sum(b**2) / len(b) - 2 * np.sum(rotations * products, axis=(1, 2))
    distances = size * np.sqrt(np.maximum(squares, 0))
    if closed and d == 2:
        areas = [signed_area(x) / radius(x) ** 2 for x in (a, b)]
        if min(map(abs, areas)) > _LEAST_AREA:
            return np.where(np.linalg.det(rotations) * np.prod(areas) > 0, distances, np.inf)
    return distances
