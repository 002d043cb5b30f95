import unicodedata

import numpy as np
import pytest

import doobridge as db

SHAPE = np.array([[1.5, 2], [3, 4.25], [5, 7]])
HEAD, ROW = "id,site,x1,y1,x2,y2,x3,y3\n", ",1.5,2,3,4.25,5,7\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_accents_survive_and_keep_groups_apart(tmp_path, encoding):
    sites = ["Peña", "Peña", "Pêna – Šid", "Pêna – Šid"]
    table = HEAD + "".join(f"Å{k},{site}{ROW}" for k, site in enumerate(sites))
    (tmp_path / "a.csv").write_bytes(table.encode(encoding))
    groups = db.read_shapes(tmp_path / "a.csv").groups["site"]
    assert groups == {"Peña": ["Å0", "Å1"], "Pêna – Šid": ["Å2", "Å3"]}


def test_names_are_compared_in_one_unicode_form(tmp_path):
    apart = unicodedata.normalize("NFD", "Émile")
    (folder := tmp_path / "wings").mkdir()
    for name in (apart, "Zoé"):
        np.savetxt(folder / f"{name}.txt", SHAPE)
    table = f"name,site\nÉmile,Orléans\nZoé,{unicodedata.normalize('NFD', 'Orléans')}\n"
    (folder / "about.csv").write_text(table, encoding="utf-8")
    shapes = db.read_shapes(folder, folder / "about.csv")
    assert shapes.groups["site"] == {"Orléans": ["Émile", "Zoé"]}
    assert list(shapes.select(apart)) == ["Émile"]


def test_names_and_labels_survive_a_table_whatever_they_are_called(tmp_path):
    labels = {
        "IMAGE": "{}.jpg",
        "name": "n{}",
        "order": "Diptera",
        "type": "t{}",
        "site_x": "1",
        "site_y": "2",
    }
    own = {name: {key: value.format(name) for key, value in labels.items()} for name in ("7", "3")}
    db.write_shapes(tmp_path / "a.csv", {"7": SHAPE, "3": SHAPE + 1}, own)
    shapes = db.read_shapes(tmp_path / "a.csv")
    assert shapes.labels == {name: {"id": name, **own[name]} for name in own}
    np.testing.assert_array_equal(shapes["3"], SHAPE + 1)


def test_a_folder_gives_its_landmarks_and_not_the_meshes_under_them(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
        (tmp_path / f"{name}.pts").write_text("Version 1.0\n2\nS000 1 2 3\nS001 4 5 6\n")
    assert {name: len(shape) for name, shape in db.read_shapes(tmp_path).items()} == {
        "a": 2,
        "b": 2,
    }
