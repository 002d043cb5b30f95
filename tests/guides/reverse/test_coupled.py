"""SPDEs as users type them, against closed forms and an independent solver."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg

import doobridge as db
from benchmark.user_spdes import (
    OTHERS,
    SHARES,
    TEXTBOOK,
    Equation,
    calibrated,
    errors,
    first,
    second,
    white,
    worst,
)
from doobridge.guides.reverse.noise import WhiteNoise
from doobridge.guides.reverse.sampling import bridge_states
from doobridge.processes import simulation
from doobridge.processes.probe import is_pointwise
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, random_key
from doobridge.training.grid import choose_training_grid
from doobridge.training.least_energy import minimise

CIRCLE, N = db.Circle(), 1024
NOISE = WhiteNoise(random_key(0, Stream.BRIDGES))
# What is promised against an independent solver.
ALLOWED = 0.08


def transport(speed):
    return Equation(
        lambda xp, x, s: 0.02 * second(xp, x) - speed * first(xp, x),
        lambda xp, x, s, dw: 0.2 * white(xp, x, s, dw),
        lambda s: np.sin(2 * np.pi * s),
    )


def gaussian(equation, points, t):
    """The propagator and the covariance of a linear equation with `transport`'s noise."""
    matrix = equation.drift(np, np.eye(points)[..., None], None)[..., 0].T
    rates, axes = np.linalg.eigh(matrix + matrix.T)
    rates = np.minimum(rates, -1e-9)
    return linalg.expm(matrix * t), 0.04 * points * axes * np.expm1(rates * t) / rates @ axes.T


@pytest.fixture(scope="module")
def transported():
    return transport(0.8).fit(24, steps=10)


@pytest.mark.parametrize("points", [24, pytest.param(128, marks=pytest.mark.slow)])
def test_advection_diffusion_has_its_closed_form_in_ten_steps(transported, points):
    s = CIRCLE.coordinates(points)[:, 0]
    start, target = np.sin(2 * np.pi * s), np.cos(4 * np.pi * s)
    states = transported.sample(target[:, None], n=N, times=[0.7]).values[:, 0, :, 0]

    def misses(equation):
        (early, before), (late, _), (whole, total) = (
            gaussian(equation, points, t) for t in (0.7, 0.3, 1)
        )
        gain = before @ late.T @ np.linalg.inv(total)
        mean, variance = (
            early @ start + gain @ (target - whole @ start),
            before - gain @ late @ before,
        )
        scores = (states - mean) / np.sqrt(np.diag(variance))
        return np.sqrt(np.mean(scores.mean(axis=0) ** 2)), abs(scores.var(axis=0).mean() - 1)

    mean, variance = misses(transport(0.8))
    assert mean < 2.5 / np.sqrt(N)
    assert variance < 2.5 * np.sqrt(2 / N)
    assert misses(transport(0.7))[0] > 10 / np.sqrt(N)


def test_a_saved_spde_has_the_exact_drift(transported, tmp_path):
    transported.save(tmp_path / "model")
    model = db.load(tmp_path / "model", transported.process)
    decay, covariance = gaussian(transport(0.8), 24, 0.6)
    z = 0.1 * np.cos(2 * np.pi * CIRCLE.coordinates(24))
    exact = -0.04 * 24 * np.linalg.solve(covariance, z)
    np.testing.assert_allclose(model.drift(0.6, decay @ model.start + z), exact, atol=2e-3)


def test_simulate_gives_advection_no_diffusion_of_its_own(transported, monkeypatch):
    start, (decay, covariance) = transported.start, gaussian(transport(0.8), 24, 1)
    ends = db.simulate(transported.process, start, domain=CIRCLE, steps=10, n=N, times=[1])
    scores = (ends.values[:, 0] - decay @ start) / np.sqrt(covariance[0, 0])
    assert np.abs(scores.mean(axis=0)).max() < 4 / np.sqrt(N)
    assert abs(scores.var(axis=0).mean() - 1) < 2.5 * np.sqrt(2 / N)
    # Explicit steps, as a drift that is not seen to be coupled would take.
    monkeypatch.setattr(simulation, "is_coupled", lambda problem: False)
    euler = db.simulate(transported.process, start, domain=CIRCLE, n=N, times=[1]).values[:, 0]
    assert np.abs(euler.mean(axis=0) - decay @ start).max() > 4 * np.sqrt(covariance[0, 0] / N)


def test_diffusivity_is_stepped_exactly_under_multiplicative_noise():
    process = db.SDE(lambda t, x, s: 0.0, lambda t, x, s, dw: 0.3 * x * dw[0], 1, diffusivity=0.05)
    domain = db.Interval(0, 2)
    wave = np.cos(np.pi * domain.coordinates(33))
    ends = db.simulate(process, 2 + wave, domain=domain, steps=20, n=N, times=[1]).values[:, 0]
    # One Brownian motion scales the whole solution of the heat equation.
    logs = np.log(ends / (2 + np.exp(-0.05 * np.pi**2) * wave))
    assert np.ptp(logs, axis=1).max() < 0.01 < np.ptp(np.log(ends / (2 + wave)), axis=1).min()
    assert abs(logs.mean() + 0.3**2 / 2) < 4 * 0.3 / np.sqrt(N)
    assert abs(logs.std() / 0.3 - 1) < 4 / np.sqrt(2 * N)


def test_the_auxiliary_bridge_reverses_a_field_that_the_noise_partly_drives():
    equation, _ = OTHERS["FitzHugh-Nagumo, noise in one of two"]
    free = equation.solve(12, 2 * N, least_steps=200)
    model = equation.fit(12, steps=50, iterations=0)
    assert worst(calibrated(model, free)) < ALLOWED
    bridge = model._fitted.bridges[0]
    wanted = bridge.inner(np.rint(50 * SHARES).astype(int))
    shuffled = bridge_states(bridge, free[::-1, -1], wanted, NOISE)
    assert worst(errors(free, shuffled)) > 2 * ALLOWED


def test_a_confining_drift_is_not_flipped():
    well = Equation(lambda xp, x, s: 4 * x * (1 - x * x), lambda xp, x, s, dw: dw, lambda s: s - 1)
    free, model = well.solve(20, 256), well.fit(20, steps=10, iterations=0)
    assert np.abs(calibrated(model, free)["size"]).max() < 0.2
    bridge = model._fitted.bridges[0]
    flipped = bridge.changed(law=replace(bridge.law, retained=None, extent=None))
    states = bridge_states(flipped, free[:, -1], bridge.inner(np.array([1, 5, 9])), NOISE)
    assert not np.isfinite(states).all()


@pytest.mark.parametrize("diffusivity", [0, 0.01])
def test_no_path_leaves_the_state_space(diffusivity):
    def noise(t, x, s, dw):
        return 0.7 * jnp.sqrt(x * (1 - x)) * dw

    process = db.SDE(lambda t, x, s: 0.5 - x, noise, diffusivity=diffusivity)
    start, where = np.full((18, 1), 0.05), {"domain": CIRCLE, "steps": 50}
    free = db.simulate(process, start, n=64, **where).values
    bridges = db.fit(process, start, iterations=0, **where).sample_each(free[:, -1]).values
    for paths in (free, bridges):
        assert 0 <= paths.min() < 0.005
        assert paths.max() <= 1


def test_simulate_stays_where_the_functions_are_finite():
    process = db.SDE(lambda t, x, s: 0.0, lambda t, x, s, dw: jnp.sqrt(x - s) * dw)
    s = CIRCLE.coordinates(4)
    paths = db.simulate(process, s + 0.1, domain=CIRCLE, steps=20, n=64).values
    assert 0 <= (paths - s).min() < 0.01


def test_burgers_from_zero_is_trained_on_its_own_grid():
    inviscid = db.SDE(lambda t, x, s: -x * first(jnp, x), lambda t, x, s, dw: 0.1 * dw)
    problem = Problem(inviscid, CIRCLE, np.zeros((40, 1)), 1.0, 100)
    assert choose_training_grid(problem) == (40,)
    assert not is_pointwise(problem)


@pytest.mark.parametrize(
    ("process", "message"),
    [
        (TEXTBOOK["Burgers, 7 waves"].process(), "too few for a drift that couples"),
        (db.AllenCahn(0.01, 0.3, 0.03), "of the noise's variance"),
    ],
)
def test_a_training_grid_that_resolves_nothing_is_refused(process, message):
    with pytest.raises(db.InputError, match=message):
        db.fit(process, np.zeros((40, 1)), domain=CIRCLE, points=4)


@pytest.mark.parametrize(
    ("cost", "message"),
    [
        (lambda x: (np.nan, x), "not finite"),
        (lambda x: (1.0 if not x.any() else np.nan, 1 + x), "not finite"),
        (lambda x: (np.sum((x - 300) ** 10), 10 * (x - 300) ** 9), "not settled"),
    ],
)
def test_a_search_that_fails_is_an_error(cost, message):
    with pytest.raises(db.DivergenceError, match=message):
        minimise(cost, np.zeros(2), 2, must_settle=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Burgers, 7 waves", "Fisher-KPP, 7 waves times x"])
def test_a_textbook_spde_is_calibrated_on_a_finer_grid(name):
    equation = TEXTBOOK[name]
    free, model = equation.solve(96, 4000), equation.fit(64)
    assert worst(calibrated(model, free)) < ALLOWED
    linear = replace(equation, drift=lambda xp, x, s: 0.03 * second(xp, x))
    assert worst(calibrated(linear.fit(96, iterations=0), free)) > 2 * ALLOWED
