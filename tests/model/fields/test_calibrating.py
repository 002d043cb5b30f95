"""The evidence that goes with uncorrected bridges, and what is done when it is bad."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest

import doobridge as db
from benchmark.fields import GEOMETRIC
from doobridge.cli import bridging
from doobridge.guides.reverse.functions import FunctionGeometry
from doobridge.inference import redrawing
from doobridge.model.fields import learning

START = np.asarray(GEOMETRIC.start(16))


def fit(**settings):
    return db.fit(GEOMETRIC.process(), START, domain=db.Circle(), points=16, **settings)


def test_results_carry_the_calibration_and_the_file_keeps_it(geometric_model, tmp_path):
    told = geometric_model.sample(START).diagnostics
    assert (told["calibration"], told["redrawn"]) == ("passed", 0)
    geometric_model.save(tmp_path / "model")
    loaded = db.load(tmp_path / "model", GEOMETRIC.process())
    assert next(loaded.stream(START)).diagnostics == told
    assert loaded.sample_each([START]).diagnostics == told


def test_a_baseline_says_so_and_is_never_refused():
    told = fit(iterations=0).sample(START).diagnostics
    assert (told.method, told["calibration"]) == ("untrained baseline, uncorrected", "none")


@pytest.mark.slow
def test_an_older_model_is_calibrated_when_it_is_first_sampled():
    model = db.load(Path(__file__).parents[2] / "format_3/flow.bridge")
    start = None if model.starts is None else model.start
    assert model.sample(model.start, start=start).diagnostics["calibrated_paths"] >= 512


def test_a_wrong_operator_is_trained_again_and_then_refused(geometric_model, monkeypatch):
    operator, tried = geometric_model._fitted.bridges[0].operator, []

    def train(bridge, *_):
        tried.append(bridge.spec.settings)
        return operator if bridge.spec.settings.blur and is_curable else None

    monkeypatch.setattr(learning, "train", train)
    monkeypatch.setattr(learning.Bridge, "refined", lambda bridge, factor: bridge)
    monkeypatch.delitem(learning.REMEDIES, "a pointwise operator")
    monkeypatch.setattr(FunctionGeometry, "calibration_paths", lambda self: 512)
    is_curable = True
    assert fit().sample(START).diagnostics["calibration"] != "failed"
    assert len(tried) == 2

    is_curable = False
    with pytest.raises(db.DivergenceError, match="fail their calibration"):
        fit()
    assert tried[-1].iterations > tried[0].iterations
    assert fit(iterations=10).sample(START).diagnostics["calibration"] != "passed"


@pytest.mark.parametrize("wild", [np.nan, 1e8])
def test_a_rare_wild_path_is_drawn_again_and_many_are_an_error(geometric_model, monkeypatch, wild):
    right = geometric_model.sample(START, n=8, times=[0.5]).values
    states, bad = redrawing.bridge_states, [5]

    def spoilt(*arguments, numbers, **keywords):
        values = states(*arguments, numbers=numbers, **keywords)
        values[np.isin(numbers, bad) & ("out" in keywords), 0, 3] = wild
        return values

    monkeypatch.setattr(redrawing, "bridge_states", spoilt)
    paths = geometric_model.sample(START, n=8, times=[0.5])
    assert paths.diagnostics["redrawn"] == 1
    assert (paths.values == right).all(axis=(1, 2, 3)).tolist() == [k != 5 for k in range(8)]
    assert np.abs(paths.values).max() < 100
    blocks = list(geometric_model.stream(START, n=8, times=[0.5], memory=1e-9))
    np.testing.assert_allclose([block.values[0] for block in blocks], paths.values, atol=1e-4)

    bad += [0, 2, 7]
    for memory in (1, 1e-9):
        with pytest.raises(db.DivergenceError, match="of 8 paths were absurd"):
            list(geometric_model.stream(START, n=8, times=[0.5], memory=memory))


def test_a_trained_model_that_fails_its_quick_check_is_no_result(geometric_model, monkeypatch):
    assert bridging._quick_check(geometric_model, 1).verdict == "inconclusive"
    line = partial(geometric_model.check, sampler=lambda ends, time: START + time * (ends - START))
    monkeypatch.setattr(geometric_model, "check", line)
    with pytest.raises(db.DivergenceError, match="wrong law"):
        bridging._quick_check(geometric_model, 1)
