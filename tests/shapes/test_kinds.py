import numpy as np
import pytest

import doobridge as db
from doobridge.shapes.kinds import common_kind


def oval(shares):
    angle = 2 * np.pi * np.asarray(shares)
    return np.column_stack([np.cos(angle), 0.6 * np.sin(angle)])


def placed(n, seed):
    """Landmarks in order round an outline, at its features and so at uneven steps."""
    random = np.random.default_rng(seed)
    return oval((np.arange(n) + random.uniform(-0.4, 0.4, n)) / n) * random.uniform(
        0.95, 1.05, (n, 1)
    )


@pytest.mark.parametrize("n", [12, 15, 20, 33, 50])
def test_landmarks_round_an_outline_are_landmarks(n):
    assert {db.kind_of(placed(n, seed)) for seed in range(20)} == {"landmarks"}
    assert common_kind([placed(n, 0), placed(n, 0)[1:]]) == "landmarks"


def test_a_dozen_points_are_landmarks_however_regular():
    assert db.kind_of(oval(np.arange(12) / 12)) == "landmarks"


@pytest.mark.parametrize("n", [20, 33, 50])
def test_smooth_equal_or_many_steps_show_a_curve(n):
    assert db.kind_of(oval(np.arange(n) / n)) == "closed"
    assert db.kind_of(oval(np.arange(n) / n / 2)) == "open"
    assert db.kind_of(db.resample(placed(9, n), n, True)) == "closed"
    assert db.kind_of(placed(5 * n, 0)) == "closed"
    assert common_kind([placed(n + more, 0) for more in (10, 14, 17)]) == "closed"
