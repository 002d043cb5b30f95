import numpy as np
import pytest
from scipy import stats

import doobridge as db
from benchmark.drift import ellipse
from benchmark.likelihood import cases, radial, radial_log_density


def test_the_reference_formula_gives_the_published_values():
    assert radial_log_density(3, 4, 8) == pytest.approx(-6.67023, abs=1e-5)
    assert radial_log_density(1.5, 1, 1) == pytest.approx(-2.52513, abs=1e-5)


@pytest.mark.parametrize("index", [0, 3])
@pytest.mark.slow
def test_transition_densities(index):
    _, process, start, target, duration, exact = list(cases())[index]
    result = db.fit(process, start, domain=db.Points(), duration=duration).log_likelihood(target)
    assert result.kind == "transition density"
    assert abs(result.value - exact) < 0.03
    assert result.ess > 0.95
    assert abs(result.value - exact) < 1e-3 + 4 * result.standard_error + result.time_step_error


def test_a_function_with_correlated_noise_has_its_gaussian_density():
    start, domain = 1e5 * ellipse(6), db.Interval(0, 1)
    s = domain.coordinates(6)
    covariance = 2 * 300**2 * np.exp(-((s - s.T) ** 2) / (2 * 0.2**2))
    gap = 500 * np.hstack([s, 1 - s**2])
    model = db.fit(db.Brownian(300, 0.2), start, domain=domain, duration=2)
    exact = stats.multivariate_normal(cov=covariance).logpdf(gap.T).sum()
    assert model.log_likelihood(start + gap, n=64).value == pytest.approx(exact, abs=2e-3)


def test_weights_remove_the_error_of_an_untrained_operator():
    model = db.fit(radial(), [[1.5]], domain=db.Points(), iterations=0)
    paths = model.sample_weighted([[0.7]], n=20_000, times=[0.7])
    x = np.linspace(0.05, 5, 500)
    density = np.exp(radial_log_density(1.5, x, 0.7) + radial_log_density(x, 0.7, 0.3))
    mean = np.average(x, weights=density)
    sd = np.sqrt(np.average((x - mean) ** 2, weights=density))
    tolerance = sd * (0.03 + 4 / np.sqrt(paths.ess * 20_000))
    assert abs(paths.values.mean() - mean) > tolerance
    assert abs(paths.weights @ paths.values.ravel() - mean) < tolerance
    assert abs(paths.resample().values.mean() - mean) < tolerance


@pytest.mark.slow
def test_landmarks_under_a_flow_have_a_density_that_noisy_views_approach():
    start = np.array([[0.0, 0.0], [0.6, 0.1]])
    target = start + np.array([[0.1, 0.05], [-0.1, 0.1]])
    model = db.fit(db.KunitaFlow(0.15, 0.5), start, domain=db.Points(), steps=25, iterations=0)
    exact, noisy = model.log_likelihood(target, n=500), model.log_likelihood(target, noise=0.03)
    assert (exact.kind, noisy.kind) == ("transition density", "observation noise")
    assert noisy.ess > 0.6  # from the linearised posterior as it is, one chain can outweigh all
    error = np.hypot(exact.standard_error, noisy.standard_error)
    assert exact.value == pytest.approx(noisy.value, abs=0.05 + 4 * error)


def test_singular_noise_is_given_observation_noise_and_no_weights():
    model = db.fit(db.Brownian(0.1, 0.3), ellipse(32), domain=db.Circle())
    result = model.log_likelihood(ellipse(32, 1.1))
    assert result.kind == "observation noise"
    assert result.noise == pytest.approx(0.025)
    with pytest.raises(db.InputError, match="singular"):
        model.sample_weighted(ellipse(32, 1.1))


def test_a_likelihood_that_rests_on_a_few_paths_is_refused():
    start, flow = ellipse(12), db.KunitaFlow(0.25, 0.9)
    target = db.simulate(flow, start, domain=db.Circle()).values[0, -1]
    model = db.fit(flow, start, domain=db.Circle(), iterations=0)
    with pytest.raises(db.InputError, match="effective paths"):
        model.log_likelihood(target, n=40, noise=1e-4)
