import numpy as np
import pytest

import doobridge as db
from benchmark.organisms import MIRROR, scattered, wings
from doobridge.inference.specimens.held_out import REGRESSION, SPLINE, held_out_points
from doobridge.inference.specimens.ridge import Ridge
from doobridge.inference.specimens.scores import OURS, ranks_among
from doobridge.shapes.sample import Sample

GAP = slice(5, 11)


def damaged(shape):
    shape = shape.copy()
    shape[GAP] = np.nan
    return shape


def test_the_draws_have_the_conditional_law_of_a_gaussian_sample():
    """Small moves of six landmarks in 3-D, for which a free pose is a flat prior on seven moves."""
    from doobridge.shapes.alignment import pose_directions

    random = np.random.default_rng(0)
    mean, root = random.normal(size=(6, 3)), 1e-3 * random.normal(size=(18, 18)) / np.arange(1, 19)
    shapes = mean + (random.normal(size=(251, 18)) @ root.T).reshape(-1, 6, 3)
    pose = pose_directions(mean).reshape(7, 18)
    precision = np.linalg.inv(root @ root.T + pose.T @ pose)
    covariance = np.linalg.inv(precision[:3, :3])
    exact = mean[0] - covariance @ precision[:3, 3:] @ (shapes[0] - mean).ravel()[3:]

    shape = np.vstack([[np.nan] * 3, shapes[0, 1:]])
    draws = db.complete(shape, scattered(shapes[1:]), n=4000)[:, 0]
    white = (draws - exact) @ np.linalg.cholesky(precision[:3, :3])
    # A regression on 8 features of 250 specimens errs by √(9 / 250) = 0.19 deviations, and a
    # variance from them by 9%. The bounds are three times those.
    assert np.abs(white.mean(axis=0)).max() < 0.57
    assert np.mean(white.var(axis=0)) == pytest.approx(1, abs=0.27)
    # The control: the marginal law, which ignores the seen points.
    assert np.trace(precision[:3, :3] @ (root @ root.T)[:3, :3]) / 3 > 3


def test_a_completion_is_in_the_frame_of_its_shape_whatever_that_is():
    shapes = wings(21)
    shape, plain = damaged(shapes[0]), db.complete(damaged(shapes[0]), shapes[1:], n=50)
    assert plain.shape == (50, 40, 2)
    assert (np.delete(plain, GAP, axis=1) == np.delete(shape, GAP, axis=0)).all()
    assert np.abs(plain.mean(axis=0) - shapes[0]).max() < 0.04

    turn = 250 * np.array([[0.6, 0.8], [-0.8, 0.6]])
    moved = db.complete(shape @ turn + 7, shapes[1:], n=50)
    np.testing.assert_allclose(moved, plain @ turn + 7, atol=1e-5)
    other_way = db.complete(np.roll(shape, 9, axis=0), shapes[1:], n=50)
    np.testing.assert_allclose(np.roll(other_way, -9, axis=1), plain, atol=1e-7)


def test_mirror_images_and_damaged_specimens_serve_as_the_sample():
    shapes = wings(31, asymmetry=1)[:, ::2] + 0.3 * np.random.default_rng(0).normal(size=(20, 2))
    sample = scattered(shapes[1:])
    sample[::2] *= MIRROR
    sample[np.arange(30), np.arange(30) % 20] = np.nan
    draws = db.complete(damaged(shapes[0]) * MIRROR, sample) * MIRROR
    assert np.abs(draws.mean(axis=0) - shapes[0]).max() < 0.5 * shapes.std(axis=0).max()


def test_a_crushed_specimen_is_completed_from_its_own_points():
    shapes = wings(21)
    crushed = shapes[0] @ [[1, 0], [0.9, 0.3]]
    assert np.abs(db.complete(damaged(crushed), shapes[1:]).mean(axis=0) - crushed).max() < 0.08


def test_held_out_points_are_covered_and_nearer_than_by_the_usual_methods():
    scores = held_out_points(Sample.of(scattered(wings(40)))).scores
    assert scores[OURS].error < min(scores[SPLINE].error, scores[REGRESSION].error)
    # 80 cases of five points that err together: a standard error of at most 2.4%.
    assert 0.9 < scores[OURS].coverage() < 0.995


@pytest.mark.parametrize("rows", [6, 12])
def test_the_residuals_left_out_are_those_of_a_fit_without_the_specimen(rows):
    features, values = np.random.default_rng(0).normal(size=(2, rows, 9))
    ridge, rest = Ridge.of(features, 6, False), np.arange(rows) % 6 > 0
    # The penalty is relative to the features' size, which the specimen changes.
    penalty = 0.1 * features.var(axis=0).sum() / features[rest].var(axis=0).sum()
    guess = Ridge.of(features[rest], 5, False).predict(features[:1], values[rest], penalty)
    np.testing.assert_allclose(ridge.left_out(values, 0.1)[0], values[0] - guess[0])


def test_ranks_among_draws_are_uniform_only_for_the_right_law():
    draws = np.random.default_rng(0).standard_t(5, size=(65, 4000, 2)) * [1, 0.1]
    assert np.mean(ranks_among(draws[1:], draws[0]) < 0.95) == pytest.approx(31 / 33, abs=0.015)
    assert np.mean(ranks_among(draws[1:], 2 * draws[0]) < 0.95) < 0.8


@pytest.mark.parametrize(
    ("shape", "specimens", "message"),
    [
        (damaged(wings(1)[0]), wings(2), "needs 3 specimens"),
        (damaged(wings(1)[0]), wings(5, 30), "no specimen has 40 points"),
        (damaged(wings(1)[0]), [damaged(x) for x in wings(5)], "no specimen has point 6"),
        (np.full((40, 2), np.nan), wings(5), "too few points"),
        (np.zeros(40), wings(5), r"\(points, 2\)"),
    ],
)
def test_what_cannot_be_completed_is_refused(shape, specimens, message):
    with pytest.raises(db.InputError, match=message):
        db.complete(shape, specimens)


@pytest.mark.slow
def test_real_outlines_are_completed_better_than_by_regression(data):
    shapes = db.read_shapes(data / "papilio_outlines" / "Papilionidae_landmarks.txt")
    scores = held_out_points(Sample.of(shapes)).scores
    assert scores[OURS].error < 0.8 * scores[REGRESSION].error
    assert 0.9 < scores[OURS].coverage() < 0.98
