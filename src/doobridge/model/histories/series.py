"""The states of a process between and at its observations in time."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, final

import numpy as np
from jaxtyping import Float, Int

from doobridge.domains import Domain
from doobridge.errors import InputError
from doobridge.model.histories import methods
from doobridge.model.histories.arranging import Layout, arranged, measurements
from doobridge.model.histories.options import Options, mapping, names_of
from doobridge.model.histories.result import Result
from doobridge.processes.base import Process
from doobridge.processes.paths import Paths
from doobridge.shapes.names import listed
from doobridge.storage.files import AnyPath
from doobridge.validation import arguments

# Times closer than this share of the duration differ by rounding alone, and are one.
_SAME_TIME = 1e-9


@final
class Series(Result):
    """The result of `smooth`: `n` joint draws of the states at `times`, and of the parameters.

    `individuals` are the labels, in the order in which they first came; with several, `values`
    is their mean.
    It also has `parameters`,
    `process`, `noise`, `diagnostics`, `specimens` and `log_likelihood`.
    """

    def __init__(
        self,
        times: Float[np.ndarray, " times"],
        individuals: tuple[Hashable, ...],
        shown: Int[np.ndarray, "individuals times"],
        *parts: Any,
    ) -> None:
        super().__init__(*parts)
        self.times, self.individuals, self._shown = times, individuals, shown

    def __repr__(self) -> str:
        return f"Series({self._run.n} draws at {len(self.times)} times; {self.diagnostics})"

    def _values(self) -> Float[np.ndarray, "n times *grid d"]:
        """The paths. With several individuals, their mean."""
        if len(self._shown) == 1:
            return self._states(self._shown[0])
        states = self._states(self._shown.ravel())
        return states.reshape(len(states), *self._shown.shape, *states.shape[2:]).mean(axis=1)

    @property
    def mean(self) -> Float[np.ndarray, "times *grid d"] | None:
        """The exact mean of `values`, for the best parameters, if the law is Gaussian."""
        means = [self._moment(0, nodes) for nodes in self._shown]
        return None if means[0] is None else np.mean(np.array(means), axis=0)

    @property
    def variance(self) -> Float[np.ndarray, "times *grid d"] | None:
        """The exact variance of `values`, as for `mean`, if there is one individual."""
        return self._moment(1, self._shown[0]) if len(self._shown) == 1 else None

    @cached_property
    def predictive(self) -> Float[np.ndarray, "n specimens *grid d"]:
        """A new measurement for each row of the data, with its unseen values."""
        return self._measured(self._states(self._predicted), 0)

    def of(self, individual: Hashable) -> Paths:
        """The paths of one individual."""
        if individual not in self.individuals:
            labels = listed([repr(label) for label in self.individuals])
            raise InputError(f"there is no individual {individual!r}, only {labels}")
        states = self._states(self._shown[self.individuals.index(individual)])
        return Paths(self.times, states, diagnostics=self.diagnostics)


def smooth(
    process: Process,
    times: Any,
    values: Any,
    *,
    domain: Domain | None = None,
    start: Any = None,
    noise: float = 0.0,
    infer: Sequence[str] = (),
    priors: Mapping[str, Any] | None = None,
    fixed: Mapping[str, float] | None = None,
    aligned: bool = False,
    at: Any = None,
    individuals: Sequence[Hashable] | None = None,
    groups: Mapping[str, Sequence[Hashable]] | None = None,
    trend: bool = False,
    linearised: bool = False,
    chains: bool = True,
    n: int = 200,
    seed: int = 0,
    progress: bool = False,
    checkpoint: AnyPath | None = None,
) -> Series:
    """Draws of `process`, given `values[i] = X(times[i]) + noise ε`.

    Args:
        times: In order. A time may repeat, for several specimens.
        values: `(len(times), *grid, d)`. NaN is a value that was not seen.
        start: The state at time 0. Without it, the first state has a flat prior.
        at: The times to return. By default, those that were observed.
        individuals: A label for each row. Each individual has a path of its own, and the rows may
            be in any order. Without `start`, they differ at first as much as the process moves in
            the whole duration times an inferred "stem".
        groups: From a label to individuals, whose variance is multiplied by an inferred
            "rate[label]".
        trend: Add a smooth growth curve that all share, of inferred size. A flow is then
        linearised.

    The other arguments are those of `reconstruct`.
    """
    flags = {"aligned": aligned, "linearised": linearised, "chains": chains, "progress": progress}
    options = Options.of(
        process, domain, noise, infer, priors, fixed, n=n, seed=seed, checkpoint=checkpoint, **flags
    )
    domain = options.domain
    times, values = _times("times", times), measurements("values", values)
    if values.ndim != domain.axes + 2 or len(values) != len(times):
        hint = "; for one number at each time use values[:, None, None]" * (values.ndim == 1)
        raise InputError(
            f"values must have shape ({len(times)}, *grid, d) on {domain}, with a state for each "
            f"time, not {values.shape}{hint}"
        )
    domain.check_shape("each of values", values.shape[1:])
    if individuals is None and len(back := np.flatnonzero(np.diff(times) < 0)):
        raise InputError(
            f"times must increase, but {times[back[0] + 1]:g} follows {times[back[0]]:g}. For "
            "several paths, label the rows with `individuals`"
        )
    labels = [None] * len(times) if individuals is None else list(names_of(individuals))
    if len(labels) != len(times):
        raise InputError(f"individuals has {len(labels)} labels, but there are {len(times)} times")
    at = np.unique(times) if at is None else _times("at", at)
    first = min(times.min(), at.min()) if start is None else 0.0
    if (earliest := min(times.min(), at.min())) < first:
        raise InputError(f"`start` is the state at time 0, but there is a time of {earliest:g}")

    layout, shown, hosts = _layout(
        first, times, at, labels, mapping("groups", groups), start is None
    )
    data = arranged(layout, hosts, values, hosts, ("start", start), options)
    named = () if individuals is None else tuple(dict.fromkeys(labels))
    return Series(at, named, shown, *methods.solved(data, options, trend))


def _times(name: str, value: Any) -> np.ndarray:
    times = np.atleast_1d(arguments.finite_array(name, value))
    if times.ndim != 1 or not times.size:
        raise InputError(f"{name} must be a list of at least one time")
    return times


def _layout(
    first: float, times: np.ndarray, at: np.ndarray, labels: list, groups: Mapping, is_flat: bool
) -> tuple[Layout, np.ndarray, np.ndarray]:
    """A chain from the root for each individual; the nodes at `at`; and the node of each row."""
    numbers = {label: k for k, label in enumerate(dict.fromkeys(labels))}
    owners, duration = np.array([numbers[x] for x in labels]), max(times.max(), at.max()) - first
    stem = (times.max() - first or 1.0) if is_flat and len(numbers) > 1 else 0.0
    parents, lengths, clock = [np.array([-1])], [np.zeros(1)], [np.array([first])]
    shown, hosts, chains, count = [], np.zeros(len(times), int), [], 1
    for k in range(len(numbers)):
        own = np.unique(np.concatenate([[first], times[owners == k], at]))
        gaps = np.diff(own)
        chains.append(nodes := count + np.arange(len(own)))
        parents.append(np.append(0, nodes[:-1]))
        lengths.append(np.append(stem, np.where(gaps > _SAME_TIME * duration, gaps, 0)))
        clock.append(own)
        shown.append(nodes[np.searchsorted(own, at)])
        hosts[owners == k], count = (
            nodes[np.searchsorted(own, times[owners == k])],
            count + len(own),
        )
    rates = {"stem": np.array([nodes[0] for nodes in chains])} if stem else {}
    for group, members in groups.items():
        if unknown := [x for x in names_of(members) if x not in numbers]:
            raise InputError(f"group {group!r} holds {unknown[0]!r}, which is not in `individuals`")
        theirs = [chains[numbers[member]][1:] for member in names_of(members)]
        rates[f"rate[{group}]"] = np.concatenate([np.zeros(0, int), *theirs])
    moments = np.concatenate(clock)
    parts = np.concatenate(parents), np.concatenate(lengths), moments
    return Layout(*parts, rates, lambda node: f"time {moments[node]:g}"), np.array(shown), hosts
