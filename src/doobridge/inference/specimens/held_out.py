"""Tests on specimens that a model has not seen, beside the usual methods."""

from collections.abc import Mapping, Sequence

import numpy as np

from doobridge.errors import InputError
from doobridge.inference.specimens.completion import LEAST_SPECIMENS, Completion
from doobridge.inference.specimens.covariance import FieldCovariance
from doobridge.inference.specimens.ridge import Ridge
from doobridge.inference.specimens.scores import OURS, HeldOut, gaussian_ranks, ranks_among
from doobridge.numerics.formulas import spaced
from doobridge.numerics.geometry import farthest_first, radius
from doobridge.results.moments import Sampled
from doobridge.shapes.alignment import onto_each
from doobridge.shapes.kinds import Kind
from doobridge.shapes.sample import Sample, alike, can_be_placed, order_like
from doobridge.shapes.warping import thin_plate

MEAN, SPLINE, REGRESSION, BROWNIAN = (
    "mean shape",
    "thin-plate spline",
    "ridge regression",
    "Brownian motion",
)
# Each trial hides one patch of an eighth of the points, in one fold of the specimens.
_TRIALS, _FOLDS, _SHARE = 16, 8, 1 / 8
# Bounds on the cost: specimens tested in a trial, draws for each, and points through a spline.
_TESTED, _DRAWS, _SPLINE_POINTS = 24, 400, 1000
# Each fold learns a flow anew.
_SPECIMEN_FOLDS = 4
# For a bridge: the paths that tell a 95% region, and bounds on the times and specimens compared.
_LEAST_PATHS, _TIMES, _MOST_BETWEEN = 40, 21, 300
# For the rival ridge regression: from nearly none to so much that the mean is predicted.
_PENALTIES = np.geomspace(1e-6, 1e2, 25)


def patches(sample: Sample, count: int = _TRIALS, share: float = _SHARE) -> list[np.ndarray]:
    """Masks of neighbouring points, spread over the shape. On a curve each is one stretch."""
    mean, points = sample.mean, np.arange(sample.shapes.shape[1])
    masks = []
    for centre in np.resize(farthest_first(mean, min(count, len(points))), count):
        distances = np.abs(points - centre)
        if sample.kind is Kind.CLOSED:
            distances = np.minimum(distances, len(points) - distances)
        elif sample.kind is Kind.LANDMARKS:
            distances = np.linalg.norm(mean - mean[centre], axis=1)
        size = max(round(share * len(points)), 1)
        masks.append(np.isin(points, np.argsort(distances, kind="stable")[:size]))
    return masks


def held_out_points(
    sample: Sample, gaps: Sequence[np.ndarray] | None = None, seed: int = 0
) -> HeldOut:
    """Hide each gap in whole specimens that no method is fitted to, and predict it."""
    whole, random = np.flatnonzero(sample.seen.all(axis=1)), np.random.default_rng(seed)
    if len(whole) <= LEAST_SPECIMENS:
        raise InputError(
            f"holding out points needs {LEAST_SPECIMENS + 1} whole specimens, and there are "
            f"{len(whole)}"
        )
    result = HeldOut.of("held-out points", (MEAN, SPLINE, REGRESSION, BROWNIAN))
    # The folds are the same for every seed, and mix specimens that lie together in the file.
    folds = np.array_split(np.random.default_rng(0).permutation(whole), min(_FOLDS, len(whole)))
    for trial, gap in enumerate(patches(sample) if gaps is None else gaps):
        if not can_be_placed(sample.mean[~gap]):
            continue
        tested = np.roll(folds[trial % len(folds)], trial // len(folds) * _TESTED)[:_TESTED]
        rest = sample.subset(np.setdiff1d(np.arange(len(sample)), tested))
        truths = sample.shapes[tested]
        damaged = np.where(gap[:, None], np.nan, truths)
        completion = Completion(rest, gap, damaged)
        for truth, shape, mean in zip(truths, damaged, completion.mean(damaged), strict=True):
            draws = completion.draws(shape, _DRAWS, random)[:, gap]
            result.scores[OURS].add((mean - truth)[gap], ranks_among(draws, truth[gap]))
        _score_rivals(result, rest, gap, truths)
    if not result.cases:
        raise InputError("the shapes have too few points to hold any out")
    return result


def _score_rivals(result: HeldOut, rest: Sample, gap: np.ndarray, truths: np.ndarray) -> None:
    """Each aligns on the seen points. The regression's penalty has the least error left out."""
    mean, count = rest.mean, len(rest)
    move = onto_each(truths, mean, ~gap)
    own, others = move(truths), onto_each(rest.shapes, mean, ~gap)(rest.shapes)
    knots = np.flatnonzero(~gap)[spaced((~gap).sum(), _SPLINE_POINTS)]
    ridge = Ridge.of(others[:, ~gap].reshape(count, -1), count, False)
    values = others[:, gap].reshape(count, -1)
    penalty = min(_PENALTIES, key=lambda penalty: np.sum(ridge.left_out(values, penalty) ** 2))
    guesses = {
        MEAN: others[:, gap].mean(axis=0),
        SPLINE: thin_plate(mean[knots], np.eye(len(knots)))(mean[gap]) @ own[:, knots],
        REGRESSION: ridge.predict(own[:, ~gap].reshape(len(own), -1), values, penalty).reshape(
            len(own), -1, mean.shape[1]
        ),
    }
    for name, guess in guesses.items():
        for residuals in (guess - own[:, gap]) / move.scale:
            result.scores[name].add(residuals)
    # Coordinates that move independently, at one rate, learn nothing from the seen points.
    variance = (rest.shapes.var(axis=0, ddof=1).mean() + 1e-24) * np.eye(mean.shape[1])
    for residuals in (mean[gap] - own[:, gap]) / move.scale:
        result.scores[BROWNIAN].add(residuals, gaussian_ranks(residuals, variance))


def held_out_specimens(sample: Sample) -> HeldOut:
    """Each whole specimen, under the covariance that is learned from the other folds."""
    if len(sample) < _SPECIMEN_FOLDS:
        raise InputError(
            f"holding out specimens needs {_SPECIMEN_FOLDS}, and there are {len(sample)}"
        )
    result, d = HeldOut.of("the points of held-out specimens", [BROWNIAN]), sample.mean.shape[1]
    order = np.random.default_rng(0).permutation(len(sample))
    for tested in np.array_split(order, _SPECIMEN_FOLDS):
        rest = sample.subset(np.setdiff1d(order, tested))
        fields = FieldCovariance.of(rest).at(rest.mean).swapaxes(0, 1)
        # The mean is an estimate too. The floor is for a point that symmetry holds on its plane.
        variance = rest.shapes.var(axis=0, ddof=1).mean() * np.eye(d)
        laws = {OURS: fields.mT @ fields + 1e-6 * variance, BROWNIAN: variance}
        for shape, seen in zip(sample.shapes[tested], sample.seen[tested], strict=True):
            residuals = np.where(seen[:, None], shape - rest.mean, np.nan)
            for name, law in laws.items():
                ranks = gaussian_ranks(residuals, law * (1 + 1 / len(rest)))
                result.scores[name].add(residuals, ranks)
    return result


def between_ends(paths: Sampled, specimens: Mapping[str, np.ndarray], kind: Kind) -> HeldOut:
    """The specimens that are nearer to each end than the ends are to each other, under the paths.

    Each is superimposed on the paths' mean at the time at which that is most like it.
    """
    if len(paths.values) < _LEAST_PATHS:
        raise InputError(f"a band needs {_LEAST_PATHS} paths")
    mean = paths.values.mean(axis=0)
    shapes = [
        shape[order_like(shape, mean[0], kind)] for shape in alike(specimens, mean[0]).values()
    ]
    times, result = (
        spaced(len(mean), _TIMES),
        HeldOut.of("the points of specimens between the ends"),
    )

    def distances(shape: np.ndarray) -> np.ndarray:
        gaps = onto_each(shape, mean[times], mirrors=True)(shape) - mean[times]
        return np.nanmean(np.sum(gaps**2, axis=2), axis=1) / mean[times].var(axis=1).sum(axis=1)

    apart = distances(mean[-1])[0]
    for shape in (shapes[k] for k in spaced(len(shapes), _MOST_BETWEEN)):
        own = distances(shape)
        if max(own[0], own[-1]) < apart and 0 < own.argmin() < len(own) - 1:
            step = times[own.argmin()]
            placed = onto_each(shape, mean[step], mirrors=True)(shape)
            ranks = ranks_among(paths.values[:, step], placed)
            result.scores[OURS].add((placed - mean[step]) / radius(mean[step]), ranks)
    if not result.cases:
        raise InputError("none of the file's others lies between the ends")
    return result
