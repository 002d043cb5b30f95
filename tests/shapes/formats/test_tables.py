import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse

POINTS = [[1.5, -2.25], [3.0, 4.125], [-0.5, 600.0], [7.0, 8.5]]


def table(row, before="", after="", end="\n"):
    return before + end.join(row.format(*point, i=i) for i, point in enumerate(POINTS, 1)) + after


@pytest.mark.parametrize(
    "content",
    [
        table("{},{}"),
        table("  {:e}   {:E} "),
        table("{}\t{}", "X\tY\r\n", end="\r\n"),
        table("{};{}", "x;y\n").replace(".", ","),
        table("{} {}").replace(".", ","),
        table("{}|{}", "x|y\n")
        .replace(".", ",")
        .replace("|", '","')
        .replace("\n", '"\n"')
        .join('""'),
        table("{},{},,", "Wing 12, left,,\n\nx (mm),y (mm),,\n", "\n,,,\nSource: museum,,,\n"),
        table("{}, {}", end="\n\n"),
        table("{} {}", "outline\n"),
        table("{} {}", "Left wing\n\n"),
        table("{} {}", "Wing of a fly\n"),
        table("{},{},0.3", "x,y,z_score\n"),
        table("{} {}", "# saved by numpy\n"),
        table("{1},{0}", "y,x\n"),
        table("{i},{},{}", ",0,1\n"),
        table('"{i}" {} {}', '"x" "y"\n'),
        table("{i},{},{},tip", "ID,x,y,note\n"),
        table("p{i},{},{}"),
        table("{},{}", "x,y,note\n").replace("25\n", "25,tip\n", 1),
        table("{},{}", "x,y\nmm,mm\n", "\nTotal,610.375"),
        table("{i},{},{},wing", "point,x,y,part\n"),
        table("{},{}", "x,y\n").replace("-", "−").encode("utf-8-sig"),
        table("{}\t{}", "x\ty\n").encode("utf-16"),
        table("{};{}", "Flügel\nx;y\n").encode("latin-1"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    (shape,) = read(content).values()
    np.testing.assert_array_equal(shape, POINTS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows of numbers"),
        (b"\x89PNG\0\0\0\x01\x02", "this is an image"),
        ("1.2x,3\n" + table("{},{}"), "line 1: '1.2x'"),
        (table("{},{}", after="\n5.5,oops"), "line 5: 'oops'"),
        (table("{},{}", after="\n5.5"), "line 5 has too few"),
        (table("{},{}", after="\n5,5,6.5"), "line 5 has 3 values"),
        (table("{i},{},{}"), "row numbers"),
        (table("{},{}", "0,1\n"), "column numbers"),
        (table("{},{}").replace(".", ","), "line 1 has 4 numbers"),
        ("1,234;5\n2,345;6\n900;7", "decimals or thousands"),
        ("side,x,y\n" + "".join(f"{k // 4},{k}.5,{k}\n" for k in range(8)), "line 6: .* 2 groups"),
        ("1,1.5,2\n1,2.5,3\n1,4.5,2\n1,1,1\n2,1.5,2\n2,2.5,3\n2,4.5,2\n2,1,1", "or specimens"),
        (
            "id,point,x,y\nA,1,1,2\na,2,3,4\na,3,5,6\nb,1,1,2\nb,2,3,4\nb,3,5,6",
            "line 2 .* one point",
        ),
        ("id\tbody size\tx\ty\na\t1\t1 208,5\t2\nb\t1\t1 209,5\t3", "'1 208,5' is not a number"),
        (table("{i},{},{}", "X,X.1,Y\n"), "several columns could be X"),
        ("x,y,x,y\n1,2,3,4\n5,6,7,8", "several columns could be x"),
        ("x1,y1,x2,y2,x3,y3,x4\n1,2,3,4,5,6,7", "point 4 has no column for y"),
        ("x1,y1,x2,y2,x3,y3\n1,2,3,4,5,6\n1,2,3,4,5,6\n1,2,3", "line 4 has too few"),
        ("a,1.5,2,3,4,5,6\nb,1.5,2,3,4,5,6", "2-D or 3-D, or a function"),
        ("id,V1,V2,V3,V4,V5,V6\na,1.5,2,3,4,5,6\nb,1.5,2,3,4,5,6", "2-D or 3-D, or a function"),
        ("a,x,1,2,3,4,5,9\nb,y,1,2,3,4,5,6", "line 1: a specimen needs one row for each"),
        ('name,x,y\n"a,1,2\n' + table("a,{},{}"), "line 2: a quotation mark"),
    ],
)
def test_a_broken_or_ambiguous_table_is_refused(read, content, message):
    with pytest.raises(db.InputError, match=f"shapes.txt: .*{message}"):
        read(content)


def test_empty_rows_end_a_shape_only_where_the_outline_ends(read):
    def lines(points):
        return "".join(f"{x} {y}\n" for x, y in points)

    whole = ellipse(40)
    assert len(read(lines(whole[:17]) + "\n" + lines(whole[17:]))) == 1
    assert list(read(lines(whole) + "\n" + lines(1.1 * whole))) == ["1", "2"]


SAMPLE = {"a 1": np.array(POINTS), "b": np.array(POINTS)[::-1] + 0.5}


def long(row, head, order=lambda cells: 0):
    cells = [(n, i, *p) for n, shape in SAMPLE.items() for i, p in enumerate(shape.tolist(), 1)]
    return head + "".join(row.format(*each) + "\n" for each in sorted(cells, key=order))


def wide(row, head):
    return head + "".join(row.format(n, *shape.ravel()) + "\n" for n, shape in SAMPLE.items())


LONG = long("{},{},{},{}", "specimen,point,x,y\n")
WIDE = wide("{},{},{},{},{},{},{},{},{}", "name,x1,y1,x2,y2,x3,y3,x4,y4\n")


@pytest.mark.parametrize(
    "content",
    [
        LONG,
        long("{},{},{},{},1,1,0,0,9,9", "id,point,x,y,x_se,y_se,x_low,y_low,x_q95,y_q95\n"),
        "Wings 2020;;\n\n"
        + LONG.title()
        .replace("A 1", "a 1")
        .replace("B,", "b,")
        .replace(",", ";")
        .replace(".", ","),
        LONG.replace("\n", "\r\n,,,\r\n").encode("utf-8-sig"),
        LONG.replace("\nb,1", "\nspecimen,point,x,y\nb,1"),
        long("{},{},{},{}", "wing,k,x,y\n"),
        long("{},{},{},{}", "ID,Landmark,X,Y\n", order=lambda cells: -cells[1]),
        long("{},lm{},{},{}", "id,landmark,x,y\n", order=lambda cells: cells[1]),
        long("Apis,{0},{3},{2},0.{1}", "genus,Specimen ID,y,x,quality\n"),
        long("{0}\t{2}\t{3}", "name\tx\ty\n"),
        long("{},{},{},{}", "specimen,point,x,y\n")
        .replace("\nb,2", "\n,2")
        .replace("\na 1,3", "\n,3"),
        WIDE,
        wide("{},{},{},F,{},{},{},{},{},{}", "id,nosex,nosey,sex,eyex,eyey,earx,eary,tipx,tipy\n"),
        WIDE.upper().replace("A 1", "a 1").replace("B,", "b,").replace(",", "\t").replace(".", ","),
        wide(
            "7,{},F,{},{},{},{},{},{},{},{},3.5",
            "year,id,sex,1.X,1.Y,2.X,2.Y,3.X,3.Y,4.X,4.Y,size\n",
        ),
        wide("{0},{1},{3},{5},{7},{2},{4},{6},{8}", "Title\n,x_1,x_2,x_3,x_4,y_1,y_2,y_3,y_4\n"),
        wide('"{}" {} {} {} {} {} {} {} {}', "nose_x nose_y eyeX eyeY ear_x ear_y tail_x tail_y\n"),
        wide("{0}\tx-coordinates\t{1}\t{3}\t{5}\t{7}\n{0}\ty-coordinates\t{2}\t{4}\t{6}\t{8}", ""),
    ],
)
def test_long_and_wide_tables_give_the_same_specimens(read, content):
    shapes = read(content)
    assert list(shapes) == list(SAMPLE)
    np.testing.assert_array_equal(list(shapes.values()), list(SAMPLE.values()))


def test_a_type_that_each_specimen_has_one_of_is_a_label(read):
    rows = (table(f"{n},{n < 'c'},{{i}},{{}},{{}}", after="\n") for n in "abcd")
    shapes = read("specimen,type,point,x,y\n" + "".join(rows))
    assert shapes.groups["type"] == {"True": ["a", "b"], "False": ["c", "d"]}


def test_a_landmark_with_no_row_is_missing(read):
    lines = (LONG + LONG.split("\n", 1)[1].replace("a 1", "c").replace("b", "d")).splitlines()
    shapes = read("\n".join(lines[:2] + lines[3:-1]))
    assert np.argwhere(np.isnan(list(shapes.values()))[..., 0]).tolist() == [[0, 1], [3, 3]]


def test_repeated_names_drop_no_specimen(read):
    assert list(read(LONG.replace("a 1", "b"))) == ["1", "2"]
    assert list(read(WIDE.replace("a 1", "b"))) == ["1", "2"]


RANDOM = np.random.default_rng(0)
# Five specimens of one species, each with six landmarks in 3-D.
SKULLS = np.round(RANDOM.normal(0, 10, (6, 3)) + RANDOM.normal(20, 0.5, (5, 6, 3)), 3)
MARKS = ["nas", "max", "eye", "apex", "zyg", "yoke"]


def csv(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [header, *rows] if len(row))


def assert_skulls(shapes, d=3, expected=SKULLS):
    np.testing.assert_array_equal(list(shapes.values()), expected[..., :d])


def by_rows(headings, values):
    rows = [[f"s{k}", 3.5 + k, "F", *np.ravel(own), 2001 + k] for k, own in enumerate(values)]
    return csv(["ID", "size", "sex", *headings, "year"], rows)


@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.parametrize(
    "pattern",
    [
        "{A}{m}",
        "{m}{a}",
        "{m}.{A}",
        "{a}_{m}",
        "{m}_{a}_mm",
        "{m} {A} (px)",
        "LM{k}{a}",
        "{a}[{k}]",
        "{A}coord{k}",
    ],
)
def test_coordinates_are_known_beside_other_numbers(read, pattern, d):
    names = [
        pattern.format(m=m, k=k, a=a, A=a.upper()) for k, m in enumerate(MARKS) for a in "xyz"[:d]
    ]
    shapes = read(
        by_rows([*names, "centroid_x", "centroid_y"], [[*s[:, :d].ravel(), 1, 2] for s in SKULLS])
    )
    assert_skulls(shapes, d)
    assert shapes.labels["s1"] == {
        "ID": "s1",
        "size": "4.5",
        "sex": "F",
        "year": "2002",
        "centroid_x": "1.0",
        "centroid_y": "2.0",
    }


@pytest.mark.parametrize(
    "header",
    [
        " ,Area,XM,YM",
        "n,Area,X,Y",
        "n,Mean,pos_x,pos_y",
        "n,size,Xcoord,Ycoord",
        "n,area,centroid_x,centroid_y",
    ],
)
def test_one_pair_of_headings_makes_each_row_a_point(read, header):
    others = ",BX,BY,FeretX,FeretY" * ("Area" in header)
    shapes = read(table("{i},7.5,{},{}" + ",1" * others.count(","), f"{header}{others}\n"))
    np.testing.assert_array_equal(shapes["1"], POINTS)


def test_imagej_labels_each_specimen_with_its_image(read):
    rows = table("{i},a.tif,{},{}", after="\n") + table("1{i},b.tif,{},{}")
    assert list(read(" ,Label,X,Y\n" + rows)) == ["a.tif", "b.tif"]


def test_numpys_commented_header_is_a_header(read):
    np.testing.assert_array_equal(read(table("7.5,{},{}", "# area x y\n"))["1"], POINTS)


@pytest.mark.parametrize("d", [2, 3])
def test_morphoj_tells_its_dimension_by_centring(read, d):
    raw = SKULLS[..., :d].copy()
    centred = np.round(raw - raw.mean(axis=1, keepdims=True), 4)
    names = {kind: [f"{kind}Coord{k + 1}" for k in range(6 * d)] for kind in ("Raw", "Proc")}
    shapes = read(by_rows(names["Proc"], centred))
    assert_skulls(shapes, d, centred)
    assert list(shapes.labels["s0"]) == ["ID", "size", "sex", "year"]
    assert_skulls(read(by_rows(names["Proc"] + names["Raw"], np.hstack([centred, raw]))), d)
    with pytest.raises(
        db.InputError, match=r"--layout.*rows-2d for 5 shapes.*rows-3d for 5 shapes"
    ):
        read(by_rows(names["Raw"], raw))
    raw[1, 2] = 9999
    assert_skulls(
        read(by_rows(names["Raw"], raw), layout=f"rows-{d}d"), d, np.where(raw == 9999, np.nan, raw)
    )


FLAT, BESIDE = SKULLS.reshape(5, -1), SKULLS.swapaxes(0, 1).reshape(6, -1)
FAR = SKULLS + 1000 * RANDOM.normal(size=(5, 1, 3)).round(1)


@pytest.mark.parametrize(
    ("content", "layout", "expected"),
    [
        (by_rows([f"V{k + 2}" for k in range(18)], FLAT), "rows-3d", SKULLS),
        (csv([], FLAT), "rows-3d", SKULLS),
        (csv([], [[101 + k, *row] for k, row in enumerate(FLAT)]), "rows-3d", SKULLS),
        (csv([], FLAT), "rows-1d", FLAT[..., None]),
        (csv(list("abcde"), FLAT.T), "columns-3d", SKULLS),
        (
            csv(["day", *"abcde"], [[k, *row] for k, row in enumerate(FLAT.T)]),
            "columns-1d",
            FLAT[..., None],
        ),
        (
            csv([f"S{k}" for k in range(6)], SKULLS[[0, 1, 2, 3, 4, 0]].reshape(6, -1).T),
            "columns-3d",
            SKULLS[[0, 1, 2, 3, 4, 0]],
        ),
        (csv([], BESIDE), "side-by-side-3d", SKULLS),
        (
            by_rows([f"{s}{a}{k}" for s in ("", "p") for k in range(3) for a in "xyz"], FLAT),
            "rows-3d",
            SKULLS,
        ),
        (csv([], SKULLS[0].T), "axes", SKULLS[:1]),
        (csv(["length", "width", "mass"], SKULLS[0]), "points", SKULLS[:1]),
        (
            csv(["id", "age"], zip("abcdef", SKULLS[0, :, 0], strict=True)),
            "points",
            SKULLS[:1, :, :1],
        ),
        (csv([f"{n}_{a}" for n in "abcde" for a in "xyz"], BESIDE), "side-by-side", SKULLS),
        (csv(list("xyz" * 5), BESIDE), "side-by-side", SKULLS),
        (csv(list("xyz" * 6), FLAT), "rows-3d", SKULLS),
        (
            csv([f"{a}{n}" for n in ("", ".1", ".2", ".3", ".4") for a in "xyz"], BESIDE),
            "side-by-side",
            SKULLS,
        ),
        # Far apart, both readings give shapes that are alike.
        (
            csv([f"{a}.{n}" for n in "abcde" for a in "XYZ"], FAR.swapaxes(0, 1).reshape(6, -1)),
            "side-by-side",
            FAR,
        ),
        (
            by_rows([f"{a}{n}" for n in (1, 2, 3, 4, 5, "_tip") for a in "xyz"], FLAT),
            "rows-3d",
            SKULLS,
        ),
        (
            csv(
                ["", *"abcde"],
                [[f"{MARKS[k // 3]}_{'xyz'[k % 3]}", *row] for k, row in enumerate(FLAT.T)],
            ),
            "columns-3d",
            SKULLS,
        ),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_what_fits_two_readings_is_refused_until_a_layout_settles_it(
    read, content, layout, expected
):
    with pytest.raises(db.InputError, match=f"--layout.* {layout} for"):
        read(content)
    np.testing.assert_array_equal(list(read(content, layout=layout).values()), expected)


def test_a_layout_leaves_a_clear_file_alone_and_must_exist(read):
    np.testing.assert_array_equal(read(WIDE, layout="rows-3d")["b"], SAMPLE["b"])
    with pytest.raises(db.InputError, match="layout must be one of"):
        read(WIDE, layout="wide")
    with pytest.raises(db.InputError, match="rows-3d does not fit"):
        read("1.5,2,3,4,5,6,7,8", layout="rows-3d")


def test_coordinates_down_the_first_column_or_one_in_each_row(read):
    names = [f"{a}{k + 1}" for k in range(6) for a in "xyz"]
    sideways = [[name, *row] for name, row in zip(names, FLAT.T, strict=True)]
    assert_skulls(read(csv(["", *"abcde"], sorted(sideways))))
    tidy = [[f"s{n}", k + 1, "xyz"[a], value] for (n, k, a), value in np.ndenumerate(SKULLS)]
    assert_skulls(
        read(csv(["id", "landmark", "axis", "value"], sorted(tidy, key=lambda row: row[2])))
    )


@pytest.mark.parametrize(
    "names",
    [
        ["Jan", "Feb", "March", "apr", "May", "Jun"],
        [f"day {k}" for k in range(6)],
        [f"2020-0{k + 1}-01" for k in range(6)],
        range(1990, 1996),
        [f"X{400 + 10 * k}" for k in range(6)],
        [k / 4 for k in range(6)],
    ],
)
def test_functions_are_known_by_their_arguments_alone(read, names):
    values = SKULLS[..., 0]
    rows = [[f"s{k}", "north", 45.25, *own] for k, own in enumerate(values)]
    shapes = read(
        csv(
            ["station", "region", "latitude", *names],
            [*rows, ["Total", "", "", *values.sum(axis=0)]],
        )
    )
    assert_skulls(shapes, 1)
    assert shapes.labels["s0"]["latitude"] == "45.25"


def test_a_series_beside_a_pair_of_headings(read):
    content = "station,{},Jan,Feb,Mar,Apr,May,Jun\na,8,9,1,2,3,4,5,6.5\nb,7,6,1,2,3,4,5,7\n"
    for others in ("Min,Max", "utm_x,utm_y"):
        assert read(content.format(others))["a"].ravel().tolist() == [1, 2, 3, 4, 5, 6.5]
    with pytest.raises(db.InputError, match=r"points for .* rows-1d for"):
        read(content.format("x,y"))
    assert read(content.format("x,y"), layout="rows-1d")["b"].shape == (6, 1)


@pytest.mark.parametrize(
    "names", ["Xa,Ya,Xb,Yb,Xc,Yc,Xnas,Ynsa", "a_x,a_y,b_x,b_y,c_x,c_y,d_x,size"]
)
def test_a_mistyped_heading_drops_no_point(read, names):
    with pytest.raises(db.InputError, match="has no column for y"):
        read(f"id,{names}\na,1,2,3,4,5,6,7,8")


@pytest.mark.parametrize(
    "note", ["word " * 40_000, '"' + "1,5; 2.5 " * 20_000 + '"', '"' + "a,\n" * 50 + '"'], ids=len
)
def test_a_very_long_cell_is_no_error(read, note):
    shapes = read(wide(note + ",{},{},{},{},{},{},{},{},{}", "note,name,x1,y1,x2,y2,x3,y3,x4,y4\n"))
    np.testing.assert_array_equal(list(shapes.values()), list(SAMPLE.values()))
