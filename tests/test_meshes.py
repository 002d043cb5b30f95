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
