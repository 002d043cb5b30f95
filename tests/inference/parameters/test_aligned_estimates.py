import numpy as np
import pytest
from scipy import optimize, stats

import doobridge as db
from benchmark.drift import ellipse
from benchmark.organisms import scattered

START = ellipse(16)


def test_aligned_shapes_give_the_parameters_that_ignoring_the_alignment_misses():
    flow = db.KunitaFlow(0.08, 0.7)
    ends = db.simulate(flow, START, domain=db.Circle(), n=400, steps=8, times=[1]).values[:, 0]
    ends += 0.005 * np.random.default_rng(0).normal(size=ends.shape)
    how = {"domain": db.Circle(), "steps": 8, "level": 0.997}
    result = db.estimate(db.KunitaFlow(0.05, 0.4), START, scattered(ends), aligned=True, **how)
    for name, true in {"amplitude": 0.08, "length": 0.7, "noise": 0.005}.items():
        assert result.intervals[name][0] < true < result.intervals[name][1]

    aligned = np.array([db.procrustes(end, START)(end) for end in ends])
    unasked = db.estimate(db.KunitaFlow(0.05, 0.4), START, aligned, **how)
    assert unasked.values == pytest.approx(result.values, rel=1e-3)
    assert np.sqrt(aligned.var(axis=0).mean()) < 0.8 * result.intervals["amplitude"][0]


def test_the_likelihood_and_its_profile_are_those_of_the_closed_form():
    random, guess = np.random.default_rng(0), db.Brownian(0.1, 0.15)

    def law(amplitude, length, noise):
        correlation = db.Circle().correlation((16,), length, np.arange(16))
        return stats.multivariate_normal(cov=amplitude**2 * correlation + noise**2 * np.eye(16))

    moves = law(0.1, 0.15, 0.03).rvs(8, random)
    result = db.estimate(guess, np.zeros((16, 1)), moves[..., None], domain=db.Circle())

    def best(*held):
        def loss(logs):
            return -law(*held, *np.exp(logs)).logpdf(moves).sum()

        return -optimize.minimize(loss, np.log([0.1, 0.15, 0.03][len(held) :])).fun

    assert result.log_likelihood == pytest.approx(best(), abs=0.02)
    values, logs = result.profiles["amplitude"]
    exact = np.array([best(value) for value in values[::4]])
    np.testing.assert_allclose(logs[::4], exact - best(), atol=0.05)
