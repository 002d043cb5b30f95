import csv
import json
from pathlib import Path

import numpy as np
import pytest

import doobridge as db
from benchmark.organisms import pose_share, scattered, wings
from doobridge.shapes import radius

QUICK = "--iterations 0 --steps 10 --process brownian --amplitude 3 --length 0.2"


def write(shapes, name="wings.csv"):
    named = {f"w{k}": shape for k, shape in enumerate(shapes)}
    db.write_shapes(name, named, {f"w{k}": {"species": "ab"[k % 2]} for k in range(len(shapes))})
    return named


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def table(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def distance(shape, other):
    return radius(db.procrustes(shape, other)(shape) - other) / radius(other)


def test_complete_fills_every_specimen_that_it_can_and_loses_none(run):
    truth = scattered(wings(14))
    shapes = truth.copy()
    shapes[0, 3:8] = shapes[1, 20:26] = shapes[2, 1:] = np.nan
    write(shapes)
    code, output = run("complete wings.csv --out done --imputations 3 --flip-y")
    assert code == 0, output
    assert "Left w2 as it is" in output
    assert "Sampler:" in output
    assert "Model: 95% regions cover" in output

    done = np.array(list(db.read_shapes("done/completed.tps").values()))
    np.testing.assert_array_equal(done[2:], shapes[2:])
    np.testing.assert_array_equal(done[np.isfinite(shapes)], shapes[np.isfinite(shapes)])
    assert np.abs(done - truth)[:2].max() < 0.05 * radius(truth[0])
    assert db.read_shapes("done/completed.csv").labels["w1"]["species"] == "b"
    assert summary("done")["completed"]["w0"] == [4, 5, 6, 7, 8]
    draws, bands = np.load("done/draws.npz")["w0"], table("done/bands.csv")
    assert float(bands[0]["x_high"]) == np.quantile(draws[:, 3, 0], 0.975)
    np.testing.assert_array_equal(db.read_shapes("done/imputations/3.tps")["w0"], draws[2])

    write(truth)
    assert run("complete wings.csv --out done")[0] == 2


def test_validate_compares_methods_on_points_and_specimens(run):
    write(scattered(wings(12, 16)))
    code, output = run("validate wings.csv --out test")
    assert code == 0, output
    points, specimens = summary("test")["tests"]
    errors = {name: method["error"] for name, method in points["methods"].items()}
    assert len(errors) == 5
    assert errors["doobridge"] < errors["thin-plate spline"]
    assert errors["doobridge"] < 0.5 * errors["mean shape"]
    assert specimens["cases"] == 12
    assert Path("test/validation.png").exists()


def test_a_second_target_is_refused(run):
    write(wings(3))
    code, output = run("bridge wings.csv --from w0 --to w1 --to=w2")
    assert code == 2
    assert "doobridge series" in output


def test_growth_is_a_trend_and_the_bands_show_shape_alone(run):
    young, adult = 100 * wings(2)
    write([young, 3 * adult])
    assert run(f"bridge wings.csv --from w0 --to w1 --keep-size --out grown {QUICK}")[0] == 0
    values = np.load("grown/paths.npz")["values"]
    np.testing.assert_allclose(values[0, 0], young, atol=1e-9)
    assert distance(values[0, -1], adult) < 1e-6
    sizes = [radius(state) / radius(young) for state in values[0, [5, 10]]]
    assert sizes == pytest.approx(np.power(3 * radius(adult) / radius(young), [0.5, 1]), rel=0.01)
    assert pose_share(values[:, 5]) < 0.001
    assert np.mean([distance(x, adult) for x in values[:, 5]]) < distance(young, adult)
    assert not summary("grown")["validation"]["tested"]

    assert run("sample grown/model.bridge wings.csv --to w1 --out again.npz")[0] == 0
    np.testing.assert_allclose(np.load("again.npz")["values"], values, atol=1e-3)


def test_a_bridge_between_means_ends_within_their_errors_and_exports_its_tables(run):
    shapes = 100 * wings(24)
    shapes[1::2] *= [1.3, 1]
    write(shapes)
    assert run(f"bridge wings.csv --from a --to b --n 300 --out means {QUICK}")[0] == 0
    values, members = np.load("means/paths.npz")["values"], shapes[::2]
    members = np.array([db.procrustes(x, members.mean(axis=0))(x) for x in members])
    # The variance lies in about two directions, so 300 paths give it to 6%.
    error = members.var(axis=0, ddof=1).sum() / 12
    assert values[:, 0].var(axis=0).sum() == pytest.approx(error, rel=0.2)

    for what in ("means", "bands", "scores", "sample", "pairs"):
        assert run(f"export means {what}.csv --what {what} --every 5 --n 40")[0] == 0
    np.testing.assert_allclose(db.read_shapes("means.csv")["mean_t0.5"], values[:40, 5].mean(0))
    band = table("bands.csv")[40]
    assert (band["time"], band["point"]) == ("0.5", "1")
    assert float(band["y_low"]) == np.quantile(values[:40, 5, 0, 1], (1 - 0.95) / 2)
    sample = db.read_shapes("sample.csv")
    assert np.abs(sample["w2"] - values[0, 0]).max() < 0.5 * radius(values[0, 0])
    assert distance(sample["w3"], shapes[3]) < 1e-6
    scores = table("scores.csv")
    first = [float(row["PC1"]) for row in scores if row["species"] == "a"]
    start = next(row for row in scores if row["row"] == "mean")
    assert float(start["PC1"]) == pytest.approx(np.mean(first), abs=0.01)
    assert table("pairs.csv")[39] == {"path": "40", "start": "a", "target": "b"}


def test_a_band_that_misses_the_specimens_between_the_ends_says_so(run):
    shapes = 100 * wings(12)
    shapes[0] *= [0.7, 1]
    shapes[1] *= [1.3, 1]
    write(shapes)
    code, output = run(f"bridge wings.csv --from w0 --to w1 {QUICK}")
    assert code == 0
    assert "too narrow" in output
    assert summary("bridge")["validation"]["coverage"] < 0.9


def test_estimate_takes_each_group_about_its_own_mean(run):
    random, mean = np.random.default_rng(0), wings(1, 8)[0]
    shapes = mean + np.resize([0.01, 0.03], (60, 1, 1)) * random.normal(size=(60, 8, 2))
    write(scattered(shapes))
    white = "--process brownian --fixed noise --domain points"
    code, output = run(f"estimate wings.csv --by Species --align {white} --out found")
    assert code == 0, output
    groups = json.loads(Path("found/estimate.json").read_text())["groups"]
    sizes = [np.mean([radius(x) for x in scattered(shapes)[k::2]]) / radius(mean) for k in (0, 1)]
    # 29 contrasts of 12 values give an amplitude to 3.8%.
    amplitudes = [groups[name]["amplitude"] for name in "ab"]
    assert amplitudes == pytest.approx(np.multiply(sizes, [0.01, 0.03]), rel=0.12)
    assert groups["a"]["log_likelihood"] > groups["b"]["log_likelihood"]
