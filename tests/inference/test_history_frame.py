import numpy as np
from scipy import stats

from doobridge.inference.histories.frame import Frame

RANDOM = np.random.default_rng(0)
UNITS, MEAN = np.append([0.1, 3], np.ones(28)), RANDOM.normal(size=30)
# A normal law that is standard in its units, but for the two scores and three more directions.
SPAN = np.vstack([np.eye(2, 30), np.pad(RANDOM.normal(size=(3, 28)), [(0, 0), (2, 0)]) / 4])
MIX = RANDOM.normal(size=(5, 5)) @ SPAN
PRECISION = (np.eye(30) + MIX.T @ MIX) / np.outer(UNITS, UNITS)


def covariance_of(frame):
    root = np.array([frame.position(q) - frame.centre for q in np.eye(len(frame.centre))])
    return root.T @ root


def test_a_normal_law_is_found_from_draws_that_do_not_follow_it():
    draws = MEAN + UNITS * (1 + 20 * RANDOM.normal(size=(200, 30)))
    frame = Frame.fitted(draws, (MEAN - draws) @ PRECISION, UNITS, 2)
    np.testing.assert_allclose(covariance_of(frame) @ PRECISION, np.eye(30), atol=0.01)
    np.testing.assert_allclose(frame.centre, MEAN, atol=0.01)


def test_a_frame_has_the_density_and_the_conditional_of_its_law():
    axes = np.linalg.qr(SPAN.T)[0].T
    frame = Frame(MEAN, UNITS, axes[::-1], np.ones(5))
    frame = Frame.of_covariance(*frame[:3], np.cov(RANDOM.normal(size=(5, 9))))
    covariance, x = covariance_of(frame), RANDOM.normal(size=30)
    log, gradient = frame.normal(x)
    np.testing.assert_allclose(log, stats.multivariate_normal(MEAN, covariance).logpdf(x))
    np.testing.assert_allclose(gradient, np.linalg.solve(covariance, MEAN - x))
    gain = covariance[2:, :2] @ np.linalg.inv(covariance[:2, :2])
    for own in (frame, frame.widened(2, 3)):
        given = own.given(x[:2])
        np.testing.assert_allclose(given.centre, MEAN[2:] + gain @ (x - MEAN)[:2])
        left = covariance[2:, 2:] - gain @ covariance[:2, 2:]
        np.testing.assert_allclose(covariance_of(given), left, atol=1e-12)
    np.testing.assert_allclose(covariance_of(own)[:2, :2], 9 * covariance[:2, :2])
