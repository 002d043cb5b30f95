"""The law of a damaged specimen's missing points, given its others and a sample.

Every specimen of the sample is given the same gap, and aligned on the points outside it. A
predictor interpolates the departure from the mean shape into the gap, and a ridge regression across
the specimens predicts what the interpolation misses. With a kernel's own whitening as the features,
that is the posterior mean under the kernel plus the sample's covariance. Several interpolations,
features and penalties are mixed by their leave-one-out residuals (stacking), and the residuals of
the mixture give the spread.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import final

import numpy as np
from jaxtyping import Bool, Float

from doobridge.errors import InputError
from doobridge.inference.specimens.kriging import Kriging, Moves
from doobridge.inference.specimens.ridge import PENALTIES, Ridge, stacked
from doobridge.inference.specimens.scores import LEVEL
from doobridge.numerics.formulas import flattened, spaced
from doobridge.numerics.geometry import farthest_first, radius
from doobridge.shapes.alignment import onto_each
from doobridge.shapes.sample import Sample
from doobridge.shapes.warping import thin_plate

# With fewer, one left out leaves no variation to learn from.
LEAST_SPECIMENS = 3
# The regressions cost the cube of their rows, and the interpolations that of their knots.
_ROWS, _KNOTS, _MOST_KNOTS = 256, 128, 1024
# The points of the gap on which predictors are compared.
_PROBES = 32
# In radii: the reach of the interpolation that only joins the gap's edge, and of local features.
_EDGE, _NEARBY = 0.05, 0.3
# The residuals are shrunk towards isotropic smooth noise, which counts as this many specimens.
_PRIOR_SPECIMENS = 3
# Enough plane waves for a smooth field whose sum is nearly Gaussian.
_WAVES = 24
# The tails that are tried. With fewer degrees of freedom, the draws' moments would not settle.
_FREEDOM = np.geomspace(5, 200, 20)
# The sample says nothing of a specimen that is this many times as unusual as any of its own, such
# as a crushed fossil. The spline takes over for the part beyond that.
_UNLIKE = 2.0


@final
@dataclass(frozen=True)
class _Term:
    weight: float
    interpolation: int
    regression: int
    penalty: float


@final
class Completion:
    """Fitted for one gap: `missing` is a mask of the points. Shapes are in any frame and size."""

    def __init__(self, sample: Sample, missing: Bool[np.ndarray, " points"], near: np.ndarray):
        """Of a large sample, the specimens most like the stack `near` are used."""
        self.missing, self._mean = missing, sample.mean
        self.sample = sample = _donors(sample, missing, near)
        rows, places = sample.shapes, self._mean
        if (mirror := sample.mirror) is not None:
            places = (places + mirror(places)) / 2
            if 2 * len(sample) <= _ROWS:
                rows = np.vstack([rows, sample.mean + mirror.of_moves(rows - sample.mean)])
        self._gap, self._knots = places[missing], _knots(places, missing, sample)
        moves = onto_each(rows, self._mean, ~missing)(rows) - self._mean
        self._seen, hidden = moves[:, self._knots], moves[:, missing]

        knots, probes = places[self._knots], farthest_first(self._gap, min(_PROBES, missing.sum()))
        kriging = Kriging.best(
            knots, self._gap[probes], self._seen, hidden[:, probes], mirror is not None
        )
        spline = thin_plate(self._mean[self._knots], np.eye(len(knots)))(self._mean[missing])
        edge = Kriging.of(knots, _EDGE, 1e-4)
        self._interpolations: list[Callable[[Moves], Moves]] = [
            lambda moves: edge(moves, self._gap),
            lambda moves: kriging(moves, self._gap),
            lambda moves: spline @ moves,
        ]
        closeness = np.exp(-_distances(places, missing, sample)[self._knots, None] / _NEARBY)
        shares = closeness**2 / np.sum(closeness**2)
        self._features: list[Callable[[Moves], Moves]] = [
            lambda moves: moves,
            lambda moves: closeness * (moves - np.sum(shares * moves, axis=1, keepdims=True)),
            kriging.whitened,
        ]
        self._regressions = [
            (features, Ridge.of(flattened(features(self._seen)), len(sample), is_curved))
            for features, is_curved in itertools.product(self._features, (False, True))
        ]
        self._misses = [hidden - interpolate(self._seen) for interpolate in self._interpolations]
        self._terms, optimism = self._stacked(probes)
        self._fit_spread()
        self._scale *= optimism

    def mean(self, shapes: np.ndarray) -> Float[np.ndarray, "shapes points d"]:
        moves, back = self._aligned(shapes)
        return self._filled(shapes, back(self._mean[self.missing] + self._predicted(moves)))

    def draws(self, shape: np.ndarray, n: int, random: np.random.Generator) -> np.ndarray:
        """`(n, points, d)`: Student-distributed with the residuals' covariance and tails."""
        moves, back = self._aligned(shape[None])
        count, prior = len(self._directions), _PRIOR_SPECIMENS
        noise = np.tensordot(random.normal(size=(n, count)), self._directions, 1)
        noise += prior**0.5 * self._deviations * _smooth_noise(self._gap, n, random)
        # The tails are heavier for a spread that is itself estimated, from `count` specimens.
        freedom = 1 / (1 / self._freedom + 1 / count)
        sizes = self._scale * np.sqrt(freedom / random.chisquare(freedom, n))
        sizes *= self._novelty(moves[:, self._knots]) ** self._exponent / (count + prior) ** 0.5
        gap = self._mean[self.missing] + self._predicted(moves) + sizes[:, None, None] * noise
        return self._filled(np.broadcast_to(shape, (n, *shape.shape)), back(gap))

    def _aligned(self, shapes: np.ndarray) -> tuple[Moves, Callable[[np.ndarray], np.ndarray]]:
        """The departures from the mean shape, and the way back to each shape's own frame."""
        move = onto_each(shapes, self._mean, ~self.missing, mirrors=True)
        return move(shapes) - self._mean, move.inverse()

    def _filled(self, shapes: np.ndarray, gap: np.ndarray) -> np.ndarray:
        whole = shapes.copy()
        whole[:, self.missing] = gap
        return whole

    def _stacked(self, probes: np.ndarray) -> tuple[list[_Term], float]:
        values = np.hstack([flattened(miss[:, probes]) for miss in self._misses])
        kinds = len(self._misses)
        residuals = np.array(
            [
                np.split(own, kinds, axis=1)
                for _, ridge in self._regressions
                for own in ridge.each_left_out(values, PENALTIES)
            ]
        )
        weights, optimism = stacked(residuals.reshape(-1, *residuals.shape[2:]))
        weights = weights.reshape(-1, len(PENALTIES), kinds)
        terms = [_Term(weights[r, p, i], i, r, PENALTIES[p]) for r, p, i in np.argwhere(weights)]
        return terms, optimism

    def _predicted(self, moves: Moves) -> Moves:
        seen = moves[:, self._knots]
        guesses = [interpolate(seen) for interpolate in self._interpolations]
        total = np.zeros_like(guesses[0])
        for term in self._terms:
            features, ridge = self._regressions[term.regression]
            values = flattened(self._misses[term.interpolation])
            miss = ridge.predict(flattened(features(seen)), values, term.penalty)
            total += term.weight * (guesses[term.interpolation] + miss.reshape(total.shape))
        trust = np.minimum(_UNLIKE * self._most_novel / self._novelty(seen), 1)[:, None, None] ** 2
        return trust * total + (1 - trust) * guesses[-1]

    def _fit_spread(self) -> None:
        """A residual is a size times a direction. Specimens unlike the rest have larger ones."""
        count = len(self.sample)
        residuals = sum(
            term.weight
            * self._regressions[term.regression][1].left_out(
                flattened(self._misses[term.interpolation]), term.penalty
            )
            for term in self._terms
        )
        residuals = np.reshape(residuals, (count, *self._gap.shape))
        # A point that a specimen lacks says nothing, and the others' residuals count for it.
        known = self.sample.seen[:, self.missing, None]
        residuals = residuals * known / np.sqrt(np.maximum(known.mean(axis=0), 1 / count))
        sizes = np.sqrt(np.mean(residuals**2, axis=(1, 2))) + 1e-12
        novelty = np.log(self._novelty(self._seen[:count], own=True))
        centred = novelty - novelty.mean()
        # The slope of the logs, shrunk towards a half by one specimen's worth of a unit change.
        slope = (centred @ np.log(sizes) + 0.5) / (centred @ centred + 1)
        self._exponent = float(np.clip(slope, 0, 1))
        self._most_novel = np.exp(novelty.max())
        standard = sizes / np.exp(self._exponent * novelty)
        # Only in part, as Student's weights do: residuals of one size would look too isotropic.
        standard = np.sqrt(standard**2 + 3 * np.median(standard**2))
        self._directions = residuals / (standard * np.exp(self._exponent * novelty))[:, None, None]
        self._deviations = np.sqrt(np.mean(self._directions**2, axis=(0, 2)))[:, None]
        self._scale, self._freedom = _student(self._directions, standard)

    def _novelty(self, seen: Moves, own: bool = False) -> np.ndarray:
        """The distance from the nearest tenth of the sample. `own` leaves each one itself out."""
        from scipy.spatial.distance import cdist

        count = len(self.sample)
        squares = np.sort(
            cdist(flattened(seen), flattened(self._seen[:count]), "sqeuclidean"), axis=1
        )
        return np.sqrt(squares[:, own : own + max(count // 10, 2)].mean(axis=1)) + 1e-8


def _student(directions: Moves, sizes: np.ndarray) -> tuple[float, float]:
    """The scale and degrees of freedom whose 50% and 95% regions hold as many of the residuals."""
    from scipy import special

    (count, _, d), moves = directions.shape, directions.swapaxes(0, 1)
    own = moves.mT @ moves
    isotropic = np.trace(own, axis1=1, axis2=2)[:, None, None] / (count * d) + 1e-12
    precisions = np.linalg.inv(own + _PRIOR_SPECIMENS * isotropic * np.eye(d))
    leverages = np.sum(moves @ precisions * moves, axis=-1)
    # Each residual under the covariance of the others, as a new specimen's will be.
    squares = (count - 1 + _PRIOR_SPECIMENS) * leverages / (1 - np.minimum(leverages, 0.99))
    levels = np.array([0.5, LEVEL])
    observed = (
        np.quantile((squares * sizes**2)[squares > 0], levels) if squares.any() else [1e-24] * 2
    )
    scales = np.sqrt(observed / (d * special.fdtri(d, _FREEDOM[:, None], levels)))
    best = np.abs(np.log(scales[:, 0] / scales[:, 1])).argmin()
    return scales[best, 1], _FREEDOM[best]


def _donors(sample: Sample, missing: np.ndarray, near: np.ndarray) -> Sample:
    """Those that have the whole gap or, if few do, the quarter that have most of it."""
    shares = sample.seen[:, missing].mean(axis=1)
    enough = min(max(len(sample) // 4, LEAST_SPECIMENS), len(sample))
    sample = sample.subset((shares >= np.sort(shares)[-enough]) & (shares > 0))
    if len(sample) < LEAST_SPECIMENS:
        raise InputError(
            f"completion needs {LEAST_SPECIMENS} specimens that have the missing points, and there "
            f"are {len(sample)}"
        )
    if len(sample) <= _ROWS:
        return sample
    from scipy.spatial.distance import cdist

    own, others = (
        flattened(onto_each(x, sample.mean, ~missing, mirrors=True)(x)[:, ~missing])
        for x in (near, sample.shapes)
    )
    ranks = cdist(own, others).argsort(axis=1).argsort(axis=1).min(axis=0)
    return sample.subset(np.sort(np.argsort(ranks, kind="stable")[:_ROWS]))


def _distances(places: np.ndarray, missing: np.ndarray, sample: Sample) -> np.ndarray:
    """Of each point from the gap, or from its mirror image."""
    from scipy.spatial import KDTree

    gap = places[missing]
    images = gap if sample.mirror is None else gap @ sample.mirror.reflection
    return KDTree(np.vstack([gap, images])).query(places)[0]


def _knots(places: np.ndarray, missing: np.ndarray, sample: Sample) -> np.ndarray:
    """Seen points: all round the gap's edge, and ever sparser away from it."""
    from scipy.spatial import KDTree

    seen = np.flatnonzero(~missing)
    if len(seen) <= _KNOTS:
        return seen
    edge = np.unique(KDTree(places[seen]).query(places[missing], 2 * places.shape[1])[1])
    chosen = list(edge[spaced(len(edge), _MOST_KNOTS - _KNOTS)])
    reach = _distances(places, missing, sample)[seen] + _NEARBY
    gaps = KDTree(places[seen[chosen]]).query(places[seen])[0]
    while len(chosen) < min(len(edge) + _KNOTS, _MOST_KNOTS) and gaps.any():
        chosen.append((gaps / reach).argmax())
        gaps = np.minimum(gaps, np.linalg.norm(places[seen] - places[seen[chosen[-1]]], axis=1))
    return seen[np.sort(chosen)]


def _smooth_noise(points: np.ndarray, n: int, random: np.random.Generator) -> Moves:
    """Of unit variance, and correlated over half the points' radius: random Fourier features."""
    phases = points @ random.normal(size=(points.shape[1], _WAVES)) * 2 / (radius(points) or 1)
    waves = np.hstack([np.sin(phases), np.cos(phases)]) / _WAVES**0.5
    return waves @ random.normal(size=(n, 2 * _WAVES, points.shape[1]))
