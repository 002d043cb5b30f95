import jax.numpy as jnp
import numpy as np
import pytest

import doobridge as db
from benchmark.organisms import MIRROR, pose_share, scattered, wings
from doobridge.model.specimens.learning import choose_flow, choose_flow_between
from doobridge.shapes.symmetry import find_mirror

SHAPES = wings(40)
MEAN = SHAPES.mean(axis=0)


def covariance(flow, points):
    return np.asarray(flow.kernel(jnp.asarray(points), jnp.asarray(points))).reshape(
        points.size, -1
    )


def ends(flow, start, n=2000):
    return db.simulate(flow, start, domain=db.Circle(), n=n, steps=8, times=[1]).values[:, 0]


def test_the_flow_gives_the_mean_the_samples_covariance_and_symmetry():
    flow, aligned = db.learn_flow(SHAPES), [db.procrustes(x, MEAN)(x) for x in SHAPES]
    sample = np.cov(np.reshape(aligned, (40, -1)).T)
    assert np.linalg.norm(covariance(flow, MEAN) - sample) < 0.15 * np.linalg.norm(sample)
    kunita = db.KunitaFlow(flow.amplitude, 0.5)
    assert np.linalg.norm(covariance(kunita, MEAN) - sample) > 0.7 * np.linalg.norm(sample)

    simulated, mirror = ends(flow, MEAN), find_mirror(SHAPES)
    # The noise is that of the kernel: a variance in one direction from 2000 paths errs by 3.2%.
    assert simulated.var(axis=0).mean() == pytest.approx(flow.amplitude**2, rel=0.1)
    assert mirror.asymmetry(simulated) == pytest.approx(
        mirror.asymmetry(np.array(aligned)), rel=0.3
    )
    assert pose_share(simulated) < 0.02


def test_the_flow_follows_a_start_into_its_frame_and_units():
    raw, turn = scattered(SHAPES), 30 * np.array([[0.6, 0.8], [-0.8, 0.6]])
    plain = db.learn_flow(SHAPES)
    assert plain.placed_on(SHAPES[3]) is plain
    assert plain.placed_on(np.roll(SHAPES[3], 11, axis=0)) is plain
    moved = db.learn_flow(raw).placed_on(MEAN @ turn + 5)
    back = np.kron(np.eye(40), np.linalg.inv(turn))
    own, other = covariance(plain, MEAN), back.T @ covariance(moved, MEAN @ turn + 5) @ back
    assert np.linalg.norm(own - other) < 0.03 * np.linalg.norm(own)
    with pytest.raises(db.InputError, match="learned in 2-D"):
        db.simulate(plain, np.eye(3), domain=db.Points())


def test_two_symmetric_ends_alone_give_a_symmetric_flow():
    pair = wings(2, asymmetry=0, noise=0)
    flow = choose_flow_between(pair[:1], pair[1:], {}, db.Kind.CLOSED, 1.0).process
    assert flow.amplitude == pytest.approx(np.sqrt(np.mean(np.diff(pair, axis=0) ** 2)))
    simulated = ends(flow, pair[0])
    assert np.abs(simulated[:, ::-1] * MIRROR - simulated).max() < 1e-3 * flow.amplitude


def test_a_flow_is_not_learned_where_a_kernel_does_as_well():
    start = MEAN * [1, 0.7] + 0.2 * MEAN[:, :1] ** 2 * [1, 0]
    kunita = dict(enumerate(ends(db.KunitaFlow(0.02, 0.5), start, 12)))
    assert choose_flow(kunita).process is None
    assert choose_flow(dict(enumerate(SHAPES[:12]))).process is not None
    assert "differ" in choose_flow({"a": MEAN, "b": 2 * MEAN}).text
    with pytest.raises(db.InputError, match="same points"):
        db.learn_flow([*SHAPES[:3], MEAN[:30]])


def test_a_model_of_a_learned_flow_is_saved_whole_and_samples_another_grid(tmp_path):
    flow = db.learn_flow(SHAPES)
    model = db.fit(flow, SHAPES[0], domain=db.Circle(), steps=8, iterations=0, far_targets=False)
    model.save(tmp_path / "wings.bridge")
    target = db.Circle().interpolate(SHAPES[1], (90,))
    paths, again = (own.sample(target, 4) for own in (model, db.load(tmp_path / "wings.bridge")))
    np.testing.assert_array_equal(paths.values, again.values)
    assert paths.values.shape == (4, 9, 90, 2)
    assert not db.crosses_itself(paths.values).any()


@pytest.mark.slow
def test_the_bridges_of_a_learned_flow_are_calibrated_and_symmetric():
    model = db.fit(db.learn_flow(SHAPES), SHAPES[0], domain=db.Circle(), target=SHAPES[1])
    assert model.check().passed
    mirror, middles = find_mirror(SHAPES), model.sample(SHAPES[1], 400, times=[0.5]).values[:, 0]
    assert 0.5 < mirror.asymmetry(middles) / mirror.asymmetry(SHAPES) < 2


@pytest.mark.slow
def test_the_manuals_recipe_serves_a_target_with_missing_points():
    target = 50 * SHAPES[1]
    target[5:12] = np.nan
    pair = db.prepare(SHAPES[0], target, kind="closed")
    flow = db.choose_kunita(pair.start, pair.target).process
    model = db.fit(flow, pair.start, domain=pair.domain, iterations=0, far_targets=False)
    values = db.shape_alone(model.sample(pair.target, 8, observed=pair.observed)).values
    np.testing.assert_allclose(values[0, -1, 12:], pair.target[12:], atol=1e-4)
    assert values[:, -1, 8].std(axis=0).min() > 0


@pytest.mark.slow
def test_a_flow_whose_bridges_are_wrong_at_a_few_points_is_not_taken(data, run):
    """At four of the trilobites' 88 landmarks, their variance would be 70% too large."""
    file = data / "tps_trilobites" / "data_landmark_trilobite_cephala.tps"
    status, printed = run(f"bridge {file} --from UA-6897 --to N_704_47_CSGM --out result")
    assert status == 0, printed
    assert db.load("result/model.bridge").check(2000).verdict != "failed"
