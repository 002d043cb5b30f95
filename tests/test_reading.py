import numpy as np
import pytest

import doobridge as db
from benchmark.drift import ellipse

POINTS = [[1.5, -2.25], [3.0, 4.125], [-0.5, 600.0], [7.0, 8.5]]


def table(row, before="", after="", end="\n"):
    return before + end.join(row.format(*point, i=i) for i, point in enumerate(POINTS, 1)) + after


def read(tmp_path, content):
    path = tmp_path / "shape.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return db.read_shapes(path)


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
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    (shape,) = read(tmp_path, content).values()
    np.testing.assert_array_equal(shape, POINTS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows of numbers"),
        (b"\x89PNG\0\0\0\x01\x02", "not a text file"),
        ("1.2x,3\n" + table("{},{}"), "line 1: '1.2x'"),
        (table("{},{}", after="\n5.5,oops"), "line 5: 'oops'"),
        (table("{},{}", after="\n5.5"), "line 5 has too few"),
        (table("{},{}", after="\n5,5,6.5"), "line 5 has 3 values"),
        (table("{i},{},{}"), "row numbers"),
        (table("{},{}", "0,1\n"), "column numbers"),
        (table("{},{}").replace(".", ","), "must be one point"),
        ("1,234;5\n2,345;6\n900;7", "decimals or thousands"),
        ("side,x,y\n" + "".join(f"{k // 4},{k}.5,{k}\n" for k in range(8)), "line 6: .* 2 groups"),
        ("1,1.5,2\n1,2.5,3\n1,4.5,2\n1,1,1\n2,1.5,2\n2,2.5,3\n2,4.5,2\n2,1,1", "or specimens"),
        (
            "id,point,x,y\nA,1,1,2\na,2,3,4\na,3,5,6\nb,1,1,2\nb,2,3,4\nb,3,5,6",
            "line 2 .* one point",
        ),
        ("x,y,x,y\n1,2,3,4\n5,6,7,8", "several columns could be x"),
        ("x1,y1,x2,y2,x3,y3,x4\n1,2,3,4,5,6,7", "point 4 has no column for y"),
        ("x1,y1,x2,y2,x3,y3\n1,2,3,4,5,6\n1,2,3,4,5,6\n1,2,3", "line 4 has too few"),
        ("a,1.5,2,3,4,5,6\nb,1.5,2,3,4,5,6", "2-D or 3-D, or a function"),
        ("id,V1,V2,V3,V4,V5,V6\na,1.5,2,3,4,5,6\nb,1.5,2,3,4,5,6", "2-D or 3-D, or a function"),
        ("a,x,1,2,3,4,5,9\nb,y,1,2,3,4,5,6", "line 1: a specimen needs one row for each"),
        ('name,x,y\n"a,1,2\n' + table("a,{},{}"), "line 2: a quotation mark"),
    ],
)
def test_a_broken_or_ambiguous_table_is_refused(tmp_path, content, message):
    with pytest.raises(db.InputError, match=f"shape.txt: .*{message}"):
        read(tmp_path, content)


def test_empty_rows_end_a_shape_only_where_the_outline_ends(tmp_path):
    def lines(points):
        return "".join(f"{x} {y}\n" for x, y in points)

    whole = ellipse(40)
    assert len(read(tmp_path, lines(whole[:17]) + "\n" + lines(whole[17:]))) == 1
    assert list(read(tmp_path, lines(whole) + "\n" + lines(1.1 * whole))) == ["1", "2"]


def test_npy_holds_one_shape_or_several_and_is_never_unpickled(tmp_path):
    path = tmp_path / "shapes.npy"
    np.save(path, np.arange(24).reshape(2, 4, 3))
    assert db.read_shapes(path)["2"][0].tolist() == [12, 13, 14]
    np.save(path, np.array([{}, []], object))
    with pytest.raises(db.InputError, match="file of numbers"):
        db.read_shapes(path)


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
def test_long_and_wide_tables_give_the_same_specimens(tmp_path, content):
    shapes = read(tmp_path, content)
    assert list(shapes) == list(SAMPLE)
    np.testing.assert_array_equal(list(shapes.values()), list(SAMPLE.values()))


def test_a_landmark_with_no_row_is_missing(tmp_path):
    lines = (LONG + LONG.split("\n", 1)[1].replace("a 1", "c").replace("b", "d")).splitlines()
    shapes = read(tmp_path, "\n".join(lines[:2] + lines[3:-1]))
    assert np.argwhere(np.isnan(list(shapes.values()))[..., 0]).tolist() == [[0, 1], [3, 3]]


def test_repeated_names_drop_no_specimen(tmp_path):
    assert list(read(tmp_path, LONG.replace("a 1", "b"))) == ["1", "2"]
    assert list(read(tmp_path, WIDE.replace("a 1", "b"))) == ["1", "2"]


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
