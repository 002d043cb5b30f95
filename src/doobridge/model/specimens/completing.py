"""`complete`: the missing points of damaged specimens."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from doobridge.errors import InputError
from doobridge.inference.specimens.completion import Completion
from doobridge.shapes.sample import Sample, can_be_placed, order_like, with_gaps
from doobridge.validation import arguments, limits


class Completed(NamedTuple):
    """One specimen's best guess `(points, d)` and its `(n, points, d)` draws."""

    mean: np.ndarray
    draws: np.ndarray


def complete(shape: Any, specimens: Any, *, n: int = 200, seed: int = 0) -> np.ndarray:
    """`(n, points, d)` draws of `shape`, whose missing points are NaN, in its own frame and size.

    Its other points are unchanged. `specimens` is a stack, list or mapping of three or more shapes
    with the same points. They need not be aligned or whole, and may hold `shape` itself.
    """
    shape, n = with_gaps("shape", shape), arguments.paths(n)
    seed = arguments.whole("seed", seed, least=0)
    limits.fit_in_memory(3 * n * shape.nbytes, f"{n} draws", "lower n")
    if np.isfinite(shape).all():
        return np.repeat(shape[None], n, axis=0)
    sample = Sample.of(specimens, shape)
    return completions({"": shape}, sample, n, np.random.default_rng(seed))[""].draws


def by_gap(damaged: Mapping[str, np.ndarray], sample: Sample) -> list[dict[str, np.ndarray]]:
    """Those that lack the same points, and so can share a fit."""
    groups: dict[bytes, dict[str, np.ndarray]] = defaultdict(dict)
    for name, shape in damaged.items():
        groups[np.isnan(shape[_order(shape, sample)]).tobytes()][name] = shape
    return list(groups.values())


def completions(
    group: Mapping[str, np.ndarray], sample: Sample, n: int, random: np.random.Generator
) -> dict[str, Completed]:
    """Of specimens with one gap."""
    orders = [_order(shape, sample) for shape in group.values()]
    shapes = np.array([shape[order] for shape, order in zip(group.values(), orders, strict=True)])
    if not all(map(can_be_placed, shapes)):
        needed = "two that differ" if shapes.shape[-1] == 2 else "three that are not on one line"
        raise InputError(f"the shape has too few points to be placed, which takes {needed}")
    completion, done = Completion(sample, np.isnan(shapes[0, :, 0]), shapes), {}
    for name, shape, mean, order in zip(
        group, shapes, completion.mean(shapes), orders, strict=True
    ):
        back = np.argsort(order)
        done[name] = Completed(mean[back], completion.draws(shape, n, random)[:, back])
    return done


def _order(shape: np.ndarray, sample: Sample) -> np.ndarray:
    """An outline may run the other way than the sample's, or start at another point."""
    return (
        order_like(shape, sample.mean, sample.kind)
        if can_be_placed(shape)
        else np.arange(len(shape))
    )
