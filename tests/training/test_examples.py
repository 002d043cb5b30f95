"""The control variate takes noise out of the labels, and leaves their mean alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse
from benchmark.fields import GEOMETRIC
from doobridge.guides.reverse.dynamics import Dynamics
from doobridge.processes.checks import checked_problem
from doobridge.processes.randomness import Stream, path_keys, random_key
from doobridge.training import examples

DRAWS = 4000
# More noises than probes, and each point's noise depends on its neighbour.
WHITE = db.SDE(lambda t, x, s: 0.0, lambda t, x, s, dw: 0.3 * jnp.roll(x, 1, 0) * (dw + dw[:1]))
PROBLEMS = {
    "few noises": (GEOMETRIC.process(), GEOMETRIC.start(16)),
    "many noises": (WHITE, 1 + ellipse(40)[:, :1] / 2),
    "a flow": (db.KunitaFlow(0.2, 0.4), ellipse(8)),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_milsteins_term_has_mean_zero_on_any_basis(name):
    dynamics = Dynamics.of(checked_problem(*PROBLEMS[name], db.Circle(), 1.0, 100), None)
    dw, basis = dynamics.draw(random_key(0, Stream.CHECK))
    draws = np.random.default_rng(0).normal(size=(DRAWS, *dw.shape)).astype(np.float32)
    z = np.full(dynamics.shape, 0.1, np.float32)
    term = jax.vmap(lambda dw, key: examples._milstein(dynamics, 50, z, dw, basis, key))
    terms = jax.jit(term)(draws, path_keys(random_key(0, Stream.EXAMPLES), np.arange(DRAWS)))
    errors = np.std(terms, axis=0) / np.sqrt(DRAWS)
    assert errors.min() > 0
    assert np.abs(np.mean(terms, axis=0) / errors).max() < 4


def test_labels_of_multiplicative_noise_are_near_the_exact_drift(monkeypatch):
    def misfit():
        """Of the pairs' mean labels, as a share of the exact residual."""
        jax.clear_caches()
        how = None, None, 640, random_key(0, Stream.EXAMPLES), np.random.default_rng(0)
        pairs = examples.compensated_pairs(frame.discretisation, law, *how)
        steps, z = pairs.step[:, 0], pairs.deviation.mean(axis=1)
        scale, t = frame.local_scale(steps + 1), (steps + 1) * law.dt
        x = frame.centre(steps + 1) + scale * z
        exact = jax.vmap(GEOMETRIC.exact_drift)(t, x) - jax.vmap(model.drift)(t, x)
        labels = pairs.label.mean(axis=1) * scale * (law.diffusion / law.std)[steps, None]
        return np.linalg.norm(labels - exact) / np.linalg.norm(exact)

    model = db.fit(*PROBLEMS["few noises"], domain=db.Circle(), iterations=0)
    frame, law = model._fitted.bridges[0].on((16,)), model._fitted.bridges[0].law
    assert misfit() < 0.35
    # In theory the noise that is left without it has 8/3 of the residual's variance.
    monkeypatch.setattr(examples, "_milstein", lambda dynamics, i, z, *rest: 0 * z)
    assert misfit() > 1
    jax.clear_caches()
