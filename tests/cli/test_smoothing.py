import json
from pathlib import Path

import numpy as np
import pytest

import doobridge as db

DAYS = np.array([1, 2, 4, 7, 10.0])
START = np.array([[0, 0, 0], [2, 0, 0], [1, 1, 1], [2, 3, 0], [-1, 2, 2.0]])
GROWTH = np.random.default_rng(1).normal(size=START.shape) * 0.15


def grown(day):
    return START + GROWTH * np.log(day)


@pytest.fixture(autouse=True)
def files(run):
    random, shapes, labels = np.random.default_rng(0), {}, {}
    for animal in range(4):
        own = 0.01 * random.normal(size=START.shape)
        for day in random.permutation(DAYS):
            name = f"s{len(shapes)}"
            shapes[name] = day * (grown(day) + own + 0.003 * random.normal(size=START.shape))
            labels[name] = {"animal": f"a{animal}", "Age": f"{day:g} d", "diet": "xy"[animal % 2]}
    labels["s7"]["Age"] = "NA"
    db.write_shapes("animals.csv", shapes, labels)


def errors(means, days):
    truths = map(grown, days)
    return [np.abs(db.procrustes(x, y)(x) - y).max() for x, y in zip(means, truths, strict=True)]


def test_shuffled_rows_of_several_individuals_are_smoothed_at_their_own_times(run):
    how = "--process brownian --amplitude 0.3 --noise 0.02 --no-trend --n 20 --at 11"
    code, said = run(f"series animals.csv --time age {how}")
    assert code == 0, said
    summary = json.loads(Path("series/summary.json").read_text())
    assert (summary["individual"], summary["left_out"]) == ("animal", ["s7"])
    arrays, means = np.load("series/series.npz"), db.read_shapes("series/series.tps")
    assert {*DAYS, 11} < set(arrays["times"])
    assert arrays["values"].shape == (20, len(arrays["times"]), 5, 3)
    seen = [means[f"t{day}"] for day in DAYS]
    assert max(errors(seen, DAYS)) < 0.04 < min(errors(seen[1:], DAYS[:-1]))
    assert len(db.read_shapes("series/individuals.csv")) == 4 * len(arrays["times"])
    assert Path("series/series.png").stat().st_size > 10_000


@pytest.mark.slow
def test_growth_is_not_taken_for_noise(run):
    assert run("series animals.csv --time age --rates-by diet")[0] == 0
    summary = json.loads(Path("series/summary.json").read_text())
    methods = summary["validation"]["methods"]
    assert methods["doobridge"]["error"] < 0.8 * methods["Brownian motion"]["error"]
    means, between = db.read_shapes("series/series.tps"), [1.4, 3.0, 5.0]
    assert max(errors([means[f"t{day}"] for day in between], between)) < 0.04
    assert summary["parameters"]["rate[y]"]["low"] < 1 < summary["parameters"]["rate[y]"]["high"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("series animals.csv --time diet", "neither a number nor a date"),
        ("series animals.csv --time ages", "did you mean 'Age'"),
        ("series animals.csv --individual none --rates-by diet", "groups of individuals"),
        ("validate animals.csv --time age --tree x.nwk", "not both"),
    ],
)
def test_a_mistake_is_named(run, command, cause):
    code, said = run(command)
    assert (code, cause in said) == (2, True), said
