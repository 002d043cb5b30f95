import numpy as np

from benchmark.organisms import scattered, wings
from doobridge.shapes.sample import Sample


def test_the_pairs_of_a_symmetric_sample_are_found_in_any_pose_and_order():
    order = np.random.default_rng(0).permutation(40)
    flat = wings(12)[:, order]
    solid = np.concatenate([flat, 0.3 * flat[..., :1] ** 2], axis=2)
    for shapes in (flat, solid, flat[:2]):
        sample = Sample.of(scattered(shapes))
        np.testing.assert_array_equal(order[sample.mirror.pairs], 39 - order)
        assert np.abs(sample.mirror(sample.mean) - sample.mean).max() < 0.04


def test_a_symmetric_mean_whose_sides_vary_apart_is_no_symmetry():
    assert Sample.of(wings(60, asymmetry=1)).mirror is None
    lopsided = wings(12)
    lopsided[:, :20] *= [2, 1]
    assert Sample.of(lopsided).mirror is None
