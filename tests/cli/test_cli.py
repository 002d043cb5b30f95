import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import doobridge as db
from benchmark.drift import ellipse

START, TARGET = 100 * ellipse(40) + 500, 100 * ellipse(40, 1.1, 0.45) + 500


@pytest.fixture(autouse=True)
def files(run):
    np.save("start.npy", START)
    np.savetxt("$target^$.csv", TARGET, delimiter=";", header="X;Y", comments="")
    np.save("both.npy", [START, TARGET])
    np.save("fewer.npy", TARGET[:30])
    np.save("dot.npy", 0 * START)
    np.save("gap.npy", np.where(START > 599, np.nan, START))
    np.save("field.npy", np.ones((6, 8)))
    Path("two.tps").write_text(
        "LM=3\n0 0\n1 0\n0 1\nID=left\nSCALE=2\nLM=3\n0 0\n2 0\n0 1\nID=right"
    )
    Path("broken.py").write_text("import doobridge as db\nprocess = db.Sde()\n")


def test_bridge_writes_a_result_that_sample_repeats(run, tmp_path):
    assert run("bridge start.npy $target^$.csv --out a/b --n 5 --iterations 0 --no-align")[0] == 0
    values = np.load("a/b/paths.npz")["values"]
    assert values.shape == (5, 101, 40, 2)
    np.testing.assert_array_equal(values[0, [0, -1]], [START, TARGET])
    summary = json.loads((tmp_path / "a/b/summary.json").read_text())
    assert summary["length"] == db.load("a/b/model.bridge").process.length
    assert summary["chosen"] == ["amplitude", "length"]
    assert summary["share_without_crossings"] == 1
    assert summary["check"]["verdict"] == "inconclusive"
    assert summary["diagnostics"]["method"].startswith("untrained baseline")
    assert Image.open("a/b/bridge.png").width >= 2000
    assert len(list((tmp_path / "a/b").iterdir())) == 4

    assert run("sample a/b/model.bridge both.npy --to 2 --n 5 --out again")[0] == 0
    np.testing.assert_array_equal(np.load("again/paths.npz")["values"], values)
    assert "checksum verified" in run("info a/b/model.bridge")[1]


def test_fit_and_sample_a_function(run):
    np.save("f.npy", np.linspace(0, 1, 9))
    np.save("g.npy", np.linspace(1, 0, 33))
    assert run("fit f.npy --process OU --rate 2 --amplitude 1 --domain interval --steps 10")[0] == 0
    assert run("sample model.bridge g.npy --n 2")[0] == 0
    assert run("sample model.bridge g.npy --n 2 --out g.npz")[0] == 0
    np.testing.assert_allclose(np.load("g.npz")["values"][0, 0, :, 0], np.linspace(0, 1, 33))


@pytest.mark.slow
def test_a_damaged_target_is_completed(run, tmp_path):
    np.save("damaged.npy", np.where(np.arange(40)[:, None] < 5, np.nan, TARGET))
    assert run("bridge start.npy damaged.npy --no-align --n 8 --iterations 0")[0] == 0
    ends = np.load("bridge/paths.npz")["values"][:, -1]
    np.testing.assert_array_equal(ends[0, 5:], TARGET[5:])
    assert np.abs(ends[:, :5].mean(axis=0) - TARGET[:5]).max() < 2

    np.savetxt("mask.txt", np.arange(40) >= 5, "%d")
    for out, mask in (("a.npz", "6-20,21-40"), ("b.npz", "mask.txt")):
        command = f"sample bridge/model.bridge damaged.npy --observed {mask} --noise 1 --out {out}"
        assert run(command)[0] == 0
    noisy = np.load("a.npz")["values"]
    np.testing.assert_array_equal(noisy, np.load("b.npz")["values"])
    assert 0.1 < noisy[:, -1, 5:].std(axis=0).mean() < 1


@pytest.mark.slow
def test_check_reports_and_exits_with_its_verdict(run, tmp_path):
    assert run("fit start.npy --process brownian --amplitude 5 --domain points")[0] == 0
    for out in ("folder", "alone.npz"):
        code, output = run(f"sample model.bridge both.npy --to 2 --n 2 --out {out}")
        assert (code, "closed form" in output) == (0, True)
    assert run("check model.bridge --n 200")[0] == 3
    assert run("check model.bridge --n 400 --out report")[0] == 0
    assert json.loads((tmp_path / "report/check.json").read_text())["passed"]
    assert Image.open("report/check.png").width > 1000
    assert run("fit start.npy --amplitude 30 --length 30 --iterations 0 --steps 30")[0] == 0
    code, output = run("check model.bridge --points 128 --n 500")
    assert code == 1
    assert "FAILED" in output


def test_estimate_reports_parameters(run, tmp_path):
    paths = db.simulate(db.Brownian(5, 0.1), START, domain=db.Circle(), n=60)
    np.save("many.npy", paths.values[:, -1])
    assert run("estimate start.npy many.npy --process brownian --length 0.3 --out found")[0] == 0
    result = json.loads((tmp_path / "found/estimate.json").read_text())
    assert result["length"] == pytest.approx(0.1, rel=0.1)
    assert Image.open("found/estimate.png").width > 1000
    command = "estimate start.npy many.npy --process brownian --length 0.3 --fixed noise"
    assert run(f"{command} --noise 0.2 --out held")[0] == 0
    assert json.loads((tmp_path / "held/estimate.json").read_text())["noise"] == 0.2


def test_demo_writes_an_animation(run):
    assert run("demo --n 2 --iterations 0")[0] == 0
    assert Image.open("doobridge-demo/bridge.gif").n_frames > 40


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("bridge start.npy", "two files"),
        ("bridge start.npy absent.npy", "cannot read absent.npy"),
        ("bridge start.npy fewer.npy --match index", "must correspond"),
        ("bridge start.npy fewer.npy --kind landmarks", "must correspond"),
        ("bridge two.tps --from left --to rihgt", "did you mean 'right'"),
        ("bridge two.tps --from left --to right --keep-size", "right: no SCALE="),
        ("bridge two.tps --from left --to right --part wing", "no part 'wing'"),
        ("bridge field.npy field.npy --domain torus --process heat", "needs --diffusivity and"),
        ("bridge field.npy field.npy --domain torus --format tps", "cannot hold"),
        ("bridge start.npy start.npy --process haet", "did you mean 'heat'"),
        ("fit start.npy --process broken.py", "broken.py, line 2: AttributeError"),
        ("fit two.tps --domain sphere --amplitude 1 --length 1", "two.tps"),
        ("plot start.npy", "not a result"),
        ("bridge start.npy dot.npy", "coincide"),
        ("bridge gap.npy start.npy", "the start lacks point"),
        ("bridge both.npy start.npy", "choose one with --from"),
        ("bridge both.npy --from 1 --to 3", "no shape '3'"),
        ("bridge start.npy start.npy --n 0", "--n"),
        ("bridge start.npy start.npy --n 99999999999", "--n"),
        ("bridge start.npy start.npy --length -1", "--length must be positive"),
        ("bridge start.npy start.npy --amplitude nan", "--amplitude must be finite"),
        ("bridge start.npy start.npy --out dot.npy", "not a folder"),
        ("fit start.npy --amplitude 1", "needs --length"),
        ("fit start.npy --amplitude 1 --length 1 --out start.npy", "one of the inputs"),
        ("bridge start.npy start.npy --observed 30-50", "not a range within 1-40"),
        ("estimate start.npy fewer.npy", "must correspond"),
        ("estimate start.npy", "differ from the start"),
        ("sample start.npy start.npy", "not a doobridge model"),
    ],
)
def test_a_mistake_exits_with_2_and_writes_nothing(run, tmp_path, command, message):
    before = set(tmp_path.iterdir())
    code, output = run(command)
    assert code == 2
    assert message in output
    assert set(tmp_path.iterdir()) == before


def test_info_on_shapes_does_not_load_jax(run):
    command = [sys.executable, "-X", "importtime", "-m", "doobridge", "info", "both.npy"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "2: 40 points in 2-D" in result.stdout
    assert " jax" not in result.stderr


@pytest.mark.slow
def test_a_process_of_the_users_own_on_a_sphere(run):
    Path("own.py").write_text(
        "import doobridge as db\nspin = db.SDE(lambda t, x, s: -x, lambda t, x, s, dw: 0.1 * dw)\n"
    )
    np.save("ball.npy", db.Sphere().coordinates((6, 8)))
    assert run("fit ball.npy --process own.py --domain sphere --steps 4 --iterations 0")[0] == 0
    assert "--process" in run("sample model.bridge ball.npy")[1]
    assert run("sample model.bridge ball.npy --process own.py:spin --n 2")[0] == 0
    assert db.read_shapes("sample/meshes/mean_0004.vtu").faces["1"].shape == (2 * 48 - 4, 3)


@pytest.mark.slow
def test_a_field_in_a_table_under_the_heat_equation(run):
    np.savetxt("warm.csv", np.arange(48).reshape(6, 8) / 7, delimiter=",")
    heat = "--process heat --diffusivity 0.1 --amplitude 1 --length 0.3 --steps 4"
    assert run(f"bridge field.npy warm.csv --domain rectangle --sides 0 2 0 1 {heat} --n 3")[0] == 0
    np.testing.assert_allclose(
        np.load("bridge/paths.npz")["values"][0, -1].ravel(), np.arange(48) / 7
    )
    assert run("plot bridge --out field.svg")[0] == 0


def test_functions_are_bridged_in_the_pairs_that_a_table_gives(run):
    months = np.cos(np.arange(12) / 2 + np.arange(4)[:, None]) * 10
    rows = [",".join([name, *map(str, row)]) for name, row in zip("abcd", months, strict=True)]
    Path("climate.csv").write_text(
        "\n".join([",".join(["", *(f"t{k}" for k in range(12))]), *rows])
    )
    Path("pairs.csv").write_text("from;to\nb;c\na;d\n")
    assert run("bridge climate.csv --pairs pairs.csv --n 3 --steps 4 --format csv")[0] == 0
    values = np.load("bridge/paths.npz")["values"][..., 0]
    np.testing.assert_allclose(values[:, [0, -1]], months[[[1, 2], [0, 3], [1, 2]]])
    assert json.loads(Path("bridge/summary.json").read_text())["pairs"][1] == ["a", "d"]
    np.testing.assert_array_equal(
        db.read_shapes("bridge/paths.csv")["path2_t0.5"][:, 0], values[1, 2]
    )
