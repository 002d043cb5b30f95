import numpy as np
import pytest

import doobridge as db
from benchmark.organisms import pose_share, scattered, wings
from doobridge.shapes import radius
from doobridge.shapes.finishing import shape_alone


def test_paths_of_shape_alone_keep_their_ends_and_grow_steadily():
    (start, target), t = wings(2), np.linspace(0, 1, 5)[:, None, None]
    random = np.random.default_rng(0)
    noise = 0.05 * (random.normal(size=(200, 1, 40, 2)) + random.normal(size=(200, 1, 1, 2)))
    paths = db.Paths(t.ravel(), start + t * (target - start) + 4 * t * (1 - t) * noise)
    alone = shape_alone(paths)
    assert pose_share(alone.values[:, 2]) < 0.001 < 0.4 < pose_share(paths.values[:, 2])
    np.testing.assert_array_equal(alone.values[:, [0, -1]], paths.values[:, [0, -1]])
    sizes = [radius(state) for state in shape_alone(paths, growth=4).values[0]]
    assert np.divide(sizes, [radius(x) for x in alone.values[0]]) == pytest.approx(4 ** t.ravel())


def test_a_groups_mean_has_the_groups_size_in_any_order():
    shapes = scattered(wings(9))
    for members in (shapes, shapes[::-1]):
        size = radius(db.procrustes_mean(members))
        assert size == pytest.approx(np.mean([radius(shape) for shape in shapes]), rel=0.01)
