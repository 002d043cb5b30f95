"""The shortcuts of a flow's paths, against the same paths without them."""

import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse
from doobridge.guides.reverse import sampling
from doobridge.guides.reverse.noise import WhiteNoise
from doobridge.processes.randomness import Stream, random_key

START, FLOW, KEY = ellipse(12), db.KunitaFlow(0.15, 0.8), random_key(0, Stream.BRIDGES)


@pytest.fixture(scope="module")
def bridge():
    return db.fit(FLOW, START, domain=db.Circle(), iterations=100)._fitted.bridges[0]


def test_long_steps_give_the_ends_their_variance(bridge):
    n = 2048
    moves = sampling.free_ends(bridge, n, KEY) - START
    assert moves.var() / FLOW.amplitude**2 == pytest.approx(1, abs=4 * np.sqrt(2 / n))
    early = sampling.free_states(bridge, (12,), n, np.array([8]), WhiteNoise(KEY)) - START
    assert early.var() / FLOW.amplitude**2 < 0.5


def test_a_held_residual_moves_paths_far_less_than_the_residual_does(bridge, monkeypatch):
    ends = sampling.free_ends(bridge, 512, random_key(0, Stream.CHECK))

    def halfway(is_due):
        monkeypatch.setattr(sampling, "_evaluations", lambda bridge: is_due)
        return sampling.bridge_states(bridge, ends, np.array([50]), WhiteNoise(KEY))

    usual = sampling._evaluations(bridge)
    assert usual.sum() < 50
    every, held, never = map(halfway, (np.ones(100, bool), usual, np.zeros(100, bool)))
    # A lag of a twentieth of the time changes a smooth function of a diffusion by about its root.
    assert np.std(held - every) < 0.25 * np.std(never - every)


def test_an_operator_that_is_the_whole_drift_is_never_held(bridge):
    assert sampling._evaluations(bridge.with_settings(known_part=False)).all()


@pytest.mark.parametrize("steps", [[0, 3, 100], [97, 2, 50], range(0, 101, 3)])
def test_the_times_that_are_asked_for_change_no_path(bridge, steps):
    ends, steps, every = sampling.free_ends(bridge, 512, KEY), np.array(steps), np.arange(101)
    for paths in (
        lambda steps: sampling.bridge_states(bridge, ends, steps, WhiteNoise(KEY)),
        lambda steps: sampling.free_states(bridge, (12,), 512, steps, WhiteNoise(KEY)),
    ):
        np.testing.assert_array_equal(paths(steps), paths(every)[:, steps])
