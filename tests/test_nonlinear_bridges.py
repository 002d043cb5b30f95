"""Learned bridges, against mapped Gaussian fields and calibration."""

import jax
import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse
from benchmark.fields import GEOMETRIC, OTHERS
from benchmark.kunita import calibration_errors


def test_geometric_drift_on_a_finer_grid(geometric_model):
    assert GEOMETRIC.drift_error(geometric_model.drift) < 0.03
    assert GEOMETRIC.drift_error(GEOMETRIC.straight_line) == pytest.approx(0.251, abs=0.01)


@pytest.mark.parametrize("points", [11, 37])
def test_geometric_drift_on_coarser_and_odd_grids(geometric_model, points):
    assert GEOMETRIC.drift_error(geometric_model.drift, points) < 0.03


def test_geometric_bridge(geometric_model):
    typical = 0.5 * np.cos(2 * np.pi * db.Circle().coordinates(64))
    mean, spread = GEOMETRIC.bridge_errors(geometric_model, typical, n=4096)
    assert mean < 0.08
    assert spread < 0.04


@pytest.mark.parametrize(("divergence", "right"), [(0, True), (1, False)])
def test_the_divergence_is_already_in_the_drift(geometric_model, divergence, right):
    """Step `-f + G` by hand, and with the `∇·a` of the paper's equation (8) as the control."""
    n, dt, random = 2000, 0.01, np.random.default_rng(0)
    basis, start = GEOMETRIC.basis(16), np.asarray(GEOMETRIC.start(16))
    correlation = basis @ basis.T
    drift = jax.jit(jax.vmap(geometric_model.drift, (None, 0)))
    x = np.tile(start, (n, 1, 1))
    for step in range(100, 50, -1):
        extra = x * (correlation.sum(axis=1, keepdims=True) + 0.25)
        noise = x * (basis @ random.normal(size=(n, 8, 1))) * np.sqrt(dt * (step - 1) / step)
        x = x + (-0.125 * x + np.asarray(drift(step * dt, x)) + divergence * extra) * dt + noise
    assert (abs(np.log(x / start).mean()) < 0.08 * 0.25) == right


@pytest.mark.parametrize("name", [name for name in OTHERS if "interval" in name or "t³" in name])
def test_defaults_hold_for_other_units_and_clocks(name):
    field, given, points = OTHERS[name]
    model = db.fit(
        field.process(), field.start(given), domain=field.domain, duration=field.duration
    )
    line = field.drift_error(field.straight_line, points)
    assert field.drift_error(model.drift, points) < line / 4


def test_kunita_bridges_are_calibrated_where_the_straight_line_is_not():
    start, flow = ellipse(128), db.KunitaFlow(0.2, 0.4)
    learned = db.fit(flow, start, domain=db.Circle(), points=32)
    line = db.fit(flow, start, domain=db.Circle(), iterations=0)
    errors, sd = calibration_errors(learned, start, 2000)
    assert np.all(np.abs(errors) < 0.03 + 2 * sd)
    errors, sd = calibration_errors(line, start, 2000)
    assert errors[-1] > 0.03 + 2 * sd[-1]


def test_divergent_training_is_an_error():
    with pytest.raises(db.DivergenceError, match="training diverged"):
        db.fit(GEOMETRIC.process(), GEOMETRIC.start(16), domain=db.Circle(), learning_rate=30)
