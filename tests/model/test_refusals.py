"""What is refused before any training, and what only looks as if it should be."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse
from doobridge.model.fields import learning
from doobridge.storage import container
from doobridge.validation import limits

S, OUTLINE, CIRCLE = db.Circle().coordinates(64), ellipse(24), {"domain": db.Circle()}
FLOW, WAVE = db.KunitaFlow(0.1, 0.8), np.sin(2 * np.pi * S)
GROWTH = db.SDE(lambda t, x, s: 0 * x, lambda t, x, s, dw: 0.3 * x * dw[0], 1)
SHIFT = db.SDE(lambda t, x, s: 0 * x, lambda t, x, s, dw: 0.1 * dw[0], 1)
JITTER = np.random.default_rng(0).normal(size=S.shape)


class TrainedError(Exception):
    pass


@pytest.fixture
def _no_training(monkeypatch):
    def stop(*arguments):
        raise TrainedError

    monkeypatch.setattr(learning, "train", stop)


@pytest.mark.usefixtures("_no_training")
@pytest.mark.parametrize(
    ("process", "start", "target", "cause"),
    [
        (GROWTH, 1 + 0 * S, -0.2 + 0 * S, "change a sign"),
        (GROWTH, 1 + 0 * S, np.exp(WAVE), "standard deviations"),
        (GROWTH, 1 + 0 * S, 1.2 + 0.05 * JITTER, None),
        (GROWTH, 1 + 0 * S, 1 + 0.2 * JITTER, None),
        (SHIFT, 0 * S, 0.3 * WAVE, "never moves"),
        (SHIFT, 0 * S, 0.1 * JITTER, None),
        (SHIFT, 0 * S, 5 + 0.3 * WAVE, None),
        (FLOW, OUTLINE, OUTLINE[::-1], "other way round"),
        (FLOW, OUTLINE, OUTLINE, None),
        (FLOW, WAVE, -WAVE, "keeps the order"),
    ],
)
def test_only_a_target_outside_the_support_is_refused(process, start, target, cause):
    with pytest.raises(db.InputError if cause else TrainedError, match=cause):
        db.fit(process, start, target=target, steps=20, **CIRCLE)


@pytest.mark.usefixtures("_no_training")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 10**9}, "steps must be at most"),
        ({"steps": 0}, "at least 1"),
        ({"steps": 2.5}, "whole number"),
        ({"duration": 1e300}, "choose other units"),
        ({"duration": -1}, "positive"),
        ({"iterations": 10**12}, "iterations must be at most"),
        ({"width": 10**6}, "width must be at most"),
        ({"batch": 65536, "width": 1024, "points": 4000}, "GB"),
        ({"points": 10**7}, "at most 1,000,000"),
        ({"start": np.zeros((limits.POINTS + 1, 1))}, "at most 1,000,000"),
        ({"start": OUTLINE * 1e40}, "choose other units"),
        ({"start": OUTLINE + 1e14}, "lost"),
        ({"start": np.where(OUTLINE > 0.9, np.inf, OUTLINE)}, "finite"),
        ({"start": "wings.tps"}, "real numbers"),
        ({"target": np.zeros((24, 3))}, "start has 2"),
    ],
)
def test_an_absurd_problem_is_refused(change, message):
    with pytest.raises(db.InputError, match=message):
        db.fit(FLOW, **{"start": OUTLINE} | CIRCLE | change)


@pytest.mark.parametrize(
    ("drift", "noise", "message"),
    [
        (lambda t, x: x, lambda t, x, s, dw: dw, "failed"),
        (lambda t, x, s: None, lambda t, x, s, dw: dw, "drift"),
        (lambda t, x, s: {}["rate"], lambda t, x, s, dw: dw, "KeyError"),
        (lambda t, x, s: 1j * x, lambda t, x, s, dw: dw, "real"),
        (lambda t, x, s: x, lambda t, x, s, dw: 0 * dw, "no noise"),
        (lambda t, x, s: x, lambda t, x, s, dw: dw + x * dw**2, "linear in dw"),
        (lambda t, x, s: x, lambda t, x, s, dw: dw + (t > 0.8) * jnp.abs(dw), "linear in dw"),
    ],
)
def test_a_wrong_sde_is_refused_when_first_used(drift, noise, message):
    with pytest.raises(db.InputError, match=message):
        db.fit(db.SDE(drift, noise), np.zeros((1, 2)), domain=db.Points())


@pytest.mark.parametrize("states", [OUTLINE, WAVE, 0 * WAVE], ids=["outline", "wave", "zero"])
def test_the_start_may_be_the_target(run, states):
    np.save("one.npy", states)
    assert run("bridge one.npy one.npy --n 2 --steps 4 --iterations 0")[0] == 0
    values = np.load("bridge/paths.npz")["values"]
    np.testing.assert_allclose(values[0, [0, -1]], [states, states], atol=1e-12)
    assert 0 < np.abs(values[:, 2] - states).max() < 0.02


def test_the_command_line_gives_one_bridge_in_any_units(run):
    found = []
    for unit, origin in ((1, 0), (1e-6, 0), (1e6, 0), (1, 1e8)):
        np.save("both.npy", origin + unit * np.array([OUTLINE, ellipse(24, 1.2, 0.4)]))
        assert run("bridge both.npy --from 1 --to 2 --n 2 --steps 4 --iterations 0")[0] == 0
        found.append((np.load("bridge/paths.npz")["values"] - origin) / unit)
    np.testing.assert_allclose(found[1:], found[:1] * 3, atol=1e-4)


@pytest.mark.slow
def test_what_is_past_a_limit_is_refused_in_little_memory(tmp_path):
    with (tmp_path / "large.csv").open("wb") as large:
        large.truncate(50 * limits.FILE_BYTES)
    with (tmp_path / "lying.npy").open("wb") as lying:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 2)}
        np.lib.format.write_array_header_1_0(lying, header)
    with zipfile.ZipFile(tmp_path / "packed.npz", "w") as packed:
        packed.writestr("a.npy", b"")
        packed.filelist[0].file_size = 2 * limits.FILE_BYTES
    (tmp_path / "lying.tps").write_text("LM=999999999\n0 0\n")
    (tmp_path / "lying.nts").write_text("1 999999999 999999999 0 DIM=2\n0 0\n")
    np.save(tmp_path / "ok.npy", OUTLINE)
    commands = {
        "info large.csv": "limit of 500 MB",
        "info packed.npz": "limit of 500 MB",
        "info lying.npy": "not a whole",
        "info lying.tps": "1 lines follow",
        "info lying.nts": "promises",
        "bridge ok.npy ok.npy --steps 100001": "--steps",
        "bridge ok.npy ok.npy --n 10000001": "--n",
        "bridge ok.npy ok.npy --n 10000000 --steps 100000": "--summaries-only",
    }
    for words, message in commands.items():
        capped = ["sh", "-c", 'ulimit -v 1000000; ulimit -t 10; exec "$@"', "-", sys.executable]
        done = subprocess.run(
            [*capped, "-m", "doobridge", *words.split()],
            cwd=tmp_path,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda about, arrays: about.update(format_version=99, process=7), "format version 99"),
        (lambda about, arrays: about.pop("steps"), "not a whole"),
        (lambda about, arrays: about["process"].update(kind="simulate"), "newer doobridge"),
        (lambda about, arrays: arrays.pop("typical/operator/lift/weight"), "not a whole"),
    ],
)
def test_a_model_with_a_right_checksum_may_still_be_refused(tmp_path, change, message):
    about, arrays = container.read(Path(__file__).parents[1] / "format_1/flow.bridge")
    change(about, arrays)
    container.write(tmp_path / "model", about, arrays)
    with pytest.raises(db.InputError, match=message):
        db.load(tmp_path / "model")


def test_a_process_that_agrees_only_at_the_start_is_not_the_models(tmp_path):
    def process(rate):
        return db.SDE(lambda t, x, s: -rate * x, lambda t, x, s, dw: dw)

    db.fit(process(1), [[0.0]], domain=db.Points(), iterations=0).save(tmp_path / "model")
    assert db.load(tmp_path / "model", process(1)).steps == 100
    with pytest.raises(db.InputError, match="another drift"):
        db.load(tmp_path / "model", process(1.01))
