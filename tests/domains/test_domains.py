import numpy as np
import pytest

import doobridge as db

DOMAINS = [db.Circle(), db.Interval(-2, 3)]


def wave(domain, points):
    """A function that both transforms hold exactly."""
    s = domain.coordinates(points)
    u = s if isinstance(domain, db.Circle) else (s - domain.a) / (domain.b - domain.a) / 2
    return 1 + np.cos(2 * np.pi * u) - 0.4 * np.cos(6 * np.pi * u)


def test_coordinates_follow_the_contract():
    np.testing.assert_allclose(db.Circle().coordinates(4), [[0], [0.25], [0.5], [0.75]])
    np.testing.assert_allclose(db.Interval(-1, 1).coordinates((3,)), [[-1], [0], [1]])


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
@pytest.mark.parametrize(("old", "new"), [(8, 31), (9, 64), (64, 9), (33, 8)])
def test_resampling_keeps_the_shared_modes(domain, old, new):
    carried = domain.resampling((old,), (new,)) @ wave(domain, old)
    np.testing.assert_allclose(carried, wave(domain, new), atol=1e-12)


@pytest.mark.parametrize(("old", "new"), [(8, 31), (9, 64), (64, 5), (12, 4), (7, 7)])
def test_interpolation_is_exact_for_waves_and_cubics(old, new):
    circle, interval = DOMAINS
    np.testing.assert_allclose(circle.interpolate(wave(circle, old), (new,)), wave(circle, new))
    cubic = interval.interpolate(interval.coordinates(old) ** 3, (new,))
    np.testing.assert_allclose(cubic, interval.coordinates(new) ** 3, atol=1e-12)


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
@pytest.mark.parametrize("points", [7, 16])
@pytest.mark.parametrize("length", [1e-4, 0.05, 0.3, 4.0, 6.0])
def test_fields_have_the_gaussian_covariance(domain, points, length):
    shape = domain.field_shape((points,), length)
    white = np.eye(np.prod(shape), dtype=np.float32).reshape(*shape, -1)
    root = np.asarray(domain.field(white, (points,), length))
    gaps = domain.coordinates(points) - domain.coordinates(points).T
    images = range(-40, 41) if isinstance(domain, db.Circle) else [0]
    kernel = sum(np.exp(-((gaps + image) ** 2) / (2 * length**2)) for image in images)
    np.testing.assert_allclose(root @ root.T, kernel / kernel[0, 0], atol=1e-5)
    seen = np.array([5, 0, 2])
    correlation = domain.correlation((points,), length, seen)
    np.testing.assert_allclose(correlation, (root @ root.T)[np.ix_(seen, seen)], atol=1e-5)
