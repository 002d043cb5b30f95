"""The check against exact bridges of mapped Brownian motion, and against spoilt ones."""

import json

import numpy as np
import pytest

import doobridge as db
from benchmark.checks import MAPS
from benchmark.checks import exact_check as check
from doobridge.inference.calibration.thinning import thinned


@pytest.mark.parametrize("name", MAPS)
def test_exact_bridges_pass_at_the_default_size(name):
    assert [check(MAPS[name], seed=seed).verdict for seed in range(3)] == ["passed"] * 3


SPOILT = {
    "narrow": lambda mean, noise, end, t: mean + 0.85 * noise,
    "early": lambda mean, noise, end, t: mean + noise + 0.1 * (t < 0.2),
    "late": lambda mean, noise, end, t: mean + noise * np.where(t > 0.8, 0.8, 1),
    "tail ends": lambda mean, noise, end, t: mean + noise + 1.2 * (end < -2.5),
    "another's end": lambda mean, noise, end, t: np.roll(mean + noise, 1, axis=0),
    "two-point noise": lambda mean, noise, end, t: mean + np.sign(noise) * np.sqrt(t * (1 - t)),
}


@pytest.mark.parametrize("spoil", SPOILT)
@pytest.mark.parametrize("name", ["gaussian", "geometric", "two modes"])
def test_spoilt_bridges_fail(name, spoil):
    assert check(MAPS[name], SPOILT[spoil]).verdict == "failed"


def test_errors_that_cancel_between_components_fail():
    def opposed(mean, noise, end, t):
        return mean + noise * np.sqrt([1.3, 0.7, 1, 1, 1, 1, 1, 1])

    def correlated(mean, noise, end, t):
        return mean + noise @ np.array([[1, 0.6], [0, 0.8]])

    assert check(MAPS["gaussian"], shape=(1, 8)).passed
    assert check(MAPS["gaussian"], opposed, shape=(1, 8))["local"].verdict == "failed"
    assert check(MAPS["gaussian"], correlated, shape=(1, 2))["joint"].verdict == "failed"


def test_a_small_sample_is_inconclusive_whether_right_or_wrong():
    for spoil in (None, SPOILT["narrow"]):
        report = check(MAPS["gaussian"], spoil, n=100)
        assert (report.verdict, report.passed) == ("inconclusive", False)


@pytest.mark.parametrize("wild", [30.0, -1e8, np.inf, np.nan])
def test_one_absurd_path_fails_and_widens_no_standard_error(wild):
    model = db.fit(db.Brownian(1.0), [[0.0]], domain=db.Points())

    def sampler(ends, time, wild=None):
        noise = np.random.default_rng(round(10 * time)).normal(size=ends.shape)
        states = time * ends + np.sqrt(time * (1 - time)) * noise
        states[7] = states[7] if wild is None else wild
        return states

    right = model.check(sampler=sampler)
    wrong = model.check(sampler=lambda ends, time: sampler(ends, time, wild))
    assert (right.verdict, wrong.verdict, wrong.worst.name) == ("passed", "failed", "extremes")
    assert right.times == (0.1, 0.5, 0.9)
    assert model.check(sampler=sampler, time=0.3).times == (0.3,)
    for one, other in zip(right.statistics, wrong.statistics, strict=True):
        assert other.standard_error == pytest.approx(one.standard_error, rel=0.05)
    json.dumps(wrong.as_dict(), allow_nan=False)


def test_thinning_undoes_a_steering_that_depends_on_the_way():
    """The half-way surprise is tilted by 0.5, and the end by a weight that leaves no sample."""
    random = np.random.default_rng(0)
    end, surprise = random.normal(size=(8192, 1, 1)), random.normal(0.5, 1, 8192)
    kept = thinned(-0.5 * surprise + 4 * end.ravel() ** 2, end, random)
    assert len(kept) > 1500
    assert abs(surprise[kept].mean()) < 0.03 + 3 / np.sqrt(len(kept))
