"""Nothing is lost: kills, full disks, rival runs, Ctrl-C and checkpoints."""

import hashlib
import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import doobridge as db
from benchmark.far import cubic
from doobridge.storage.staging import Staging
from doobridge.training import checkpoint, regression, vectors

NAMES = ["a", "meshes/b", "summary.json"]
WRITER = f"""
import os, sys
from pathlib import Path
from doobridge.storage.staging import Staging
left = int(sys.argv[2])
def die(event, arguments):
    global left
    if event in ("open", "os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir"):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(die)
with Staging(Path(sys.argv[1]), "result") as staging:
    staging.write(dict.fromkeys({NAMES}, lambda path: path.write_text("new")))
    staging.commit()
os._exit(0)
"""


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def result(run):
    np.save("f.npy", np.linspace(0, 1, 30))
    assert run("fit f.npy --process brownian --amplitude 1 --steps 20")[0] == 0
    assert run("sample model.bridge f.npy --n 4 --seed 7")[0] == 0
    return contents("sample")


def test_a_kill_at_any_moment_leaves_the_old_files_or_the_new(tmp_path):
    outcomes = []
    for moment in itertools.count():
        folder = tmp_path / str(moment)
        with Staging(folder, "result") as staging:
            staging.write(dict.fromkeys(NAMES, lambda path: path.write_text("old")))
            staging.commit()
        status = subprocess.run([sys.executable, "-c", WRITER, folder, str(moment)]).returncode
        found = [(folder / name).read_text() for name in NAMES]
        assert set(found) <= {"old", "new"}
        assert found[-1] == "old" or "old" not in found
        Staging.finish_in(folder)
        outcomes.append({(folder / name).read_text() for name in NAMES})
        with Staging(folder, "result"):
            pass
        assert sorted(os.listdir(folder)) == ["a", "meshes", "summary.json"]
        if status == 0:
            break
    assert [key for key, _ in itertools.groupby(outcomes)] == [{"old"}, {"new"}]


@pytest.mark.parametrize("room", [10_000, 100_000])
def test_a_full_disk_leaves_the_earlier_result(run, result, room):
    """The first fails in the paths, and the second in the figure."""
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
    try:
        code, output = run("sample model.bridge f.npy --n 4")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert (code, "cannot write" in output) == (2, True)
    assert contents("sample") == result


def test_a_second_run_into_a_folder_is_refused(run, result):
    with Staging(Path("sample"), "result") as first:
        first.draft("paths.npz").write_text("half")
        code, output = run("sample model.bridge f.npy")
        assert (code, "another run" in output) == (2, True)
        assert first.draft("paths.npz").read_text() == "half"
    assert contents("sample") == result


def test_the_summary_repeats_the_run(run, result):
    summary, before = json.loads(result[Path("sample/summary.json")]), np.load("sample/paths.npz")
    assert summary["inputs"] == {
        name: hashlib.sha256(Path(name).read_bytes()).hexdigest()
        for name in ("f.npy", "model.bridge")
    }
    assert summary["versions"]["numpy"] == np.__version__
    assert (summary["seed"], summary["training_seed"]) == (7, 0)
    assert run(shlex.join(summary["command"][1:]) + " --out again")[0] == 0
    np.testing.assert_array_equal(np.load("again/paths.npz")["values"], before["values"])


def test_ctrl_c_stops_a_fit_and_keeps_the_earlier_model(result):
    before = contents(".")
    words = "fit f.npy --amplitude 0.1 --length 1 --iterations 9000000"
    task = subprocess.Popen(
        [sys.executable, "-m", "doobridge", *words.split()], stderr=subprocess.PIPE
    )
    try:
        while not Path(".model.bridge.doobridge/checkpoints").exists():
            assert task.poll() is None
            time.sleep(0.05)
        task.send_signal(signal.SIGINT)
        message = task.communicate(timeout=60)[1].decode()
    finally:
        task.kill()
    assert (task.returncode, "Traceback" in message) == (130, False)
    assert contents(".") == before


@pytest.mark.parametrize(
    ("loop", "points"),
    [((regression, "_descend"), 2), pytest.param((vectors, "_descend"), 1, marks=pytest.mark.slow)],
    ids=["field", "vector"],
)
def test_a_fit_resumes_to_the_same_model(tmp_path, monkeypatch, loop, points):
    rounds, real, process, start = [], getattr(*loop), cubic(), np.zeros((points, 1))

    def counted(*arguments):
        rounds.append(1)
        if len(rounds) == stop:
            raise KeyboardInterrupt
        return real(*arguments)

    def paths(**how):
        rounds.clear()
        model = db.fit(process, start, domain=db.Circle(), steps=20, iterations=500, **how)
        return model.drift(0.5, start + 0.5)

    monkeypatch.setattr(*loop, counted)
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)
    stop = 4
    with pytest.raises(KeyboardInterrupt):
        paths(checkpoint=tmp_path)
    stop = None
    expected, every = paths(), len(rounds)
    np.testing.assert_array_equal(paths(checkpoint=tmp_path), expected)
    assert len(rounds) == every - 3

    (saved,) = tmp_path.iterdir()
    saved.write_bytes(saved.read_bytes()[:-9])
    np.testing.assert_array_equal(paths(checkpoint=tmp_path), expected)
    paths(checkpoint=tmp_path, seed=1)
    assert len(rounds) == every, "another problem must not take up the checkpoint"
