"""The files of programs that save one specimen's landmarks."""

import json

import numpy as np
import pytest

import doobridge as db

MARKS = np.array([[3.5, -1.25, 7], [12, 4.5, 0.75], [-6.5, 8, 2], [1, 1.5, 30]])
GAPPED = np.where(np.arange(4)[:, None] == 1, np.nan, MARKS)


def lines(row, points=MARKS):
    return "".join(row.format(*point, k=k) + "\n" for k, point in enumerate(points))


def filled(marker):
    return np.nan_to_num(GAPPED, nan=marker)


def matrix(name, points, names=True):
    n, d = points.shape
    head = f"<{name} type=matrix rownames={str(names).upper()} colnames=FALSE nrow={n} ncol={d} >\n"
    row = "\t" + "tip of {k}\t" * names + "\t".join(["{}"] * d)
    return head + lines(row, points).replace("nan", "NA") + f"</{name}>\n"


def stereomorph(*tags):
    return "<shapes type=list>\n" + "".join(tags) + "</shapes>\n"


IDAV = "Version 1.0\n4\n" + lines("S00{k}   {:e}  {:e}  {:e}", filled(9999))
AMIRA = (
    '# Avizo 3D ASCII 2.0\n\ndefine Markers 4\nParameters {\n ContentType "LandmarkSet"'
    "\n}\nMarkers { float[3] Coordinates } @1\n\n# Data section follows\n@1\n"
) + lines("{} {} {} ", filled(9999))
MESHLAB = (
    '<!DOCTYPE PickedPoints>\n<PickedPoints>\n<DocumentData><User name="é"/></DocumentData>\n'
    + lines('<point name="p{k}" z="{2}" x="{0}" active="1" y="{1}"/>', filled(0)).replace(
        'x="0.0" active="1"', 'x="0" active="0"'
    )
    + "</PickedPoints>\n"
)
FCSV = "# Markups fiducial file version = 5.8\n# CoordinateSystem = LPS\n" + lines(
    "{k},{},{},{},0,0,0,1,1,1,0,F-{k},,,2,0", filled(0)
).replace("F-1,,,2", "F-1,,,0")
STEREOMORPH = stereomorph(matrix("landmarks", GAPPED))


@pytest.mark.parametrize(
    "content",
    [
        IDAV,
        AMIRA,
        MESHLAB,
        STEREOMORPH,
        STEREOMORPH.replace(" type=list", "").replace(" nrow=4 ncol=3", ""),
        FCSV,
        FCSV.replace(",0\n", "\n"),
        FCSV.replace(",0\n", ",0,7\n"),
        FCSV.replace(",,,", ",,\r,"),
        FCSV.replace(",,,", "\r,,,"),
        FCSV.replace(",", ";"),
        "label,r,a,s,defined\n"
        + lines("F-{k},{},{},{},1", filled(0) * [-1, -1, 1]).replace(",0.0,1", ",0,0"),
    ],
    ids=lambda content: content[:9],
)
def test_each_is_known_by_its_content_and_keeps_its_missing_point(read, content):
    np.testing.assert_array_equal(read(content)["1"], GAPPED)
    np.testing.assert_array_equal(read(content.replace("\n", "\r\n").encode("utf-16"))["1"], GAPPED)


@pytest.mark.parametrize("content", [IDAV, AMIRA, MESHLAB, STEREOMORPH], ids=lambda text: text[:9])
def test_a_damaged_file_gives_shapes_or_our_error(read, content):
    with pytest.raises(db.InputError, match=r"promises|not whole|never closed"):
        read("\n".join(content.split("\n")[:-2]))
    random = np.random.default_rng(0)
    for _ in range(100):
        start = random.integers(len(content))
        damaged = content[:start] + random.choice(list('\n\t <>/"=@x')) + content[start + 3 :]
        try:
            assert all(shape.ndim == 2 for shape in read(damaged).values())
        except db.InputError:
            continue


def test_the_other_pts_format_and_a_plain_table_of_that_name(read):
    for content in ("version: 1\nn_points:  4\n{\n" + lines("{} {}") + "}", lines("{} {}")):
        np.testing.assert_array_equal(read(content, "a.pts")["1"], MARKS[:, :2])


def test_a_title_above_a_list_of_fiducials_is_no_point(read):
    np.testing.assert_array_equal(read(f"Skull 4,,,,\n{FCSV}", "a.fcsv")["1"], GAPPED)


def test_amira_may_hold_two_sets(read):
    both = AMIRA.replace("} @1", "} @1\nMarkers { float[3] Coordinates2 } @2") + "\n@2\n"
    np.testing.assert_array_equal(list(read(both + lines("{} {} {}")).values()), [GAPPED, MARKS])


def test_stereomorph_gives_its_scaled_landmarks_and_curves_and_never_its_board(read, tmp_path):
    pixels, scaled = MARKS[:, :2], MARKS[:, :2] * [0.5, -0.5]
    clicked = matrix("checker.pixel", np.ones((6, 2)), False), matrix("landmarks.pixel", pixels)
    np.testing.assert_array_equal(read(stereomorph(*clicked), "a.txt")["1"], pixels)
    shapes = read(
        stereomorph(
            *clicked,
            "<scaling type=vector names=FALSE length=1 as.numeric=TRUE >0.5</scaling>\n",
            matrix("landmarks.scaled", scaled),
            f"<curves.scaled type=list>\n{matrix('jaw', scaled + 1, False)}</curves.scaled>\n",
        ),
        "b.txt",
    )
    np.testing.assert_array_equal(shapes.part("landmarks")["1"], scaled)
    np.testing.assert_array_equal(shapes.part("curve jaw")["1"], scaled + 1)
    assert (shapes.scales["1"], shapes.part("curve jaw").kind) == (0.5, "open")
    with pytest.raises(db.InputError, match=r"a\.txt is in pixels.*b\.txt is scaled"):
        db.read_shapes(tmp_path)
    with pytest.raises(db.InputError, match="no landmarks"):
        read(stereomorph(clicked[0]))


@pytest.mark.parametrize(
    ("units", "factor"), [("um", 1000), (["um", "UCUM", "micrometer"], 1000), ("mm", 1)]
)
def test_slicers_units_become_millimetres_and_its_rulers_are_no_specimens(read, units, factor):
    points = [{"position": point} for point in (factor * MARKS).tolist()]
    markups = [
        {"type": "Line", "controlPoints": points[:2]},
        {"type": "Fiducial", "coordinateUnits": units, "controlPoints": points},
    ]
    np.testing.assert_array_equal(list(read(json.dumps({"markups": markups})).values()), [MARKS])
    markups[1]["coordinateUnits"] = "furlong"
    with pytest.raises(db.InputError, match="units must be"):
        read(json.dumps({"markups": markups}))
