import numpy as np
import pytest

import doobridge as db
from doobridge.processes.between import Times
from doobridge.processes.checks import checked_problem
from doobridge.processes.randomness import Stream

N = 4000


def test_times_between_the_steps_have_the_brownian_bridges_joint_law():
    start, times = np.zeros((24, 1)), np.array([0.4, 0.1, 0.3, 0.5, 1 / 3])
    model = db.fit(db.Brownian(1.0), start, domain=db.Circle(), steps=2)
    paths = model.sample(start + 1, n=N // 20, times=times)
    np.testing.assert_allclose(paths.times, times)
    values = paths.values[..., 0].swapaxes(1, 2).reshape(-1, len(times))
    exact = np.minimum.outer(times, times) - np.outer(times, times)
    # Standard errors of at most 0.5 / √N and 0.25 √(2 / N). A straight line within the step
    # would leave the variance at 0.3 too low by 0.12.
    np.testing.assert_allclose(values.mean(axis=0), times, atol=0.03)
    np.testing.assert_allclose(np.cov(values.T), exact, atol=0.022)

    blocks = model.stream(start + 1, n=N // 20, times=times, memory=3e-4)
    np.testing.assert_allclose(np.vstack([x.values for x in blocks]), paths.values, atol=1e-5)


@pytest.mark.slow
def test_a_damped_mode_keeps_its_own_spread_within_a_step():
    heat, start = db.StochasticHeat(1.0, 1.0, 0.05), np.cos(np.arange(16) * np.pi / 8)[:, None]
    how = {"domain": db.Circle(), "duration": 0.1, "n": N}
    times = Times.of(
        [0.06], checked_problem(heat, start, db.Circle(), 0.1, 2), 0, Stream.SIMULATION
    )
    coarse = db.simulate(heat, start, steps=2, times=[0.05, 0.1], **how)
    exact = db.simulate(heat, start, steps=10, times=[0.06], seed=1, **how)
    ours, exact = (np.fft.rfft(x.values[:, 0, :, 0])[:, :4] for x in (times.filled(coarse), exact))
    # Two variances from N paths differ by at most 2 / √N = 3.2%.
    assert ours.var(axis=0) == pytest.approx(exact.var(axis=0), rel=0.12)
    assert ours[:, 1].real.mean() == pytest.approx(exact[:, 1].real.mean(), rel=0.1)
