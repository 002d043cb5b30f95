from functools import partial

import jax
import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse
from benchmark.populations import POPULATIONS, members
from doobridge.guides.reverse.population import Population

FIELD, SPREAD = POPULATIONS["sinh"]
STARTS = np.array([member.start(16) for member in members(FIELD, SPREAD, 12, seed=0)])
UNSEEN = members(FIELD, SPREAD, 2, seed=1)


@pytest.fixture(scope="module")
def model():
    return db.fit(FIELD.process(), starts=STARTS, domain=db.Circle(), steps=50, iterations=900)


def test_the_drift_from_an_unseen_start_beats_the_straight_line(model):
    new, other = UNSEEN
    line = new.drift_error(new.straight_line, 48, 64)
    assert new.drift_error(partial(model.drift, start=new.start(48)), 48, 64) < line / 3
    assert new.drift_error(partial(model.drift, start=other.start(48)), 48, 64) > line


def test_a_start_may_be_traced_and_survives_saving(model, tmp_path):
    process = FIELD.process()
    model.save(tmp_path / "many.bridge")
    loaded, x = db.load(tmp_path / "many.bridge", process), np.asarray(UNSEEN[0].start(48))
    mapped = jax.jit(jax.vmap(loaded.drift, (None, None, 0)))(0.4, x, STARTS[:2])
    np.testing.assert_allclose(mapped[1], model.drift(0.4, x, STARTS[1]), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_bridges_from_an_unseen_start_are_calibrated(model):
    assert model.check(2000, start=UNSEEN[0].start(16)).passed


def test_the_pairing_is_explicit():
    starts, targets = (np.arange(count)[:, None, None] + ellipse(5) for count in (3, 4))
    model = db.fit(db.Brownian(0.1), starts=starts, domain=db.Circle(), steps=2)
    paths = model.sample_pairs(starts, targets, pairs="independent", n=1200)
    np.testing.assert_allclose(paths.values[:, 0], starts[paths.pairs[:, 0]])
    np.testing.assert_array_equal(paths.values[:, -1], targets[paths.pairs[:, 1]])
    assert np.abs(np.bincount(paths.pairs @ [4, 1]) - 100).max() < 4 * np.sqrt(100)
    assert model.sample_pairs(starts, targets[:3], pairs="given").pairs.tolist()[2] == [2, 2]
    for call, message in (
        (lambda: model.sample_pairs(starts, targets, pairs="given"), "as many starts as targets"),
        (lambda: model.sample_pairs(starts, targets, pairs=[[3, 0]]), "among 3 starts"),
        (lambda: model.sample(targets[0]), "which `start`"),
        (lambda: db.fit(model.process, starts[0], starts=starts, domain=db.Circle()), "either"),
    ):
        with pytest.raises(db.InputError, match=message):
            call()


def test_a_start_unlike_the_others_is_trained_for(model, capsys, monkeypatch):
    unlike = 8 * np.cos(8 * np.pi * db.Circle().coordinates(16))
    model.sample(STARTS[3], start=STARTS[3] + 0.1)
    assert "training" not in capsys.readouterr().err
    assert model.check(2000, start=unlike).passed
    assert "training" in capsys.readouterr().err
    monkeypatch.setattr(Population, "covers", lambda self, shift: True)
    assert model.check(2000, start=unlike + 0.01).is_doubtful
