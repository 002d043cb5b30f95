import jax
import jax.numpy as jnp
import pytest

from doobridge.inference.histories.parameters import Prior


def test_a_prior_serves_both_precisions_in_one_program():
    """A series runs in float32, and a flow that follows it in float64."""
    prior, kept = Prior.half_cauchy(2.0), []
    for is_double in (False, True):
        with jax.enable_x64(is_double):
            kept.append(jax.jit(lambda prior, score: prior.value(score, jnp)))
            assert kept[-1](prior, 0.0) == pytest.approx(2, rel=1e-4)
