"""Training goes on for as long as the held-out error asks."""

import numpy as np
import pytest

import doobridge as db
from benchmark.fields import GEOMETRIC, OTHERS
from doobridge.training import checkpoint, regression

STRAIGHT = OTHERS["nearly linear"][0]


@pytest.fixture
def rounds(monkeypatch):
    """Each round adds an entry, and one that is `None` interrupts the next."""
    seen, real = [], regression._descend

    def counted(*arguments):
        if seen == [None, 1, 1, 1]:
            raise KeyboardInterrupt
        seen.append(1)
        return real(*arguments)

    monkeypatch.setattr(regression, "_descend", counted)
    return seen


def fitted(field, **how):
    return db.fit(field.process(), field.start(16), domain=field.domain, **how)


@pytest.mark.slow
def test_a_nearly_straight_bridge_trains_briefly_and_resumes(rounds, monkeypatch, tmp_path):
    model, state = fitted(STRAIGHT), 1.1 * STRAIGHT.start(16)
    assert len(rounds) == 6
    line = STRAIGHT.drift_error(STRAIGHT.straight_line)
    assert STRAIGHT.drift_error(model.drift) < 0.15 * line

    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)
    rounds[:] = [None]
    with pytest.raises(KeyboardInterrupt):
        fitted(STRAIGHT, checkpoint=tmp_path)
    rounds.clear()
    resumed = fitted(STRAIGHT, checkpoint=tmp_path)
    assert len(rounds) == 3
    np.testing.assert_array_equal(resumed.drift(0.5, state), model.drift(0.5, state))


@pytest.mark.slow
def test_noisy_labels_train_for_longer_and_a_given_length_to_its_end(rounds):
    fitted(STRAIGHT, iterations=1000)
    assert len(rounds) == 10
    rounds.clear()
    db.fit(db.AllenCahn(0.01, 0.8, 0.1), np.zeros((24, 1)), domain=db.Circle())
    assert len(rounds) > 12


@pytest.mark.slow
def test_the_default_training_of_a_mapped_field_comes_near_the_time_steps_error(rounds):
    assert GEOMETRIC.drift_error(fitted(GEOMETRIC).drift) < 0.017
    assert len(rounds) <= 8
