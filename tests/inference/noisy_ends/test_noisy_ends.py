from functools import partial

import numpy as np
import pytest

import doobridge as db
from benchmark.butterflies import papilio
from benchmark.drift import ellipse
from benchmark.observations import (
    gaussian_case,
    geometric_case,
    hidden_case,
    importance_sampling,
    moment_errors,
    noisy_flow_case,
)
from doobridge.guides.forward.guided import Strategy
from doobridge.inference.noisy_ends import calibration as guided_calibration
from doobridge.inference.noisy_ends import sampling as conditioned
from doobridge.inference.noisy_ends.linearisation import Conditioning, Proposal, fit_guide
from doobridge.inference.observation import Observation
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


@pytest.mark.slow
def test_a_nonlinear_posterior_agrees_with_importance_sampling(geometric_model):
    model, target, seen, noise = geometric_case(geometric_model)
    mean, spread, evidence = importance_sampling(model, target, seen, noise, 200_000)
    paths = model.sample(target, n=3000, times=[0.5, 1], noise=noise, observed=seen)
    errors = moment_errors(paths.values, mean, spread)
    assert errors[0] < 0.1
    assert errors[1] < 0.08
    assert paths.diagnostics["total_variation"] <= 0.02
    blocks = model.stream(target, n=3000, times=[0.5, 1], noise=noise, observed=seen, memory=1e-4)
    np.testing.assert_array_equal(np.concatenate([b.values for b in blocks]), paths.values)
    result = model.log_likelihood(target, noise=noise, observed=seen)
    assert result.value == pytest.approx(evidence, abs=0.05 + 4 * result.standard_error)


@pytest.mark.slow
def test_a_hidden_bistable_field_keeps_its_modes():
    case = model, target, seen, noise = hidden_case(iterations=0)
    share = importance_sampling(*case, 30_000, of=lambda x: 1.0 * (x[:, 1, 0, 1] < 0))[0]
    paths = model.sample(target, n=512, times=[2], noise=noise, observed=seen)
    # The reference has over 1,000 effective paths.
    tolerance = 3.5 * np.sqrt(share * (1 - share) * (1 / 512 + 1 / 1000))
    assert np.mean(paths.values[:, 0, 0, 1] < 0) == pytest.approx(share, abs=tolerance)
    assert paths.diagnostics["guides"] > 1

    random = np.random.default_rng(0)
    problem = Conditioning.of(
        model._fitted.bridges[0], Observation.of(target, noise, seen), True, 512
    )
    one_guide = fit_guide(problem, random).run(Strategy.PLAIN, random)
    ends = problem.solver.ends(one_guide.states[-1])
    assert np.mean(ends[:, 1] < 0) < share - tolerance


@pytest.mark.slow
def test_a_weak_flow_on_many_points_has_its_gaussian_likelihood():
    model, target, noise, limit = noisy_flow_case(0.005, 400, seed=0)
    result = model.log_likelihood(target, noise=noise)
    # The limit's own error is of the order of the strain, 1%, in each of some 40 directions.
    assert result.value == pytest.approx(limit, abs=0.2 + 4 * result.standard_error)
    assert abs(model.log_likelihood(target, noise=1.2 * noise).value - limit) > 5


def test_data_that_contradict_the_noise_are_met_within_it_or_refused():
    model, target, seen, *_ = gaussian_case(noise=0.02)
    rough = np.random.default_rng(0).normal(target, 0.02)
    paths = model.sample(rough, n=256, times=[1], noise=0.001, observed=seen)
    misfits = (paths.values[:, 0] - rough)[:, seen]
    assert np.sqrt(np.mean(misfits**2)) == pytest.approx(0.001, rel=0.05)
    assert paths.diagnostics["fine_detail"] == pytest.approx(0.02, rel=0.5)
    agreeing = model.sample(rough, n=256, times=[1], noise=0.02, observed=seen)
    assert "fine_detail" not in agreeing.diagnostics.evidence
    with pytest.raises(db.InputError, match=r"A `noise` of \S+ would fit"):
        model.sample(100 * rough, n=256, noise=0.001, observed=seen)


def test_without_weights_a_calibration_narrows_wide_paths_and_refuses_narrow_ones(monkeypatch):
    model, target, seen, *_ = gaussian_case(noise=0.02)
    monkeypatch.setattr(conditioned, "_corrected", lambda *_: iter(()))
    sample = partial(model.sample, target, n=1024, times=[1], noise=0.02, observed=seen)
    evidence = (right := sample()).diagnostics
    assert evidence["z"] == pytest.approx(1, abs=3.5 * evidence["z_error"])

    class Scaled(Proposal):
        def run(self, *arguments):
            found = super().run(*arguments)
            middle = found.states.mean(axis=1, keepdims=True)
            return found._replace(states=middle + factor * (found.states - middle))

    def scaled(*arguments, **keywords):
        return Scaled(**vars(fit_guide(*arguments, **keywords)))

    monkeypatch.setattr(guided_calibration, "fit_guide", scaled)
    factor = 0.6
    with pytest.raises(db.InputError, match="times their own spread"):
        sample()

    factor = 1.6
    monkeypatch.setattr(conditioned, "fit_guide_and_step", lambda *how: (scaled(*how), 0.0))
    mended = sample()
    assert mended.diagnostics["narrowed_to"] < 0.75
    spreads = [paths.values.std(axis=0).mean() for paths in (mended, right)]
    allowed = 3.5 * mended.diagnostics["z_error"] + 4 / np.sqrt(1024)
    assert spreads[0] / spreads[1] == pytest.approx(1, abs=allowed)


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_the_noise_of_a_target_does_not_enlarge_the_basis_of_a_flow():
    start = ellipse(400)
    model = db.fit(db.KunitaFlow(0.05, 0.4), start, domain=db.Circle(), iterations=0)
    scattered = start + np.random.default_rng(0).normal(size=start.shape)

    def noises(values, noise):
        observation = Observation.of(values, noise, None)
        return Conditioning.of(model._fitted.bridges[0], observation, False, 64).solver.noises

    assert noises(scattered, 1.0) < 2 * noises(start, 1.0) < noises(scattered, 0.5)
