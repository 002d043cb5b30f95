"""Compilation, memory, precision and several devices."""

import os
import socket
import subprocess
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse
from doobridge.processes import paths, randomness
from doobridge.storage import container
from doobridge.training import examples

START, TARGET, FLOW = ellipse(12), ellipse(40, 1.1, 0.45), db.KunitaFlow(0.1, 0.8)


def fit_flow(seed=0):
    return db.fit(FLOW, START, domain=db.Circle(), steps=8, iterations=20, seed=seed)


@pytest.fixture(scope="module")
def model():
    return fit_flow()


@pytest.fixture
def compilations():
    seen = []

    def listen(event, seconds, **about):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(about)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


def test_a_new_target_seed_or_time_compiles_nothing(model, compilations, tmp_path):
    def work(model, target, seed):
        db.simulate(FLOW, target, domain=db.Circle(), n=5, seed=seed)
        model.sample(target, n=5, seed=seed)
        model.check(32, seed)

    work(model, TARGET, 0)
    model.save(tmp_path / "model")
    compilations.clear()
    work(fit_flow(seed=1), ellipse(40, 0.9, 0.55), 2)
    work(db.load(tmp_path / "model"), ellipse(40, 1.0, 0.55), 3)
    model.sample(TARGET, n=5, times=[0.25, 0.5])
    assert compilations == []
    model.sample(ellipse(41), n=5)
    assert compilations, "a new grid must be counted"


@pytest.mark.parametrize("seeing", [{}, {"noise": 0.02}])
def test_the_budget_changes_no_path(model, seeing):
    whole = model.sample(TARGET, n=7, seed=3, **seeing).values
    blocks = list(model.stream(TARGET, n=7, seed=3, memory=4e-5, **seeing))
    assert [len(block.values) for block in blocks] == [2, 2, 2, 1]
    np.testing.assert_allclose(np.concatenate([b.values for b in blocks]), whole, atol=1e-5)
    moments = db.moments(blocks)
    assert moments.n == 7
    np.testing.assert_allclose(moments.mean, whole.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(moments.std, whole.std(axis=0), atol=1e-5)


def test_a_fine_grid_in_blocks_has_the_paths_of_a_coarser_one(model):
    fine, coarse = (model.sample(ellipse(size, 1.1, 0.45)).values for size in (5000, 1000))
    np.testing.assert_allclose(fine[:, :, ::5], coarse, atol=1e-5)


def test_pairs_stream_as_they_sample():
    starts, targets = np.random.default_rng(0).normal(size=(2, 3, 6, 1))
    model = db.fit(db.Brownian(0.1), starts=starts, domain=db.Circle(), steps=4)
    how = {"pairs": "independent", "n": 9}
    whole = model.sample_pairs(starts, targets, **how)
    blocks = list(model.stream_pairs(starts, targets, memory=3e-6, **how))
    assert len(blocks) == 3
    np.testing.assert_allclose(np.concatenate([b.values for b in blocks]), whole.values, atol=1e-6)
    np.testing.assert_array_equal(np.concatenate([b.pairs for b in blocks]), whole.pairs)


def test_more_paths_than_the_budget_holds():
    model, target = db.fit(db.Brownian(0.2), np.full((50, 1), 1e6), domain=db.Circle()), 1e6 + 1
    tracemalloc.start()
    moments = db.moments(model.stream(np.full((50, 1), target), n=8000, memory=0.05))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.05e9 < 8000 * moments.mean.nbytes / 6
    # Five standard errors, from 8,000 paths of 50 independent points.
    assert abs(moments.mean[50].mean() - (1e6 + 0.5)) < 5 * 0.1 / np.sqrt(400_000)
    assert abs(moments.std[50].mean() / 0.1 - 1) < 5 / np.sqrt(800_000)


def test_the_command_line_streams_or_keeps_summaries(run):
    np.save("start.npy", START)
    np.save("target.npy", TARGET)
    assert run("fit start.npy --process brownian --amplitude 0.1 --steps 400")[0] == 0
    command = "sample model.bridge target.npy --n 5"
    assert run(f"{command} --memory 0.002 --format csv --format tps")[0] == 0
    whole = db.load("model.bridge").sample(TARGET, n=5).values
    np.testing.assert_allclose(np.load("sample/paths.npz")["values"], whole, atol=1e-6)
    assert run("export sample again.npz --every 200")[0] == 0
    np.testing.assert_allclose(np.load("again.npz")["values"], whole[:, ::200], atol=1e-6)
    for name in ("paths.csv", "paths.tps"):
        shapes = db.read_shapes(f"sample/{name}")
        np.testing.assert_allclose(shapes["path5_t0.5"], whole[4, 200], atol=1e-6)

    Path("sample/notes.txt").write_text("mine")
    assert run(f"{command} --memory 0.002 --summaries-only")[0] == 0
    np.testing.assert_allclose(np.load("sample/moments.npz")["std"], whole.std(axis=0), atol=1e-6)
    left = ["bridge.png", "moments.npz", "notes.txt", "summary.json"]
    assert sorted(os.listdir("sample")) == left
    assert "summaries alone" in run("plot sample")[1]


@pytest.mark.slow
def test_an_accelerator_gets_whole_products_and_gives_the_same_paths(model, monkeypatch, tmp_path):
    """A CPU cannot round as a GPU does, so this reads the programs that one would be given."""
    expected = model.sample(TARGET, n=5).values
    for module in (examples, paths):
        monkeypatch.setattr(module, "is_accelerated", lambda: True)

    def products():
        lines = [line for file in tmp_path.glob("*.mlir") for line in file.read_text().split("\n")]
        return ["HIGHEST" in line for line in lines if "stablehlo.dot_general" in line]

    jax.config.update("jax_dump_ir_to", str(tmp_path))
    try:
        with jax.default_matmul_precision("tensorfloat32"):  # a new setting compiles all anew
            found = fit_flow().sample(TARGET, n=5).values
            heat = db.fit(db.StochasticHeat(0.02, 0.3, 0.1), START, domain=db.Interval(), steps=4)
            heat.drift(0.5, heat.sample(TARGET).values[0, 2])
            assert len(products()) > 100
            assert all(products())
            jnp.matmul(START, START.T)
            assert not all(products())
    finally:
        jax.config.update("jax_dump_ir_to", "")
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.fixture
def _same_numbers(monkeypatch):
    """The random numbers that several devices take."""
    with mock.patch.object(jax, "device_count", return_value=2):
        algorithm = randomness._algorithm()
    monkeypatch.setattr(randomness, "_algorithm", lambda: algorithm)


@pytest.mark.usefixtures("_same_numbers")
def test_three_devices_give_the_paths_of_one(tmp_path):
    program = """
import numpy as np, doobridge as db
model = db.fit(db.Brownian(0.1), np.zeros((6, 1)), domain=db.Circle(), steps=4)
values = model.sample(np.ones((6, 1)), n=5).values
"""
    check = "import jax; assert jax.device_count() == 3; np.save('paths.npy', values)"
    devices = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", program + check], env=devices, cwd=tmp_path, check=True)
    exec(program, here := {})
    np.testing.assert_allclose(np.load(tmp_path / "paths.npy"), here["values"], atol=1e-6)


@pytest.mark.usefixtures("_same_numbers")
@pytest.mark.slow
def test_two_hosts_of_two_devices_train_the_model_of_one(run):
    np.save("start.npy", [[0.5], [0.6]])
    Path("own.py").write_text(
        "import doobridge as db\np = db.SDE(lambda t, x, s: 0 * x, lambda t, x, s, dw: x * dw / 2)"
    )
    words = "fit start.npy --process own.py --domain circle --steps 8 --iterations 20"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    job |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    job |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "SLURM_LOCALID": "0"}
    command = [sys.executable, "-m", "doobridge", "--distributed", *words.split()]
    tasks = [subprocess.Popen(command, env=os.environ | job | {"SLURM_PROCID": k}) for k in "01"]
    try:
        assert run(f"{words} --out alone.bridge")[0] == 0
        assert [task.wait(240) for task in tasks] == [0, 0]
    finally:
        for task in tasks:
            task.kill()
    shared, alone = (container.read(f"{name}.bridge")[1] for name in ("model", "alone"))
    assert np.abs(alone["typical/operator/projection/weight"]).max() > 1e-3
    for name, array in alone.items():
        np.testing.assert_allclose(shared[name], array, rtol=1e-3, atol=1e-4, err_msg=name)
