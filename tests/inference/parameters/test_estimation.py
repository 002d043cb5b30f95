import numpy as np
import pytest
from scipy import special, stats

import doobridge as db
from benchmark.parameters import TRUTH, Logistic, logistic_ends, noisy_outlines
from doobridge.inference.parameters.gaussian_fit import Family


class Growth(db.Process):
    """A user's own process with a parameter."""

    volatility: float

    def noise(self, t, x, grid, dw, basis):
        return self.volatility * x * dw

    def dw_shape(self, grid, d):
        return (1, 1)


@pytest.mark.slow
def test_a_kunita_flow_is_found_from_a_far_guess():
    start, shapes = noisy_outlines(seed=0, points=40)
    result = db.estimate(db.KunitaFlow(500, 5000), 1e3 * start, 1e3 * shapes, domain=db.Circle())
    for name, true in TRUTH.items():
        low, high = result.intervals[name]
        assert result.values[name] == pytest.approx(1e3 * true, rel=0.1)
        assert abs(result.values[name] - 1e3 * true) < high - low < 0.2 * 1e3 * true
    values, logs = result.profiles["length"]
    assert values[logs.argmax()] == pytest.approx(result.process.length, rel=0.03)


def test_intervals_cover_at_their_stated_rate():
    truth, start = db.OrnsteinUhlenbeck(1.2, 0.5, 0.15, mean=2.0), np.linspace(0, 5, 10)[:, None]
    repeats, covered = 25, []
    for seed in range(repeats):
        ends = db.simulate(truth, start, domain=db.Circle(), n=40, steps=400, seed=seed, times=[1])
        shapes = ends.values[:, 0] + 0.05 * np.random.default_rng(seed).normal(size=(40, 10, 1))
        guess = db.OrnsteinUhlenbeck(0.5, 1.0, 0.15)
        result = db.estimate(guess, start, shapes, domain=db.Circle(), fixed=["length"], level=0.7)
        true = {"amplitude": 0.5, "rate": 1.2, "mean": 2.0, "noise": 0.05}
        covered.append([low < true[name] < high for name, (low, high) in result.intervals.items()])
    low, high = stats.binom.interval(0.999, repeats, 0.7)
    assert np.all((low <= np.sum(covered, axis=0)) & (np.sum(covered, axis=0) <= high))


def test_a_process_of_the_users_own():
    start = np.linspace(1, 2, 5)[:, None]
    shapes = db.simulate(Growth(0.3), start, domain=db.Circle(), n=400).values[:, -1]
    result = db.estimate(Growth(0.1), start, shapes, domain=db.Circle())
    assert result.process.volatility == pytest.approx(0.3, rel=0.15)
    assert result.noise < 0.01


def is_near(result, name, true):
    """Within 3.3 standard errors, which fails once in a thousand."""
    low, high = result.intervals[name]
    return abs(result.values[name] - true) < 0.85 * (high - low) < np.inf


@pytest.mark.slow
def test_the_time_step_leaves_no_error(monkeypatch):
    def estimated():
        return db.estimate(Logistic(1, 0.3), *logistic_ends(0, shapes=60), domain=db.Circle())

    result = estimated()
    assert is_near(result, "rate", 3)
    assert is_near(result, "amplitude", 0.1)
    assert np.ptp(result.intervals["rate"]) < 0.04
    values, logs = result.profiles["rate"]
    assert values[logs.argmax()] == pytest.approx(result.process.rate, abs=0.02)
    monkeypatch.setattr(Family, "has_step_error", lambda self, theta: False)
    assert not is_near(estimated(), "rate", 3)


@pytest.mark.parametrize("rate", [-1.0, 0.0])
@pytest.mark.slow
def test_a_users_parameter_may_cross_zero(rate):
    data = logistic_ends(0, rate, noise=0.001, shapes=60)
    result = db.estimate(Logistic(0.5, 0.3), *data, domain=db.Circle())
    assert is_near(result, "rate", rate)
    assert result.intervals["amplitude"][0] > 0


@pytest.mark.parametrize(("rate", "guess"), [(-0.7, 0.5), (1.2, -2.0), (0.0, 1.0)])
def test_the_rate_of_a_linear_process_has_either_sign(rate, guess):
    start = np.linspace(0, 5, 10)[:, None]
    deviation = 0.5 * np.sqrt(special.exprel(-2 * rate))
    shapes = np.random.default_rng(0).normal(start * np.exp(-rate), deviation, (40, 10, 1))
    process = db.OrnsteinUhlenbeck(guess, 1.0)
    result = db.estimate(process, start, shapes, domain=db.Circle(), fixed=["noise", "mean"])
    assert is_near(result, "rate", rate)
    assert is_near(result, "amplitude", 0.5)


def test_a_fixed_noise_is_held():
    # Only the sum of the squares of amplitude and noise shows in these shapes: 0.8² + 0.6².
    problem = db.Brownian(0.5), np.zeros((8, 1)), np.random.default_rng(0).normal(size=(200, 8, 1))
    result = db.estimate(*problem, domain=db.Circle(), fixed="noise", noise=0.6)
    assert result.noise == 0.6
    assert list(result.intervals) == ["amplitude"]
    assert is_near(result, "amplitude", 0.8)
    assert not is_near(db.estimate(*problem, domain=db.Circle(), fixed="noise"), "amplitude", 0.8)
    with pytest.raises(db.InputError, match="noise must be at least 0"):
        db.estimate(*problem, domain=db.Circle(), noise=-1)
    with pytest.raises(db.InputError, match="every parameter is fixed"):
        db.estimate(*problem, domain=db.Circle(), fixed=["amplitude", "noise"])


def test_what_the_data_cannot_tell_apart_has_no_finite_interval():
    shapes = np.random.default_rng(0).normal(size=(30, 8, 1))
    result = db.estimate(db.Brownian(0.5), np.zeros((8, 1)), shapes, domain=db.Circle())
    assert result.intervals["amplitude"][0] < 0.1
    assert result.intervals["noise"][0] == 0


def test_an_sde_has_no_parameters():
    process = db.SDE(lambda t, x, s: 0.0, lambda t, x, s, dw: dw)
    with pytest.raises(db.InputError, match="no float attributes"):
        db.estimate(process, np.zeros((4, 1)), np.ones((3, 4, 1)), domain=db.Circle())


@pytest.mark.parametrize("seed", range(4))
def test_noise_finer_than_the_points_used_keeps_the_variance_of_the_data(seed):
    # Amplitude and observation noise cannot be told apart here, but their sum is known to 5%.
    start, where = np.zeros((40, 40, 1)), {"domain": db.Rectangle()}
    ends = db.simulate(db.Brownian(0.2, 0.03), start, n=12, steps=1, seed=seed, **where)
    found = db.estimate(db.Brownian(0.3, 0.045), start, ends.values[:, -1], **where)
    assert np.hypot(found.process.amplitude, found.noise) == pytest.approx(0.2, rel=0.2)
