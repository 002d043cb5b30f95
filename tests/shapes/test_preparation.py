import itertools

import numpy as np
import pytest
import shapely
from scipy import spatial

import doobridge as db
from benchmark.drift import ellipse
from benchmark.specimens import disguised, gap_between
from doobridge.numerics.geometry import radius
from doobridge.shapes.generated import butterfly

START, TARGET = butterfly(300, 0.9, 0.8), butterfly(300, 1.15, 1.3) @ [[1, 0.1], [0, 1]]
CLOUD = np.random.default_rng(0).normal(size=(20, 3))


def steps(prepared):
    return {step["step"]: step for step in prepared.steps}


def staircase(polygon):
    """Pixel centres round a polygon."""
    ring = np.rint(db.resample(polygon, 4000))
    return ring[np.any(ring != np.roll(ring, 1, axis=0), axis=1)]


@pytest.mark.parametrize(
    ("shape", "kind"),
    [
        (START, "closed"),
        (ellipse(16), "closed"),
        (np.vstack([START, START[:1]]), "closed"),
        (np.where(np.arange(300)[:, None] < 40, np.nan, START), "closed"),
        (START[:200], "open"),
        (ellipse(100)[:90], "open"),
        (ellipse(9), "landmarks"),
        (CLOUD, "landmarks"),
        (np.random.default_rng(0).permutation(START), "landmarks"),
    ],
)
def test_kinds_are_told_apart_in_any_units(shape, kind):
    assert db.kind_of(shape) == db.kind_of(1e-6 * shape + 3) == kind


def test_procrustes_agrees_with_scipy_and_reflects_only_if_asked():
    other = CLOUD + 0.2 * np.random.default_rng(1).normal(size=CLOUD.shape)
    turn = spatial.transform.Rotation.from_rotvec([1, 2, 0.5]).as_matrix()
    centred = [x - x.mean(axis=0) for x in (CLOUD, other)]
    best = spatial.transform.Rotation.align_vectors(*centred)[0].apply(centred[1])
    expected = best * radius(CLOUD) / radius(other) + CLOUD.mean(axis=0)
    moved = 40 * other @ turn + 7
    np.testing.assert_allclose(db.procrustes(moved, CLOUD)(moved), expected, atol=1e-10)
    assert db.procrustes(moved, CLOUD, keep_size=True).scale == 1
    assert not db.procrustes(-moved, CLOUD).reflects
    np.testing.assert_allclose(db.procrustes(-moved, CLOUD, reflect=True)(-moved), expected)
    assert ["mirror" in steps(db.prepare(CLOUD, x)) for x in (moved, -moved)] == [False, True]


def test_an_outline_is_reflected_only_if_asked():
    mirrored = db.resample(TARGET * [-1, 1], 400)
    assert not db.prepare(TARGET, mirrored).alignment.reflects
    same = db.prepare(TARGET, mirrored, reflect=True)
    assert np.abs(same.target - same.start).max() < 0.02


@pytest.mark.parametrize("points", [300, 170, 911])
@pytest.mark.parametrize("closed", [True, False])
def test_a_disguised_target_gives_the_same_ends(points, closed):
    start, target = (START, TARGET) if closed else (START[:200], TARGET[:200])
    plain, hidden = db.prepare(start, target), disguised(target, points, closed, seed=points)
    prepared = db.prepare(start, hidden)
    assert prepared.kind == plain.kind
    assert steps(plain)["correspond"]["by"] == "index"
    assert gap_between(plain, prepared) < 0.015
    assert gap_between(plain, db.prepare(start, hidden, align=False)) > 1
    assert {*map(tuple, start)} <= {*map(tuple, prepared.start)}


def test_equal_outlines_keep_their_points_in_the_order_that_fits():
    plain, shuffled = db.prepare(START, TARGET), np.roll(TARGET[::-1], 77, axis=0)
    again = db.prepare(START, shuffled)
    np.testing.assert_allclose(again.target, plain.target, atol=1e-12)
    assert steps(again)["correspond"]["reversed"]
    forced = db.prepare(START, shuffled, match="index", align=False)
    np.testing.assert_array_equal(forced.target, shuffled)
    assert "elastic" in steps(db.prepare(START, TARGET, match="elastic"))["correspond"]["by"]


def test_repeated_points_are_dropped_from_curves_but_not_from_landmarks():
    untidy = np.vstack([TARGET[:50], TARGET[49:], TARGET[:1]])
    prepared = db.prepare(START, untidy)
    np.testing.assert_array_equal(prepared.target, db.prepare(START, TARGET).target)
    assert steps(prepared)["drop"]["points"] == [51, 302]
    assert len(db.prepare(untidy, untidy, kind="landmarks").start) == 302


def test_a_pixel_outline_keeps_its_spike_and_stops_touching_itself():
    cell = staircase([[0, 0], [30, 0], [30, 15], [55, 15], [30, 15], [30, 30], [0, 30]])
    prepared = db.prepare(cell, ellipse(50))
    assert db.crosses_itself(cell)
    assert not db.crosses_itself([prepared.start, prepared.target]).any()
    assert shapely.hausdorff_distance(*map(shapely.linearrings, (cell, prepared.start))) < 0.6
    eight = ellipse(60)[:, :1] * np.hstack([np.ones((60, 1)), ellipse(60)[:, 1:]])
    assert "crosses" in steps(db.prepare(eight, eight))


def test_missing_landmarks_are_unobserved_estimated_or_refused():
    random = np.random.default_rng(2)
    sample = {str(k): CLOUD @ (np.eye(3) + 0.1 * random.normal(size=(3, 3))) + k for k in range(9)}
    whole, lost = sample.pop("0"), np.arange(20)[:, None] == 4
    damaged = np.where(lost, np.nan, whole)
    assert db.prepare(sample["1"], damaged).observed.tolist() == (~lost[:, 0]).tolist()
    prepared = db.prepare(damaged, sample["1"], specimens=sample)
    np.testing.assert_allclose(prepared.start, whole, atol=1e-6)  # the shapes are affine images
    assert steps(prepared)["estimate"]["points"] == [5]
    with pytest.raises(db.InputError, match="lacks point 5"):
        db.prepare(damaged, sample["1"])


def test_a_gap_in_a_resampled_outline_stays_unobserved():
    target = db.resample(TARGET, 500)
    target[100:150] = np.nan
    assert np.mean(~db.prepare(START, target).observed) == pytest.approx(0.1, abs=0.04)


def test_the_mean_recovers_the_shape_behind_noisy_copies():
    random, turns = np.random.default_rng(3), spatial.transform.Rotation.random(50, 0).as_matrix()
    copies = [(k + 1) * (CLOUD + random.normal(0, 0.05, (20, 3))) @ t for k, t in enumerate(turns)]
    mean = db.procrustes_mean(copies)
    assert radius(mean) == pytest.approx(np.mean(list(map(radius, copies))), rel=0.01)
    assert np.std(db.procrustes(mean, CLOUD)(mean) - CLOUD) < 1.3 * 0.05 / np.sqrt(50)
    outlines = [disguised(START, 200 + 30 * k, True, seed=k) for k in range(5)]
    mean = db.prepare(START, db.procrustes_mean(outlines))
    assert gap_between(mean, db.prepare(START, START)) < 0.01


def test_members_of_two_groups_share_points_and_a_frame():
    starts = [disguised(START, 200 + k, True, seed=k) for k in range(3)]
    prepared = db.prepare_groups(starts, [disguised(START, 333, True, seed=9)])
    assert prepared.start.shape[0] == 3
    assert np.abs(prepared.start - prepared.target).max() < 0.05 * radius(starts[0])


@pytest.mark.parametrize(
    "file",
    [
        "papilio_outlines/Papilionidae_landmarks.txt",
        "mosquito_outlines/data_outline_mosquito_wings.csv",
    ],
)
def test_real_outlines_that_correspond_keep_their_indices(data, file):
    for pair in itertools.pairwise(db.read_shapes(data / file).values()):
        account = steps(db.prepare(*pair, kind="closed"))["correspond"]
        assert account["text"] == "Points correspond by index"
