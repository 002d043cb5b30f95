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
    assert len(rounds) == 10
    line = STRAIGHT.drift_error(STRAIGHT.straight_line)
    assert STRAIGHT.drift_error(model.drift) < 0.15 * line

    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)
    rounds[:] = [None]
    with pytest.raises(KeyboardInterrupt):
        fitted(STRAIGHT, checkpoint=tmp_path)
    rounds.clear()
    resumed = fitted(STRAIGHT, checkpoint=tmp_path)
    assert len(rounds) == 7
    np.testing.assert_array_equal(resumed.drift(0.5, state), model.drift(0.5, state))


@pytest.mark.slow
@pytest.mark.parametrize(("field", "how"), [(GEOMETRIC, {}), (STRAIGHT, {"iterations": 3000})])
def test_a_hard_bridge_or_a_given_length_trains_to_the_end(rounds, field, how):
    fitted(field, **how)
    assert len(rounds) == 30
