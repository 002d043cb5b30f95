import numpy as np
import pytest

import doobridge as db
from doobridge.shapes.formats.record import Record
from doobridge.shapes.generated import butterfly
from doobridge.shapes.pooling import pooled


def collection(shapes):
    records = [Record(np.array(shape), names=(f"s{k}",)) for k, shape in enumerate(shapes)]
    return db.Shapes.of(records, "test", "test")


def posed(shapes, random):
    d = shapes[0].shape[1]
    turns = [np.linalg.qr(random.normal(size=(d, d)))[0] for _ in shapes]
    for turn in turns:
        turn[:, 0] *= np.linalg.det(turn)
    moves = zip(shapes, turns, strict=True)
    return [random.uniform(1, 9) * x @ turn + random.normal(0, 9, d) for x, turn in moves]


def gap(one, other):
    """In radii, after one similarity for the whole stack."""
    one, other = (x.reshape(-1, x.shape[-1]) for x in (one, other))
    return np.nanmax(np.abs(db.procrustes(one, other)(one) - other)) / np.nanstd(other)


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize("mirrored", [[], [0], [2, 5]])
def test_pose_size_and_handedness_make_no_difference(d, mirrored):
    random = np.random.default_rng(d)
    shapes = random.normal(size=(9, d)) + 0.05 * random.normal(size=(7, 9, d))
    shapes[3, 4] = np.nan
    raw = posed(shapes, random)
    for k in mirrored:
        raw[k][:, 1] *= -1
    ready = pooled(collection(raw))
    assert gap(ready.stack(), pooled(collection(shapes)).stack()) < 1e-5
    named = {step["step"]: step.get("names") for step in ready.steps}
    assert named.get("reflect", []) == [f"s{k}" for k in mirrored]
    assert named["unobserved"] == ["s3"]
    sizes = [db.shapes.radius(x[np.isfinite(x[:, 0])]) for x in ready.stack()]
    assert np.mean(sizes) == pytest.approx(np.mean(list(ready.sizes.values())))


def test_outlines_traced_in_different_ways_get_the_same_points():
    traced = [butterfly(150), np.roll(butterfly(210), 40, axis=0)[::-1], butterfly(180)]
    stack = pooled(collection(posed(traced, np.random.default_rng(0)))).stack()
    assert np.sqrt(stack.var(axis=0).mean()) < 0.01 * db.shapes.radius(stack[0])


def test_what_cannot_be_pooled_is_named():
    shapes = np.random.default_rng(0).normal(size=(4, 6, 2))
    with pytest.raises(db.InputError, match=r"most specimens have 6 in 2-D, but not s0 \(5\)"):
        pooled(collection([shapes[0, :5], *shapes[1:]]), kind="landmarks")
    shapes[:, 2] = np.nan
    with pytest.raises(db.InputError, match="no specimen has point 3"):
        pooled(collection(shapes))
