"""Hamiltonian Monte Carlo over the parameters' scores and the innovations of a guided history.

A guide turns standard normal innovations `z` into a history that nearly has the posterior's law, so
the posterior of `z` is nearly standard normal, and needs no mass matrix. The guide is made for one
value of the parameters. Their effect on the mean of `z` is measured, and taken out by a shear.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, final

import jax
import numpy as np
from jaxtyping import Array, Float

from doobridge.errors import DivergenceError
from doobridge.inference.histories import chains
from doobridge.inference.histories.chains import CHAINS, Progress, Run
from doobridge.inference.histories.parameters import WIDEST
from doobridge.runtime.devices import compiled_along_paths

# In a quarter of its period, a standard normal forgets where it was.
_TRAJECTORY, _ACCEPTANCE, _MOST_LEAPS = np.pi / 2, 0.7, 96
# The moves of each chain in each round of warming up, and whether the guide is then made anew.
_WARM_UP = ((6, False), (10, True), (6, False), (10, False), (8, False))
# The fewest moves in a round of sampling, and the rounds that may lengthen the trajectories.
_MOVES, _LENGTHENED = 20, 2
# Chains give up when this many gradients have not made one effective draw.
_PATIENCE = 800
# The scores are wider than their curvature at fixed innovations says, so they move this much
# faster.
_LIGHTER = 1.6
# The posterior's curvature is measured over this share of a deviation.
_NUDGE = 0.1
# The mean log ratio is nearly a straight line in the temperature, so few temperatures will do.
_TEMPERATURES, _SETTLING, _TEMPERED_MOVES = 4, 3, 14


class Target(Protocol):
    """A pytree."""

    @property
    def size(self) -> int:
        """The number of innovations."""

    def density(self, scores: Array, z: Array) -> tuple[Array, Float[Array, "rows values"]]:
        """The log of the joint density of `z` and the data, and the history that `z` gives."""


# From scores, and histories that are typical of them, to a target whose guide suits both.
Guide = Callable[[np.ndarray, Float[np.ndarray, "draws rows values"]], Target]


class Point(NamedTuple):
    """`position` is the scores, then the innovations. `log` includes the scores' prior."""

    position: np.ndarray
    log: float
    gradient: np.ndarray
    history: np.ndarray


@partial(compiled_along_paths, is_wide=True)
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


def moved(
    at: Callable[[np.ndarray], Point],
    point: Point,
    axes: Float[np.ndarray, "k k+size"],
    step: float,
    length: float,
    random: np.random.Generator,
) -> tuple[Point, float, int]:
    """One move, its chance of acceptance and its leaps. The scores move along the `axes`."""
    k = len(axes)

    def force(point: Point) -> np.ndarray:
        return np.concatenate([axes @ point.gradient, point.gradient[k:]])

    # Steps and lengths vary, so that no mode is always left where it was, or always unstable.
    step, momentum = step * random.uniform(0.6, 1.25), random.normal(size=len(point.position))
    leaps = min(int(np.ceil(random.uniform(0.7, 1.3) * length / step)), _MOST_LEAPS)
    energy, new, error = momentum @ momentum / 2 - point.log, point, 0.0
    for leap in range(1, leaps + 1):
        momentum += step / 2 * force(new)
        velocity = momentum[:k] @ axes
        velocity[k:] += momentum[k:]
        new = at(new.position + step * velocity)
        momentum += step / 2 * force(new)
        with np.errstate(over="ignore", invalid="ignore"):
            error = float(momentum @ momentum / 2 - new.log - energy)
        if not np.isfinite(error):
            return point, 0.0, leap
    chance = float(np.exp(min(-error, 0)))
    return new if random.random() < chance else point, chance, leaps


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
            state = {"scores": scores, "cloud": cloud, "guides": 0, "gradients": 0}
            size = self._landscapes(state)[0].size
            # The chains start twice as widely as the estimate, so that R-hat can tell.
            root, random = np.linalg.cholesky(covariance).T, self._run.random(7)
            starts = scores + 2 * random.normal(size=(CHAINS, k)) @ root
            axes = np.pad(root / 4, [(0, 0), (0, size)])
            return state | {
                "positions": self._starts(state, starts),
                "axes": axes,
                "step": size**-0.25,
            }

        self.state = state = self._run.rounds(first, self._advanced)
        rows = chains.thinned(state, self._run).astype(float)
        found = chains.evidence(state["trace"]).as_dict() | {"gradients": int(state["gradients"])}
        return rows[:, :k], rows[:, k:].reshape(len(rows), *cloud.shape[1:]), found

    def log_likelihood(self, scores: np.ndarray) -> tuple[float, float]:
        """At these scores, with its standard error, by thermodynamic integration.

        The path leads from the posterior of `z` to a standard normal about its mean.
        """
        state, k = self.state, len(scores)
        axes, landscapes = state["axes"], self._landscapes(state)

        def sheared(position: np.ndarray) -> np.ndarray:
            return position + np.linalg.solve(axes[:, :k].T, scores - position[:k]) @ axes

        centre = sheared(state["total"] / (CHAINS * state["trace"].shape[1]))
        nodes, weights = np.polynomial.legendre.leggauss(_TEMPERATURES)

        def ratios(chain: int) -> np.ndarray:
            position, random, found = (
                sheared(state["positions"][chain]),
                self._run.random(9, chain),
                [],
            )

            def normal(position: np.ndarray) -> float:
                return (
                    -np.sum((position - centre) ** 2) / 2
                    - (len(centre) - k) * np.log(2 * np.pi) / 2
                )

            for heat in (1 - nodes) / 2:

                def at(position: np.ndarray, heat: float = heat) -> Point:
                    point = landscapes[chain].at(position)
                    log = heat * (point.log + scores @ scores / 2) + (1 - heat) * normal(position)
                    gradient = heat * point.gradient - (1 - heat) * (position - centre)
                    return Point(position, log, gradient, point.history)

                point = at(position)
                for _ in range(_SETTLING + _TEMPERED_MOVES):
                    point = moved(at, point, 0 * axes, float(state["step"]), _TRAJECTORY, random)[0]
                    found.append((point.log - normal(position := point.position)) / heat)
            return np.reshape(found, (_TEMPERATURES, -1))[:, _SETTLING:].T

        trace = np.array(chains.at_once(ratios, CHAINS))
        errors = trace.var(axis=(0, 1)) / np.minimum(
            chains.r_hat_and_ess(trace)[1], trace[..., 0].size
        )
        return trace.mean(axis=(0, 1)) @ weights / 2, np.sqrt(errors @ weights**2) / 2

    def _landscapes(self, state: Progress) -> list[Landscape]:
        if self._made is None or self._made[0] != state["guides"]:
            target, k = self._guide(state["scores"], state["cloud"]), len(state["scores"])
            self._made = int(state["guides"]), [Landscape(target, k, c) for c in range(CHAINS)]
        return self._made[1]

    def _starts(self, state: Progress, scores: np.ndarray) -> np.ndarray:
        """A guided history for each chain, drawn in until its density is finite."""
        random, positions = self._run.random(8, int(state["guides"])), []
        for landscape, own in zip(self._landscapes(state), scores, strict=True):
            z, centre = random.normal(size=landscape.size), state["scores"]
            tries = (np.append(centre + (own - centre) * s, z * s) for s in 0.7 ** np.arange(16))
            positions.append(next((x for x in tries if landscape.at(x).log > -np.inf), None))
            if positions[-1] is None:
                raise DivergenceError(f"no history has a finite density. {self._advice(len(own))}")
        return np.array(positions)

    def _advanced(self, state: Progress) -> Progress:
        return self._warmed(state) if state["round"] < len(_WARM_UP) else self._sampled(state)

    def _warmed(self, state: Progress) -> Progress:
        """Adapt the step, and then the axes or the guide."""
        number, axes, landscapes = int(state["round"]), state["axes"], self._landscapes(state)
        (moves, is_remade), k = _WARM_UP[number], len(axes)
        directions = np.vstack([axes, state.get("shears", axes[:0])])

        def warm(chain: int) -> tuple[Any, ...]:
            at, random = landscapes[chain].at, self._run.random(10, number, chain)
            point, step, spent = at(state["positions"][chain]), float(state["step"]), 0
            points, steps, bends = [], [], []
            for move in range(moves):
                # Far from the posterior the energy's error has a sign, so a chain may need to
                # shorten its steps many times before it can move at all.
                for _ in range(12):
                    point, chance, leaps = moved(at, point, axes, step, _TRAJECTORY, random)
                    spent, step = (
                        spent + leaps,
                        step * np.exp((chance - _ACCEPTANCE) / (1 + move / 3)),
                    )
                    if chance > 1e-3 or number:
                        break
                points.append(point)
                steps.append(step := min(step, 1.0))
                if move >= moves // 3 and move % 2 and not is_remade:
                    nudged = [at(point.position + _NUDGE * way) for way in directions]
                    if all(near.log > -np.inf for near in nudged):
                        bends.append([(point.gradient - near.gradient) / _NUDGE for near in nudged])
            return points[moves // 3 :], np.log(steps[moves // 2 :]).mean(), bends, spent

        points, steps, bends, spent = zip(*chains.at_once(warm, CHAINS), strict=True)
        new: Progress = {"positions": np.array([own[-1].position for own in points])}
        new |= {"step": np.exp(np.median(steps)), "gradients": state["gradients"] + sum(spent)}
        new["share"] = 0.2 * (number + 1) / len(_WARM_UP)
        if is_remade:
            every = [point for own in points for point in own]
            new["scores"] = np.mean([point.position[:k] for point in every], axis=0)
            new |= {"cloud": np.array([p.history for p in every]), "guides": state["guides"] + 1}
            new["positions"] = self._starts(new, new["positions"][:, :k])
        elif k and (measured := [bend for own in bends for bend in own]):
            new["axes"], new["shears"] = _fitted_axes(k, directions, np.mean(measured, axis=0))
        return new

    def _sampled(self, state: Progress) -> Progress:
        number, run, landscapes = int(state["round"]), self._run, self._landscapes(state)
        done, k = state["trace"].shape[1] if "trace" in state else 0, len(state["axes"])
        moves, length = max(_MOVES, done // 8), float(state.get("length", _TRAJECTORY))

        def sample(chain: int) -> tuple[Any, ...]:
            at, random = landscapes[chain].at, run.random(10, number, chain)
            point, rows, total, spent = at(state["positions"][chain]), [], 0.0, 0
            for _ in range(moves):
                point, _, leaps = moved(
                    at, point, state["axes"], float(state["step"]), length, random
                )
                rows.append(np.append(point.position[:k], point.history).astype(np.float32))
                total, spent = total + point.position, spent + leaps
            return point.position, rows, total, spent

        positions, rows, totals, spent = map(
            np.array, zip(*chains.at_once(sample, CHAINS), strict=True)
        )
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
            memory = CHAINS * moves / np.quantile(chains.r_hat_and_ess(watched)[1], 0.25)
            new["length"] = length * np.clip(np.sqrt(memory / 2.5), 1, 1.6)
        new |= {"positions": positions, "total": state.get("total", 0) + totals.sum(axis=0)}
        return new | {"gradients": gradients, "share": 1 - 0.8 * (1 - found.share(run))}


def _fitted_axes(
    k: int, directions: np.ndarray, bends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Axes of one curvature, and unit shears to try next, from the Hessian's products `bends`.

    The `directions` are the `k` axes and then the shears that were tried. Each axis takes the mix
    of those that makes it flattest. What then still pulls on `z` is the next to try.
    """
    curvature = (directions @ bends.T + bends @ directions.T) / 2
    # The Hessian of `z` is about the identity, so less than this is an error of measurement.
    spectrum, turns = np.linalg.eigh(curvature[k:, k:])
    mix = np.hstack([np.eye(k), -curvature[:k, k:] @ (turns / np.maximum(spectrum, 0.5)) @ turns.T])
    unit = np.linalg.inv(directions[:k, :k]) @ mix
    spectrum, turns = np.linalg.eigh(unit @ curvature @ unit.T)
    # No wider than the prior, even where the posterior is not concave.
    scaled = (turns / np.sqrt(np.maximum(np.abs(spectrum) / _LIGHTER**2, 1))).T @ unit
    shears = np.linalg.qr((scaled @ bends)[:, k:].T)[0].T
    return scaled @ directions, np.pad(shears, [(0, 0), (k, 0)])
