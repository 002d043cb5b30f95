"""Laws that hold for every grid and shape, on seeded random cases."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import doobridge as db

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
RANDOM = st.integers(0, 2**32).map(np.random.default_rng)
DOMAINS = st.sampled_from(
    [db.Circle(), db.Interval(-3, 2), db.Torus(), db.Rectangle((0, 2), (1, 2)), db.Sphere()]
)


def grids(draw, domain, least, most):
    return tuple(draw(st.integers(least, most)) for _ in range(domain.axes))


def similar(random, shape, scale):
    rotation = np.linalg.qr(random.normal(size=(shape.shape[1],) * 2))[0]
    rotation[:, 0] *= np.linalg.det(rotation)
    return scale * (shape @ rotation + 100 * random.normal(size=shape.shape[1]))


def blob(random, points):
    angle, k = 2 * np.pi * db.Circle().coordinates(points), np.arange(2, 5)
    radius = 1 + np.cos(k * angle + random.uniform(0, 7, 3)) @ random.uniform(0.08, 0.15, (3, 1))
    return radius * np.hstack([np.cos(angle), np.sin(angle)])


@seeded
@given(DOMAINS, RANDOM, st.data())
def test_a_transform_is_a_projection_that_other_grids_share(domain, random, data):
    band = grids(data.draw, domain, 3, 8)
    one, other = (grids(data.draw, domain, 8, 17) for _ in range(2))
    (analysis, synthesis), (back, there) = (domain.transform(grid, band) for grid in (one, other))
    modes = analysis @ random.normal(size=(len(synthesis), 2))
    smooth = (synthesis @ modes).real
    np.testing.assert_allclose(analysis @ smooth, modes, atol=1e-9)
    np.testing.assert_allclose(back @ (there @ modes).real, modes, atol=1e-9)
    carried = domain.transfer(one, other)(smooth[None])[0]
    np.testing.assert_allclose(carried, (there @ modes).real, atol=1e-9)
    means = domain.quadrature(one) @ smooth, domain.quadrature(other) @ carried
    np.testing.assert_allclose(*means, atol=1e-9)


@seeded
@given(DOMAINS, RANDOM, st.data())
def test_interpolation_is_linear_and_keeps_constants_and_its_own_grid(domain, random, data):
    old, new = (grids(data.draw, domain, 2, 20) for _ in range(2))
    a, b = random.normal(size=(2, *old, 2))
    np.testing.assert_array_equal(domain.interpolate(a, old), a)
    both = domain.interpolate(a, new) - 3 * domain.interpolate(b, new) + 7
    np.testing.assert_allclose(domain.interpolate(a - 3 * b + 7, new), both, atol=1e-9)


@seeded
@given(RANDOM, st.integers(12, 200), st.integers(2, 300), st.booleans(), st.floats(-6, 6))
def test_resampling_takes_equal_steps_along_the_curve(random, old, new, closed, power):
    import shapely

    curve = similar(random, blob(random, old), 10**power)
    line = shapely.LinearRing(curve) if closed else shapely.LineString(curve)
    shares = np.linspace(0, 1, new, endpoint=not closed)
    expected = shapely.get_coordinates(
        shapely.line_interpolate_point(line, shares, normalized=True)
    )
    np.testing.assert_allclose(db.resample(curve, new, closed), expected, atol=1e-9 * 10**power)


@seeded
@given(RANDOM, st.integers(4, 60), st.sampled_from([2, 3]), st.floats(-6, 6))
def test_alignment_forgets_where_the_target_lay(random, points, d, power):
    start, target = random.normal(size=(2, points, d))
    moved = similar(random, target, 10**power)
    np.testing.assert_allclose(db.procrustes(moved, target)(moved), target, atol=1e-9)
    one, other = (db.prepare(start, x, kind="landmarks") for x in (target, moved))
    np.testing.assert_allclose(one.target, other.target, atol=1e-8)
    np.testing.assert_array_equal(other.start, start)
    assert not other.alignment.reflects


@seeded
@given(RANDOM, st.integers(40, 200), st.sampled_from([1, -1]), st.floats(-6, 6))
def test_an_outline_is_found_in_any_pose_direction_and_first_point(random, points, way, power):
    start = blob(random, points)
    hidden = np.roll(similar(random, start, 10**power), random.integers(points), axis=0)[::way]
    ends = db.prepare(start, hidden, kind="closed")
    np.testing.assert_allclose(ends.target, ends.start, atol=1e-6)
