"""When and for how long the guides of a small state are trained."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import final

import jax
import numpy as np
from jaxtyping import Float

from doobridge.guides.reverse.settings import Settings
from doobridge.guides.vectors.auxiliary import Auxiliary
from doobridge.guides.vectors.control import Control
from doobridge.guides.vectors.guide import End, Guide
from doobridge.guides.vectors.proposals import CHUNK, free_paths, guided_paths, knots_of
from doobridge.guides.vectors.time_step import enough_steps, noise_jumps
from doobridge.inference import metropolis
from doobridge.inference.chains import LONGEST, log_weights_from
from doobridge.numerics.formulas import ratio
from doobridge.numerics.weights import effective_share
from doobridge.processes.bounds import Bounds
from doobridge.processes.probe import is_linear
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, generator, random_key
from doobridge.processes.steppers.splitting import Splitting
from doobridge.runtime.devices import workers
from doobridge.training.tempering import Tempering, heat_to_reach
from doobridge.training.vectors import fit_backwards

# A guide's step costs the cube of these, and beyond them its weights are too uneven.
MOST_VALUES, _MOST_NOISES = 12, 24
# The memory for free paths, the ends that are kept, and the held-out ends with their proposals.
_FREE_VALUES, _ENDS, _TRIED_TARGETS, _TRIES = 2**24, 16 * CHUNK, 128, 32
# The chains that show an operator to be trained. Longer ones come of a rare route that it has not
# learned, and the weights of a short chain hardly see such a route.
_TRAINED = 6
# The ESS at which a forward guide is good enough, and the most stages that it is polished for.
_FOR_WEIGHTS, _FOR_DRIFT = (0.6, 8), (0.998, 16)
# Free ends that are flatter than this in some direction have no density.
_FLAT = 1e-7
# A correlation of two noises that matters.
_TIED = 0.05


class BeyondWeightsError(Exception):
    """The target is so many deviations out that float32 cannot hold the weights of its paths."""


@final
@dataclass(frozen=True, eq=False)
class Learned:
    """`reverse` serves targets like the free `ends`, in chains of `length` proposals."""

    problem: Problem
    settings: Settings
    seed: int
    box: Bounds | None
    reverse: Guide
    length: int
    ends: Float[np.ndarray, "values paths"]

    @cached_property
    def splitting(self) -> Splitting:
        return Splitting.of(self.problem, self.box)

    @cached_property
    def is_linear(self) -> bool:
        """Whether the Gaussian filter is the whole guide, however far the end."""
        return _is_linear(self.problem, self.box, self.reverse.auxiliary)

    @cached_property
    def start(self) -> Float[np.ndarray, " values"]:
        return self.problem.start.ravel() - self.splitting.offset


def is_small(problem: Problem, settings: Settings) -> bool:
    """Whether a problem has few values and one grid, and is neither closed form nor a baseline."""
    process, start = problem.equation, problem.start
    is_baseline = settings.iterations == 0 or settings.plain_steps or not settings.known_part
    return (
        start.size <= MOST_VALUES
        and (start.size == start.shape[-1] or not problem.domain.has_every_grid)
        and not (is_baseline or process.is_linear or process.damping(problem.grid))
        and not math.prod(process.basis_shape(start.shape[-1]))
        and math.prod(process.dw_shape(problem.grid, start.shape[-1])) <= _MOST_NOISES
    )


def learn_reverse(
    problem: Problem,
    box: Bounds | None,
    settings: Settings,
    seed: int,
    progress: bool,
    checkpoints: Path | None,
) -> Learned | None:
    """Training goes on while the weights to held-out ends ask for long chains.

    `None` if there are no such weights, as when a value never moves or a sum is conserved.
    """
    splitting = Splitting.of(problem, box)
    start, random = problem.start.ravel() - splitting.offset, generator(seed, Stream.WEIGHTS)
    steps = enough_steps(splitting, start, problem.steps, random_key(0, Stream.PILOT))
    knots, key = knots_of(steps), random_key(seed, Stream.EXAMPLES)
    # The operator's error is mostly that of this sample, so it is as large as is cheap.
    count = int(np.clip(_FREE_VALUES / (steps * len(start)) // CHUNK * CHUNK, _ENDS, 4 * _ENDS))
    free = free_paths(splitting, start, steps, knots, key, count)
    if not (is_whole := np.isfinite(free).all(axis=(0, 1))).all():
        free = free[..., is_whole]
    if _is_flat(free[-1]) or noise_jumps(splitting, knots / steps, free, steps):
        return None

    auxiliary = Auxiliary.of(splitting, knots / steps, free, np.ones(free.shape[2]), True)
    if _is_oblique(splitting, auxiliary, free, steps):
        return None
    operator = Control.new_operator(splitting, settings.width, settings.levels, random)
    control = (guide := Guide(auxiliary, operator, steps)).control(splitting)
    targets, states = np.repeat(free[-1, :, :_TRIED_TARGETS], _TRIES, 1), free[..., _TRIED_TARGETS:]
    factors = (
        (0,) if _is_linear(problem, box, auxiliary) else (1,) if settings.iterations else (1, 2)
    )
    settings, trying = settings.chosen_for(1), jax.random.fold_in(key, count)
    with workers(1) as background:
        # Compiled on another core, while the training runs.
        background.submit(guided_paths, control, targets[:, :1], knots[:1], trying)
        for factor in factors:
            effort = factor * (settings.iterations or 0), settings.learning_rate / 2
            control = fit_backwards(control, knots, states, *effort, random, progress, checkpoints)
            logs = guided_paths(control, targets, knots[:1], trying).log_weights.reshape(-1, _TRIES)
            if (length := metropolis.chain_length(logs, LONGEST) or LONGEST) <= _TRAINED:
                break
    guide = replace(guide, operator=control.operator)
    return Learned(problem, settings, seed, box, guide, length, free[-1, :, :_ENDS].copy())


def learn_forward(learned: Learned, end: End, attempt: int, progress: bool) -> Guide | None:
    """`None` if the training stalls. Each further `attempt` halves the step."""
    splitting, settings, steps = (
        learned.splitting,
        learned.settings,
        learned.reverse.steps << attempt,
    )
    key = random_key(learned.seed, Stream.EXAMPLES, 1, attempt)
    if learned.is_linear and not attempt:
        plain = replace(learned.reverse, end=end)
        logs = log_weights_from(plain.control(splitting), learned.start, CHUNK, key)
        if effective_share(logs) > _FOR_WEIGHTS[0]:
            return plain
    random = generator(learned.seed, Stream.WEIGHTS, 1, attempt)
    if (heat := heat_to_reach(splitting, learned.start, steps, end, key)) is None:
        raise BeyondWeightsError
    operator = Control.new_operator(splitting, settings.width, settings.levels, random)
    tempering = Tempering(splitting, learned.start, random)
    guide = tempering.guide_to(end, steps, heat, operator, progress)
    return guide and tempering.polished(guide, *_FOR_WEIGHTS)


def polish_drift(learned: Learned, guide: Guide) -> Guide:
    """Weights mend a guide's errors. A drift that is used alone must have none."""
    if guide.operator is learned.reverse.operator:
        return guide  # a linear process's filter
    random = generator(learned.seed, Stream.WEIGHTS, 2)
    return Tempering(learned.splitting, learned.start, random).polished(guide, *_FOR_DRIFT)


def reverse_of(learned: Learned, forward: Guide) -> Guide:
    """The reversed guide, trained along a rare bridge: a bridge's reversal is the process's own."""
    splitting, random = learned.splitting, generator(learned.seed, Stream.WEIGHTS, 3)
    guide, knots = replace(learned.reverse, steps=forward.steps), knots_of(forward.steps)
    origins, key = (
        np.repeat(learned.start[:, None], _ENDS, 1),
        random_key(learned.seed, Stream.EXAMPLES, 2),
    )
    paths = guided_paths(
        polish_drift(learned, forward).control(splitting), origins, knots, key, True
    )
    # The last steps are pinned, so their noise is not the process's, shifted.
    early, is_whole = slice(-len(knots) // 20), np.isfinite(paths.log_weights)
    states, means = (table[early][..., is_whole] for table in (paths.states, paths.mean))
    effort = learned.settings.far_iterations or 0, learned.settings.learning_rate / 2
    control = fit_backwards(
        guide.control(splitting), knots[early], states, *effort, random, False, None, means
    )
    return replace(guide, operator=control.operator)


def _is_linear(problem: Problem, box: Bounds | None, cloud: Auxiliary) -> bool:
    """Far beyond the free paths, and among them, where a bump would hide from a probe."""
    std = np.sqrt(np.diag(cloud.covariance[-1])).reshape(problem.start.shape)
    explained = (cloud.slope @ cloud.covariance @ cloud.slope.mT).diagonal(0, 1, 2).sum(axis=0)
    is_even = np.allclose(explained, np.sum(cloud.scatter**2, axis=0), rtol=1e-3, atol=0)
    return box is None and is_even and is_linear(problem, std)


def _is_flat(ends: Float[np.ndarray, "values paths"]) -> bool:
    centred = ends - ends.mean(axis=1, keepdims=True, dtype=float)
    scores = ratio(centred, centred.std(axis=1, keepdims=True))
    return bool(np.linalg.eigvalsh(scores @ scores.T / scores.shape[1])[0] < _FLAT)


def _is_oblique(splitting: Splitting, auxiliary: Auxiliary, free: np.ndarray, steps: int) -> bool:
    """Whether paths are reflected in a value whose noise is tied to another's.

    Such a reflection is not its own reverse, so the weights of reversed paths would be wrong.
    """
    if (walls := splitting.walls) is None:
        return False
    diffusion = auxiliary.diffusion.mean(axis=0)
    sizes = np.sqrt(np.diag(diffusion))
    is_tied = np.sum(np.abs(ratio(diffusion, np.outer(sizes, sizes))) > _TIED, axis=0) > 1
    gaps = np.array([free.min(axis=(0, 2)) - walls.low, walls.high - free.max(axis=(0, 2))])
    return bool(np.any(is_tied & ~splitting.still & (gaps < sizes / steps**0.5 / 100)))
