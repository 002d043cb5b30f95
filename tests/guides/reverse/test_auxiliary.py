"""Bridges of Gaussian processes, against their closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest

import doobridge as db
from benchmark.drift import brownian_drift_error

N = 8000


def assert_gaussian(values, mean, sd):
    """Each point's mean and spread, to 4.5 standard errors."""
    assert np.abs((values.mean(axis=0) - mean) / sd).max() < 4.5 / np.sqrt(len(values))
    assert np.abs(values.std(axis=0) / sd - 1).max() < 4.5 / np.sqrt(2 * len(values))


@pytest.mark.parametrize("steps", [2, 50])
def test_brownian_bridge(steps):
    domain = db.Interval(-1, 1)
    coarse, fine = domain.coordinates(8), domain.coordinates(21)
    model = db.fit(db.Brownian(0.1, 0.3), coarse**2, domain=domain, duration=4, steps=steps)
    paths = model.sample(-(fine**2), n=N, times=[0, 2, 4])
    np.testing.assert_allclose(paths.values[:, 0] - fine**2, 0, atol=1e-14)
    np.testing.assert_array_equal(paths.values[:, 2] + fine**2, 0)
    assert_gaussian(paths.values[:, 1], 0, 0.1)


@pytest.mark.parametrize(("rate", "origin"), [(0.7, 0), (8.0, 1e8), (300.0, 0), (-1.0, 0)])
def test_ornstein_uhlenbeck_bridge_at_any_rate(rate, origin):
    start, target, t = np.full((4, 1), 30.0), np.full((4, 1), -2.0), 0.02 if rate > 100 else 0.3
    process = db.OrnsteinUhlenbeck(rate, 0.5, mean=origin)
    model = db.fit(process, origin + start, domain=db.Circle())
    values = model.sample(origin + target, n=N, times=[t]).values[:, 0] - origin
    early, late, whole = np.sinh(rate * np.array([t, 1 - t, 1]))
    sd = 0.5 * np.sqrt(early * late / (rate * whole))
    assert_gaussian(values, (start * late + target * early) / whole, sd)

    x = start * np.exp(-rate * t) + 0.1
    exact = -0.1 * 2 * rate / -np.expm1(-2 * rate * t)
    np.testing.assert_allclose(model.drift(t, origin + x), exact, rtol=0.01)


def test_brownian_motion_on_a_clock():
    process = db.SDE(lambda t, x, s: jnp.cos(t), lambda t, x, s, dw: t * dw)
    model = db.fit(process, np.zeros((3, 1)), domain=db.Circle(), duration=2)
    values = model.sample(np.full((3, 1), 5.0), n=N, times=[1]).values[:, 0]
    assert_gaussian(values, np.sin(1) + (5 - np.sin(2)) / 8, np.sqrt(1 / 3 * 7 / 8))


@pytest.mark.slow
def test_coupled_components_with_different_units():
    """A rotation is linear but not in the known part, so the operator has to learn it."""
    unit, angle = np.array([[1e-3, 1e3]]), 1.5

    def drift(t, x, s):
        return angle * unit * (x / unit)[:, ::-1] * np.array([[-1, 1]])

    process = db.SDE(drift, lambda t, x, s, dw: unit * dw)
    model = db.fit(process, np.zeros((1, 2)), domain=db.Circle(), iterations=900)
    values = model.sample(unit * [1, 0], n=N, times=[0.5]).values[:, 0] / unit
    mean = 0.5 * np.array([[np.cos(angle / 2), -np.sin(angle / 2)]])
    assert np.abs(values.mean(axis=0) - mean).max() < 0.08 * 0.5
    assert np.abs(values.std(axis=0) / 0.5 - 1).max() < 0.05


@pytest.mark.slow
def test_the_operator_alone_learns_the_singular_drift():
    domain = db.Interval(-1, 1)
    start = domain.coordinates(64) ** 2
    model = db.fit(
        db.Brownian(0.1), start, domain=domain, points=8, known_part=False, iterations=900
    )
    assert brownian_drift_error(model, start, 0.1) < 0.015
    np.testing.assert_array_equal(model.sample(-start, times=[0, 1]).values[0], [start, -start])


@pytest.mark.slow
def test_the_paper_as_written_learns_and_misses_the_start_by_one_step():
    start = np.zeros((8, 1))
    settings = {**db.AS_PUBLISHED, "iterations": 300, "width": 8}
    model = db.fit(db.Brownian(1.0), start, domain=db.Circle(), steps=20, **settings)
    assert brownian_drift_error(model, start, 1.0) < 0.2
    missed = model.sample(start, n=500, times=[0]).values
    assert missed.std() == pytest.approx(np.sqrt(1 / 20), rel=0.15)
