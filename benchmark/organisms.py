"""Generated samples whose law is known: a few modes of variation, and a symmetric shape."""

import numpy as np

MIRROR = np.array([-1.0, 1.0])


def wings(count, points=40, seed=0, asymmetry=0.15, noise=0.002):
    """Aligned outlines `(count, points, 2)`. Point `i` faces point `-i - 1` across `x = 0`."""
    random, angle = np.random.default_rng(seed), 2 * np.pi * (np.arange(points) + 0.5) / points
    ring = np.column_stack([np.sin(angle), np.cos(angle)])
    reach = 1 - 0.3 * np.cos(2 * angle) + 0.15 * np.cos(3 * angle)
    for k, size in ((2, 0.06), (3, 0.04), (4, 0.02)):
        even, odd = size * random.normal(size=(2, count, 1))
        reach = reach + even * np.cos(k * angle) + asymmetry * odd * np.sin(k * angle)
    return reach[..., None] * ring + noise * random.normal(size=(count, points, 2))


def scattered(shapes, seed=0):
    """Each with a position, rotation and size of its own, as they are digitised."""
    random, d = np.random.default_rng(seed), shapes.shape[-1]
    turns = np.linalg.qr(random.normal(size=(len(shapes), d, d)))[0]
    turns[..., 0] *= np.linalg.det(turns)[:, None]
    sizes = 100 * np.exp(0.3 * random.normal(size=(len(shapes), 1, 1)))
    return sizes * shapes @ turns + 500 * random.normal(size=(len(shapes), 1, d))


def pose_share(states):
    """The share of the variance of `(n, points, d)` that is position, rotation and size."""
    from doobridge.shapes.alignment import pose_directions

    moves = states - states.mean(axis=0)
    along = np.tensordot(moves, pose_directions(states.mean(axis=0)), ([1, 2], [1, 2]))
    return np.sum(along**2) / np.sum(moves**2)
