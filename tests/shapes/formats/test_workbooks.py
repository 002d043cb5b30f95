import datetime
import zipfile

import numpy as np
import openpyxl
import pytest

import doobridge as db

WINGS = np.random.default_rng(0).normal(size=(2, 3, 2)).round(12)
WIDE = [["id", "x1", "y1", "x2", "y2", "x3", "y3"], [7, *WINGS[0].flat], ["Ñ", *WINGS[1].flat]]
ABOUT = [["id", "site", "caught"], ["Ñ", "Åre", datetime.date(2021, 5, 3)], [7, "Öland"]]
NOTES = [["Digitised in May"], ["scale", 0.25]]


@pytest.fixture
def book(tmp_path):
    def book(**sheets):
        workbook = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return book


def test_one_workbook_holds_shapes_metadata_and_notes(book):
    rows = [["Wings"], [], *WIDE]
    path = book(notes=NOTES, about=ABOUT, wings=[[None, *row] for row in rows])
    shapes = db.read_shapes(path, metadata=path)
    np.testing.assert_array_equal([shapes["7"], shapes["Ñ"]], WINGS)
    assert shapes.labels["Ñ"] == {"id": "Ñ", "site": "Åre", "caught": "2021-05-03"}


def test_each_sheet_is_a_specimen_or_one_is_chosen(book):
    left, right = ([["X", "Y"], *wing.tolist()] for wing in WINGS)
    np.testing.assert_array_equal(db.read_shapes(book(left=left, right=right))["right"], WINGS[1])
    with pytest.raises(db.InputError, match="sheet 'right': line 5: 'oops'"):
        db.read_shapes(book(left=left, right=[*right, [1.5, "oops"]]))
    path = book(raw=WIDE[:2], aligned=WIDE)
    with pytest.raises(db.InputError, match="Choose one of raw, aligned"):
        db.read_shapes(path)
    assert list(db.read_shapes(f"{path}:Aligned")) == ["7", "Ñ"]
    with pytest.raises(db.InputError, match="no sheet 'mean'"):
        db.read_shapes(f"{path}:mean")


def test_a_formula_counts_by_its_stored_value(book, tmp_path):
    path = book(wing=[["x", "y"], [1, "=A2*2"], [3, None], ["=T(1)", 5]])
    with pytest.raises(db.InputError, match=r"'=T\(1\)' is not a number"):
        db.read_shapes(path)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"A2*2</f>", b"A2*2</f><v>2</v>")
            new.writestr(name, content.replace(b'<c r="A4"', b'<c r="A4" t="str"'))
    expected = [[1, 2], [np.nan] * 2, [np.nan] * 2]
    np.testing.assert_array_equal(db.read_shapes(tmp_path / "saved.xlsx")["1"], expected)


def test_a_cut_workbook_is_refused(book):
    path = book(wings=WIDE)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(db.InputError, match="not a whole workbook"):
        db.read_shapes(path)
