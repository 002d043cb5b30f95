"""The bridges of a small state, such as a vector, each corrected to the process's own law.

The reversed guide serves typical targets. A forward guide is trained for a rare, noisy or partial
one, and for any whose weights the reversed guide leaves poor.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Shape
from doobridge.errors import DivergenceError, InputError
from doobridge.guides.reverse.settings import Settings
from doobridge.guides.vectors.control import Control
from doobridge.guides.vectors.drifts import fine_control, guiding_drift, remoteness
from doobridge.guides.vectors.guide import End, Guide
from doobridge.guides.vectors.proposals import free_paths, guided_paths
from doobridge.inference import calibration
from doobridge.inference.calibration import Calibration, calibrate
from doobridge.inference.chains import (
    Draws,
    Sampler,
    draw_by_rejection,
    draw_to_each,
    log_weights_from,
)
from doobridge.inference.likelihood import Likelihood, extrapolated
from doobridge.inference.observation import Observation
from doobridge.inference.weights import WeightedPaths
from doobridge.model.vectors.learning import (
    Learned,
    is_small,
    learn_forward,
    learn_reverse,
    polish_drift,
    reverse_of,
)
from doobridge.numerics.rarity import rarity
from doobridge.processes import Paths
from doobridge.processes.natural_bounds import state_space
from doobridge.processes.paths import block_size, room_for
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, random_key
from doobridge.processes.steppers.confinement import clip_in_place
from doobridge.results.diagnostics import Diagnostics
from doobridge.runtime.progress import track

# The share of the free ends beyond which a target is rare. Among many targets some always are, and
# the reversed guide is tried on those that are up to this many times as far out.
_TYPICAL, _TRIED = 0.995, 6.0
# The targets that are drawn together, and the fewest proposals whose weights can vouch for one.
_TARGETS, _LEAST_PROPOSALS = 512, 8
# Chains this short are cheaper than another guide, and this many targets may each have their own.
_SHORT, _FEW = 64, 16
# Reversed weights with a lower ESS have a heavy tail, on which chains use up their whole tolerance.
_EVEN = 0.6
# The standard error that a likelihood aims for, before its extrapolation.
_LIKELIHOOD_ERROR = 0.015


@final
class VectorBridges:
    """`forward` is the guide to the target that was given to `fit`, if that needed one."""

    def __init__(self, learned: Learned, forward: Guide | None = None) -> None:
        self.learned, self.forward, self._problem = learned, forward, learned.problem
        # Training again would give these same ones, so keeping them changes no result.
        self._latest_guide = forward
        self._latest: tuple[End, Sampler] | None = None

    @classmethod
    def fit(
        cls,
        problem: Problem,
        settings: Settings,
        seed: int,
        progress: bool,
        target: np.ndarray | None = None,
        checkpoints: Path | None = None,
    ) -> Self | None:
        """`None` for a problem that weights cannot serve."""
        if not is_small(problem, settings):
            return None
        box = state_space(problem)
        if box is not None and target is not None:
            box.check("the target", target)
        if (learned := learn_reverse(problem, box, settings, seed, progress, checkpoints)) is None:
            return None
        vectors = cls(learned)
        seen = None if target is None else Observation.of(target, 0, None)
        if seen and settings.far_targets and not vectors._absorbed(seen).all():
            guide = vectors._sampler(seen, progress).guide
            vectors.forward = None if guide.end is None else guide
        return vectors

    @property
    def far_target(self) -> np.ndarray | None:
        if self.forward is None or self.forward.end is None:
            return None
        values = self.forward.end.values + self.learned.splitting.offset
        return values.reshape(self._problem.start.shape)

    def sample(
        self, observation: Observation, n: int, wanted: np.ndarray, seed: int, progress: bool
    ) -> Paths:
        return next(self.stream(observation, n, wanted, seed, progress, math.inf))

    def stream(
        self,
        observation: Observation,
        n: int,
        wanted: np.ndarray,
        seed: int,
        progress: bool,
        memory: float,
    ) -> Iterator[Paths]:
        """In blocks that are made within `memory` bytes."""
        key = random_key(seed, Stream.BRIDGES)
        groups, method, steps = self._drawn(observation, n, wanted, key, progress)
        size = min(block_size(memory, len(wanted) * observation.values.nbytes), n)
        blocks = _in_blocks(groups, size, n)
        return (self._paths(draws, wanted, observation, method, steps) for draws in blocks)

    def sample_each(
        self, targets: Float[np.ndarray, "n *grid d"], wanted: np.ndarray, seed: int, progress: bool
    ) -> Paths:
        learned, key = self.learned, random_key(seed, Stream.BRIDGES, 1)
        self._check_inside(targets)
        ends = (targets.reshape(len(targets), -1) - learned.splitting.offset).T
        is_left = rarity(learned.ends, ends, _TYPICAL)[1] > _TRIED
        is_left |= learned.splitting.is_absorbed(ends).any(axis=0)
        _, kinds, repeats = np.unique(ends, return_inverse=True, return_counts=True, axis=1)
        # Many paths to one target are better served, and vouched for, together.
        is_left |= repeats[kinds.ravel()] > _TARGETS // 8
        states, parts = room_for(len(targets), (len(wanted), len(ends))), []
        rows, steps = np.flatnonzero(~is_left), learned.reverse.steps
        firsts = range(0, len(rows), _TARGETS)
        for first in track(firsts, "sampling", len(firsts), progress):
            some, length = rows[first : first + _TARGETS], max(learned.length, _LEAST_PROPOSALS)
            how = self._inner(wanted, steps), length, jax.random.fold_in(key, first)
            draws, is_left[some] = draw_to_each(self._reverse, ends[:, some], *how)
            if is_left[some].sum() > max(len(some) / 20, _FEW):
                raise DivergenceError(
                    f"for {is_left[some].sum()} of {len(some)} targets, a few weights outweigh all "
                    "others: the process is too chaotic or too stiff for one reversed guide. "
                    "Sample one target at a time, or shorten `duration`"
                )
            states[some] = draws.states
            parts.append(draws)
        methods = [_method(learned.reverse)] * bool(parts)
        for kind in np.unique(kinds.ravel()[is_left]):
            some = np.flatnonzero(is_left & (kinds.ravel() == kind))
            own = random_key(seed, Stream.BRIDGES, 2, some[0])
            target = Observation.of(targets[some[0]], 0, None)
            groups, method, taken = self._drawn(target, len(some), wanted, own, progress)
            parts.append(next(_in_blocks(groups, len(some), len(some))))
            states[some], steps = parts[-1].states, max(steps, taken)
            methods.append(method)
        seen = Observation(targets, np.ones(targets.shape, bool), 0.0)
        method = "; ".join(dict.fromkeys(methods))
        return self._paths(Draws.of(parts, states), wanted, seen, method, steps)

    def sample_weighted(
        self, observation: Observation, n: int, wanted: np.ndarray, seed: int
    ) -> WeightedPaths:
        sampler = self._sampler(observation, False)
        origins, kept = np.repeat(sampler.origin[:, None], n, 1), self._inner(wanted, sampler.steps)
        found = guided_paths(sampler.control, origins, kept, random_key(seed, Stream.BRIDGES, 0))
        states, logs = np.moveaxis(found.states, 2, 0).astype(float), found.log_weights
        # A path with no weight may be wild. It takes another's place, so that averages stay finite.
        states[~(logs > logs.max() - 100)] = states[logs.argmax()]
        times = self._problem.times(wanted)
        values = self._in_units(states, wanted, observation)
        return WeightedPaths.of(times, values, logs, _direction(sampler.guide))

    def log_likelihood(self, observation: Observation, n: int | None, seed: int) -> Likelihood:
        sampler, splitting = self._sampler(observation, False), self.learned.splitting
        count = n or int(np.clip((1 / sampler.ess - 1) / _LIKELIHOOD_ERROR**2, 2048, 16384))

        def log_weights(refinement: int) -> np.ndarray:
            control = sampler.guide.control(splitting, refinement * sampler.refinement)
            key = random_key(seed, Stream.BRIDGES, 0, refinement)
            return log_weights_from(control, sampler.origin, count, key)

        found = extrapolated(log_weights, (1, 4, 16), "Raise `n`, or give an observation `noise`")
        if observation.noise:
            return Likelihood(*found, kind="observation noise", noise=observation.noise)
        return Likelihood(*found, kind="transition density", noise=0.0)

    def check(
        self,
        grid: Shape,
        n: int | None,
        wanted: np.ndarray | None,
        seed: int,
        sampler: calibration.Sampler | None,
        progress: bool,
    ) -> Calibration:
        """Against free paths on half the step that bridges take, so that it sees that error too."""
        learned, problem, steps = self.learned, self._problem, 2 * self.learned.reverse.steps

        def free(n: int, wanted: np.ndarray) -> np.ndarray:
            kept, key = self._inner(wanted, steps), random_key(seed, Stream.CHECK, 0)
            # Some to spare, as a path is lost where a step leaves the functions' domain.
            states = free_paths(learned.splitting, learned.start, steps, kept, key, n + n // 16 + 4)
            states = states[..., np.isfinite(states).all(axis=(0, 1))][..., :n]
            return self._in_units(np.moveaxis(states, 2, 0).astype(float), wanted, None)

        def own(ends: np.ndarray, wanted: np.ndarray) -> np.ndarray:
            return self.sample_each(ends, wanted, seed, progress).values

        bridged = (
            own if sampler is None else partial(calibration.users_bridges, sampler, problem.dt)
        )
        return calibrate(problem, grid, free, bridged, n, wanted)

    def drift(self, t: Any, x: Any) -> Array:
        """That of the guide whose training paths come nearest to `x`."""
        typical, *far = self._for_drift
        found = guiding_drift(typical, t, x)
        if far:
            is_far = remoteness(far[0], t, x) < remoteness(typical, t, x)
            found = jnp.where(is_far, guiding_drift(far[1], t, x), found)
        return found

    def doob_drift(self, observation: Observation, progress: bool) -> Callable[[Any, Any], Array]:
        guide = self._forward(self._guided_end(observation), 0, progress) or self._no_guide()
        guide = polish_drift(self.learned, guide)
        return partial(guiding_drift, fine_control(guide, self.learned.splitting))

    @cached_property
    def _reverse(self) -> Control:
        return self.learned.reverse.control(self.learned.splitting)

    @cached_property
    def _for_drift(self) -> list[Control]:
        """The reversed guide; for a rare target, also the forward one and its reversal."""
        learned, guides = self.learned, [self.learned.reverse]
        # These are constants even when `drift` is first called under the user's own `jax.jit`.
        with jax.core.eval_context():
            if self.forward is not None and not learned.is_linear:
                guides += [self.forward, reverse_of(learned, self.forward)]
            return [fine_control(guide, learned.splitting) for guide in guides]

    def _drawn(
        self, observation: Observation, n: int, wanted: np.ndarray, key: Array, progress: bool
    ) -> tuple[Iterator[Draws], str, int]:
        """The draws, their method, and their inner steps."""
        learned = self.learned
        if self._absorbed(observation).all():
            # The time of absorption is right to first order only.
            steps, end = 4 * learned.reverse.steps, self._end(observation)
            how = end, steps, n, self._inner(wanted, steps), key
            return draw_by_rejection(learned.splitting, learned.start, *how), "rejection", steps
        sampler = self._sampler(observation, progress)
        groups = sampler.draws(n, self._inner(wanted, sampler.steps), key)
        return groups, _method(sampler.guide), sampler.steps

    def _absorbed(self, observation: Observation) -> np.ndarray:
        """For each value that is seen, whether it is exactly on an absorbing wall."""
        end = self._end(observation)
        is_on = self.learned.splitting.is_absorbed(end.values[:, None])[end.seen]
        return is_on & (not observation.noise)

    def _guided_end(self, observation: Observation) -> End:
        if self._absorbed(observation).any():
            raise InputError(
                "the target lies on a bound at which the process stops, so it has a probability "
                "and no density. Give an observation `noise`, or only sample, and to the values "
                "that lie there"
            )
        return self._end(observation)

    def _sampler(self, observation: Observation, progress: bool) -> Sampler:
        end = self._guided_end(observation)
        if self._latest is None or not np.array_equal(self._latest[0], end):
            found: list[Sampler] = []
            for sampler in filter(None, self._samplers(end, observation.is_exact, progress)):
                found.append(sampler)
                is_even = sampler.guide.end is not None or sampler.ess >= _EVEN
                if (sampler.length <= _SHORT and is_even) or len(found) > 1:
                    break
            best = min(found, key=lambda sampler: sampler.length * sampler.steps, default=None)
            self._latest = end, best or self._no_guide()
        return self._latest[1]

    def _samplers(self, end: End, is_exact: bool, progress: bool) -> Iterator[Sampler | None]:
        """Each way that may serve, cheapest first."""
        learned, key = self.learned, random_key(self.learned.seed, Stream.SURVEY)
        may_train = learned.settings.far_targets or not is_exact
        is_typical = rarity(learned.ends, end.values[:, None], _TYPICAL).max() <= 1
        if is_exact and (is_typical or learned.is_linear or not may_train):
            yield Sampler.tried(learned.splitting, learned.reverse, end.values, key)
        for attempt in range(2 * may_train):
            if guide := self._forward(end, attempt, progress):
                yield Sampler.tried(learned.splitting, guide, learned.start, key)

    def _forward(self, end: End, attempt: int, progress: bool) -> Guide | None:
        for guide in (self.forward, self._latest_guide):
            is_own = guide and guide.end and np.array_equal(guide.end, end)
            if guide and is_own and guide.steps >= self.learned.reverse.steps << attempt:
                return guide
        self._latest_guide = learn_forward(self.learned, end, attempt, progress)
        return self._latest_guide

    def _no_guide(self) -> Any:
        raise DivergenceError(
            "no guide to the target has usable weights, so there is no bridge that can be vouched "
            "for. The target may lie where the process has no density, as on a bound or off a "
            "surface that it keeps to, or the process be too chaotic over this `duration`. Give "
            "the target some `noise`"
            + ", or leave `far_targets` on"
            * (not self.learned.settings.far_targets)
        )

    def _end(self, observation: Observation) -> End:
        if not observation.noise:
            self._check_inside(np.where(observation.seen, observation.values, np.nan))
        seen = observation.seen.ravel()
        values = np.where(seen, observation.values.ravel() - self.learned.splitting.offset, 0)
        return End(values, seen, np.full(len(seen), observation.noise))

    def _check_inside(self, targets: np.ndarray) -> None:
        if self.learned.box is not None:
            self.learned.box.check("the target", targets)

    def _inner(self, wanted: np.ndarray, steps: int) -> np.ndarray:
        return wanted * (steps // self._problem.steps)

    def _in_units(
        self, states: np.ndarray, wanted: np.ndarray, seen: Observation | None
    ) -> np.ndarray:
        """In place. The two ends are as they were given, with the digits that float32 dropped."""
        problem, box = self._problem, self.learned.box
        states += self.learned.splitting.offset
        values = states.reshape(*states.shape[:2], *problem.start.shape)
        clip_in_place(box, values)
        values[:, wanted == 0] = problem.start
        if seen is not None and not seen.noise:
            for time in np.flatnonzero(wanted == problem.steps):
                values[:, time] = np.where(seen.seen, seen.values, values[:, time])
        return values

    def _paths(
        self, draws: Draws, wanted: np.ndarray, seen: Observation, method: str, steps: int
    ) -> Paths:
        evidence = {
            "ess": draws.ess,
            "proposals_a_path": draws.length,
            "total_variation": draws.distance,
            "inner_steps": steps,
        }
        times = self._problem.times(wanted)
        values = self._in_units(draws.states, wanted, seen)
        return Paths(times, values, diagnostics=Diagnostics(method, evidence))


def _direction(guide: Guide) -> str:
    return "reverse bridge" if guide.end is None else "forward bridge"


def _method(guide: Guide) -> str:
    return f"{_direction(guide)}, corrected by independence Metropolis"


def _in_blocks(groups: Iterable[Draws], size: int, n: int) -> Iterator[Draws]:
    """The same draws, in blocks of `size`."""
    parts: list[Draws] = []
    filled = done = 0
    for group in groups:
        left = group.states
        while len(left):
            if not filled:
                block, parts = room_for(min(size, n - done), left.shape[1:]), []
            taken, left = np.split(left, [len(block) - filled])
            block[filled : (filled := filled + len(taken))] = taken
            parts.append(group._replace(states=taken))
            if filled == len(block):
                yield Draws.of(parts, block)
                filled, done = 0, done + filled
