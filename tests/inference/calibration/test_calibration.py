import jax
import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse
from benchmark.fields import GEOMETRIC
from benchmark.kunita import calibration_errors


def test_a_right_model_passes_on_a_finer_grid(geometric_model):
    report = geometric_model.check(2000, points=32)
    assert report.passed, report
    assert report.points == (32,)
    assert "roughness" in str(report)


def test_an_untrained_model_fails():
    model = db.fit(GEOMETRIC.process(), GEOMETRIC.start(16), domain=db.Circle(), iterations=0)
    report = model.check()
    assert report.verdict == report["bend"].verdict == "failed"
    assert not report.as_dict()["passed"]


@pytest.mark.parametrize(("divergence", "right"), [(0, True), (1, False)])
def test_the_divergence_is_already_in_the_drift(geometric_model, divergence, right):
    """Step `-f + G` by hand, and with the `∇·a` of the paper's equation (8) as the control."""
    basis, drift = GEOMETRIC.basis(16), jax.jit(jax.vmap(geometric_model.drift, (None, 0)))
    factor = divergence * ((basis @ basis.T).sum(axis=1, keepdims=True) + 0.25) - 0.125

    def by_hand(x, time):
        dt, random = 0.01, np.random.default_rng(0)
        for step in range(100, round(time / dt), -1):
            noise = basis @ random.normal(size=(len(x), 8, 1)) * np.sqrt(dt * (step - 1) / step)
            x = x + (factor * x + np.asarray(drift(step * dt, x))) * dt + x * noise
        return x

    assert geometric_model.check(2000, sampler=by_hand).passed == right
    start = np.tile(GEOMETRIC.start(16), (2000, 1, 1))
    assert (abs(np.log(by_hand(start, 0.5) / start).mean()) < 0.08 * 0.25) == right


@pytest.mark.slow
def test_standard_errors_are_honest():
    model = db.fit(db.OrnsteinUhlenbeck(30, 1, 0.2), ellipse(12), domain=db.Circle(), steps=10)
    reports = [model.check(200, seed) for seed in range(60)]
    scores = np.array([[s.error / s.standard_error for s in r.statistics] for r in reports])
    assert np.abs(scores.mean(axis=0)).max() < 4 / np.sqrt(60)
    assert np.abs(scores.std(axis=0) - 1).max() < 4 / np.sqrt(2 * 60)


@pytest.mark.slow
def test_kunita_bridges_are_calibrated_where_the_straight_line_is_not():
    start, flow = ellipse(128), db.KunitaFlow(0.2, 0.4)
    learned = db.fit(flow, start, domain=db.Circle(), points=32)
    errors, sd = calibration_errors(learned, start, 1000)
    assert np.all(np.abs(errors) < 0.03 + 2 * sd)
    line = db.fit(flow, start, domain=db.Circle(), iterations=0).check(1500)
    assert {row.name for row in line.statistics if row.verdict == "failed"} == {"roughness"}
    assert learned.sample(start).diagnostics["calibration"] != "failed"
