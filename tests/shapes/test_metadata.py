import numpy as np
import pytest

import doobridge as db


def test_names_and_groups_are_found_as_people_type_them(tmp_path):
    path = tmp_path / "wings.tps"
    path.write_text("".join(f"LM=1\n{k} 2\nID={k % 2}\nIMAGE=Wing_{k}.JPG\n" for k in range(4)))
    (tmp_path / "about.csv").write_text(
        "Collected in 2020\nSpecies;file;host\nApis cerana;wing_3;x\nApis cerana;wing_1;y\n"
        "Apis florea;wing_0;x\nApis florea;wing_2;Apis cerana\n"
    )
    shapes = db.read_shapes(path, metadata=tmp_path / "about.csv")
    assert shapes["wing 2"][0, 0] == 2
    assert list(shapes.select("apis_florea")) == ["Wing_0.JPG", "Wing_2.JPG"]
    assert list(shapes.select("species=Apis cerana")) == ["Wing_1.JPG", "Wing_3.JPG"]
    for name, message in {
        "Wnig_2": "did you mean 'Wing_2.JPG'",
        "Apis flora": "did you mean 'Apis florea'",
        "Apis cerana": "write 'Species=Apis cerana' or 'host=Apis cerana'",
        "1": "could be any of Wing_1.JPG, Wing_3.JPG",
    }.items():
        with pytest.raises(db.InputError, match=message):
            shapes.select(name)


def test_metadata_that_count_from_zero_are_not_one_row_out(tmp_path):
    np.save(tmp_path / "shapes.npy", np.ones((4, 3, 2)))
    (tmp_path / "about.csv").write_text("row,kind\n0,a\n1,a\n2,b\n3,b\n")
    assert list(db.read_shapes(tmp_path / "shapes.npy", tmp_path / "about.csv").select("a")) == [
        "1",
        "2",
    ]
    (tmp_path / "about.csv").write_text("row,kind\n0,a\n1,a\n2,b\n")
    with pytest.raises(db.InputError, match="no column holds the specimens' names"):
        db.read_shapes(tmp_path / "shapes.npy", tmp_path / "about.csv")


@pytest.fixture
def species(tmp_path):
    """What a table makes the species of three specimens, of which the first two are one animal."""
    rows = ["507,M-1,im/k.jpg,7,3", "302,M-2,im/l.jpg,7,1", "009,M-3,im/m.jpg,8,2"]
    head = "accession,voucher,file,animal,age,x1,y1,x2,y2,x3,y3\n"
    (tmp_path / "a.csv").write_text(head + "".join(f"{row},1,2,3,4,5,7\n" for row in rows))

    def species(table):
        (tmp_path / "about.csv").write_text(table)
        shapes = db.read_shapes(tmp_path / "a.csv", tmp_path / "about.csv")
        return "".join(own.get("species", "-") for own in shapes.labels.values())

    return species


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("Accession,species\n9,c\n302.0,b\n507,a\n", "abc"),
        ("species,catalogue\nc,m-3\nb,M-2\na,M-1\nd,M-4\n", "abc"),
        ("photo,species\nC:\\w\\m.JPG,c\nk,a\n", "a-c"),
        ("animal,species\n8,c\n7,a\n", "aac"),
        ('"species" "accession"\n"1" "c" 9\n"2" "b" 302\n"3" "a" 507\n', "abc"),
        # The ages are 1 to 3 by chance, and are no row numbers.
        ("row,species\n1,a\n2,b\n3,c\n", "abc"),
        # One name that matches is enough to show that the rows are in another order.
        ("voucher,species\nM-3,c\nM 2b,b\nM 1b,a\n", "--c"),
    ],
)
def test_rows_are_matched_by_any_column_that_identifies_them(species, table, expected):
    assert species(table) == expected


def test_columns_that_disagree_are_refused(species):
    with pytest.raises(db.InputError, match="'left' and 'right' both identify"):
        species("left,right,species\nM-1,M-2,a\nM-2,M-3,b\nM-3,M-1,c\n")


def test_a_column_of_names_wins_over_row_numbers(tmp_path):
    db.write_shapes(tmp_path / "a.tps", {name: np.eye(3) for name in "123"})
    (tmp_path / "about.csv").write_text(",id,species\n1,3,c\n2,1,a\n3,2,b\n")
    assert list(db.read_shapes(tmp_path / "a.tps", tmp_path / "about.csv").select("species=c")) == [
        "3"
    ]
