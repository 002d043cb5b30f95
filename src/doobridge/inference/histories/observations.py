"""Specimens at the nodes of a tree: `y = X(node) + noise ε`, with NaN for a value not seen."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, final

import numpy as np
from jaxtyping import Float, Int

from doobridge.domains import Domain, Grid, Shape
from doobridge.inference.histories import poses


class Pooled(NamedTuple):
    """The specimens of each node: how many saw each value, and its mean, or zero if none did."""

    counts: Float[np.ndarray, "nodes values"]
    means: Float[np.ndarray, "nodes values"]
    scatter: float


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

    @cached_property
    def _repeats(self) -> tuple[float, float]:
        """The degrees of freedom within nodes, and the log volume that pooling takes out."""
        counts = self.pooled.counts
        seen, k = np.sum(counts > 0, axis=1), self.pose.shape[1]
        freedom = counts.sum() - seen.sum() - k * (len(self.hosts) - np.count_nonzero(seen))
        volume = np.log(np.maximum(counts, 1)).sum(axis=1) @ (1 - k / np.maximum(seen, 1))
        return float(freedom), float(volume)

    def log_within(self, noise: float, xp: object = np) -> float:
        """The log density of the specimens over that of their nodes' means, for `noise > 0`."""
        freedom, volume = self._repeats
        log_variance = xp.log(2 * np.pi * noise**2)  # type: ignore[attr-defined]
        return -(self.pooled.scatter / noise**2 + freedom * log_variance + volume) / 2

    def precision_root(self, node: int) -> Float[np.ndarray, "values values"]:
        """`R`, such that the node's specimens give `‖R (x - mean)‖² / noise²`."""
        weights = np.sqrt(self.pooled.counts[node])
        if self.reference is None:
            return np.diag(weights)
        free = poses.orthonormal(weights[:, None] * self.pose)
        return (np.eye(self.size) - free @ free.T) * weights

    def factors(self, parameters: dict, xp: object = np) -> Float[np.ndarray, " classes"]:
        """What the variance of each class of branches is multiplied by."""
        return xp.asarray([1.0, *(parameters[name] for name in self.rates)])  # type: ignore[attr-defined]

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
    """The nodes that stay when each branch of zero length is closed, and each old node's new one."""
    stays = (lengths > 0) | (parents < 0)
    homes = np.cumsum(stays) - 1
    for node in np.flatnonzero(~stays):
        homes[node] = homes[parents[node]]
    return np.flatnonzero(stays), homes
