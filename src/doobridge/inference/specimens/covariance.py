"""The covariance of a sample of shapes, as that of a smooth random field of space.

    C = Σ_parity (w S + Σ_length a K_length) + detail

`S` is the covariance of the specimens' departures from their mean, each extended to a field by
kriging, and the `K` are Gaussian kernels. Under bilateral symmetry, the symmetric and antisymmetric
parts of each have weights of their own. The detail is a specimen's own, and too rough for a flow.
The weights maximise the likelihood of specimens that `S` leaves out, apart from pose and size.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, final

import numpy as np
from jaxtyping import Float

from doobridge.errors import InputError
from doobridge.inference.specimens.components import Fold, fitted_weights, log_score
from doobridge.numerics.formulas import flattened, gaussian_kernel, matrix_power, spaced
from doobridge.numerics.geometry import farthest_first
from doobridge.runtime.devices import one_blas_thread
from doobridge.shapes.alignment import pose_directions, shape_directions
from doobridge.shapes.sample import Sample

# With fewer specimens, a fold leaves too few to tell the sample's directions from chance.
LEAST_SPECIMENS = 8
# In log density for each specimen. Up to about half comes of a true kernel whose length lies
# between those tried; real samples gain 5 or more.
_LEAST_GAIN = 1.0
# In radii: less variation than this is rounding error.
LEAST_SPREAD = 1e-7
# Each fold costs a fit, and each fit the cube of its points.
_FOLDS, _KNOTS = 4, 96
# The bumps' least width in radii, and in deviations of the gap between two specimens, as the
# operator's error grows with the square of that ratio, and is 2% at a third. Their number bounds a
# step's cost.
_LEAST_WIDTH, _WIDTH_IN_GAPS, _MOST_BUMPS = 0.25, 3.0, 320
# In widths: how far the bumps reach beyond the specimens, the kernels' lengths, and the detail's.
_MARGIN, _LENGTHS, _DETAIL = 1.3, (1, 2, 4), 0.4
# The share of the variance that the fields may lose, so as to be few, and the most that
# there are. A step of the flow costs their number times that of the bumps.
_LOST, _MOST_FIELDS = 2e-3, 128
# Enough of the specimens' points to outline the region in which they lie.
_REGION = 4000


@final
@dataclass(frozen=True, eq=False)
class FieldCovariance:
    """The law of `V(x) = Σₖ ξₖ Σ_c exp(-|x - centres[c]|² / (2 width²)) fields[k, c]`, `ξ` normal.

    It is in the sample's frame, and leaves the pose and size of `places` alone.
    gain: the log likelihood of a held-out specimen, beyond that under Gaussian kernels alone.
    is_better: whether that is more than the further weights would gain by chance.
    sample_share: the part of the variance that is the sample's own covariance.
    detail: the variance of a coordinate that is too rough to be predicted by the fields.
    """

    places: Float[np.ndarray, "points d"]
    centres: Float[np.ndarray, "centres d"]
    width: float
    fields: Float[np.ndarray, "fields centres d"]
    gain: float
    is_better: bool
    sample_share: float
    detail: float

    @classmethod
    def of(
        cls,
        sample: Sample,
        places: np.ndarray | None = None,
        gap: float = 0.0,
        has_pose: bool = False,
    ) -> Self:
        """Laid on the shape `places`, by default the mean. It needs two specimens that differ.

        The fields are smooth enough to move each coordinate by `gap`. With `has_pose` they also
        shift, turn and resize, as they must towards a shape that was aligned on a part.
        """
        if sample.shapes.std(axis=0).max() < LEAST_SPREAD:
            raise InputError("a covariance needs two or more specimens that differ in shape")
        places = sample.mean if places is None else places
        moves, d = sample.shapes - sample.mean, places.shape[1]
        region = (places + moves).reshape(-1, d)
        region = np.vstack(
            [places[spaced(len(places), _REGION)], region[spaced(len(region), _REGION)]]
        )
        lattice = _Lattice.over(region, max(np.sqrt(2 * moves.var(axis=0, ddof=1).mean()), gap))
        with one_blas_thread():
            fit = _fitted(sample, places, lattice)

        # Each parity gets the variance that it has in the sample, which its small directions,
        # being many, would otherwise decide.
        some = spaced(len(places), _REGION)
        reading, wanted = lattice.reading(places[some]), [moves]
        if (mirror := sample.mirror) is not None:
            wanted = [(moves + sign * mirror.of_moves(moves)) / 2 for sign in (1, -1)]
        parts = [*fit.kernels, *fit.own]
        parts = [_without_pose(part, lattice.centres, places[some], reading) for part in parts]
        variances = np.array([np.sum((reading @ part) ** 2) for part in parts])
        variances = variances.reshape(-1, len(wanted))
        totals = [part[:, some].var(axis=0, ddof=1).sum() for part in wanted]
        factors = np.broadcast_to(totals / variances.sum(axis=0), variances.shape).ravel()
        fields = np.vstack([f**0.5 * part for f, part in zip(factors, parts, strict=True)])
        share = (factors * variances.ravel())[len(fit.kernels) :].sum() / sum(totals)
        if has_pose:
            pose = pose_directions(places[some], at=lattice.centres)
            fields = np.vstack([fields, np.sqrt(sum(totals) / len(pose)) * pose])
        fields = lattice.inverse @ _leading(fields, lattice.reading(region))
        about = fit.gain, fit.is_better, float(share), fit.detail
        return cls(places, lattice.centres, lattice.width, fields, *about)

    def at(self, points: np.ndarray) -> Float[np.ndarray, "fields points d"]:
        return gaussian_kernel(points, self.centres, self.width) @ self.fields


@final
@dataclass(frozen=True, eq=False)
class _Lattice:
    """Gaussian bumps as wide as their spacing. A field is given by its values at their centres."""

    centres: np.ndarray
    width: float

    @classmethod
    def over(cls, region: np.ndarray, gap: float) -> Self:
        """The nodes near the region or near its image in the plane `x = 0`."""
        from scipy.spatial import KDTree

        d, width = region.shape[1], max(_LEAST_WIDTH, _WIDTH_IN_GAPS * gap)
        flip = np.append(-1, np.ones(d - 1))
        tree, steps = KDTree(np.vstack([region, region * flip])), range(-2, 3)
        while True:
            cells = np.unique(np.round(tree.data / width), axis=0)
            nodes = cells[:, None] + np.array(list(itertools.product(steps, repeat=d)))
            nodes = width * np.unique(nodes.reshape(-1, d), axis=0)
            nodes = nodes[tree.query(np.where(flip < 0, np.abs(nodes), nodes))[0] < _MARGIN * width]
            if len(nodes) <= _MOST_BUMPS:
                return cls(nodes, width)
            width *= 1.1

    @cached_property
    def inverse(self) -> np.ndarray:
        """From a field's values to the bumps' weights."""
        gram = gaussian_kernel(self.centres, self.centres, self.width)
        return np.linalg.inv(gram + 1e-6 * np.eye(len(gram)))

    def reading(self, points: np.ndarray) -> np.ndarray:
        """From a field's values at the centres to those at the points."""
        return gaussian_kernel(points, self.centres, self.width) @ self.inverse


class _Fit(NamedTuple):
    """Independent fields `(fields, centres, d)` for each term of `C`, the parities in turn."""

    kernels: list[np.ndarray]
    own: list[np.ndarray]
    gain: float
    is_better: bool
    detail: float


def _fitted(sample: Sample, places: np.ndarray, lattice: _Lattice) -> _Fit:
    (count, points, d), centres = sample.shapes.shape, lattice.centres
    knots = farthest_first(places, min(_KNOTS, points))
    contrasts = shape_directions(places[knots])
    seen = contrasts @ np.kron(lattice.reading(places[knots]), np.eye(d))
    data = flattened((sample.shapes - sample.mean)[:, knots]) @ contrasts.T
    rough = _rough(places[knots], lattice.width)
    details = [contrasts @ np.kron(kernel, np.eye(d)) @ contrasts.T for kernel in rough]

    roots = [_root(centres, length * lattice.width) for length in _LENGTHS]
    roots = [part for root in roots for part in _parities(root, centres, sample)]
    kernels, parities = (
        [_outer(flattened(root) @ seen.T) for root in roots],
        len(roots) // len(_LENGTHS),
    )
    shared, groups = [*kernels, *details], [*np.arange(len(roots)) % parities, -1, -1]
    plain = [*np.reshape(kernels, (-1, parities, *kernels[0].shape)).sum(axis=1), *details]
    folds = [Fold(data * np.sqrt(count / (count - 1)), (count - 1) / count, [])]
    plain_groups = [0] * len(_LENGTHS) + [-1, -1]
    usual = fitted_weights(plain, folds, plain_groups)
    weights = fitted_weights(shared, folds, groups) if parities > 1 else usual

    own = []
    if count >= LEAST_SPECIMENS:
        pulls = np.linalg.solve(np.tensordot(weights, shared, 1), data.T).T @ seen
        prior = np.vstack(
            [w**0.5 * flattened(root) for w, root in zip(weights, roots, strict=False)]
        )
        own = _parities((pulls @ prior.T @ prior).reshape(count, -1, d), centres, sample)
        folds = _folds(data, [flattened(part) @ seen.T for part in own])
        weights = fitted_weights(shared, folds, groups, weights)
    bare = [fold._replace(own=[]) for fold in folds]
    usual = fitted_weights(plain, bare, plain_groups, usual) if own else usual
    gain = log_score(shared, folds, weights) - log_score(plain, bare, usual)
    return _Fit(
        [w**0.5 * root for w, root in zip(weights, roots, strict=False)],
        [(w / (count - 1)) ** 0.5 * x for w, x in zip(weights[len(shared) :], own, strict=True)],
        float(gain),
        bool(gain > max(_LEAST_GAIN, (len(weights) - len(usual)) / (count - 1))),
        float(weights[len(roots) : len(shared)].sum()),
    )


def _root(centres: np.ndarray, length: float) -> np.ndarray:
    """Fields whose covariance is the Gaussian kernel times the identity."""
    spectrum, axes = np.linalg.eigh(gaussian_kernel(centres, centres, length))
    kept, d = spectrum > 1e-7 * spectrum[-1], centres.shape[1]
    scalars = (axes[:, kept] * np.sqrt(spectrum[kept])).T
    return np.einsum("kc,ij->kicj", scalars, np.eye(d)).reshape(-1, len(centres), d)


def _parities(fields: np.ndarray, centres: np.ndarray, sample: Sample) -> list[np.ndarray]:
    """The symmetric and the antisymmetric part, or the whole if the sample has no symmetry."""
    from scipy.spatial import KDTree

    if sample.mirror is None:
        return [fields]
    flip = sample.mirror.reflection
    images = fields[:, KDTree(centres).query(centres @ flip)[1]] @ flip
    return [(fields + images) / 2, (fields - images) / 2]


def _rough(points: np.ndarray, width: float) -> list[np.ndarray]:
    """The correlations of detail that neighbours share, and of digitising noise."""
    from scipy.spatial.distance import cdist

    return [np.exp(-cdist(points, points) / (_DETAIL * width)), np.eye(len(points))]


def _folds(data: np.ndarray, parts: list[np.ndarray]) -> list[Fold]:
    """In each, the mean and the sample's covariance come from the specimens outside it."""
    order, folds = np.random.default_rng(0).permutation(len(data)), []
    for held in np.array_split(order, _FOLDS):
        rest = np.setdiff1d(order, held)
        residuals = (data[held] - data[rest].mean(axis=0)) / np.sqrt(1 + 1 / len(rest))
        folds.append(Fold(residuals, 1.0, [np.cov(part[rest].T) for part in parts]))
    return folds


def _without_pose(
    fields: np.ndarray, centres: np.ndarray, shape: np.ndarray, reading: np.ndarray
) -> np.ndarray:
    """Less the shift, turn and resizing that each gives the shape."""
    on_shape, in_space = pose_directions(shape), pose_directions(shape, at=centres)
    measure = flattened(reading.T @ on_shape).T
    amounts = flattened(fields) @ measure @ np.linalg.inv(flattened(in_space) @ measure)
    return fields - np.tensordot(amounts, in_space, 1)


def _leading(fields: np.ndarray, reading: np.ndarray) -> np.ndarray:
    """Few fields with nearly the same covariance in the region: its principal components."""
    weighted = flattened(matrix_power(reading.T @ reading, 0.5) @ fields)
    spectrum, axes = np.linalg.eigh(_outer(weighted))
    kept = np.flatnonzero(np.cumsum(np.maximum(spectrum, 0)) > _LOST * spectrum.sum())[::-1]
    kept = kept[:_MOST_FIELDS]
    return np.tensordot((weighted @ axes[:, kept] / np.sqrt(spectrum[kept])).T, fields, 1)


def _outer(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows
