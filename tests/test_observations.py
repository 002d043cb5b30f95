import numpy as np
import pytest

import doobridge as db
from benchmark.butterflies import papilio
from benchmark.drift import ellipse
from benchmark.observations import (
    gaussian_case,
    geometric_case,
    importance_sampling,
    moment_errors,
)
from doobridge.shapes.generated import butterfly


def test_a_gaussian_posterior_and_its_evidence():
    model, target, seen, mean, spread, evidence = gaussian_case(noise=0.02)
    paths = model.sample(target, n=4000, times=[0.5, 1], noise=0.02, observed=seen)
    errors = moment_errors(paths.values, np.array(mean), np.array(spread))
    assert errors[0] < 4 / np.sqrt(4000)
    assert errors[1] < 4 / np.sqrt(2 * 4000)
    result = model.log_likelihood(target, noise=0.02, observed=seen)
    assert (result.kind, result.noise) == ("observation noise", 0.02)
    assert result.value == pytest.approx(evidence, abs=0.01)

    wrong = model.sample(target, n=4000, times=[0.5, 1], noise=0.04, observed=seen)
    assert moment_errors(wrong.values, np.array(mean), np.array(spread))[1] > 0.08


def test_exact_values_at_some_points_condition_the_others():
    start, seen = np.zeros((3, 1)), np.array([True, False, False])
    model = db.fit(db.Brownian(1.0, 1.0), start, domain=db.Interval(0, 2))
    ends = model.sample([[2], [np.nan], [np.nan]], n=8000, times=[1], observed=seen).values[:, 0]
    np.testing.assert_array_equal(ends[:, 0], 2)
    correlation = np.exp(-np.array([[0.5], [2.0]]))
    errors = moment_errors(ends[:, 1:], 2 * correlation, np.sqrt(1 - correlation**2))
    assert max(errors) < 4 / np.sqrt(8000)


def test_a_nonlinear_posterior_agrees_with_importance_sampling(geometric_model):
    model, target, seen, noise = geometric_case(geometric_model)
    mean, spread, evidence = importance_sampling(model, target, seen, noise, 200_000)
    paths = model.sample(target, n=3000, times=[0.5, 1], noise=noise, observed=seen)
    errors = moment_errors(paths.values, mean, spread)
    assert errors[0] < 0.1
    assert errors[1] < 0.08
    result = model.log_likelihood(target, noise=noise, observed=seen)
    assert result.value == pytest.approx(evidence, abs=0.05 + 4 * result.standard_error)


def test_a_damaged_wing_is_completed():
    start, flow = butterfly(200), db.KunitaFlow(0.04, 0.3)
    whole = db.simulate(flow, start, domain=db.Circle(), seed=3).values[0, -1]
    seen = (np.arange(200) < 15) | (np.arange(200) >= 45)
    model = db.fit(flow, start, domain=db.Circle(), iterations=0)
    ends = model.sample(np.where(seen[:, None], whole, np.nan), n=64, observed=seen).values[:, -1]
    np.testing.assert_array_equal(ends[0, seen], whole[seen])
    lost = ends[:, ~seen]
    assert np.sqrt(np.mean(((lost.mean(axis=0) - whole[~seen]) / lost.std(axis=0)) ** 2)) < 2.5
    assert lost.std(axis=0).mean() < 0.04 / 2
    assert not db.crosses_itself(ends).any()


def test_the_scallops_of_a_real_wing_are_not_extrapolated_into_a_gap(data):
    start, target = papilio(data)[0][:2, ::4]
    seen = (np.arange(250) < 38) | (np.arange(250) >= 72)
    flow = db.choose_kunita(start[seen], target[seen]).process
    model = db.fit(flow, start, domain=db.Circle(), iterations=0)
    ends = model.sample(target, n=32, times=[1], observed=seen).values[:, 0]
    assert np.abs(ends.mean(axis=0) - target).max() < 3 * flow.amplitude


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": -1}, "cannot be negative"),
        ({"observed": [0, 1]}, "mask of True and False"),
        ({"observed": np.zeros(8, bool)}, "False everywhere"),
        ({"noise": 0.1}, "mark missing points"),
    ],
)
def test_a_wrong_observation_is_refused(options, message):
    model = db.fit(db.Brownian(0.1), ellipse(8), domain=db.Circle(), iterations=0)
    with pytest.raises(db.InputError, match=message):
        model.sample(np.where(ellipse(8) > 0.9, np.nan, 1), **options)
