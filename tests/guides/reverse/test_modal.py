import numpy as np
import pytest
from scipy import linalg

import doobridge as db
from benchmark.spdes import heat_ends, heat_errors

HEAT = db.StochasticHeat(0.02, 0.3, 0.1)


@pytest.mark.parametrize(
    ("domain", "grid"),
    [(db.Circle(), (512,)), pytest.param(db.Torus(), (15, 20), marks=pytest.mark.slow)],
)
def test_the_heat_bridge_has_its_closed_form(domain, grid):
    start, target = heat_ends(domain, grid)
    model = db.fit(HEAT, start, domain=domain, duration=2)
    left, spread = heat_errors(model, target, n=600, t=0.6)
    assert left < 0.05
    assert abs(spread) < 0.05
    wrong = db.fit(db.StochasticHeat(0.012, 0.3, 0.1), start, domain=domain, duration=2)
    left, spread = heat_errors(wrong, target, n=600, t=0.6, truth=HEAT)
    assert left > 0.05
    assert abs(spread) > 0.05


def test_the_heat_drift_and_free_paths_on_an_insulated_interval():
    domain, points, t = db.Interval(0, 2), 41, 0.37
    wave = np.cos(1.5 * np.pi * domain.coordinates(points))
    rate = HEAT.diffusivity * (1.5 * np.pi) ** 2
    model = db.fit(HEAT, wave, domain=domain)
    exact = -2 * rate / -np.expm1(-2 * rate * t) * 0.1 * wave
    np.testing.assert_allclose(model.drift(t, (np.exp(-rate * t) + 0.1) * wave), exact, atol=1e-4)

    # The same equation by finite differences, whose covariance solves Lyapunov's.
    s, eye = domain.coordinates(points), np.eye(points)
    second = (np.eye(points, k=1) + np.eye(points, k=-1) - 2 * eye) / 0.05**2
    second[0, 1] = second[-1, -2] = 2 / 0.05**2
    kernel = sum(np.exp(-(gap**2) / 0.02) for gap in (s - s.T, s + s.T, 4 - s - s.T))
    steps = [linalg.expm(HEAT.diffusivity * second * u) for u in (np.arange(100) + 0.5) / 100]
    variance = HEAT.amplitude**2 * np.mean([np.diag(e @ kernel @ e.T) for e in steps], axis=0)
    ends = db.simulate(HEAT, wave, domain=domain, n=4000, steps=5, times=[1]).values[:, 0]
    assert np.abs(ends.var(axis=0)[:, 0] / variance - 1).max() < 0.02 + 4 * np.sqrt(2 / 4000)
    assert np.abs(ends.mean(axis=0) - np.exp(-rate) * wave).max() < 4 * np.sqrt(
        variance.max() / 4000
    )


def test_allen_cahn_is_calibrated_where_the_auxiliary_bridge_is_not():
    """The drift feeds a mode with 1% of the variance, which the first training gets wrong."""
    start = 0.5 * np.sin(2 * np.pi * db.Circle().coordinates(16))
    problem = db.AllenCahn(0.002, 0.5, 0.3), start
    report = db.fit(*problem, domain=db.Circle()).check(2000)
    assert report.passed, report
    alone = db.fit(*problem, domain=db.Circle(), iterations=0).check(800)
    assert alone["roughness"].verdict == "failed"
