"""Shapes as the text or the bytes of each format, for timing the readers."""

import io
import json

import numpy as np
import openpyxl


def _lines(row, points):
    return "".join(row.format(*point, k=k) + "\n" for k, point in enumerate(points.tolist(), 1))


def _rows(stack, separator):
    return "".join(separator.join(map(str, shape.ravel().tolist())) + "\n" for shape in stack)


def _header(stack):
    return [f"{axis}{k + 1}" for k in range(stack.shape[1]) for axis in "xy"]


def _workbook(stack):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [_header(stack), *stack.reshape(len(stack), -1).tolist()]:
        sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def _morphoj(stack):
    names = "\t".join(f"RawCoord{k + 1}" for k in range(stack[0].size))
    return names + "\n" + _rows(stack, "\t")


def _strip(points, first=0):
    """Triangles of each three points in a row."""
    return np.arange(len(points) - 2)[:, None] + np.arange(first, first + 3)


def _ply(points, is_text):
    faces, form = _strip(points), "ascii" if is_text else "binary_little_endian"
    head = f"ply\nformat {form} 1.0\nelement vertex {len(points)}\n"
    head += "".join(f"property double {axis}\n" for axis in "xyz")
    head += f"element face {len(faces)}\nproperty list int int vertex_indices\nend_header\n"
    if is_text:
        return head + _lines("{} {} {}", points) + _lines("3 {} {} {}", faces)
    rows = np.insert(faces, 0, 3, axis=1).astype("<i4")
    return head.encode() + points.astype("<f8").tobytes() + rows.tobytes()


def _markups(points):
    controls = [{"label": f"F-{k}", "position": point} for k, point in enumerate(points.tolist())]
    return json.dumps({"markups": [{"type": "Fiducial", "controlPoints": controls}]})


# Of `(n, points, 2)`: formats that hold many specimens.
SAMPLES = {
    "TPS": lambda s: "".join(f"LM={len(shape)}\n" + _lines("{} {}", shape) for shape in s),
    "NTS": lambda s: f"1 {len(s)} {s[0].size} 0 DIM=2\n{_rows(s, ' ')}",
    "Morphologika": lambda s: (
        f"[individuals]\n{len(s)}\n[landmarks]\n{s.shape[1]}\n[dimensions]\n2\n[rawpoints]\n"
        + _lines("{} {}", s.reshape(-1, 2))
    ),
    "long table": lambda s: (
        "id,x,y\n" + "".join(_lines(f"s{k},{{}},{{}}", shape) for k, shape in enumerate(s))
    ),
    "wide table": lambda s: ",".join(_header(s)) + "\n" + _rows(s, ","),
    "MorphoJ": _morphoj,
    "workbook": _workbook,
}
# Of `(points, 3)`: formats that hold one. The last word is the suffix.
SINGLES = {
    "Slicer fcsv": lambda p: (
        "# CoordinateSystem = LPS\n" + _lines("{k},{},{},{},0,0,0,1,1,1,0,F-{k},,,2,0", p)
    ),
    "Slicer json": _markups,
    "StereoMorph txt": lambda p: (
        "<shapes type=list>\n<landmarks type=matrix rownames=TRUE >\n"
        + _lines("p{k}\t{}\t{}\t{}", p)
        + "</landmarks>\n</shapes>\n"
    ),
    "IDAV pts": lambda p: f"Version 1.0\n{len(p)}\n" + _lines("S{k} {} {} {}", p),
    "Amira landmarkAscii": lambda p: (
        f"define Markers {len(p)}\nMarkers {{ float[3] Coordinates }} @1\n@1\n"
        + _lines("{} {} {}", p)
    ),
    "MeshLab pp": lambda p: (
        "<PickedPoints>" + _lines('<point x="{}" y="{}" z="{}" name="{k}"/>', p) + "</PickedPoints>"
    ),
    "obj": lambda p: _lines("v {} {} {}", p) + _lines("f {}/1 {}/1 {}/1", _strip(p, 1)),
    "off": lambda p: (
        f"OFF\n{len(p)} {len(p) - 2} 0\n" + _lines("{} {} {}", p) + _lines("3 {} {} {}", _strip(p))
    ),
    "text ply": lambda p: _ply(p, True),
    "binary ply": lambda p: _ply(p, False),
    "text stl": lambda p: "solid\n" + _lines("vertex {} {} {}", p[_strip(p).ravel()]) + "endsolid",
}
