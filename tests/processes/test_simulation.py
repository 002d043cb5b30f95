import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import doobridge as db

CIRCLE = db.Circle()


def ends(process, start, n, **options):
    return db.simulate(process, start, domain=CIRCLE, n=n, **options).values[:, -1]


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("origin", [0, 1e7])
def test_kunita_increments_have_the_kernel_covariance(d, origin):
    n, start = 40_000, np.random.default_rng(d).normal(size=(5, d)) * 0.4
    moves = ends(db.KunitaFlow(0.3, 0.5), start + origin, n, steps=1, duration=2) - start - origin
    covariance = np.cov(moves.reshape(n, -1).T) / (0.3**2 * 2)

    def kernel(length):
        squares = np.sum((start[:, None] - start) ** 2, axis=2)
        return np.kron(np.exp(-squares / (2 * length**2)), np.eye(d))

    tolerance = 4.5 * np.sqrt(2 / n)
    assert np.abs(covariance - kernel(0.5)).max() < tolerance
    assert np.abs(covariance - kernel(0.5 / np.sqrt(2))).max() > tolerance


def test_kunita_noise_needs_no_matrix_and_no_box():
    start = 1e3 * np.random.default_rng(0).normal(size=(200_000, 2))
    moves = ends(db.KunitaFlow(0.2, 0.5), start, 1, steps=50, times=[1]) - start
    # The size of the field is random too: 50 steps of 64 coefficients.
    assert np.std(moves) == pytest.approx(0.2, rel=4 / np.sqrt(2 * 50 * 64))


def test_simulate_takes_euler_steps():
    process = db.SDE(lambda t, x, s: t - x, lambda t, x, s, dw: 0 * dw)
    expected = 2.0
    for step in range(8):
        expected += (step / 4 - expected) / 4
    assert ends(process, [[2.0]], 1, steps=8, duration=2).item() == pytest.approx(expected, 1e-6)


def test_state_dependent_noise_agrees_with_diffrax():
    def drift(t, x, _=None):
        return jnp.sin(3 * t) - x

    def size(t, x, _=None):
        return 0.8 * jnp.sqrt(1 + x**2)

    def solve(key):
        motion = diffrax.UnsafeBrownianPath((), key)
        terms = diffrax.MultiTerm(diffrax.ODETerm(drift), diffrax.ControlTerm(size, motion))
        mode = diffrax.ForwardMode()
        return diffrax.diffeqsolve(terms, diffrax.Euler(), 0, 1, 0.01, 1.0, adjoint=mode).ys[0]

    theirs = np.asarray(jax.vmap(solve)(jax.random.split(jax.random.key(0), 8000)))
    right = db.SDE(drift, lambda t, x, s, dw: size(t, x) * dw)
    frozen = db.SDE(drift, lambda t, x, s, dw: size(t, 1.0) * dw)
    assert stats.ks_2samp(ends(right, [[1.0]], 8000).ravel(), theirs).pvalue > 1e-3
    assert stats.ks_2samp(ends(frozen, [[1.0]], 8000).ravel(), theirs).pvalue < 1e-3


def test_a_seed_fixes_each_path_however_many_are_drawn():
    def draw(n, seed):
        return ends(db.Brownian(1.0, 0.1), np.zeros((300, 1)), n, seed=seed, steps=4)

    np.testing.assert_allclose(draw(70, 5)[:3], draw(3, 5), atol=1e-6)
    assert len(np.unique(draw(70, 5)[:, 0, 0])) == 70
    assert not np.allclose(draw(3, 5), draw(3, 6))


def test_an_explosion_is_an_error():
    process = db.SDE(lambda t, x, s: x**3, lambda t, x, s, dw: dw)
    with pytest.raises(db.DivergenceError, match="finite"):
        ends(process, [[5.0]], 2, times=[0.5])


@pytest.mark.parametrize(
    ("drift", "noise", "message"),
    [
        (lambda t, x, s: x[:, 0], lambda t, x, s, dw: dw, "shape of x"),
        (lambda t, x, s: np.sin(x), lambda t, x, s, dw: dw, "jax.numpy"),
        (lambda t, x: x, lambda t, x, s, dw: dw, r"drift\(t, x, s\) failed"),
        (lambda t, x, s: jnp.log(-x), lambda t, x, s, dw: dw, "drift is not finite"),
        (lambda t, x, s: 0.0, lambda t, x, s, dw: x + dw, "linear in dw"),
        (lambda t, x, s: 0.0, lambda t, x, s, dw: 1e-9 * dw, "lost in float32"),
    ],
)
def test_a_wrong_sde_is_refused(drift, noise, message):
    with pytest.raises(db.InputError, match=message):
        ends(db.SDE(drift, noise), np.ones((4, 1)), 1)


@pytest.mark.parametrize(("scale", "crosses"), [(lambda x: x, False), (lambda x: x.mean(), True)])
def test_zero_is_a_wall_only_if_it_holds_each_point(scale, crosses):
    process = db.SDE(lambda t, x, s: 0 * x, lambda t, x, s, dw: 2 * scale(x) * dw)
    values = db.simulate(process, np.ones((8, 1)), domain=db.Circle(), n=50, steps=10).values
    assert (values < 0).any() == crosses
