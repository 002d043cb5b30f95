"""A user's specimens and tree, checked and arranged as the engine's observations."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from doobridge.errors import InputError
from doobridge.inference.histories import poses
from doobridge.inference.histories.observations import Observations, contracted
from doobridge.model.histories.options import VARIATION, Options
from doobridge.validation import arguments

# Exact values that differ by less than this share of the data's range are the same, as in float32.
_SAME = 1e-6


class Layout(NamedTuple):
    """A tree whose branches may have no length. `rates` has the nodes of each rate's branches."""

    parents: Int[np.ndarray, " nodes"]
    lengths: Float[np.ndarray, " nodes"]
    times: Float[np.ndarray, " nodes"]
    rates: Mapping[str, np.ndarray]
    describe: Callable[[int], str]


class Arranged(NamedTuple):
    """`homes` is the engine's node for each of the layout's. `specimens` has every row, posed.

    `predicted` is the layout's node at which each new specimen is measured.
    """

    observations: Observations
    homes: Int[np.ndarray, " nodes"]
    predicted: Int[np.ndarray, " new"]
    specimens: Float[np.ndarray, "specimens *grid d"]


def measurements(name: str, value: Any) -> np.ndarray:
    """An array in which NaN, or a masked entry, is a value that was not seen."""
    array = arguments.real_array(name, value)
    if np.ma.is_masked(value):
        array[np.ma.getmaskarray(value)] = np.nan
    if np.isinf(array).any():
        raise InputError(f"{name} holds an infinite value; write NaN for one that was not seen")
    return array


def arranged(
    layout: Layout,
    hosts: Int[np.ndarray, " specimens"],
    specimens: Float[np.ndarray, "specimens *grid d"],
    predicted: Int[np.ndarray, " new"],
    root: tuple[str, Any],
    options: Options,
) -> Arranged:
    """`root` is the argument's name and its value. `predicted` nodes may get new specimens."""
    (name, first), shape, domain = root, specimens.shape[1:], options.domain
    if first is not None and (first := domain.state(name, first)).shape != shape:
        if not domain.has_every_grid or first.shape[-1] != shape[-1]:
            raise InputError(f"{name} has shape {first.shape}, but the data have {shape}")
        first = domain.interpolate(first, shape[:-1])
    is_seen = np.isfinite(specimens).reshape(len(specimens), -1).any(axis=1)
    if first is None and not is_seen.any():
        raise InputError(f"every value is NaN, and there is no {name}")
    reference = None
    if options.aligned:
        specimens, reference = specimens.copy(), _reference(specimens[is_seen], first, name)
        shapes = specimens[is_seen].reshape(-1, *reference.shape)
        shapes[np.isnan(shapes).any(axis=2)] = np.nan
        specimens[is_seen] = poses.posed(shapes, reference).reshape(-1, *shape)

    if options.has_variation:
        layout, leaves = _with_leaves(layout, np.append(hosts, predicted))
        hosts, predicted = np.split(leaves, [len(hosts)])
    stays, homes = contracted(layout.parents, layout.lengths)
    classes = np.zeros(len(layout.parents), int)
    for number, nodes in enumerate(layout.rates.values(), 1):
        classes[nodes] = number
    for number, rate in enumerate(layout.rates, 1):
        if number not in classes[stays[1:]]:
            raise InputError(f"{rate} has no branch of its own that has any length")
    observations = Observations(
        np.append(-1, homes[layout.parents[stays[1:]]]),
        layout.lengths[stays],
        layout.times[stays],
        classes[stays],
        tuple(layout.rates),
        homes[hosts[is_seen]],
        specimens[is_seen].reshape(is_seen.sum(), np.prod(shape)),
        shape,
        domain,
        None if first is None else first.ravel(),
        reference,
    )
    if options.is_exact:
        observations = _consistent(observations, lambda k: layout.describe(hosts[is_seen][k]), name)
    return Arranged(observations, homes, predicted, specimens)


def _with_leaves(layout: Layout, nodes: np.ndarray) -> tuple[Layout, np.ndarray]:
    """With a branch from each of the nodes, a hundredth of the duration long, at its time."""
    count, length = len(layout.parents), (np.ptp(layout.times) or 1.0) / 100
    leaves, owners = count + np.arange(len(nodes)), np.append(np.arange(count), nodes)
    parents, lengths = (
        np.append(layout.parents, nodes),
        np.append(layout.lengths, length + 0 * nodes),
    )
    rates = {**layout.rates, VARIATION: leaves}
    return Layout(
        parents, lengths, layout.times[owners], rates, lambda k: layout.describe(owners[k])
    ), leaves


def _reference(specimens: np.ndarray, first: np.ndarray | None, name: str) -> np.ndarray:
    d = specimens.shape[-1]
    shapes = specimens.reshape(len(specimens), -1, d)
    if d > 3 or shapes.shape[1] * d <= poses.freedoms(d):
        raise InputError(
            f"aligned=True needs shapes of 3 or more points in up to 3 dimensions, not states of "
            f"shape {specimens.shape[1:]}"
        )
    if first is not None:
        return first.reshape(-1, d)
    is_whole = np.isfinite(shapes).all(axis=2)
    if not is_whole.any(axis=0).all():
        point = is_whole.any(axis=0).argmin()
        raise InputError(f"no specimen has point {point}: leave it out, or give a {name}")
    return poses.mean_shape(np.where(is_whole[..., None], shapes, np.nan))


def _consistent(seen: Observations, describe: Callable[[int], str], name: str) -> Observations:
    """Refuse exact values that differ with no time between them. Drop those of a given root."""
    truths = seen.pooled.means[seen.hosts]
    is_known = (seen.hosts == 0) & (seen.root is not None)
    truths[is_known] = seen.root if is_known.any() else 0
    gaps = np.nan_to_num(np.abs(seen.specimens - truths)).max(axis=1, initial=0)
    if len(
        differing := np.flatnonzero(gaps > _SAME * np.nanmax(np.abs(seen.specimens), initial=0))
    ):
        own = differing[seen.hosts[differing] == seen.hosts[differing[0]]]
        where = " and ".join(list(dict.fromkeys(map(describe, own)))[:3])
        other = f"from the {name}" if is_known[own[0]] else "from each other"
        raise InputError(
            f"the values of {where} differ {other}, with no time between them and no noise. Give "
            'their `noise`, or add "noise" to `infer`'
        )
    return replace(seen, hosts=seen.hosts[~is_known], specimens=seen.specimens[~is_known])
