"""Specimens at the nodes of a tree: `y = X(node) + noise ε`, with NaN for a value not seen."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, final

import numpy as np
from jaxtyping import Float, Int

from doobridge.domains import Domain, Grid, Shape
from doobridge.inference.histories import poses

# The worst R-hat of very many values would be one of chance.
_WATCHED = 128


class Pooled(NamedTuple):
    """The specimens of each node: how many saw each value, and its mean, or zero if none did."""

    counts: Float[np.ndarray, "nodes values"]
    means: Float[np.ndarray, "nodes values"]
    scatter: float


class Within(NamedTuple):
    """The density of the specimens over that of their nodes' means."""

    scatter: float
    freedom: float
    log_counts: float

    def log_density(self, noise: Any, xp: Any = np) -> Any:
        log_variance = xp.log(2 * np.pi * noise**2)
        return -(self.scatter / noise**2 + self.freedom * log_variance) / 2 - self.log_counts


@final
@dataclass(frozen=True, eq=False)
class Observations:
    """A parent comes before its children, and every branch has a positive length.

    times: of each node, as the process's equation reads them.
    classes: of each branch. Class `k > 0` has its variance multiplied by parameter `rates[k - 1]`.
    hosts: the node of each specimen.
    root: the state at node 0, or `None` for a flat prior.
    reference: if the specimens' poses are unknown, the shape on whose plane they lie (see `poses`).
    """

    parents: Int[np.ndarray, " nodes"]
    lengths: Float[np.ndarray, " nodes"]
    times: Float[np.ndarray, " nodes"]
    classes: Int[np.ndarray, " nodes"]
    rates: tuple[str, ...]
    hosts: Int[np.ndarray, " specimens"]
    specimens: Float[np.ndarray, "specimens values"]
    shape: Shape
    domain: Domain
    root: Float[np.ndarray, " values"] | None
    reference: Float[np.ndarray, "points d"] | None

    @property
    def size(self) -> int:
        """The number of values in a state."""
        return math.prod(self.shape)

    @property
    def d(self) -> int:
        return self.shape[-1]

    @property
    def duration(self) -> float:
        """From the root to the last node; one if there is only a root."""
        return float(np.ptp(self.times)) or 1.0

    @cached_property
    def pooled(self) -> Pooled:
        seen = np.isfinite(self.specimens)
        counts, sums = np.zeros((2, len(self.parents), self.size))
        np.add.at(counts, self.hosts, seen)
        np.add.at(sums, self.hosts, np.where(seen, self.specimens, 0))
        means = sums / np.maximum(counts, 1)
        return Pooled(counts, means, float(np.nansum((self.specimens - means[self.hosts]) ** 2)))

    @cached_property
    def centre(self) -> Float[np.ndarray, " values"]:
        """The mean of the observed nodes. A value that none saw is the root's, or zero."""
        counts, means, _ = self.pooled
        nodes = np.sum(counts > 0, axis=0)
        otherwise = 0.0 if self.root is None else self.root
        return np.where(nodes > 0, means.sum(axis=0) / np.maximum(nodes, 1), otherwise)

    @cached_property
    def spread(self) -> float:
        """The root mean square distance of an observed value from the root, or else the mean."""
        origin = self.centre if self.root is None else self.root
        gaps = (self.specimens - origin)[np.isfinite(self.specimens)]
        return float(np.sqrt(np.sum(gaps**2) / max(gaps.size, 1)))

    @cached_property
    def grid(self) -> Grid:
        """On `Points`, the coordinates are those of the root, or else of the mean."""
        state = (self.centre if self.root is None else self.root).reshape(self.shape)
        return Grid.of(self.domain.holding(state), self.shape[:-1])

    @cached_property
    def pose(self) -> Float[np.ndarray, "values freedoms"]:
        """The orthonormal directions that observations do not inform, if there are any."""
        if self.reference is None:
            return np.zeros((self.size, 0))
        axes = poses.orthonormal(poses.tangents(self.reference))
        return axes[:, axes.any(axis=0)]

    @property
    def origin(self) -> Float[np.ndarray, " values"]:
        """The state from which others are measured: the root, the reference or the centre."""
        if self.root is not None:
            return self.root
        return self.centre if self.reference is None else self.reference.ravel()

    @cached_property
    def freedoms(self) -> Float[np.ndarray, " nodes"]:
        """The number of independent values in each node's mean specimen."""
        return np.maximum(np.sum(self.pooled.counts > 0, axis=1) - self.pose.shape[1], 0)

    def log_counts(self) -> float:
        """The log of the factor by which pooling narrows the densities of the nodes' means."""
        counts = self.pooled.counts
        seen = np.maximum(np.sum(counts > 0, axis=1), 1)
        return float(np.log(np.maximum(counts, 1)).sum(axis=1) @ (self.freedoms / seen)) / 2

    def within(self, is_exact: bool) -> Within:
        """Exact specimens of one node are the same, and count once."""
        return Within(0.0, 0.0, 0.0) if is_exact else self._within

    @cached_property
    def _within(self) -> Within:
        freedom = self.pooled.counts.sum() - self.pose.shape[1] * len(self.hosts)
        return Within(self.pooled.scatter, float(freedom - self.freedoms.sum()), self.log_counts())

    def posed(self, states: Float[np.ndarray, "... values"]) -> Float[np.ndarray, "... values"]:
        """In the plane of the specimens, if their poses are unknown."""
        if self.reference is None:
            return states
        shapes = states.reshape(*states.shape[:-1], *self.reference.shape)
        return poses.posed(shapes, self.reference).reshape(states.shape)

    def matched(self, states: Float[np.ndarray, "n nodes values"], is_exact: bool) -> np.ndarray:
        """With what is known exactly put in place of a draw that is within rounding of it."""
        is_known = (self.pooled.counts > 0) & is_exact
        if self.reference is not None:  # the pose of a part is not that of the whole
            is_known &= is_known.all(axis=1, keepdims=True)
        return np.where(is_known, self.pooled.means, states)

    def watched(self, is_exact: bool) -> Int[np.ndarray, " watched"]:
        """Some of the unknown values of all nodes, as flat indices."""
        is_unknown = (self.pooled.counts == 0) | (not is_exact)
        is_unknown[0] &= self.root is None
        unknown = np.flatnonzero(is_unknown)
        return np.sort(np.random.default_rng(0).permutation(unknown)[:_WATCHED])

    def unseen_pose(self, node: int) -> Float[np.ndarray, "values freedoms"]:
        """`pose`, for values that are weighted by the node's specimens, or zero without any."""
        return poses.orthonormal(np.sqrt(self.pooled.counts[node])[:, None] * self.pose)

    def precision_root(self, node: int) -> Float[np.ndarray, "values values"]:
        """`R`, such that the node's specimens give `‖R (x - mean)‖² / noise²`."""
        free = self.unseen_pose(node)
        return (np.eye(self.size) - free @ free.T) * np.sqrt(self.pooled.counts[node])

    def factors(self, parameters: dict) -> Float[np.ndarray, " classes"]:
        """What the variance of each class of branches is multiplied by."""
        return np.array([1.0, *(parameters[name] for name in self.rates)])

    def at_points(self, points: np.ndarray) -> Self:
        """The observations of some of the points."""

        def some(states: np.ndarray) -> np.ndarray:
            return states.reshape(*states.shape[:-1], -1, self.d)[..., points, :]

        specimens = some(self.specimens)
        is_kept = np.isfinite(specimens).all(axis=2).sum(axis=1) >= (
            0 if self.reference is None else max(self.d, 2)
        )
        specimens, reference = specimens[is_kept], self.reference
        if reference is not None:
            specimens = poses.posed(specimens, reference := reference[points])
        return replace(
            self,
            hosts=self.hosts[is_kept],
            specimens=specimens.reshape(len(specimens), -1),
            shape=(len(points), self.d),
            root=None if self.root is None else some(self.root).ravel(),
            reference=reference,
        )

    def reduced(self) -> Self:
        """Without the unobserved nodes that only lead on, or nowhere, and add no likelihood."""
        needed = self.ancestry(np.unique(np.append(0, self.hosts)))
        children, above = needed[1:], self.parents[needed[1:]]
        stays = np.bincount(above, minlength=len(self.parents)) > 1
        stays[above[self.classes[children] != self.classes[above]]] = True
        stays[0] = stays[self.hosts] = True
        if stays.all():
            return self
        parents, lengths, numbers = self.parents.copy(), self.lengths.copy(), np.cumsum(stays) - 1
        for node in children[~stays[above]]:
            lengths[node] += lengths[parents[node]]
            parents[node] = parents[parents[node]]
        return replace(
            self,
            parents=np.append(-1, numbers[parents[stays][1:]]),
            lengths=lengths[stays],
            times=self.times[stays],
            classes=self.classes[stays],
            hosts=numbers[self.hosts],
        )

    def ancestry(self, nodes: np.ndarray) -> Int[np.ndarray, " rows"]:
        """These nodes and all their ancestors, in order."""
        is_needed = np.zeros(len(self.parents), bool)
        for node in nodes:
            while node >= 0 and not is_needed[node]:
                is_needed[node], node = True, self.parents[node]
        return np.flatnonzero(is_needed)


def contracted(
    parents: Int[np.ndarray, " old"], lengths: Float[np.ndarray, " old"]
) -> tuple[Int[np.ndarray, " new"], Int[np.ndarray, " old"]]:
    """The nodes that stay when branches of no length are closed, and each old node's new one."""
    stays = (lengths > 0) | (parents < 0)
    homes = np.cumsum(stays) - 1
    for node in np.flatnonzero(~stays):
        homes[node] = homes[parents[node]]
    return np.flatnonzero(stays), homes
