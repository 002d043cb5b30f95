import numpy as np
import pytest

import doobridge as db


def test_npy_holds_one_shape_or_several_and_is_never_unpickled(tmp_path):
    path = tmp_path / "shapes.npy"
    np.save(path, np.arange(24).reshape(2, 4, 3))
    assert db.read_shapes(path)["2"][0].tolist() == [12, 13, 14]
    np.save(path, np.array([{}, []], object))
    with pytest.raises(db.InputError, match="file of numbers"):
        db.read_shapes(path)


STACK = np.random.default_rng(0).normal(size=(5, 7, 2))


@pytest.mark.parametrize(
    ("array", "layout", "expected"),
    [
        (STACK.transpose(1, 2, 0), "side-by-side", STACK),
        (STACK[:2].transpose(1, 2, 0), "side-by-side", STACK[:2]),
        (STACK.swapaxes(1, 2), "axes", STACK),
        (STACK[0].T, "axes", STACK[:1]),
        (STACK[:, :2], "points", STACK[:, :2]),
    ],
)
def test_an_array_with_its_axes_in_another_order_needs_a_layout(tmp_path, array, layout, expected):
    np.save(path := tmp_path / "a.npy", array)
    with pytest.raises(db.InputError, match=f"--layout.* {layout} for"):
        db.read_shapes(path)
    np.testing.assert_array_equal(list(db.read_shapes(path, layout=layout).values()), expected)


def test_info_takes_a_layout(run):
    np.save("a.npy", STACK.reshape(5, -1))
    assert "5: 7 points in 2-D" in run("info a.npy --layout rows-2d")[1]
