"""Hamiltonian Monte Carlo over the parameters' scores and the innovations of a guided history.

A guide turns standard normal innovations `z` into a history that nearly has the posterior's law, so
the posterior of `z` is nearly standard normal. That part of the motion is a rotation, which is
followed exactly (Beskos et al., 2011), so only the guide's error limits the step. The few
directions in which that error is largest, and the parameters' effect on the mean of `z`, are fitted
while the chains warm up.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, final

import jax
import numpy as np
from jaxtyping import Array, Float

from doobridge.errors import DivergenceError
from doobridge.inference.histories import chains
from doobridge.inference.histories.chains import CHAINS, Progress, Run
from doobridge.inference.histories.frame import Frame
from doobridge.inference.histories.parameters import WIDEST
from doobridge.runtime.devices import compiled_along_paths

# In a quarter of its period, a standard normal forgets where it was. The scores are slower, as they
# wait for the innovations' energy, and that changes fastest with somewhat shorter moves.
_TRAJECTORY, _ACCEPTANCE, _MOST_LEAPS = 1.45, 0.75, 96
# A move whose energy has risen by this much will not come back.
_DIVERGENT = 1000
# The moves of each chain in each stage of warming up, and those of them that are too early to use.
# The first stage finds the scores, the second makes the last guide, two fit the frame, and the last
# sets the step.
_WARM_UP, _UNSETTLED = (7, 16, 8, 9, 6), 2
# The first stage repeats with a new guide until the scores' mean is within this many deviations of
# the guide's. A Gaussian approximation can be ten away.
_STRAYED, _MOST_GUIDES = 1.0, 6
# It takes at most this many leaps a move. If whole moves still take more than the most leaps after
# that many guides, the run would take hours.
_FIRST_LEAPS, _HOPEFUL_GUIDES = 16, 3
# The fewest moves in a round of sampling, and the rounds that may lengthen the trajectories.
_MOVES, _LENGTHENED = 20, 2
# Chains give up when this many gradients have not made one effective draw.
_PATIENCE = 800
# The scores are wider than their curvature at fixed innovations says, so they move this much
# faster.
_LIGHTER = 1.8
# The mean log ratio is nearly a straight line in the temperature, so few temperatures will do.
_TEMPERATURES, _SETTLING, _TEMPERED_MOVES = 4, 3, 14


class Target(Protocol):
    """A pytree."""

    @property
    def size(self) -> int:
        """The number of innovations."""

    def density(self, scores: Array, z: Array) -> tuple[Array, Float[Array, "rows values"]]:
        """The log of the joint density of `z` and the data, and the history that `z` gives."""


# From draws of the scores, their deviations and their histories, to a target that suits them.
Guide = Callable[[np.ndarray, np.ndarray, Float[np.ndarray, "draws rows values"]], Target]


class Point(NamedTuple):
    """`position` is the scores, then the innovations. `log` includes the scores' prior."""

    position: np.ndarray
    log: float
    gradient: np.ndarray
    history: np.ndarray


@compiled_along_paths
def _density(target: Target, scores: Array, z: Array) -> Any:
    return jax.value_and_grad(target.density, (0, 1), has_aux=True)(scores, z)


@final
class Landscape:
    """The posterior of one chain, on that chain's device."""

    def __init__(self, target: Target, k: int, chain: int) -> None:
        self.k, self.size, devices = k, target.size, jax.local_devices()
        self._target = jax.device_put(target, devices[chain % len(devices)])

    def at(self, position: np.ndarray) -> Point:
        scores = position[: self.k]
        (log, history), (slope, rest) = _density(self._target, scores, position[self.k :])
        gradient = np.concatenate([np.asarray(slope) - scores, rest], dtype=float)
        is_finite = np.isfinite(gradient.sum() + float(log)) and np.all(np.abs(scores) < WIDEST)
        log = float(log) - scores @ scores / 2 if is_finite else -np.inf
        return Point(position, log, gradient, history)


class Moved(NamedTuple):
    """Where a move ends, its chance of acceptance, and the end of each of its leaps."""

    point: Point
    chance: float
    passed: list[Point]


def moved(
    at: Callable[[np.ndarray], Point],
    point: Point,
    frame: Frame,
    step: float,
    length: float,
    random: np.random.Generator,
) -> Moved:
    # Steps and lengths vary, so that no mode is always left where it was, or always unstable.
    step, length = step * random.uniform(0.6, 1.3), length * random.uniform(0.75, 1.25)
    leaps = int(np.ceil(length / step))
    step, passed = length / leaps, [point]
    q, p = frame.coordinates(point.position), random.normal(size=len(point.position))
    energy, force, error = p @ p / 2 - point.log, frame.force(point.gradient) + q, 0.0
    for _ in range(min(leaps, _MOST_LEAPS)):
        p += step / 2 * force
        q, p = np.cos(step) * q + np.sin(step) * p, np.cos(step) * p - np.sin(step) * q
        passed.append(new := at(frame.position(q)))
        with np.errstate(over="ignore", invalid="ignore"):
            p += step / 2 * (force := frame.force(new.gradient) + q)
            error = float(p @ p / 2 - new.log - energy)
        if not error < _DIVERGENT or not np.isfinite(error):
            return Moved(point, 0.0, passed[1:])
    chance = float(np.exp(min(-error, 0)))
    return Moved(new if random.random() < chance else point, chance, passed[1:])


@final
class Sampler:
    """`watch` gives the quantities of `(draws, rows, values)` histories that must converge."""

    def __init__(
        self,
        guide: Guide,
        watch: Callable[[np.ndarray], np.ndarray],
        advice: Callable[[int], str],
        run: Run,
    ) -> None:
        self._guide, self._watch, self._advice, self._run = guide, watch, advice, run
        self._made: tuple[int, list[Landscape]] | None = None

    def sample(
        self, scores: np.ndarray, covariance: np.ndarray, cloud: np.ndarray
    ) -> tuple[Float[np.ndarray, "n k"], Float[np.ndarray, "n rows values"], dict[str, Any]]:
        """From an estimate of the scores' law, and of the histories. Also the evidence."""
        k = len(scores)

        def first() -> Progress:
            deviations, random = np.sqrt(covariance.diagonal()), self._run.random(7)
            state: Progress = {
                "draws": np.tile(scores, (len(cloud), 1)),
                "scores": scores,
                "cloud": cloud,
            }
            state |= {"deviations": deviations, "guides": 0}
            size = self._landscapes(state)[0].size
            # The chains start twice as widely as the estimate, so that R-hat can tell.
            starts = scores + 2 * random.normal(size=(CHAINS, k)) @ np.linalg.cholesky(covariance).T
            starts = np.hstack([starts, random.normal(size=(CHAINS, size))])
            # At fixed innovations the scores are narrower, by a factor that is not yet known.
            narrower = covariance / np.outer(deviations, deviations) / (2 * _LIGHTER) ** 2
            how = (
                np.pad(scores, (0, size)),
                np.append(deviations, np.ones(size)),
                np.eye(k, k + size),
            )
            state |= Frame.of_covariance(*how, narrower)._asdict()
            state |= {"positions": self._finite(state, starts), "step": 2 * size**-0.25}
            return state | {"seen": np.zeros((0, 2, k + size)), "stage": 0, "gradients": 0}

        self.state = state = self._run.rounds(first, self._advanced)
        rows = chains.thinned(state, self._run).astype(float)
        found = chains.evidence(state["trace"]).as_dict() | {"gradients": int(state["gradients"])}
        return rows[:, :k], rows[:, k:].reshape(len(rows), *cloud.shape[1:]), found

    def log_likelihood(self, scores: np.ndarray) -> tuple[float, float]:
        """At these scores, with its standard error, by thermodynamic integration.

        The path leads from the posterior of `z` to a normal law that is near it.
        """
        state, k = self.state, len(scores)
        whole, landscapes = _frame(state, 1), self._landscapes(state)
        frame = whole.given(scores)
        nodes, weights = np.polynomial.legendre.leggauss(_TEMPERATURES)

        def ratios(chain: int) -> np.ndarray:
            own = state["positions"][chain]
            z = own[k:] - whole.given(own[:k]).centre + frame.centre
            random, found = self._run.random(9, chain), []
            for heat in (1 - nodes) / 2:

                def at(z: np.ndarray, heat: float = heat) -> Point:
                    point = landscapes[chain].at(np.append(scores, z))
                    log, pull = frame.normal(z)
                    log += heat * (point.log + scores @ scores / 2 - log)
                    return Point(z, log, pull + heat * (point.gradient[k:] - pull), point.history)

                point = at(z)
                for _ in range(_SETTLING + _TEMPERED_MOVES):
                    point = moved(at, point, frame, float(state["step"]), _TRAJECTORY, random).point
                    found.append((point.log - frame.normal(z := point.position)[0]) / heat)
            return np.reshape(found, (_TEMPERATURES, -1))[:, _SETTLING:].T

        trace = np.array(chains.at_once(ratios, CHAINS))
        errors = trace.var(axis=(0, 1)) / np.minimum(
            chains.r_hat_and_ess(trace)[1], trace[..., 0].size
        )
        return trace.mean(axis=(0, 1)) @ weights / 2, np.sqrt(errors @ weights**2) / 2

    def _landscapes(self, state: Progress) -> list[Landscape]:
        if self._made is None or self._made[0] != state["guides"]:
            target = self._guide(state["draws"], state["deviations"], state["cloud"])
            k = len(state["scores"])
            self._made = int(state["guides"]), [Landscape(target, k, c) for c in range(CHAINS)]
        return self._made[1]

    def _finite(self, state: Progress, starts: np.ndarray) -> np.ndarray:
        """Each chain's start, drawn in towards the guide's own mean until its density is finite."""
        k, positions = len(state["scores"]), []
        for landscape, own in zip(self._landscapes(state), starts, strict=True):
            centre = np.pad(state["scores"], (0, landscape.size))
            tries = (centre + (own - centre) * s for s in 0.7 ** np.arange(16))
            positions.append(next((x for x in tries if landscape.at(x).log > -np.inf), None))
            if positions[-1] is None:
                raise DivergenceError(f"no history has a finite density. {self._advice(k)}")
        return np.array(positions)

    def _advanced(self, state: Progress) -> Progress:
        return self._warmed(state) if state["stage"] < len(_WARM_UP) else self._sampled(state)

    def _warmed(self, state: Progress) -> Progress:
        """Adapt the step, and then the frame or the guide."""
        number, frame, landscapes = int(state["round"]), _frame(state), self._landscapes(state)
        moves, k = _WARM_UP[stage := int(state["stage"])], len(state["scores"])

        def warm(chain: int) -> tuple[Any, ...]:
            at, random = landscapes[chain].at, self._run.random(10, number, chain)
            point, step, spent = at(state["positions"][chain]), float(state["step"]), 0
            points, steps = [], []
            for move in range(moves):
                # Far from the posterior the energy's error has a sign, so a chain may need to
                # shorten its steps many times before it can move at all.
                for _ in range(12):
                    length = _TRAJECTORY if stage else min(_TRAJECTORY, _FIRST_LEAPS * step)
                    point, chance, passed = moved(at, point, frame, step, length, random)
                    spent += len(passed)
                    step = min(step * np.exp((chance - _ACCEPTANCE) / (1 + move / 2)), 1.0)
                    if chance > 1e-3 or stage:
                        break
                # Half-way is as good as another draw, if the move was accurate.
                points += [passed[(len(passed) - 1) // 2] if chance > 0.1 else point, point]
                steps.append(step)
            return points[2 * _UNSETTLED :], np.log(steps[moves // 2 :]).mean(), spent

        points, steps, spent = zip(*chains.at_once(warm, CHAINS), strict=True)
        new: Progress = {"positions": np.array([own[-1].position for own in points])}
        new |= {"step": np.exp(np.median(steps)), "gradients": state["gradients"] + sum(spent)}
        new |= {"stage": stage + 1, "share": 0.2 * (stage + 1) / len(_WARM_UP)}
        if stage == len(_WARM_UP) - 1:
            return new | {"seen": np.zeros(0)}
        every = [point for own in points for point in own]
        seen = np.vstack([state["seen"], [(point.position, point.gradient) for point in every]])
        new |= {"seen": seen} | Frame.fitted(seen[:, 0], seen[:, 1], frame.units, k)._asdict()
        scores = np.array([point.position[:k] for point in every])
        deviations = np.maximum(scores.std(axis=0), frame.units[:k])
        has_left = np.any(np.abs(scores.mean(axis=0) - state["scores"]) > _STRAYED * deviations)
        is_stiff = new["step"] * _MOST_LEAPS < _TRAJECTORY
        if is_stiff and not stage and number + 1 >= _HOPEFUL_GUIDES:
            raise DivergenceError(
                f"no guide follows these histories: a move takes {_TRAJECTORY / new['step']:.0f} "
                f"gradients. {self._advice(k)}"
            )
        is_repeated = not stage and (has_left or is_stiff) and number < _MOST_GUIDES
        if is_repeated or not number or (stage == 1 and k):
            new |= {"draws": scores, "scores": scores.mean(axis=0), "deviations": deviations}
            new |= {"cloud": np.array([point.history for point in every]), "seen": seen[:0]}
            new |= {
                "guides": state["guides"] + 1,
                "stage": 0 if is_repeated else stage + 1 + (not k),
            }
            new["positions"] = self._finite(new, new["positions"])
        return new

    def _sampled(self, state: Progress) -> Progress:
        number, run, landscapes = int(state["round"]), self._run, self._landscapes(state)
        done, k = state["trace"].shape[1] if "trace" in state else 0, len(state["scores"])
        moves, length = max(_MOVES, done // 8), float(state.get("length", _TRAJECTORY))

        frame = _frame(state)

        def sample(chain: int) -> tuple[Any, ...]:
            at, random = landscapes[chain].at, run.random(10, number, chain)
            point, rows, spent = at(state["positions"][chain]), [], 0
            for _ in range(moves):
                point, _, passed = moved(at, point, frame, float(state["step"]), length, random)
                rows.append(np.append(point.position[:k], point.history).astype(np.float32))
                spent += len(passed)
            return point.position, rows, spent

        positions, rows, spent = map(np.array, zip(*chains.at_once(sample, CHAINS), strict=True))
        histories = rows[..., k:].reshape(-1, *state["cloud"].shape[1:]).astype(float)
        watched = self._watch(histories).reshape(CHAINS, moves, -1)
        new = chains.extended(state, run, np.concatenate([rows[..., :k], watched], axis=2), rows)
        found, gradients = chains.evidence(new["trace"]), state["gradients"] + spent.sum()
        if found.share(run) < 1 and gradients > _PATIENCE * max(found.ess, run.effective / 8):
            raise DivergenceError(
                f"the chains do not converge: {gradients} gradients gave R-hat {found.r_hat:.2f} "
                f"and {found.ess:.0f} effective draws. {self._advice(found.slowest)}"
            )
        if done < _LENGTHENED * _MOVES and watched.size:
            # Where the guide is too sure, `z` is wider than a standard normal, and short moves
            # would take the square of that width.
            memory = CHAINS * moves / np.median(chains.r_hat_and_ess(watched)[1])
            new["length"] = length * np.clip(np.sqrt(memory / 2.5), 1, 1.6)
        new["positions"] = positions
        return new | {"gradients": gradients, "share": 1 - 0.8 * (1 - found.share(run))}


def _frame(state: Progress, lighter: float = _LIGHTER) -> Frame:
    return Frame(*(state[name] for name in Frame._fields)).widened(len(state["scores"]), lighter)
