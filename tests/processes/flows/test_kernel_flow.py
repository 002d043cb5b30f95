import jax
import jax.numpy as jnp
import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse
from doobridge.numerics.formulas import gaussian_kernel
from doobridge.validation import limits


def kept_variance(flow, points, centres=None):
    bumps = gaussian_kernel(points, flow.centres[:centres], flow.length)
    return np.sum((bumps @ flow.mixing[:centres, :centres]) ** 2, axis=1)


def test_a_shape_of_many_lengths_keeps_the_variance_of_its_flow():
    start = np.vstack([ellipse(1000, 30, 20), [[0.0, 0.0]]])
    flow = db.KunitaFlow(0.05, 0.5).on_fixed_basis(start, start, np.full(2, 0.05))
    assert len(flow.centres) > 800
    assert kept_variance(flow, start + 0.05).min() > 0.99
    assert kept_variance(flow, start + 0.05, centres=400).min() < 0.9


def test_a_basis_that_memory_cannot_hold_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "memory", lambda: 1e7)
    start = ellipse(1000, 30, 20)
    with pytest.raises(db.InputError, match="too large beside the flow's `length`"):
        db.KunitaFlow(0.05, 0.5).on_fixed_basis(start, start, np.full(2, 0.05))


def test_the_derivative_is_that_of_the_field():
    start, random = ellipse(9), np.random.default_rng(0)
    flow = db.KunitaFlow(0.2, 0.5).on_fixed_basis(start, start, np.full(2, 0.1))
    dw, new_dw = random.normal(size=(2, 2, len(flow.centres)))
    move = random.normal(size=start.shape)

    def exact(h):
        bumps = gaussian_kernel(start + h * move, flow.centres, 0.5)
        return 0.2 * bumps @ flow.mixing @ (dw + h * new_dw).T

    def noise(x, dw):
        return flow.noise(0.0, x, None, dw, None)

    change = jax.jvp(noise, *jax.tree.map(jnp.float32, ((start, dw), (move, new_dw))))[1]
    np.testing.assert_allclose(change, (exact(1e-5) - exact(-1e-5)) / 2e-5, atol=2e-3)
