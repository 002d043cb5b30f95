import json

import numpy as np
import pytest

import doobridge as db
from doobridge.cli.inputs import choose

SKULL = np.random.default_rng(0).normal(size=(5, 3))
NUMBERED, NAMED = "F-1 F-2 F-3 F-4 F-5", "nasion bregma lambda M1 M2"


@pytest.fixture
def save(tmp_path):
    def save(name, labels, order=range(5), points=SKULL):
        controls = [{"label": labels.split()[k], "position": points[k].tolist()} for k in order]
        markups = [{"type": "Fiducial", "controlPoints": controls}]
        (path := tmp_path / f"{name}.mrk.json").write_text(json.dumps({"markups": markups}))
        return path

    return save


@pytest.mark.parametrize(
    ("first", "second", "order"),
    [
        (NUMBERED, NUMBERED, [3, 0, 4, 1, 2]),
        (NUMBERED, NUMBERED.replace("F", "skull_2"), [3, 0, 4, 1, 2]),
        (NUMBERED, NUMBERED, [0, 1, 3, 4]),
        (NUMBERED, NUMBERED, [0, 1, 2, 3]),
        (NAMED, NAMED.upper(), [4, 2, 0]),
        (NAMED, "b_" + NAMED.replace(" ", " b_"), [3, 0, 4, 1, 2]),
        # Labels that say nothing against the order leave it.
        (NUMBERED, "F-1 F-2 F-6 F-4 F-5", range(5)),
        (NUMBERED, "F-0 F-1 F-2 F-3 F-4", range(5)),
        (NUMBERED, NAMED, range(5)),
        (NUMBERED, "F F F F F", range(5)),
    ],
)
def test_points_are_matched_in_a_folder_and_between_two_files(save, tmp_path, first, second, order):
    paths = save("a", first), save("b", second, order)
    expected = np.where(np.isin(range(5), order)[:, None], SKULL, np.nan)
    np.testing.assert_array_equal(list(db.read_shapes(tmp_path).values()), [SKULL, expected])
    start, target = (choose(db.read_shapes(path), None, "") for path in paths)
    np.testing.assert_array_equal(target.resampled_like(start).single(""), expected)


def test_each_specimen_may_lack_another_landmark(save, tmp_path):
    save("a", NAMED, [0, 1, 2, 3])
    save("b", NAMED, [0, 1, 2, 4])
    assert np.argwhere(np.isnan(list(db.read_shapes(tmp_path).values()))[..., 0]).tolist() == [
        [0, 4],
        [1, 3],
    ]


def test_labels_that_fit_no_order_are_refused(save, tmp_path):
    save("a", NUMBERED)
    save("b", "F-2 F-1 F-9 F-4 F-5")
    with pytest.raises(db.InputError, match="b has F-9"):
        db.read_shapes(tmp_path)


def test_a_shorter_outline_lacks_no_points(save, tmp_path):
    for n in (30, 28):
        angle = np.linspace(0, 2 * np.pi, n, endpoint=False)
        ring = np.column_stack([np.cos(angle), np.sin(angle), 0 * angle])
        save(n, " ".join(f"F-{k}" for k in range(n)), range(n), ring)
    assert [len(shape) for shape in db.read_shapes(tmp_path).values()] == [28, 30]


def test_a_long_table_matches_by_its_labels(tmp_path):
    rows = [
        f"{name},{NAMED.split()[k]},{','.join(map(str, SKULL[k]))}\n"
        for name, order in (("a", range(5)), ("b", [3, 0, 4, 1, 2]))
        for k in order
    ]
    (tmp_path / "a.csv").write_text("specimen,label,x,y,z\n" + "".join(rows))
    np.testing.assert_array_equal(db.read_shapes(tmp_path / "a.csv")["b"], SKULL)
