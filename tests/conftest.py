from pathlib import Path

import jax
import pytest

import doobridge as db
from benchmark.fields import GEOMETRIC

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session")
def geometric_model():
    return db.fit(GEOMETRIC.process(), GEOMETRIC.start(16), domain=db.Circle(), points=16)


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real outlines are not here")
    return folder
