"""The posterior of the end state, and the evidence, given a noisy or partial observation.

Both work on the path's noise, so every state is one that the process can reach. Markov chains
correct the linearised posterior, and are not needed where that is exact.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from doobridge.bridge import Bridge
from doobridge.devices import workers
from doobridge.domains import Domain
from doobridge.errors import DivergenceError
from doobridge.inference.observation import Linearised, Observation
from doobridge.processes.randomness import Stream, generator
from doobridge.progress import track

_FITS, _MOVES, _TEMPERATURES = 10, 40, (20, 300)
_ACCEPTANCE, _VALUES_IN_GROUP = 0.3, 2**23
# A misfit that the linear model predicts this well, in units of the noise, is linear.
_LINEAR = 0.01


def posterior_ends(
    bridge: Bridge, observation: Observation, n: int, seed: int, progress: bool
) -> Iterator[Float[np.ndarray, "some *grid d"]]:
    """`n` draws, in groups that are small beside memory and depend on no budget for it."""
    is_flow = bridge.process.smoothness_in_space() is not None
    linear = Linearised(bridge, observation, tolerant=is_flow or not observation.noise)

    def run(index: int) -> np.ndarray:
        chains = _Chains(linear, size, generator(seed, Stream.POSTERIOR, index))
        if not chains.is_linear():
            chains.fit()
            for _ in range(_MOVES):
                chains.move(1.0)
        return linear.ends(chains.leads, chains.rests)

    size, *others = linear.chunks(n)
    chunks, together = range(1 + len(others)), max(_VALUES_IN_GROUP // (size * linear.gap.size), 2)
    for first in chunks[::together]:
        group = chunks[first : first + together]
        with workers(2) as pool:
            parts = list(track(pool.map(run, group), "ends", len(group), progress))
        states = linear.centre + np.concatenate(parts).reshape(-1, *linear.centre.shape)
        if not len(states := states[: max(n - first * size, 0)]):
            return
        if not np.isfinite(states).all():
            raise DivergenceError(
                "no end state that the process can reach explains the observation"
            )
        yield states if observation.noise else _through(observation, states, bridge.domain)


def _through(observation: Observation, states: np.ndarray, domain: Domain) -> np.ndarray:
    """Meet the seen values exactly, and carry their digitising noise smoothly into the gaps."""
    from scipy.spatial.distance import cdist

    places, d = domain.embedding(observation.values.shape[:-1]), states.shape[-1]
    flat = states.reshape(len(states), -1, d)
    misfits = observation.values.reshape(-1, d) - flat
    for axis, seen in enumerate(observation.seen.reshape(-1, d).T):
        weights = (cdist(places[~seen], places[seen]) + 1e-9) ** -3
        weights /= weights.sum(axis=1, keepdims=True)
        flat[:, ~seen, axis] += misfits[:, seen, axis] @ weights.T
    return np.where(observation.seen, observation.values, flat.reshape(states.shape))


def log_evidence_weights(
    bridge: Bridge, observation: Observation, n: int, seed: int, refinement: int
) -> Float[np.ndarray, " n"]:
    """Annealed importance sampling: the mean weight is the density of the observation."""
    linear = Linearised(bridge, observation, refinement)
    count = int(np.clip(30 * nonlinearity(linear) ** 2, *_TEMPERATURES))
    # From a start that is narrower than the posterior, a rare chain would get a huge weight.
    trial = _Chains(linear, 64, np.random.default_rng(0))
    surprises = linear.misfit(trial.leads, trial.rests) - linear.predict(trial.leads)
    linear = linear.widened(surprises[np.isfinite(surprises).all(axis=1)])

    def run(index: int, size: int) -> np.ndarray:
        chains = _Chains(linear, size, generator(seed, Stream.POSTERIOR, refinement, index))
        if chains.is_linear():
            return -chains.excess
        log_weights, before = np.zeros(size), 0.0
        for temperature in np.linspace(0, 1, count + 1)[1:] ** 2:
            log_weights -= (temperature - before) * chains.excess
            chains.move(before := temperature)
        return log_weights

    sizes = linear.chunks(n)
    with workers(2) as pool:
        parts = list(pool.map(run, range(len(sizes)), sizes))
    return linear.log_evidence() + np.concatenate(parts)[:n]


def nonlinearity(linear: Linearised) -> float:
    """The spread of the log weights that the linearised posterior would have by itself."""
    excess = _Chains(linear, 64, np.random.default_rng(0)).excess
    return float(np.std(np.minimum(excess, np.finfo(np.float32).max)))


class _Chains:
    """Independent Markov chains over the noise, which start in the linearised posterior."""

    def __init__(self, linear: Linearised, size: int, random: np.random.Generator) -> None:
        self.linear, self.random, self.size, self.angle = linear, random, size, 0.7
        scatter, self.rests = self._fresh()
        self.leads = linear.mean + scatter
        self.excess = self._excess(self.leads, self.rests)

    def is_linear(self) -> bool:
        return bool(np.abs(self.excess).max() < _LINEAR * np.sqrt(len(self.linear.data)))

    def fit(self) -> None:
        """Restart each chain where its own prior draw best fits its own noisy copy of the data.

        Precise data hold a chain nearly still, so it must start close to the posterior.
        """
        linear = self.linear
        prior = self.random.standard_normal(self.leads.shape)
        shake = self.random.standard_normal((self.size, len(linear.data)))
        leads = trial = prior + linear.solve(linear.data + shake - linear.predict(prior))
        cost, stride, step = np.full(self.size, np.inf), np.ones(self.size), np.zeros_like(leads)
        for _ in range(_FITS):
            misfit = linear.misfit(trial, self.rests) - shake
            trial_cost = np.sum((trial - prior) ** 2, axis=1) + np.sum(misfit**2, axis=1)
            better = trial_cost < cost
            aim = prior + linear.solve(linear.predict(trial - prior) - misfit)
            leads[better], cost[better] = trial[better], trial_cost[better]
            step[better] = (aim - trial)[better]
            stride = np.where(better, np.minimum(1.5 * stride, 1), stride / 3)
            trial = leads + stride[:, None] * step
        self.leads, self.excess = leads, self._excess(leads, self.rests)

    def move(self, temperature: float) -> None:
        """A Crank-Nicolson proposal, which the linearised posterior alone would always accept."""
        keep, mix = float(np.cos(self.angle)), float(np.sin(self.angle))
        scatter, fresh = self._fresh()
        leads = self.linear.mean + keep * (self.leads - self.linear.mean) + mix * scatter
        rests = keep * self.rests + mix * fresh
        excess = self._excess(leads, rests)
        with np.errstate(invalid="ignore"):
            taken = temperature * (excess - self.excess) < self.random.exponential(size=self.size)
        for mine, theirs in ((self.leads, leads), (self.rests, rests), (self.excess, excess)):
            mine[taken] = theirs[taken]
        self.angle = min(self.angle * np.exp(2 * (taken.mean() - _ACCEPTANCE)), np.pi / 2)

    def _fresh(self) -> tuple[np.ndarray, np.ndarray]:
        end_map, draw = self.linear.end_map, self.random.standard_normal
        scatter = self.linear.scatter(draw((self.size, end_map.lead_size)))
        return scatter, draw((self.size, *end_map.rest_shape), np.float32)

    def _excess(self, leads: np.ndarray, rests: np.ndarray) -> np.ndarray:
        """The negative log likelihood, less the linear model's."""
        true, model = (
            self.linear.misfit(leads, rests),
            self.linear.predict(leads) - self.linear.data,
        )
        return np.nan_to_num(np.sum(true**2 - model**2, axis=1) / 2, nan=np.inf, posinf=np.inf)
