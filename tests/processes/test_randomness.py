import jax
import jax.numpy as jnp
import numpy as np
import pytest

from doobridge.processes import randomness
from doobridge.processes.randomness import Stream, normal, path_keys, random_key, step_key


@pytest.mark.parametrize("algorithm", ["philox4x32", "threefry2x32"])
def test_neighbouring_paths_and_steps_have_independent_noise(algorithm, monkeypatch):
    monkeypatch.setattr(randomness, "_algorithm", lambda: algorithm)
    size, keys = 4096, path_keys(random_key(0, Stream.BRIDGES), jnp.arange(8))

    def largest_correlation(steps):
        draw = jax.vmap(lambda key, i: normal(step_key(key, i), size), (None, 0))
        numbers = np.asarray(jax.vmap(draw, (0, None))(keys, steps)).reshape(-1, size)
        return max(np.abs(np.triu(np.corrcoef(x), 1)).max() for x in (numbers, numbers**2))

    # Of 4,032 correlations, one passes five standard errors with a chance of 0.2%.
    assert largest_correlation(jnp.arange(8)) < 5 / np.sqrt(size)
    assert largest_correlation(jnp.arange(8) // 2) > 0.99
