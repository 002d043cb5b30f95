import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse
from benchmark.fields import GEOMETRIC

START, TARGET = ellipse(24), ellipse(45, 1.1, 0.45)


def fit_flow(unit=1.0, origin=0.0, duration=1.0):
    flow = db.KunitaFlow(0.1 * unit / np.sqrt(duration), 0.5 * unit)
    start = origin + unit * START
    return db.fit(flow, start, domain=db.Circle(), duration=duration, steps=20, iterations=100)


@pytest.fixture(scope="module")
def model():
    return fit_flow()


def test_paths_run_from_the_start_to_the_target(model):
    paths = model.sample(TARGET, n=3)
    assert paths.values.shape == (3, 21, 45, 2)
    np.testing.assert_allclose(paths.times, np.linspace(0, 1, 21))
    np.testing.assert_allclose(paths.values[:, 0] - ellipse(45), 0, atol=1e-14)
    np.testing.assert_array_equal(paths.values[:, -1] - TARGET, 0)


def test_the_same_seed_gives_the_same_paths(model):
    paths = model.sample(TARGET, n=3, seed=4).values
    np.testing.assert_array_equal(fit_flow().sample(TARGET, n=3, seed=4).values, paths)
    np.testing.assert_array_equal(model.sample_each([TARGET] * 3, seed=4).values, paths)
    assert not np.allclose(model.sample(TARGET, n=3, seed=5).values, paths)


def test_times_keeps_only_those(model):
    some = model.sample(TARGET, n=3, times=[0.5, 0.1, 0.5])
    np.testing.assert_allclose(some.times, [0.5, 0.1, 0.5])
    np.testing.assert_allclose(some.values, model.sample(TARGET, n=3).values[:, [10, 2, 10]])


@pytest.mark.parametrize(("unit", "origin", "duration"), [(1e-6, 0, 1e4), (1e6, 1e13, 1e-3)])
def test_units_origin_and_duration_do_not_matter(model, unit, origin, duration):
    paths = fit_flow(unit, origin, duration).sample(origin + unit * TARGET, n=3).values
    np.testing.assert_allclose((paths - origin) / unit, model.sample(TARGET, n=3).values, atol=1e-3)


def test_drift_works_under_jit_on_a_new_grid(model):
    states = np.stack([ellipse(19, 1.1), ellipse(19, 0.9)])
    mapped = jax.jit(jax.vmap(model.drift))(np.array([0.33, 1.0]), states)
    np.testing.assert_allclose(mapped[0], model.drift(0.33, states[0]), atol=1e-5)


def test_digitising_noise_travels_on_a_straight_line(model):
    smooth = ellipse(600, 1.1, 0.45)
    jitter = 0.001 * np.random.default_rng(0).normal(size=smooth.shape)
    clean, rough = (model.sample(target, n=4) for target in (smooth, smooth + jitter))
    carried = clean.times[:, None, None] * jitter
    assert np.std(rough.values - clean.values - carried) < 0.2 * np.std(jitter)


def test_a_saved_model_gives_the_same_paths(model, tmp_path):
    model.save(tmp_path / "flow.bridge")
    loaded = db.load(tmp_path / "flow.bridge")
    np.testing.assert_array_equal(loaded.sample(TARGET).values, model.sample(TARGET).values)


def test_a_model_of_an_sde_takes_its_process_again(geometric_model, tmp_path):
    path, target = tmp_path / "own.bridge", GEOMETRIC.start(20)
    geometric_model.save(path)
    paths = db.load(path, GEOMETRIC.process()).sample(target).values
    np.testing.assert_array_equal(paths, geometric_model.sample(target).values)
    with pytest.raises(db.InputError, match="your own process"):
        db.load(path)
    with pytest.raises(db.InputError, match="another drift or noise"):
        db.load(path, db.Brownian(0.5))


@pytest.mark.slow
def test_landmarks_train_on_a_subset_and_survive_saving(tmp_path):
    start = np.random.default_rng(0).normal(size=(30, 3))
    flow = db.KunitaFlow(0.1, 1.0)
    model = db.fit(flow, start, domain=db.Points(), points=12, steps=10, iterations=100)
    model.save(tmp_path / "points.bridge")
    paths = db.load(tmp_path / "points.bridge").sample(1.05 * start).values
    np.testing.assert_array_equal(paths, model.sample(1.05 * start).values)
    np.testing.assert_array_equal(model.domain.coordinates(30), start)
    with pytest.raises(db.InputError, match="start's 30 points"):
        model.sample(start[:12])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-40], "cut short"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b'steps\\": 20', b'steps\\": 10'), "checksum"),
        (lambda content: b"x,y\n1,2\n", "not a doobridge model"),
    ],
)
def test_a_damaged_file_is_refused(model, tmp_path, damage, message):
    path = tmp_path / "flow.bridge"
    model.save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(db.InputError, match=message):
        db.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.sample(TARGET[:, :1]), "start has 2"),
        (lambda model: model.sample(TARGET[:, 0]), r"\[\.\.\., None\]"),
        (lambda model: model.sample(TARGET * np.nan), "finite"),
        (lambda model: model.sample(TARGET, n=0), "n must be at least 1"),
        (lambda model: model.sample(TARGET, n=10**11), "at most 10,000,000"),
        (lambda model: model.sample(ellipse(10**5), n=10**7), "model.stream"),
        (lambda model: model.check(time=0.33), "nearest to 0.33 is 0.35"),
        (lambda model: model.sample(TARGET, times=[2]), "between 0 and 1"),
        (lambda model: model.sample_each(TARGET), r"\(n, \*grid, d\)"),
        (lambda model: model.drift(0, TARGET), "t must be positive"),
        (lambda model: db.fit(model.process, START, domain=db.Circle), "domain must be"),
        (lambda model: db.fit(model.process, START, domain=db.Circle(), widht=3), "no setting"),
        (lambda model: db.KunitaFlow(-1, 1), "amplitude must be positive"),
    ],
)
def test_a_mistake_names_its_cause(model, call, message):
    with pytest.raises(db.InputError, match=message):
        call(model)


@pytest.mark.slow
def test_double_precision_resolves_an_sde_far_from_the_origin():
    program = """
import jax.numpy as jnp, numpy as np, doobridge as db
process = db.SDE(lambda t, x, s: 0.125 * (x - 1e9), lambda t, x, s, dw: 0.5 * (x - 1e9) * dw)
start = np.full((1, 1), 1e9 + 1)
model = db.fit(process, start, domain=db.Circle(), iterations=500)
logs = np.log(model.sample(start, n=8000, times=[0.5]).values - 1e9)
assert abs(logs.mean()) < 0.02 and abs(logs.std() - 0.25) < 0.01, (logs.mean(), logs.std())
"""
    environment = os.environ | {"JAX_ENABLE_X64": "1"}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


@pytest.mark.slow
def test_landmarks_beyond_the_training_subset_are_calibrated():
    start, flow = np.random.default_rng(0).normal(size=(30, 3)), db.KunitaFlow(0.1, 1.0)
    model = db.fit(flow, start, domain=db.Points(), points=12, steps=10, iterations=100)
    assert model.check(500).passed


@pytest.mark.slow
def test_the_order_of_landmarks_does_not_matter():
    random = np.random.default_rng(0)
    start, order = random.normal(size=(30, 3)), random.permutation(30)
    one, other = (
        db.fit(db.KunitaFlow(0.1, 1.0), x, domain=db.Points(), points=12, steps=10, iterations=100)
        .sample(1.05 * x)
        .values
        for x in (start, start[order])
    )
    np.testing.assert_allclose(one[:, :, order], other, atol=1e-4)


@pytest.mark.parametrize(
    "path",
    sorted(Path(__file__).parents[1].glob("format_*/*.bridge")),
    ids=lambda path: str(path)[-20:],
)
def test_a_model_of_any_format_has_the_drift_that_it_was_saved_with(path, tmp_path):
    process = db.SDE(lambda t, x, s: -(x**3), lambda t, x, s, dw: (1 + s**2) * jnp.cos(x) * dw)
    coupled = db.SDE(lambda t, x, s: jnp.roll(x, 1, 0) - x - x**3, lambda t, x, s, dw: dw)
    process = {"own": process, "vector": process, "coupled": coupled}.get(path.stem)
    db.load(path, process).save(tmp_path / "again")
    model = db.load(tmp_path / "again", process)
    with np.load(path.with_suffix(".npz")) as saved:
        drift = model.drift(0.6, saved["x"], saved.get("start"))
        np.testing.assert_allclose(drift, saved["drift"], atol=1e-4)
