import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg

import doobridge as db
from benchmark.drift import ellipse
from benchmark.fields import OTHERS, SURFACES
from benchmark.forward import errors, typical_end

S = db.Circle().coordinates(24)
START, TARGET, X = np.sin(2 * np.pi * S), 0.5 * np.cos(2 * np.pi * S), 0.3 * np.cos(4 * np.pi * S)


def linear_drift(rates, t):
    """For a rate in each Fourier mode, over a duration of 2."""
    decay, rates = np.exp(-rates * (2 - t)), np.maximum(rates, 1e-9)
    variance = -np.expm1(-2 * rates * (2 - t)) / (2 * rates)
    miss = np.fft.fft(TARGET, axis=0) - decay * np.fft.fft(X, axis=0)
    return np.fft.ifft(decay / variance * miss, axis=0).real


@pytest.mark.parametrize(
    ("process", "rates"),
    [
        (db.Brownian(0.3, 0.2), np.zeros((24, 1))),
        (db.OrnsteinUhlenbeck(1.5, 0.3, 0.2), np.full((24, 1), 1.5)),
        (db.StochasticHeat(0.02, 0.3, 0.2), 0.02 * db.Circle().laplacian((24,))[:, None]),
    ],
)
def test_a_linear_process_has_its_exact_drift(process, rates):
    drift = db.fit(process, START, domain=db.Circle(), duration=2).doob_drift(TARGET)
    times = np.array([0, 0.777, 1.995])
    for t, found in zip(times, jax.jit(jax.vmap(drift, (0, None)))(times, X), strict=True):
        exact = linear_drift(rates, t)
        np.testing.assert_allclose(found, exact, atol=1e-3 * np.abs(exact).max())
    assert np.abs(drift(0.777, X) - linear_drift(rates + 0.2, 0.777)).max() > 0.003


@pytest.mark.slow
def test_a_noisy_partial_view_of_a_linear_process_has_its_exact_drift():
    s, seen = db.Interval().coordinates(24), np.arange(24) % 6 == 0
    model = db.fit(db.OrnsteinUhlenbeck(1.5, 0.3, 0.2), START, domain=db.Interval())
    kernel = 0.09 * np.exp(-((s - s.T) ** 2) / 0.08)[:, seen]

    def exact(t, noise):
        decay = np.exp(-1.5 * (1 - t))
        covariance = kernel[seen] * (1 - decay**2) / 3 + noise**2 * np.eye(4)
        return decay * kernel @ np.linalg.solve(covariance, (TARGET - decay * X)[seen])

    drift = model.doob_drift(TARGET, noise=0.1, observed=seen)
    for t in (0.1, 0.555, 0.9):
        np.testing.assert_allclose(drift(t, X), exact(t, 0.1), atol=3e-3)
    assert np.abs(drift(0.9, X) - exact(0.9, 0.12)).max() > 0.03
    with pytest.raises(db.InputError, match="below the duration"):
        drift(1, X)
    with pytest.raises(db.InputError, match="the target's shape"):
        drift(0.5, X[::2])


@pytest.mark.slow
def test_the_filter_alone_follows_noise_that_depends_on_the_state():
    field, _ = SURFACES["sinh, on a 3 × 2 rectangle"]
    where = {"domain": field.domain, "duration": field.duration, "iterations": 0}
    model, final_u = (
        db.fit(field.process(), field.start((9, 7)), **where),
        typical_end(field, (9, 7), 0),
    )
    ours, line = errors(field, final_u, model.doob_drift(field.state(final_u)), n=32)
    assert ours < line / 4


@pytest.mark.slow
def test_the_drift_on_a_finer_grid_to_a_target_near_a_bound():
    field, start, points = OTHERS["logistic, on an interval, in millionths"]
    model = db.fit(
        field.process(), field.start(start), domain=field.domain, duration=field.duration
    )
    final_u = typical_end(field, points, 2)
    ours, line = errors(field, final_u, model.doob_drift(field.state(final_u)))
    assert ours < line / 4


@pytest.mark.slow
def test_the_operator_learns_what_the_filter_misses():
    process = db.SDE(lambda t, x, s: -jnp.sin(2 * x), lambda t, x, s, dw: 0.8 * dw)
    start, target = np.zeros((20, 1)), np.linspace(-1, 1, 20)[:, None]
    # The exact `h`, from the generator on a lattice.
    x = np.linspace(-5, 5, 401)
    up, down = (0.32 / 0.025**2 - sign * np.sin(2 * x) / 0.05 for sign in (1, -1))
    generator = np.diag(up[:-1], 1) + np.diag(down[1:], -1) - np.diag(up + down)
    log_h = np.log(linalg.expm(0.7 * generator)[:, np.abs(x - target).argmin(axis=1)])
    states = 0.3 * target + np.random.default_rng(0).normal(0, 0.3, (64, 20, 1))
    slopes = 0.64 * np.gradient(log_h, x, axis=0).T
    exact = np.transpose([np.interp(states[:, k, 0], x, slopes[k]) for k in range(20)])

    def error(**settings):
        drift = db.fit(process, start, domain=db.Circle(), **settings).doob_drift(target)
        return np.linalg.norm(jax.vmap(drift, (None, 0))(0.3, states)[..., 0] - exact)

    assert error() < 0.8 * error(iterations=0)


@pytest.mark.slow
def test_a_flow_under_the_drift_has_the_bridges_of_the_reversed_one():
    flow, start, target = db.KunitaFlow(0.15, 0.5), ellipse(32), ellipse(32, 1.15, 0.35)
    model, random = db.fit(flow, start, domain=db.Circle()), np.random.default_rng(0)
    halfway = model.sample(target, n=2000, times=[0.5]).values[:, 0]

    def miss(drift):
        x = np.tile(start, (1000, 1, 1))
        for t in np.arange(25) / 50:
            kernel = np.exp(-np.sum((x[:, :, None] - x[:, None]) ** 2, axis=3) / 0.5)
            noise = np.linalg.cholesky(kernel + 1e-9 * np.eye(32)) @ random.normal(size=x.shape)
            x = x + np.asarray(jax.vmap(drift, (None, 0))(t, x)) / 50 + 0.15 * noise / 50**0.5
        return np.sqrt(
            np.mean(((x.mean(axis=0) - halfway.mean(axis=0)) / halfway.std(axis=0)) ** 2)
        )

    ours, line = miss(model.doob_drift(target)), miss(lambda t, x: (target - x) / (1 - t))
    assert ours < 0.08 < line
