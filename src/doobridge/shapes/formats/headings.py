"""What a table's headings say its columns are."""

import re

from doobridge.errors import InputError

_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")
_AXIS = re.compile(r"(?:coords?|pos|position)?[\W_]*([xyz])(?:[\W_].*|coord.*|pos.*)?")
_AXIS_OF_POINT = [
    re.compile(r"(?P<point>.+?)(?:[\W_]|(?<=\d)|(?<=[a-z])(?=[XYZ]))(?P<axis>[xyzXYZ])"),
    re.compile(r"(?P<axis>[xyzXYZ])(?:[\W_]+|(?=\d))(?P<point>.+)"),
]
_SPECIMEN = re.compile(
    r"(specimen|spec|individual|indiv|ind|sample|subject|shape|outline|contour|object|cell|image"
    r"|file|station)s?(id|name|no|number|code)?|id|name"
)
_POINT = re.compile(
    r"(point|pt|coord|landmark|lm|ldk|vertex|node)s?(id|name|no|number|index|idx|label)?"
    r"|index|idx|order|seq"
)
_PART = re.compile(r"(part|curve|segment|region|type)(id|name|no)?")
_COUNTER = {"", "id", "index", "label", "landmark", "lm", "name", "no", "point", "row"}

ADD_HEADER = "Put a header above the numbers that names the coordinates x, y and, in 3-D, z"


def word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def axis(heading: str) -> str:
    match = _AXIS.fullmatch(heading.lower())
    return match[1] if match else ""


def is_specimen(heading: str) -> bool:
    return _SPECIMEN.fullmatch(word(heading)) is not None


def is_point(heading: str) -> bool:
    return _POINT.fullmatch(word(heading)) is not None


def is_part(heading: str) -> bool:
    return _PART.fullmatch(word(heading)) is not None


def is_counter(heading: str) -> bool:
    """Whether numbers under this heading are no coordinates."""
    return word(heading) in _COUNTER or is_specimen(heading) or is_point(heading)


def point_columns(header: list[str], line: int) -> list[int]:
    """The coordinates, if each row is a point."""
    axes, words = list(map(axis, header)), list(map(word, header))
    if "x" not in axes or "y" not in axes:
        if "value" in words and any(map(is_point, header)):
            return [words.index("value")]
        # 3D Slicer's tables name the anatomical directions.
        system = next((letters for letters in ("lps", "ras") if set(letters) <= set(words)), "")
        return [words.index(letter) for letter in system]
    if header[0] == "X" and "x" in header:
        axes[0] = ""  # R's name for a column of row numbers
    if repeated := [name for name in "xyz" if axes.count(name) > 1]:
        raise InputError(
            f"line {line}: several columns could be {repeated[0]}. Keep one of them, or, if each "
            "row is a specimen, name them x1, y1, x2, y2 and so on"
        )
    return [axes.index(name) for name in "xyz" if name in axes]


def specimen_columns(header: list[str], line: int) -> list[list[int]]:
    """The coordinates of each point, if each row is a specimen."""
    points: dict[str, dict[str, int]] = {}
    for column, heading in enumerate(header):
        bare = _UNIT.sub("", heading)
        if match := next(filter(None, (p.fullmatch(bare) for p in _AXIS_OF_POINT)), None):
            axes = points.setdefault(word(match["point"]), {})
            if axes.setdefault(match["axis"].lower(), column) != column:
                raise InputError(f"line {line}: two columns are called {heading!r}")
    if sum(len(axes) > 1 for axes in points.values()) < 3 or {"x", "y"} <= set(map(word, header)):
        return []
    numbered = {name: axes for name, axes in points.items() if re.search(r"\d", name)}
    if len(numbered) > 0.7 * len(points):
        points = numbered  # the others are such as centroid_x
    if len({re.sub(r"\d+", "#", name) for name in points}) == 1:
        points = dict(sorted(points.items(), key=lambda item: (len(item[0]), item[0])))
    names = "xyz" if any("z" in axes for axes in points.values()) else "xy"
    for name, axes in points.items():
        if absent := [letter for letter in names if letter not in axes]:
            raise InputError(f"line {line}: point {name} has no column for {absent[0]}")
    return [[axes[letter] for letter in names] for axes in points.values()]
