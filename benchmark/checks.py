"""How often the check errs on exact bridges: those of Brownian motion, seen through a map."""

from collections import Counter

import numpy as np
from scipy import special

from benchmark.table import heading, row
from doobridge.inference.calibration import compare, until_conclusive

TIMES = np.array([0.1, 0.5, 0.9])
MAPS = {
    "gaussian": lambda w: w,
    "geometric": lambda w: np.exp(1.5 * w),
    "two modes": lambda w: np.tanh(8 * w) + 0.1 * w,
    "cauchy": lambda w: np.tan(np.pi * (special.ndtr(w) - 0.5)),
    "an atom": lambda w: np.maximum(w, 0),
}


def exact_check(mapping, spoil=None, n=None, shape=(1, 1), seed=0):
    """`spoil(mean, noise, end, time)` stands in for the Brownian bridge's `mean + noise`.

    Many points are those of a smooth field on a circle.
    """
    random, (points, d) = np.random.default_rng(seed), shape
    waves, index = np.arange(-6, 7) if points > 1 else np.zeros(1), np.arange(points)
    basis = np.cos(2 * np.pi * np.outer(index / points, waves) + np.pi / 4) / (1 + waves**2)
    basis /= np.linalg.norm(basis, axis=1, keepdims=True)
    neighbours = (index[:, None] + [-1, 0, 1])[: points * (points > 2)] % points

    def normal(n, times):
        return np.tensordot(random.normal(size=(n, times, d, len(waves))), basis.T, 1).mT

    def of_size(n):
        free = np.cumsum(np.sqrt(np.diff([0, *TIMES, 1]))[:, None, None] * normal(n, 4), axis=1)
        end, time = free[:, -1:], TIMES[:, None, None]
        mean, noise = time * end, np.sqrt(time * (1 - time)) * normal(n, 3)
        bridges = mean + noise if spoil is None else spoil(mean, noise, end, time)
        return compare(mapping(free), mapping(bridges), TIMES, 1.0, neighbours)

    return until_conclusive(of_size, shape) if n is None else of_size(n)


def false_alarms(options):
    verdicts = ("passed", "inconclusive", "failed")
    heading("The check on exact bridges", "process", "state", "paths", *verdicts)
    cases = [(name, (1, 1), None, 100) for name in MAPS] + [
        ("gaussian", (1, 3), None, 50),
        ("gaussian", (1024, 1), None, 10),
        ("geometric", (512, 1), None, 10),
        ("geometric", (16, 1), 2048, 100),
        ("gaussian", (32, 2), 128, 300),
    ]
    for name, shape, n, seeds in cases:
        found = Counter(exact_check(MAPS[name], None, n, shape, k).verdict for k in range(seeds))
        row(name, f"{shape[0]} × {shape[1]}", n or "default", *(found[own] for own in verdicts))
