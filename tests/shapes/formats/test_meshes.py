import struct
from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest

import doobridge as db
from doobridge.shapes.formats.meshes import grid_faces

POINTS, FACES = (db.Sphere().coordinates((5, 8)) * [3, 2, 1]).reshape(-1, 3), grid_faces(5, 8)


def polydata(binary):
    cells = np.column_stack([np.full(len(FACES), 3), FACES])
    points, cells = (
        x.astype(kind).tobytes() if binary else " ".join(map(str, x.ravel())).encode()
        for x, kind in ((POINTS, ">f8"), (cells, ">i4"))
    )
    head = b"# vtk DataFile Version 3.0\nball\n%s\n" % (b"BINARY" if binary else b"ASCII")
    body = b"DATASET POLYDATA\nPOINTS 40 double\n%s\nPOLYGONS 76 304\n%s\n" % (points, cells)
    return head + body


@pytest.mark.parametrize("name", ["a.ply", "a.obj", "a.off", "a.vtu", "a.vtk", "0.vtk", "1.vtk"])
def test_a_mesh_reads_whole_or_not_at_all(tmp_path, name):
    path = tmp_path / name
    if name[0] == "a":
        meshio.write(path, meshio.Mesh(POINTS, [("triangle", FACES.astype("i4"))]))
    else:
        path.write_bytes(polydata(binary=name[0] == "1"))
    shapes = db.read_shapes(path)
    np.testing.assert_allclose(shapes["1"], POINTS)
    np.testing.assert_array_equal(shapes.faces["1"], FACES)
    assert shapes.kind == "landmarks"
    content = path.read_bytes()
    for length in range(1, len(content) // 2, 37) if name != "a.obj" else ():
        path.write_bytes(content[:length])
        with pytest.raises(db.InputError, match=name):
            db.read_shapes(path)


@pytest.mark.parametrize("vertex", [4, 10**30])
def test_a_face_with_an_absent_vertex_is_refused(tmp_path, vertex):
    (tmp_path / "a.obj").write_text(f"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 {vertex}\n")
    with pytest.raises(db.InputError, match="not a whole mesh"):
        db.read_shapes(tmp_path / "a.obj")


PYRAMID = np.array([[0.5, 0, 0], [2, 0, 0], [2, 1, 0], [0, 1, 0], [9, 9, 9], [1, 0.5, 3]])
# The fifth vertex is in no face, and keeps its place.
POLYGONS, TRIANGLES = [[5, 1, 0], [3, 2, 1, 0]], [[5, 1, 0], [3, 2, 1], [3, 1, 0]]


def vertices(before="", after="", some=PYRAMID):
    return "".join(f"{before}{x} {y} {z}{after}\n" for x, y, z in some)


def ply(form, faces=POLYGONS):
    head = (
        f"ply\r\nformat {form} 1.0\r\ncomment TextureFile a b.png\r\nelement vertex 6\r\n"
        "property uchar red\r\nproperty double z\r\nproperty float x\r\nproperty float y\r\n"
        f"element face {len(faces)}\r\nproperty list uchar float texcoord\r\n"
        "property list uchar int vertex_index\r\nelement edge 0\r\nproperty int a\r\nend_header\r\n"
    )
    rows = [("Bdff", [7, z, x, y]) for x, y, z in PYRAMID.tolist()]
    rows += [
        (f"B{2 * len(f)}fB{len(f)}i", [2 * len(f), *[0.5] * 2 * len(f), len(f), *f]) for f in faces
    ]
    if form == "ascii":
        return head + "".join(" ".join(map(str, values)) + "\r\n" for _, values in rows)
    order = ">" if "big" in form else "<"
    return head.encode() + b"".join(struct.pack(order + codes, *values) for codes, values in rows)


OBJ = vertices("v ") + "f 6 2 1\nf 4 3 2 1\n"


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (
            "obj",
            vertices("v ", " 0.1 0.2 0.3")
            + "vt 0 1\nvn 0 0 1\nusemtl a\nf 6/1/1 2/1/1 1/1/1\n"
            + "usemtl b\nf 4//1 3//1 \\\n 2//1 1//1 # base\n",
        ),
        ("obj", vertices("v\t", " 1.0") + "f -1 -5 -6\nf -3 -4 -5 -6"),
        (
            "off",
            "# by hand\nCNOFF 6 2 0\n"
            + vertices("", " 0 0 1 9 9 9 255")
            + "3 5 1 0 255 0 0\n4 3 2 1 0",
        ),
        *[
            ("ply", ply(form, faces))
            for form in ("ascii", "binary_little_endian", "binary_big_endian")
            for faces in (POLYGONS, TRIANGLES)
        ],
    ],
    ids=lambda value: value[:3],
)
def test_colours_textures_and_quadrilaterals_leave_the_vertices_in_order(read, suffix, content):
    shapes = read(content, f"a.{suffix}")
    np.testing.assert_array_equal(shapes["1"], PYRAMID)
    assert shapes.faces["1"].tolist() == TRIANGLES


def test_a_negative_index_counts_from_the_vertices_so_far(read):
    content = "f -1 -2 -3\n".join(
        [vertices("v ", some=PYRAMID[:3]), vertices("v ", some=PYRAMID[3:]), ""]
    )
    assert read(content, "a.obj").faces["1"].tolist() == [[2, 1, 0], [5, 4, 3]]


@pytest.mark.parametrize(("space", "sign"), [("RAS", -1), ("LPS", 1)])
def test_slicers_meshes_come_back_in_lps_like_its_landmarks(read, tmp_path, space, sign):
    note = f"3D Slicer output. SPACE={space}"
    meshio.vtu.write(
        tmp_path / "b.vtu", meshio.Mesh(PYRAMID, [("triangle", TRIANGLES)]), binary=False
    )
    letters = " ".join(map(str, f"{space}\0".encode()))
    field = (
        f'<FieldData><Array type="String" Name="SPACE" format="ascii">{letters}</Array></FieldData>'
    )
    for suffix, content in {
        "obj": f"# {note}\n{OBJ}",
        "ply": ply("ascii").replace("TextureFile", note),
        "vtk": f"# vtk DataFile Version 4.2\n{note}\nASCII\nDATASET POLYDATA\nFIELD FieldData 1\n"
        f"SPACE 1 1 string\n{space}\n\nPOINTS 6 float\n{vertices()}POLYGONS 1 4\n3 5 1 0\n",
        "vtu": (tmp_path / "b.vtu").read_text().replace("<Piece", f"{field}<Piece"),
    }.items():
        np.testing.assert_array_equal(read(content, f"a.{suffix}")["1"], PYRAMID * [sign, sign, 1])


@pytest.mark.parametrize("binary", [False, True])
def test_stl_opens_but_its_vertices_correspond_to_nothing(tmp_path, binary):
    for name, scale in (("a", 1), ("b", 2)):
        mesh = meshio.Mesh(scale * POINTS, [("triangle", FACES)])
        meshio.stl.write(tmp_path / f"{name}.stl", mesh, binary=binary)
    one, other = (db.read_shapes(tmp_path / f"{name}.stl") for name in "ab")
    assert len(one["1"]) == len(POINTS)
    np.testing.assert_allclose(one["1"][one.faces["1"]], POINTS[FACES], atol=1e-6)
    for attempt in (lambda: db.read_shapes(tmp_path), lambda: one.require_correspondence(other)):
        with pytest.raises(db.InputError, match="STL file has no order"):
            attempt()


@pytest.mark.slow
def test_two_meshes_give_a_figure_and_a_series_for_paraview(run):
    for name, points, faces in (
        ("a", POINTS, FACES),
        ("b", POINTS**3 / 9 + POINTS, FACES),
        ("c", POINTS, FACES[1:]),
    ):
        meshio.write(f"{name}.vtu", meshio.Mesh(points, [("triangle", faces)]))
    assert "faces differ" in run("bridge a.vtu c.vtu")[1]
    assert (
        run("bridge a.vtu b.vtu --amplitude 0.2 --length 2 --n 3 --steps 4 --iterations 0")[0] == 0
    )
    values = np.load("bridge/paths.npz")["values"]
    entries = ElementTree.parse("bridge/meshes.pvd").findall("Collection/DataSet[@name='mean']")
    assert [float(entry.get("timestep")) for entry in entries] == [0, 0.25, 0.5, 0.75, 1]
    middle = meshio.read(Path("bridge", entries[2].get("file")))
    np.testing.assert_allclose(middle.points, values[:, 2].mean(axis=0))
    np.testing.assert_array_equal(middle.cells_dict["triangle"], FACES)


def test_real_polydata(data):
    shapes = db.read_shapes(data / "brain_surfaces/example_caud.vtk")
    assert (shapes["1"].shape, shapes.faces["1"][0].tolist()) == ((1002, 3), [12, 0, 21])
