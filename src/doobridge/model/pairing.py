"""Which start goes with which target."""

from typing import Any

import numpy as np
from jaxtyping import Int

from doobridge.errors import InputError
from doobridge.processes.randomness import Stream, generator
from doobridge.validation import arguments


def pairs_of(
    pairs: Any, starts: int, targets: int, n: int | None, seed: int
) -> Int[np.ndarray, "n 2"]:
    """The start and the target of each path. Given pairs take turns, and each has at least one."""
    n = None if n is None else arguments.paths(n)
    if isinstance(pairs, str) and pairs == "independent":
        return generator(seed, Stream.PAIRS).integers([starts, targets], size=(n or targets, 2))
    if isinstance(pairs, str) and pairs == "given":
        if starts != targets:
            raise InputError(
                f"given pairs need as many starts as targets, not {starts} and {targets}"
            )
        pairs = np.arange(starts).repeat(2).reshape(-1, 2)
    pairs = np.asarray(pairs)
    if pairs.dtype.kind not in "iu" or pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise InputError("pairs must be 'independent', 'given', or rows of two whole numbers")
    if np.any((pairs < 0) | (pairs >= [starts, targets])):
        raise InputError(f"pairs must count, from 0, among {starts} starts and {targets} targets")
    return pairs[np.arange(max(n or 0, len(pairs))) % len(pairs)]
