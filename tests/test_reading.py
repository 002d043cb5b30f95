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
        (b"\x89PNG\0\0\0\x01\x02", "not a text table"),
        ("1.2x,3\n" + table("{},{}"), "line 1: '1.2x'"),
        (table("{},{}", after="\n5.5,oops"), "line 5: 'oops'"),
        (table("{},{}", after="\n5.5"), "line 5 has too few"),
        (table("{},{}", after="\n5,5,6.5"), "line 5 has 3 values"),
        (table("{i},{},{}"), "row numbers"),
        (table("{},{}", "0,1\n"), "column numbers"),
        (table("{},{}").replace(".", ","), "must be one point"),
        ("1,234;5\n2,345;6\n900;7", "decimals or thousands"),
        ("name,x,y\n" + table("a,{},{}") + "\n" + table("b,{},{}"), "2 groups"),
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
