"""Independent, equally weighted bridges of a small state, from a guide's weighted proposals."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self, final

import jax
import numpy as np
from jaxtyping import Bool, Float, PRNGKeyArray

from doobridge.errors import DivergenceError
from doobridge.guides.vectors.control import Control
from doobridge.guides.vectors.guide import End, Guide
from doobridge.guides.vectors.proposals import CHUNK, free_paths, guided_paths
from doobridge.inference import metropolis
from doobridge.numerics.weights import effective_share, log_mean
from doobridge.processes.steppers.splitting import Splitting

# The paths that judge a guide, and the multiples of its steps that are tried.
_PILOT, _REFINEMENTS = 4 * CHUNK, (1, 2, 4, 8, 16)
# The change of the log likelihood, when the step is halved, that does not matter.
_STEP_ERROR = 0.05
# The longest chain that is planned, and that to which the evidence may extend one.
LONGEST, _MOST_PROPOSALS = 256, 4096
# The proposals in a group of chains, and those that are held at once.
_GROUP, _HELD, _HELD_VALUES = 8 * CHUNK, 32 * CHUNK, 2**25


class Chains(NamedTuple):
    """The last state of each chain, and the log weights of all that it was offered."""

    states: Float[np.ndarray, "chains times values"]
    log_weight: Float[np.ndarray, " chains"]
    offered: Float[np.ndarray, "chains proposals"]

    @classmethod
    def empty(cls, count: int, times: int, values: int) -> Self:
        return cls(np.zeros((count, times, values)), np.full(count, -np.inf), np.zeros((count, 0)))

    def extended(
        self,
        control: Control,
        origins: np.ndarray,
        kept: np.ndarray,
        length: int,
        key: PRNGKeyArray,
    ) -> Self:
        """To that `length`. `origins` is `(values, chains)`, and `kept` the steps to keep."""
        (states, current, offered), rows = self, np.arange(len(self.states))
        held = np.clip(_HELD_VALUES // (int(control.steps) * len(origins)), CHUNK, _HELD)
        while (count := min(length - offered.shape[1], max(held // len(rows), 1))) > 0:
            own = jax.random.fold_in(key, offered.shape[1])
            found = guided_paths(control, np.repeat(origins, count, axis=1), kept, own)
            logs = np.hstack([current[:, None], found.log_weights.reshape(-1, count)])
            chosen = metropolis.last_accepted(
                logs, np.random.default_rng(np.asarray(jax.random.key_data(own)))
            )
            taken = np.moveaxis(found.states[..., rows * count + np.maximum(chosen - 1, 0)], 2, 0)
            states = np.where(chosen[:, None, None] > 0, taken, states)
            current, offered = logs[rows, chosen], np.hstack([offered, logs[:, 1:]])
        return type(self)(states, current, offered)


class Draws(NamedTuple):
    """`distance` is the total variation that they leave, and `length` their chains' proposals."""

    states: Float[np.ndarray, "n times values"]
    ess: float
    distance: float
    length: int

    @classmethod
    def of(cls, parts: list[Self], states: np.ndarray) -> Self:
        """Several groups' `states`, with their evidence weighted by their sizes."""
        sizes = [len(part.states) for part in parts]
        ess, distance, length = np.average([part[1:] for part in parts], axis=0, weights=sizes)
        return cls(states, float(ess), float(distance), round(length))


@final
@dataclass(frozen=True, eq=False)
class Sampler:
    """To one end. Its paths set out from `origin`: the start, or for a reversed guide the end.

    It takes `refinement` times the guide's steps, and `length` proposals for each draw.
    """

    guide: Guide
    control: Control
    origin: Float[np.ndarray, " values"]
    refinement: int
    length: int
    ess: float

    @classmethod
    def tried(
        cls, splitting: Splitting, guide: Guide, origin: np.ndarray, key: PRNGKeyArray
    ) -> Self | None:
        """With steps so short that halving them changes nothing; `None` if the weights are poor."""

        def level(refinement: int) -> tuple[Control, np.ndarray]:
            control = guide.control(splitting, refinement)
            return control, log_weights_from(
                control, origin, _PILOT, jax.random.fold_in(key, refinement)
            )

        control, logs = level(1)
        for refinement in _REFINEMENTS:
            if refinement > 1 and metropolis.chain_length(logs[None], LONGEST) is None:
                break
            finer, fine_logs = level(2 * refinement)
            (coarse, variance), (fine, fine_variance) = map(log_mean, (logs, fine_logs))
            change, length = abs(fine - coarse), metropolis.chain_length(logs[None], LONGEST)
            if length and change <= _STEP_ERROR + 2 * math.sqrt(variance + fine_variance):
                # The worse of the two, as one sample easily misses a heavy tail.
                ess = min(map(effective_share, (logs, fine_logs)))
                return cls(guide, control, origin, refinement, max(length, 2), ess)
            control, logs = finer, fine_logs
        return None

    @property
    def steps(self) -> int:
        return self.guide.steps * self.refinement

    def draws(self, n: int, kept: np.ndarray, key: PRNGKeyArray) -> Iterator[Draws]:
        """In groups of a size that neither `n` nor memory changes. Weights may extend a group."""
        size = int(np.clip(2 ** round(math.log2(_GROUP / self.length)), 32, CHUNK))
        origins = np.repeat(self.origin[:, None], size, axis=1)
        for first in range(0, n, size):
            own, chains = (
                jax.random.fold_in(key, first // size),
                Chains.empty(size, len(kept), len(origins)),
            )
            # Whole chunks, as a part of one takes as long.
            length, distance = math.ceil(self.length * size / CHUNK) * CHUNK // size, math.inf
            while distance > 1.5 * metropolis.TOLERANCE or not np.isfinite(chains.log_weight).all():
                if length > _MOST_PROPOSALS:
                    raise DivergenceError(
                        f"after {length // 2} proposals for each path, a few weights still "
                        "outweigh the rest: the guide misses part of the bridge. Give the target "
                        "some `noise`, or shorten `duration`"
                    )
                chains = chains.extended(self.control, origins, kept, length, own)
                distance, length = (
                    metropolis.distance_left(chains.offered.reshape(1, -1), length),
                    2 * length,
                )
            ess = effective_share(chains.offered)
            yield Draws(chains.states[: n - first], ess, distance, length // 2)


def draw_by_rejection(
    splitting: Splitting,
    start: np.ndarray,
    end: End,
    steps: int,
    n: int,
    kept: np.ndarray,
    key: PRNGKeyArray,
) -> Iterator[Draws]:
    """Free paths that stop at `end`, which is on an absorbing wall and so has a probability."""
    found = 0
    for group in itertools.count():
        own = jax.random.fold_in(key, group)
        states = free_paths(splitting, start, steps, np.append(kept, steps), own, _GROUP)
        is_met = np.all(states[-1, end.seen] == end.values[end.seen, None].astype(states.dtype), 0)
        yield Draws(np.moveaxis(states[:-1, :, is_met], 2, 0)[: n - found], is_met.mean(), 0.0, 1)
        if (found := found + is_met.sum()) >= n:
            return
        if found < group / 2:
            raise DivergenceError(
                f"only {found} of {(group + 1) * _GROUP:,} paths stop at the target's bound, which "
                "is too rare to sample. Give the target some `noise`"
            )


def draw_to_each(
    control: Control,
    targets: Float[np.ndarray, "values n"],
    kept: np.ndarray,
    length: int,
    key: PRNGKeyArray,
) -> tuple[Draws, Bool[np.ndarray, " n"]]:
    """One reversed bridge to each target, and which of them the weights do not vouch for.

    Chains have `length` proposals, or more where their own weights ask for them.
    """
    count = targets.shape[1]
    chains = Chains.empty(count, len(kept), len(targets)).extended(
        control, targets, kept, length, key
    )
    states, rows = chains.states, np.arange(count)
    ess = float(np.median([effective_share(logs) for logs in chains.offered]))
    distances, longer = np.zeros(count), length
    while True:
        states[rows] = chains.states
        distances[rows] = [metropolis.distance_left(logs[None], longer) for logs in chains.offered]
        is_open = (distances[rows] > 0.5) | _is_scattered(chains.offered)
        rows, longer = rows[is_open], 4 * longer
        if (
            not len(rows)
            or longer > _MOST_PROPOSALS
            or len(rows) * longer > 16 * max(count * length, _HELD)
        ):
            break
        chains = Chains(*(part[is_open] for part in chains))
        chains = chains.extended(control, targets[:, rows], kept, longer, key)
    # So few that the batch is within its tolerance even if they are wholly wrong.
    is_negligible = len(rows) <= count * metropolis.TOLERANCE / 4
    is_kept = is_negligible & np.isfinite(chains.log_weight[is_open])
    distances[rows] = is_kept
    is_left = np.isin(np.arange(count), rows[~is_kept])
    return Draws(states, ess, float(distances.mean()), length), is_left


def _is_scattered(log_weights: Float[np.ndarray, "chains proposals"]) -> np.ndarray:
    """Whether most weights are nothing beside the largest, which then agree only by chance."""
    ordered = np.sort(log_weights, axis=1)
    effective = np.array([effective_share(logs) * len(logs) for logs in ordered])
    return (effective < 8) & ~(ordered[:, 3 * ordered.shape[1] // 4] > ordered[:, -1] - 5)


def log_weights_from(
    control: Control, origin: np.ndarray, count: int, key: PRNGKeyArray
) -> np.ndarray:
    origins = np.repeat(origin[:, None], count, axis=1)
    return guided_paths(control, origins, np.zeros(1, int), key).log_weights
