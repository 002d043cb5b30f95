import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import doobridge as db

PLANAR = [db.Torus(), db.Rectangle((0, 2), (-1, 0.5)), db.Sphere()]


def smooth(domain, grid):
    """A function of a few of the domain's own modes."""
    x, y, *z = np.moveaxis(domain.coordinates(grid), -1, 0)
    if isinstance(domain, db.Sphere):
        return (1 + x * y * z[0] + x**3 - 2 * y * z[0])[..., None]
    if isinstance(domain, db.Torus):
        return (np.sin(2 * np.pi * (2 * x - y)) + np.cos(2 * np.pi * (x + 3 * y)))[..., None]
    return (np.cos(np.pi * x) * np.cos(np.pi * (y + 1) / 1.5) + np.cos(np.pi * x / 2))[..., None]


@pytest.mark.parametrize("domain", PLANAR, ids=repr)
@pytest.mark.parametrize("grid", [(12, 12), (11, 17)])
def test_transform_resampling_and_interpolation_keep_a_smooth_function(domain, grid):
    values, finer = smooth(domain, grid), (31, 40)
    analysis, synthesis = domain.transform(grid, (10, 10))
    flat, expected = values.reshape(-1, 1), smooth(domain, finer)
    np.testing.assert_allclose((synthesis @ analysis @ flat).real, flat, atol=1e-10)
    moved = domain.transfer(grid, finer)(flat[None]).reshape(expected.shape)
    np.testing.assert_allclose(moved, expected, atol=1e-10)
    tolerance = 5e-3 if isinstance(domain, db.Rectangle) else 1e-10  # a cubic spline
    np.testing.assert_allclose(domain.interpolate(values, finer), expected, atol=tolerance)


def test_the_spheres_quadrature_integrates_where_equal_weights_do_not():
    height = db.Sphere().coordinates((9, 14))[..., 2].ravel()
    assert db.Sphere().quadrature((9, 14)) @ height**4 == pytest.approx(1 / 5)
    assert np.mean(height**4) > 0.35


@pytest.mark.parametrize("domain", PLANAR, ids=repr)
def test_noise_has_its_kernel_everywhere_poles_and_seam_included(domain):
    grid, length = (7, 10), 0.4
    shape = domain.field_shape(grid, length)
    units = jnp.eye(np.prod(shape)).reshape(*shape, -1)
    root = np.asarray(jax.jit(lambda white: domain.field(white, grid, length))(units))
    s = domain.coordinates(grid).reshape(70, -1)
    if isinstance(domain, db.Sphere):
        degree = np.arange(40)
        power = (2 * degree + 1) * np.exp(-degree * (degree + 1) * length**2 / 2)
        kernel = special.eval_legendre(degree, np.clip(s @ s.T, -1, 1)[..., None]) @ power
    else:
        turns = np.arange(-3, 4) if isinstance(domain, db.Torus) else np.zeros(1)
        gaps = (s[:, None] - s)[..., None] + turns
        kernel = np.exp(-(gaps**2) / (2 * length**2)).sum(axis=-1).prod(axis=-1)
    root = root.reshape(70, -1)
    np.testing.assert_allclose(root @ root.T, kernel / kernel[0, 0], atol=2e-4)
    correlation = domain.correlation(grid, length, np.arange(70))
    np.testing.assert_allclose(correlation, root @ root.T, atol=1e-5)


def test_the_papers_sphere_grows_as_a_brownian_bridge():
    sphere = db.Sphere()
    model = db.fit(db.Brownian(0.1), 0.5 * sphere.coordinates(16), domain=sphere, steps=20)
    s = sphere.coordinates(48)
    values = model.sample(0.8 * s, n=16, times=[0, 0.5, 1]).values
    np.testing.assert_allclose(values[0, [0, 2]], [0.5 * s, 0.8 * s], atol=1e-12)
    scores = (values[:, 1] - 0.65 * s) / 0.05
    assert abs(scores.mean()) < 4 / np.sqrt(scores.size)
    assert scores.std() == pytest.approx(1, abs=4 / np.sqrt(2 * scores.size))


@pytest.mark.parametrize(
    ("process", "shape", "domain", "message"),
    [
        (db.Brownian(1), (8, 8), db.Torus(), r"start\[..., None\]"),
        (db.Brownian(1), (8, 8, 1), db.Circle(), "use Torus"),
        (db.Brownian(1), (8,), db.Sphere(), "use Circle"),
        (db.StochasticHeat(1, 1, 0.1), (8, 8, 1), db.Sphere(), "no diffusion on Sphere"),
        (db.AllenCahn(1, 1, 0.1), (8, 2), db.Points(), "no diffusion on Points"),
        (db.Brownian(1, 0.001), (8, 8, 1), db.Sphere(), "radians"),
    ],
)
def test_a_wrong_pairing_says_what_to_change(process, shape, domain, message):
    with pytest.raises(db.InputError, match=message):
        db.fit(process, np.ones(shape), domain=domain)
