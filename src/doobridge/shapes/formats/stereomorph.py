"""StereoMorph's shape files: tagged matrices, among them the landmarks and the curves."""

import re

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import text
from doobridge.shapes.formats.record import Record, TextFormat

_OPENING = re.compile(r"<([^<>/]+?)((?: [\w.]+=[^\s<>]+)*) *>([^<]*)(</.*)?")
# Best first: reconstructed in 3-D, scaled by a ruler, and as clicked.
_ENDINGS = "", ".scaled", ".pixel"
_VIEWS = "these are several views of a specimen: reconstruct them in StereoMorph"

# A tag's line, its attributes, and its numbered lines.
_Tag = tuple[int, dict[str, str], list[tuple[int, str]]]


def recognises(head: str) -> bool:
    return (
        re.search(r"^\s*<(shapes>|(shapes|landmarks[.\w]*) type=)", head, re.MULTILINE) is not None
    )


def read(lines: list[str]) -> list[Record]:
    tags = {path: tag for path, tag in _tags(lines).items() if tag[2]}
    if any(path[0].startswith("landmarks") and len(path) > 1 for path in tags):
        raise InputError(_VIEWS)
    for ending in _ENDINGS:
        marks = tags.get((f"landmarks{ending}",))
        curves = {path[1]: tag for path, tag in tags.items() if path[:-1] == (f"curves{ending}",)}
        if marks or curves:
            break
    else:
        raise InputError("this StereoMorph file has no landmarks or curves")
    names, points = _matrix(marks) if marks else ((), np.zeros((0, 2)))
    pieces = {"landmarks": points} if len(points) else {}
    pieces |= {f"curve {name}": _matrix(curves[name])[1] for name in sorted(curves)}
    if len({piece.shape[1] for piece in pieces.values()}) != 1:
        raise InputError("its landmarks and curves are empty, or differ in dimension")
    ends = np.cumsum([len(piece) for piece in pieces.values()]).tolist()
    parts = {
        name: slice(end - len(pieces[name]), end) for name, end in zip(pieces, ends, strict=True)
    }
    values = {path[0]: rows[0] for path, (_, _, rows) in tags.items()}
    scale, frame = None, "in pixels, with y down" * (ending == ".pixel")
    if ending == ".scaled":
        line, value = values.get("scaling", (0, ""))
        scale = None if text.is_missing(value) else text.number(value, line)
        frame = f"scaled to {values.get('scaling.units', (0, 'a ruler'))[1]}"
    shape = np.vstack(list(pieces.values()))
    return [Record(shape, parts=parts, scale=scale, point_names=names, frame=frame)]


def _tags(lines: list[str]) -> dict[tuple[str, ...], _Tag]:
    """By their path below `<shapes>`. It is not XML, as its attributes have no quotes."""
    tags: dict[tuple[str, ...], _Tag] = {}
    path: list[str] = []
    rows: list[tuple[int, str]] = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if line.startswith("</"):
            del path[-1:]
        elif match := _OPENING.fullmatch(line):
            path.append(match[1])
            rows = [(number, match[3].strip())] if match[3].strip() else []
            attributes = dict(re.findall(r"(\S+)=(\S+)", match[2]))
            tags[tuple(path[path[0] == "shapes" :]) or ("",)] = number, attributes, rows
            if match[4]:
                path.pop()
        elif line and path:
            rows.append((number, line))
    if path:
        raise InputError(f"<{path[-1]}> is never closed")
    return tags


def _matrix(tag: _Tag) -> tuple[tuple[str, ...], np.ndarray]:
    line, attributes, rows = tag
    if attributes.get("type") != "matrix":
        raise InputError(f"line {line}: {_VIEWS}")
    # Early versions did not state the size.
    rows = rows[attributes.get("colnames") == "TRUE" :]
    if (stated := attributes.get("nrow", str(len(rows)))) != str(len(rows)):
        raise InputError(f"line {line} promises {stated} points, but {len(rows)} follow")
    d = text.count(attributes.get("ncol", "0"), line, "ncol=") or None
    if attributes.get("rownames") != "TRUE":
        return (), text.points(rows, d)
    # A name may have spaces, and ends at a tab.
    cells = [(k, [*row.split("\t" if "\t" in row else None, 1), ""]) for k, row in rows]
    return tuple(own[0] for _, own in cells), text.points([(k, own[1]) for k, own in cells], d)


FORMATS = [TextFormat("StereoMorph", (), recognises, read)]
