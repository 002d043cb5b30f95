import numpy as np
import pytest

import doobridge as db
from doobridge.shapes.formats.record import Record
from doobridge.shapes.timetable import timetable


def labelled(**columns):
    rows = zip(*(column.split("|") for column in columns.values()), strict=True)
    records = [Record(np.eye(3), labels=dict(zip(columns, row, strict=True))) for row in rows]
    return db.Shapes.of(records, "test", "test")


@pytest.mark.parametrize(
    ("cells", "times"),
    [
        ("7|1.5e1| 21,5", [7, 15, 21.5]),
        ("1 day|7 Days|9days", [1, 7, 9]),
        ("E9.5|E12|e-1", [9.5, 12, -1]),
        ("2024-02-28|2024-03-01T12:00|2024-02-27", [1, 3.5, 0]),
        ("66 Ma|5 Ma|0 Ma", [-66, -5, 0]),
        ("1|NA|3", [1, 3]),
    ],
)
def test_times_as_people_write_them(cells, times):
    found = timetable(labelled(Age=cells), "age").times
    assert [found[name] for name in sorted(found)] == times


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("3 weeks|40 days", "different units"),
        ("E18|P2", "different units"),
        ("juvenile|adult", "neither a number nor a date"),
        ("01/02/2024|03/02/2024", "neither a number nor a date"),
        ("1,200|900", "decimals or thousands"),
        ("4|4", "two or more times"),
    ],
)
def test_unclear_times_are_refused(cells, cause):
    with pytest.raises(db.InputError, match=cause):
        timetable(labelled(age=cells))


def test_individuals_are_found_where_only_one_label_can_be_meant():
    days, sexes = "1|2|1|2|1|2", "f|f|f|f|m|m"
    assert timetable(labelled(day=days, sex=sexes, rat="a|a|b|b|c|c")).individual == "rat"
    assert timetable(labelled(day=days, sex=sexes, id="1|2|3|4|5|6")).individuals is None
    assert timetable(labelled(age="1|2|3|4|5|6", sex=sexes)).individuals is None
    assert timetable(labelled(age="1|2|3|4|5|6", SubjectID=sexes)).individual == "SubjectID"
    both = labelled(day=days, rat="a|a|b|b|c|c", cage="x|y|y|z|z|x")
    with pytest.raises(db.InputError, match="any of rat, cage"):
        timetable(both)
    assert timetable(both, individual="none").individuals is None
    with pytest.raises(db.InputError, match="did you mean 'day'"):
        timetable(both, "dya")
