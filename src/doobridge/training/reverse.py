"""Train a field's reversed bridge: regress the operator on the labels of unconditioned paths."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.coupled.discretisation import CoupledDiscretisation
from doobridge.guides.reverse.modal import ModalDiscretisation
from doobridge.guides.reverse.settings import ITERATIONS_IN_ROUND
from doobridge.operator import Operator
from doobridge.processes.probe import is_linear
from doobridge.processes.randomness import Stream, generator, random_key
from doobridge.training.examples import Examples, antithetic_pairs, compensated_pairs, whole_paths
from doobridge.training.loop import Loop, Schedule
from doobridge.training.regression import Regression, label_scale, label_square, rescaled

# The loss weights each mode by one over its standard deviation, down to this share of the variance.
# Equal weights add two points to the error of Burgers bridges, and one to a strong flow's.
_FAINTEST = 0.003
# Labels this small, in units of the auxiliary drift, are rounding error: that drift is exact.
_EXACT = 1e-3
# The size of what a coupled field's regression leaves to learn. Its pairs cancel too little to
# tell.
_BEYOND_REGRESSION = 0.5
# A coupled field's operator is blind to modes with this share of the largest one's variance. Its
# auxiliary drift already has what is linear in them, and the rest is a feedback of high gain.
# Seeing them adds two points to the error of Burgers bridges.
_HIDDEN = 0.01
# Labels have unit size and an operator that outputs zero has loss zero, so this is far worse.
_DIVERGED = 10.0
# The labels' unexplained variance, in units of the auxiliary drift, at which all the iterations are
# needed. With under this share of them, the optimiser's own error would outweigh the labels' noise.
_HARD, _LEAST_SHARE = 0.2, 1 / 5


class _Lessons(NamedTuple):
    """`examples(k)` are round `k`'s, with labels of size `scale`. `metric` is the loss's norm.

    `square` gives the mean square of some batches' scaled labels, where that is not simply one.
    """

    examples: Callable[[int], Examples]
    scale: Float[np.ndarray, " d"]
    metric: Float[np.ndarray, "points points"]
    square: Callable[[Examples], float] = lambda batches: 1.0


def train(
    bridge: Bridge, momentum: np.ndarray | None, progress: bool, checkpoints: Path | None
) -> Operator | None:
    """`None` if there is nothing to learn. `momentum`, `(steps, *grid, d)`, is a far target's."""
    if not bridge.iterations or not bridge.has_to_learn:
        return None
    spec, rounds = bridge.spec, math.ceil(bridge.iterations / ITERATIONS_IN_ROUND)
    length = math.ceil(bridge.iterations / rounds)
    lessons = _lessons(bridge, momentum, length * (spec.settings.batch or 1))
    if lessons is None or lessons.scale.max() < _EXACT:
        return None
    scale = np.maximum(lessons.scale, np.float32(_EXACT))

    def batches(index: int) -> Examples:
        examples = lessons.examples(index)
        examples = examples._replace(label=examples.label / scale)
        return jax.tree.map(lambda part: part.reshape(length, -1, *part.shape[2:]), examples)

    operator_input = bridge.auxiliary.operator_input(spec.training_grid)
    objective = jax.device_put(Regression(operator_input, bridge.instants, lessons.metric))
    operator = operator_input.new_operator(
        spec.settings.width, generator(spec.seed, Stream.WEIGHTS)
    )
    schedule = Schedule(spec.settings.learning_rate, rounds * length)
    task = "training" if bridge.target is None else "training for a far target"
    loop = Loop(schedule, rounds, task, progress, checkpoints)

    def share_needed(batches: Examples, loss: float) -> float:
        """A regression's squared error is the unexplained variance over the number of examples.

        Each batch is fresh, so the loss is a held-out one.
        """
        unexplained = float(scale.max()) ** 2 * (lessons.square(batches) + loss)
        return max(unexplained / _HARD, _LEAST_SHARE) if spec.settings.stops_early else 1.0

    return rescaled(loop.run(objective, operator, batches, _DIVERGED, share_needed), scale)


def _lessons(bridge: Bridge, momentum: np.ndarray | None, count: int) -> _Lessons | None:
    spec, d = bridge.spec, bridge.start.shape[-1]
    discretisation = bridge.on(spec.training_grid).discretisation
    root = np.sqrt(spec.problem.domain.quadrature(spec.training_grid))

    def rounds(make: Callable[..., Examples], hidden: float = 0.0) -> Callable[[int], Examples]:
        @lru_cache(1)
        def examples(index: int) -> Examples:
            random = generator(spec.seed, Stream.BATCHES, index)
            found = make(count, random_key(spec.seed, Stream.EXAMPLES, index), random)
            chosen = random.permutation(len(found.step))[:count]
            return _blurred(bridge, jax.tree.map(lambda part: part[chosen], found), hidden, random)

        return examples

    if isinstance(discretisation, CoupledDiscretisation):
        if is_linear(bridge.auxiliary.problem_on(spec.training_grid), bridge.law.std[-1]):
            return None
        pairs = rounds(lambda *how: antithetic_pairs(discretisation, momentum, *how), _HIDDEN)
        # The noise that a pair leaves is that of the state, but far more in the stiff modes.
        spectrum, axes = _principal(pairs(0).label.mean(axis=1) * root[:, None])
        weights = (np.maximum(spectrum, 0) + _FAINTEST) ** -0.5
        metric = _metric(root, axes, weights / max(weights @ spectrum, 1))
        return _Lessons(pairs, np.full(d, _BEYOND_REGRESSION, np.float32), metric)

    assert isinstance(discretisation, ModalDiscretisation)
    plain = np.diag(root**2).astype(np.float32)
    if not spec.settings.mirrored:
        paths = rounds(lambda *how: whole_paths(discretisation, spec.population, *how))
        return _Lessons(paths, np.ones(d, np.float32), plain)

    process = discretisation.dynamics.process.for_one_basis(len(root))
    rich = replace(discretisation, dynamics=replace(discretisation.dynamics, process=process))
    pairs = rounds(
        lambda *how: compensated_pairs(rich, bridge.law, momentum, spec.population, *how)
    )
    scale = label_scale(pairs(0), bridge.law.std)
    metric = plain
    if not (spec.settings.pointwise or spec.settings.blur):
        # The faint modes carry the roughness but little variance, so the norm lifts them.
        spectrum, axes = _principal(_scores(bridge, pairs(0)) * root[:, None])
        weights = (spectrum / spectrum[-1] + _FAINTEST) ** -0.5
        metric = _metric(root, axes, weights * spectrum.sum() / (weights @ spectrum))

    def square(batches: Examples) -> float:
        own = jax.tree.map(lambda part: part.reshape(-1, 2, *part.shape[2:]), batches)
        return label_square(own, bridge.law.std, metric)

    return _Lessons(pairs, scale, metric, square)


def _metric(root: np.ndarray, axes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (np.outer(root, root) * (axes * weights @ axes.T)).astype(np.float32)


def _scores(bridge: Bridge, examples: Examples) -> Float[np.ndarray, "n points d"]:
    return examples.deviation[:, 0] * bridge.instants.inverse_std[examples.step[:, 0], None]


def _principal(values: Float[np.ndarray, "n points d"]) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and eigenvectors of the mean products between points."""
    rows = values.swapaxes(0, 1).reshape(values.shape[1], -1)
    return np.linalg.eigh(rows @ rows.T / rows.shape[1])


def _blurred(
    bridge: Bridge, pairs: Examples, hidden: float, random: np.random.Generator
) -> Examples:
    """With the settings' blur, and one with the share `hidden` of the largest mode's variance."""
    blur = bridge.spec.settings.blur
    blur += math.sqrt(hidden * _principal(_scores(bridge, pairs))[0][-1]) if hidden else 0
    if not blur:
        return pairs
    # The same for both members of a pair, so that their noise still cancels.
    noise = random.normal(0, blur, pairs.deviation[:, :1].shape)
    noise *= bridge.law.std[pairs.step[:, :1], None]
    return pairs._replace(deviation=pairs.deviation + noise.astype(np.float32))
