import json
import unicodedata

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import doobridge as db

A = np.array([[1.5, 2.25], [30.0, 4.125], [0.5, 600.0]])
B = A[::-1] + 1
A3, B3 = (np.column_stack([x, [7, 8, 9]]) for x in (A, B))
NAN = np.nan


def rows(points, separator=" "):
    return "".join(separator.join(map(str, point)) + "\n" for point in points)


def flat(points, separator=" "):
    return separator.join(map(str, np.ravel(points)))


def assert_shapes(found, expected):
    assert list(found) == list(expected)
    for name, points in expected.items():
        np.testing.assert_allclose(found[name], points, rtol=1e-15)


TPS = f"LM=3\n{rows(A)}ID=a\nLM=3\n{rows(B)}ID=b\n"
NTS = f"1 2L 6 0 DIM=2\na b\n{flat(A)}\n{flat(B)}\n"
MORPHOLOGIKA = (
    "[individuals]\n2\n[landmarks]\n3\n[Dimensions]\n2\n[names]\na\nb\n[labels]\nsex age\n"
    f"[labelvalues]\nF 3\nF 4\n[rawpoints]\n'a\n{rows(A)}\n'b\n{rows(B)}[wireframe]\n1 2\n"
)


@pytest.mark.parametrize(
    "content",
    [
        TPS,
        TPS.lower().replace("=", " = ").replace("\n", " \r\n\r\n"),
        TPS.replace(".", ",").encode("utf-16"),
        TPS.replace(" ", ", ").replace("\n", "\r"),
        f"Wings, 2020\nlm=3\ta\n{rows(A, chr(9))}lm=3\tb\n{rows(B)}",
        f"LM=3\n{rows(A * 4)}IMAGE=C:\\w\\a\nSCALE=2.5E-001\nLM=3\n{rows(B)}IMAGE=b\nSCALE=\n",
        f"LM=0\nOUTLINES=1\nPOINTS=3\n{rows(A)}ID=a\nLM=1\n{rows(B[:1])}CURVES=1\nPOINTS=2\n"
        f"{rows(B[1:])}ID=b\nCOMMENT=LM=4 on the left\n",
        NTS,
        NTS.replace(".", ",").replace("DIM=2", "dim = 2"),
        '" a comment\n' + NTS.replace("0.5", ".5").replace(" 4.125", "\n4.125"),
        f"1 2B 6L 0\nx1 y1 x2 y2 x3 y3\na {flat(A)}\nb {flat(B)}\n",
        f"1 2E 6 1 -999 DIM=2\n{flat(A, ',')},a\n{flat(B, ',')},b\n",
        NTS.replace(" DIM=2", " DIM=2 ' two wings").replace("600.0\n", '600.0 " the first\n'),
        MORPHOLOGIKA,
        MORPHOLOGIKA.replace("[names]", "[names]\n# as in the catalogue"),
    ],
)
def test_a_format_reads_the_same_however_it_was_saved(read, content):
    assert_shapes(read(content), {"a": A, "b": B})


def test_tps_in_three_dimensions_with_its_parts(read):
    shapes = read(f"LM3=3\n{rows(A3)}CURVES=2\nPOINTS=2\n{rows(B3[:2])}POINTS=1\n{rows(B3[2:])}")
    assert_shapes(shapes, {"1": np.vstack([A3, B3])})
    assert list(shapes.parts["1"].values()) == [slice(0, 3), slice(3, 5), slice(5, 6)]
    assert_shapes(shapes.part("Curve1"), {"1": B3[:2]})


@pytest.mark.parametrize(
    ("endings", "names"),
    [
        (["ID=7", "IMAGE=b.jpg", ""], ["7", "b.jpg", "3"]),
        (["ID=0\nIMAGE=a", "ID=1\nIMAGE=b", "ID=0\nIMAGE=c"], ["a", "b", "c"]),
        (["ID=x", "ID=x", "ID=x"], ["1", "2", "3"]),
        (["ID=2", "", "ID=1"], ["2", "2_", "1"]),
    ],
)
def test_no_specimen_is_dropped_for_its_name(read, endings, names):
    assert list(read("".join(f"LM=3\n{rows(A)}{ending}\n" for ending in endings))) == names


@pytest.mark.parametrize(
    ("content", "first"),
    [
        (f"LM=4\n-1.00000 -1.00000\n{rows(A)}SCALE=0.5\n", [NAN, NAN]),
        ("LM=4\n-1 -1\n-3 250\n800 20\n400 90\n", [NAN, NAN]),
        ("LM=4\n-1 -1\n-.1 .2\n.3 -.1\n-.2 -.1\n", [NAN, NAN]),
        ("LM=4\n-1 -1\n-300 250\n800 -90\n400 90\n", [NAN, NAN]),
        ("LM=5\n-1 -1\n-2.5 3.1\n8.2 2.4\n4.4 9.3\n6.1 1.7\n", [NAN, NAN]),
        ("1 1 6 1 DIM=2 -99\n-99 -99 1 2 3 4", [NAN, NAN]),
        ("1 1 6 2 9999 Dim=3\n9999 9999 9999 2 3 4", [NAN] * 3),
        ("1 1 6 0 DIM=2\n-0.150-.25 1.0E-01-2.0E-01 3 4", [-0.15, -0.25]),
        (f"LM=4\nNA 3\n{rows(A)}", [NAN, NAN]),
        ("LM=4\n-1 -1\n1 -1\n1 1\n-1 1.5\nSCALE=2", [-2, -2]),
        ("LM=3\n-1 -1\n1 0\n0 1\n", [-1, -1]),
        (f"1 4L 2 1 -99 DIM=2\nnose eye ear tail\n-99 -99\n{rows(A)}", [NAN, NAN]),
    ],
)
def test_a_missing_marker_is_told_from_a_negative_point(read, content, first):
    np.testing.assert_array_equal(read(content)["1"][0], first)


@pytest.mark.parametrize(("system", "sign"), [("LPS", 1), ("1", 1), ("RAS", -1), ("0", -1)])
def test_slicer_points_come_back_in_lps(read, system, sign):
    expected, stored = np.vstack([A3, [NAN] * 3]), A3 * [sign, sign, 1]
    lines = [f'n{k},{flat(p, ",")},0,0,0,1,1,1,0,"a, b",,,2,0' for k, p in enumerate(stored)]
    head = f"# Markups fiducial file version = 5.4\n# CoordinateSystem = {system}\n"
    fcsv = head + "\n".join([*lines, "n3,0,0,0,0,0,0,1,1,1,0,lost,,,3,0"])
    assert_shapes(read(fcsv, "a.fcsv"), {"1": expected})
    if system.isalpha():
        points = [{"position": p} for p in stored.tolist()] + [{"positionStatus": "missing"}]
        markup = {"type": "ClosedCurve", "coordinateSystem": system, "controlPoints": points}
        shapes = read(json.dumps({"markups": [markup]}), "a.mrk.json")
        assert_shapes(shapes, {"1": expected})
        assert shapes.kind == "closed"
        table = f"label,{','.join(system.lower())},defined\n" + rows(
            [(f"F-{k}", *p, 1) for k, p in enumerate(stored)], ","
        )
        assert_shapes(read(table), {"1": A3})


def test_names_may_start_with_a_hash_or_hold_an_apostrophe(read):
    assert list(read(MORPHOLOGIKA.replace("\na\nb\n", "\n#4\n#b\n"))) == ["#4", "#b"]
    assert list(read(NTS.replace("a b", "O'Hara 3-4"))) == ["O'Hara", "3-4"]
    assert list(read(f"1 3L 2 0 DIM=2\nskull\n{rows(A)}")) == ["skull"]


@pytest.mark.parametrize("d", [2, 3])
def test_nts_without_a_dimension_is_settled_by_centring_or_by_the_layout(read, d):
    shape = np.random.default_rng(d).normal(size=(12 // d, d))
    centred = np.round(shape - shape.mean(axis=0), 4)
    assert_shapes(read(f"1 1 12 0\n{flat(centred)}", "a.nts"), {"1": centred})
    assert_shapes(read(f"1 1 12 0\n{flat(shape)}", "a.nts", layout=f"rows-{d}d"), {"1": shape})


def test_a_folder_has_a_specimen_in_each_file(read, tmp_path):
    for name, points in (("a", A3), ("b", B3)):
        markup = {"type": "Fiducial", "controlPoints": [{"position": p} for p in points.tolist()]}
        read(json.dumps({"markups": [markup]}), f"{name}.mrk.json")
    assert_shapes(db.read_shapes(tmp_path), {"a": A3, "b": B3})


def test_npz_names_its_arrays_or_is_given_names(tmp_path):
    np.savez(tmp_path / "one.npz", a=A, b=B, scale=2.0)
    np.savez_compressed(tmp_path / "two.npz", shapes=[A, B], names=["a", "b"], sizes=[1, 2])
    for file in ("one.npz", "two.npz"):
        assert_shapes(db.read_shapes(tmp_path / file), {"a": A, "b": B})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tps", TPS.replace("LM=3", "LM=4", 1), "line 1: LM=4, but 3 lines"),
        ("a.tps", TPS.replace("LM=3", "LM=2"), "line 1: LM=2, but 3 lines"),
        ("a.tps", TPS.replace("30.0", "3O.0"), "line 3: '3O.0' is not a number"),
        ("a.tps", TPS.replace("30.0", "30 1"), "line 3: a point needs 2"),
        ("a.tps", TPS.replace("30.0", "1e999"), "line 3: .* too large"),
        ("a.tps", TPS + "SCALE=0\n", "line 11: SCALE= must be positive"),
        ("a.tps", TPS + "CURVES=2\nPOINTS=1\n1 2\n", "line 11: CURVES=2, but 1"),
        ("a.tps", TPS + "5 6\n", "line 11: a point must follow"),
        ("a.tps", "x,y\n", "no LM= line"),
        ("a.nts", NTS + "1.5\n", "line 1 promises 14 labels and numbers, but 15"),
        ("a.nts", NTS.replace(" DIM=2", ""), "line 1: add DIM=2 or DIM=3"),
        ("a.nts", "3 2 2 0\n1 2 3", "line 1: expected .* rectangular"),
        ("a.txt", MORPHOLOGIKA.replace("\n2\n", "\n3\n", 1), r"line 17: \[rawpoints\] needs 9"),
        ("a.fcsv", "# CoordinateSystem = 2\nn,1,2,3", "line 1: .* LPS or RAS"),
        ("a.json", '{"markups": [\n{', "line 2: not valid JSON"),
        ("a.json", '{"markups": 3}', "not 3D Slicer's"),
        ("a.json", '{"markups": [{"controlPoints": [{"positionStatus": "set"}]}]}', "unknown"),
        ("a.npz", b"PK\3\4 cut", "not a whole .npz"),
        (
            "a.ply",
            "ply\nformat ascii 1.0\nelement vertex 9\nproperty float x\n",
            "not a whole mesh",
        ),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_cause(read, name, content, message):
    with pytest.raises(db.InputError, match=f"{name}: .*{message}"):
        read(content, name)


NAMES = st.text(st.characters(exclude_categories=["C", "Z"]) | st.just(" "), min_size=1)
NAMES |= st.sampled_from(
    ["=1+1", "'@a", "-3", "007", "NA", "#1", "a,b", '"', "LM=2", "Total", "x", "a  b", "a−b"]
)


@st.composite
def samples(draw):
    names = draw(
        st.sets(
            NAMES.map(lambda name: unicodedata.normalize("NFC", name.strip()) or "a"),
            min_size=1,
            max_size=4,
        )
    )
    values = st.floats(allow_nan=False, allow_infinity=False) | st.just(-1.0)
    d, shapes = draw(st.integers(2, 3)), {}
    for name in sorted(names):
        shapes[name] = draw(arrays(float, (draw(st.integers(3, 6)), d), elements=values))
        shapes[name][draw(st.lists(st.integers(0, 2), max_size=1))] = NAN
    return shapes


@pytest.mark.parametrize("suffix", [".tps", ".csv", ".npz"])
@settings(derandomize=True, deadline=None, max_examples=80, database=None, phases=[Phase.generate])
@given(shapes=samples())
def test_what_is_written_reads_back_to_the_last_digit(tmp_path_factory, suffix, shapes):
    path = tmp_path_factory.getbasetemp() / f"written{suffix}"
    db.write_shapes(path, shapes)
    found = db.read_shapes(path)
    assert list(found) == list(shapes)
    for name, points in shapes.items():
        np.testing.assert_array_equal(found[name], points)


def test_a_name_is_never_a_spreadsheets_formula(tmp_path):
    db.write_shapes(tmp_path / "a.csv", {"=cmd()": A}, {"=cmd()": {"+kind": "@b"}})
    head, first = (tmp_path / "a.csv").read_text().splitlines()[:2]
    assert (head, first) == ('id,"\'+kind",point,x,y', '"\'=cmd()","\'@b",1,1.5,2.25')


@pytest.mark.parametrize(
    ("file", "count", "name", "shape", "point", "kind"),
    [
        (
            "papilio_outlines/Papilionidae_landmarks.txt",
            40,
            "1233615353_0_default",
            (1000, 2),
            [1431, 3025],
            "closed",
        ),
        (
            "mosquito_outlines/data_outline_mosquito_wings.csv",
            126,
            "1",
            (100, 2),
            [0.9884, 0],
            "closed",
        ),
        ("cell_outlines/cells.txt", 650, "1", (210, 2), [916, -603], "closed"),
        (
            "tps_trilobites/data_landmark_trilobite_cephala.tps",
            300,
            "1020_Liu_1977",
            (88, 2),
            [3.671741 * 0.0014, -0.849694 * 0.0014],
            "landmarks",
        ),
        (
            "tps_bee_wings/bee_wings.TPS",
            445,
            "UCSB_IZC00008208_L.JPG",
            (9, 2),
            [5184 * 0.000372, 363 * 0.000372],
            "landmarks",
        ),
        ("modan2_formats/Outline.nts", 23, "17", (1100, 2), [451.1796875, 393.14453125], "closed"),
        (
            "modan2_formats/Phacops_flat_20230619.tps",
            144,
            "Pf-001",
            (21, 3),
            [10, 10.228, 9.978],
            "landmarks",
        ),
        (
            "modan2_formats/digitized_aligned.tps",
            214,
            "0",
            (73, 2),
            [-0.0403747297842081, 0.0645989663611083],
            "landmarks",
        ),
        (
            "modan2_formats/Rovinsky_etal Morphologika.txt",
            14,
            "ThCy19465",
            (381, 3),
            [-1.439, -125.1604, 38.1847],
            "landmarks",
        ),
        (
            "canadian_weather/canadian_temperature_daily.csv",
            35,
            "Halifax",
            (365, 1),
            [-4.4],
            "open",
        ),
    ],
)
def test_real_files(data, file, count, name, shape, point, kind):
    shapes = db.read_shapes(data / file)
    assert (len(shapes), shapes[name].shape, shapes.kind) == (count, shape, kind)
    np.testing.assert_allclose(shapes[name][0], point)


@pytest.mark.parametrize(
    "content",
    [
        TPS + "SCALE=2\nCURVES=1\nPOINTS=1\n1 2\n",
        NTS,
        MORPHOLOGIKA,
        "id,point,x,y\n" + "".join(f"{n},{k},{k}.5,2\n" for n in "ab" for k in (1, 2, 3)),
        f"id,x1,y1,x2,y2,x3,y3\na,{flat(A, ',')}\nb,{flat(B, ',')}\n",
        f"a x {flat(A[:, 0])}\na y {flat(A[:, 1])}\n",
        f"{rows(A)}\n{rows(B)}",
        "# Markups fiducial file\n# columns = id,x,y,z\nn,1,2,3\n",
        '{"markups": [{"type": "Curve", "controlPoints": [{"position": [1, 2, 3]}]}]}',
    ],
)
def test_a_damaged_file_gives_shapes_or_our_error(read, content):
    random, outcomes = np.random.default_rng(0), set()
    pieces = [*"\n\n ,,;.=\"'#-09x[", "", "", "NA", "LM=", "1e9", "²"]
    for _ in range(300):
        letters = list(content)
        for place in random.integers(len(letters), size=random.integers(1, 4)):
            letters[place : place + random.integers(4)] = [random.choice(pieces)]
        try:
            outcomes |= {shape.ndim for shape in read("".join(letters)).values()}
        except db.InputError:
            outcomes.add("refused")
    assert outcomes == {2, "refused"}


def test_curves_beside_landmarks_are_resampled_to_correspond(read):
    curves = "POINTS=3\n0 0\n1 0\n4 0\n", "POINTS=2\n0 0\n0 8\n"
    shapes = read("".join(f"LM=3\n{rows(A)}CURVES=1\n{curve}" for curve in curves))
    assert (shapes.kind, shapes.part("curve 1").kind) == ("landmarks", "open")
    alike = shapes.resampled_like(shapes["1"], shapes.parts["1"])
    np.testing.assert_array_equal(alike["2"], [*A, [0, 0], [0, 2], [0, 8]])
