"""The bridges of a small state, such as a vector, all corrected to the process's own law.

The reversed guide is trained once and serves typical targets. A forward guide is trained for a
rare, noisy or partial one.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np
from jaxtyping import Float

from doobridge.bridge import Settings
from doobridge.diagnostics import Diagnostics
from doobridge.errors import DivergenceError
from doobridge.guides.auxiliary import Auxiliary
from doobridge.guides.control import Control
from doobridge.guides.guide import End, Guide
from doobridge.guides.proposals import CHUNK, free_paths, guided_paths, knots_of
from doobridge.inference import metropolis
from doobridge.inference.drawing import LONGEST, Draws, Sampler, draw_to_each
from doobridge.inference.observation import Observation
from doobridge.inference.rarity import rarity
from doobridge.inference.tempering import heat_to_reach, tempered_guide
from doobridge.inference.time_step import enough_steps
from doobridge.operator import Operator
from doobridge.processes import Paths
from doobridge.processes.bounds import Bounds
from doobridge.processes.natural_bounds import state_space
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, generator, random_key
from doobridge.processes.splitting import Splitting
from doobridge.training.control import fit_backwards

import os, time
DEBUG = os.environ.get("DEBUG")
def say(*a):
    if DEBUG: print(f"[{time.process_time():.1f}]", *a, flush=True)

_FREE_PATHS, _TRIED_TARGETS, _TRIES = 16 * CHUNK, 128, 32
# Chains this short are cheaper than more training.
_SHORT = 16
_COVERED = 0.995


@dataclass(eq=False)
class VectorBridges:
    """`length` is that of the chains to typical targets, and `ends` are those of free paths."""

    problem: Problem
    settings: Settings
    seed: int
    box: Bounds | None
    reverse: Guide
    length: int
    ends: Float[np.ndarray, "values paths"]
    forward: Guide | None = None
    _latest: tuple[End, Sampler | None] | None = field(default=None, repr=False)

    @classmethod
    def fit(cls, problem: Problem, settings: Settings, seed: int, progress: bool) -> Self | None:
        box = state_space(problem.process, problem.start, problem.grid, problem.duration)
        splitting = Splitting.of(problem.process, problem.start, problem.grid, problem.duration, box)
        start, random = problem.start.ravel() - splitting.offset, generator(seed, Stream.WEIGHTS)
        say("box", box and (box.low, box.high))
        steps = enough_steps(splitting, start, problem.steps, random_key(0, Stream.PILOT))
        say("steps", steps)
        knots, key = knots_of(steps), random_key(seed, Stream.EXAMPLES)
        free = free_paths(splitting, start, steps, knots, key, _FREE_PATHS)
        free = free[..., np.isfinite(free).all(axis=(0, 1))]
        auxiliary = Auxiliary.of(splitting, knots / steps, free, np.ones(free.shape[2]), True)
        operator = Control.new_operator(splitting, settings.width, settings.levels, random)
        guide = Guide(auxiliary, operator, steps)
        control, targets = guide.control(splitting), np.repeat(free[-1, :, :_TRIED_TARGETS], _TRIES, 1)
        for factor in (0, 1, 2):
            share = (np.arange(settings.iterations * factor) + 0.5) / max(settings.iterations * factor, 1)
            rates = settings.learning_rate * np.minimum(share / 0.03, 1) * (1 - share) / max(factor, 1)
            control = fit_backwards(control, knots, free[..., _TRIED_TARGETS:], rates, random, progress)
            logs = guided_paths(control, targets, knots[:1], jax.random.fold_in(key, 2**20)).log_weights
            length = metropolis.chain_length(logs.reshape(-1, _TRIES), LONGEST) or LONGEST
            say("reverse", factor, length)
            if length <= (_SHORT if factor else 2):
                break
        guide = replace(guide, operator=control.operator)
        return cls(problem, settings, seed, box, guide, length, free[-1].copy())

    @cached_property
    def splitting(self) -> Splitting:
        problem = self.problem
        return Splitting.of(problem.process, problem.start, problem.grid, problem.duration, self.box)

    @cached_property
    def _start(self) -> np.ndarray:
        return self.problem.start.ravel() - self.splitting.offset

    def sampler(self, observation: Observation, progress: bool) -> Sampler | None:
        seen = observation.seen.ravel()
        values = np.where(seen, observation.values.ravel() - self.splitting.offset, 0)
        end = End(values, seen, np.full(len(seen), observation.noise))
        if self._latest is None or not np.array_equal(self._latest[0], end):
            self._latest = end, self._found(end, observation.is_exact, progress)
        return self._latest[1]

    def _found(self, end: End, is_exact: bool, progress: bool) -> Sampler | None:
        splitting, key, found = self.splitting, random_key(self.seed, Stream.SURVEY), []
        if is_exact and rarity(self.ends, end.values[:, None], _COVERED) <= 1:
            if sampler := Sampler.tried(splitting, self.reverse, end.values, key):
                say("reverse tried", sampler.length, sampler.refinement, sampler.ess)
                if sampler.length <= 2 * _SHORT:
                    return sampler
                found.append(sampler)
        steps = self.reverse.steps
        heat = heat_to_reach(splitting, self._start, steps, end, key)
        say("heat", heat)
        if heat is None:
            return None
        random = generator(self.seed, Stream.WEIGHTS, 1)
        operator = Control.new_operator(splitting, self.settings.width, self.settings.levels, random)
        guide = tempered_guide(splitting, self._start, steps, end, heat, operator, key, random, progress)
        say("tempered")
        if guide and (sampler := Sampler.tried(splitting, guide, self._start, key)):
            say("forward tried", sampler.length, sampler.refinement, sampler.ess)
            found.append(sampler)
        if not found:
            raise DivergenceError("no guide")
        return min(found, key=lambda sampler: sampler.length * sampler.steps)
