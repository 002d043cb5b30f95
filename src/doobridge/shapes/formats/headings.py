"""What a table's headings say its columns are."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from doobridge.errors import InputError

# Anything longer is a title or a note.
_LONGEST = 120
_UNIT = re.compile(r"[(\[](?![\dxyz]+[)\]])[^()\[\]]*[)\]]$")
_AXIS = re.compile(r"(?:coords?|pos|position)?[\W_]*([xyz])(?:[\W_].*|coord.*|pos.*)?")
_SPECIMEN = re.compile(
    r"(specimen|spec|individual|indiv|ind|sample|subject|shape|outline|contour|object|cell|image"
    r"|file|station)s?(id|name|no|number|code)?|id|name"
)
_LANDMARK = re.compile(
    r"(point|pt|coord|landmark|lm|ldk|vertex|node)s?(id|name|no|number|index|idx|label)?"
)
_PART = re.compile(r"(part|curve|segment|region|type)(id|name|no)?")
_COUNTER = {"", "id", "index", "label", "landmark", "lm", "name", "no", "point", "row"}
# Pairs of columns that describe a specimen or its image, and are none of its points. Among named
# landmarks, the second kind are landmarks too, as `max` is for the maxilla.
_NO_POINT = re.compile(
    r"(centroid|std|err(or)?|scale|size|offset|resolution|pixel|voxel|spacing|image|img|b?box|gps"
    r"|utm|site|plot|feret)+"
)
_SUMMARY = {"center", "centre", "max", "mean", "min", "origin", "res", "sd"}
# Of both kinds, those that are the rows' points where a table has no others.
_POSITIONS = {"center", "centre", "centroid", "image", "img", "mean", "pixel", "voxel"}
_ARGUMENT = re.compile(r"t|s|d|time|date|(day|week|month|year|hour|age|value)s?|wavelength|nm")
_MONTH = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    "|nov(ember)?|dec(ember)?"
)
_DATE = re.compile(rf"[\d\W_]*({_MONTH})[\d\W_]*|x?\d+([-/.]\d+){{2}}([ t][\d:]+)?|\d+(:\d\d)+")
_NUMBERED = re.compile(r"(\D*?)[\W_]*?(\d+(?:[.,]\d+)?)(\D*)")
# What programs call columns that have no names.
_PLACEHOLDERS = {"", "v", "x", "c", "var", "col", "column", "dim", "axis", "coord", "points"}
# So many numbered or dated headings are a series, and no accident.
_SERIES = 6

ADD_HEADER = "Put a header above the numbers that names the coordinates x, y and, in 3-D, z"


class Point(NamedTuple):
    """What a point's headings have before and after the axis, and its column for each axis."""

    before: str
    after: str
    columns: dict[str, int]

    @property
    def name(self) -> str:
        return self.before + self.after

    @property
    def pattern(self) -> tuple[str, str]:
        return re.sub(r"\d+", "#", self.before), re.sub(r"\d+", "#", self.after)

    @property
    def is_numbered(self) -> bool:
        return any(map(str.isdigit, self.name))


def word(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def axis(heading: str) -> str:
    match = _AXIS.fullmatch(heading.lower())
    return match[1] if match else ""


def is_specimen(heading: str) -> bool:
    return _SPECIMEN.fullmatch(word(heading)) is not None


def is_landmark(heading: str) -> bool:
    return _LANDMARK.fullmatch(word(heading)) is not None


def is_point(heading: str) -> bool:
    return is_landmark(heading) or word(heading) in ("index", "idx", "order", "seq")


def is_part(heading: str) -> bool:
    return _PART.fullmatch(word(heading)) is not None


def is_counter(heading: str) -> bool:
    """Whether numbers under this heading are no coordinates."""
    return word(heading) in _COUNTER or is_specimen(heading) or is_point(heading)


def is_argument(heading: str) -> bool:
    name = word(_UNIT.sub("", heading[:_LONGEST]))
    return name == "t" or (len(name) > 1 and _ARGUMENT.fullmatch(name) is not None)


def points(header: Sequence[str]) -> list[Point]:
    """Headings that differ in the letter x, y or z alone, as `Xnas` and `Ynas` do."""
    pairs = [point for point in _candidates(header) if {"x", "y"} <= point.columns.keys()]
    # In `x_y`, the axis is on the side where most headings have it.
    sides = Counter(not point.before for point in pairs)
    found, taken = [], set[int]()
    for point in sorted(pairs, key=lambda point: -sides[not point.before]):
        if taken.isdisjoint(point.columns.values()):
            found.append(point)
            taken.update(point.columns.values())
    found.sort(key=lambda point: point.columns["x"])
    names = {point.name for point in found}
    if names & {"", "m"} and names <= {"", "m", "b", "feret", "start"}:  # ImageJ's measurements
        return [point for point in found if point.name == ("" if "" in names else "m")]
    kept = [point for point in found if not _NO_POINT.fullmatch(point.name)]
    plain = [point for point in kept if point.name not in _SUMMARY]
    are_named = any(point.name and not point.is_numbered for point in plain)
    positions = [point for point in found if point.name in _POSITIONS]
    return (kept if are_named else plain) or positions[:1]


def _candidates(header: Sequence[str]) -> list[Point]:
    found: dict[tuple[str, str, int], Point] = {}
    repeats: Counter[tuple[str, str, str]] = Counter()
    for column, heading in enumerate(header):
        if len(heading) > _LONGEST or (column == 0 and heading == "X" and "x" in header):
            continue  # X is R's name for a column of row numbers
        bare = re.sub(r"(?<!\d)[\W_]+|[\W_]+(?!\d)", "", _UNIT.sub("", heading.lower()))
        for match in re.finditer("[xyz]", bare):
            before, letter, after = bare[: match.start()], match[0], bare[match.end() :]
            repeats[before, letter, after] += 1
            key = before, after, repeats[before, letter, after]
            found.setdefault(key, Point(before, after, {})).columns[letter] = column
    return list(found.values())


def coordinate_columns(found: list[Point], header: Sequence[str], line: int) -> list[list[int]]:
    """The columns of each point, by number if they are numbered. None may be without its mates."""
    axes = "xyz" if any("z" in point.columns for point in found) else "xy"
    taken = {column for point in found for column in point.columns.values()}
    first, last, patterns = min(taken), max(taken), {point.pattern for point in found}
    sides = {(not point.before, not point.after) for point in found}
    lone = {
        column: point
        for point in _candidates(header)
        for column in point.columns.values()
        if len(point.columns) == 1
        and column not in taken
        and (not point.before, not point.after) in sides
    }
    strays = [
        point
        for column, point in lone.items()
        if (point.is_numbered and point.pattern in patterns)
        or (len(patterns) > 1 and _is_stray(column, lone, header[column], first < column < last))
    ]
    for point in found + strays:
        if absent := [letter for letter in axes if letter not in point.columns]:
            raise InputError(f"line {line}: point {point.name} has no column for {absent[0]}")
    if len(patterns) == 1:
        found = sorted(found, key=lambda point: [*map(int, re.findall(r"\d+", point.name))])
    return [[point.columns[letter] for letter in axes] for point in found]


def _is_stray(column: int, lone: dict[int, Point], heading: str, is_inside: bool) -> bool:
    """Whether a heading is a mistyped coordinate, and no label."""
    has_mate = "x" in lone[column].columns and "y" in lone.get(column + 1, lone[column]).columns
    if word(heading) in ("sex", "year"):
        return False
    return is_inside or has_mate or bool(re.search(r"^[xy][\W_]|[\W_][xy]$", heading.lower()))


def point_columns(header: list[str], found: list[Point], line: int) -> list[int]:
    """The coordinates, if each row is a point."""
    axes, words = list(map(axis, header)), list(map(word, header))
    if found := [point for point in found if not point.name] or found:
        columns = found[0].columns
        if len(found) == 1 and (
            twin := next(
                (
                    name
                    for name in header
                    if re.fullmatch(rf"(?i){re.escape(header[columns['x']])}\.\d", name)
                ),
                "",
            )
        ):
            raise InputError(f"line {line}: several columns could be {twin[0]}. Keep one")
        after = columns["y"] + 1  # z may be in another unit
        if "z" not in columns and axes[after:][:1] == ["z"] and words[after] != "zscore":
            return [columns["x"], columns["y"], after]
        return [columns[name] for name in "xyz" if name in columns]
    if "x" in axes and "y" in axes:
        if repeated := [name for name in "xyz" if axes.count(name) > 1]:
            raise InputError(f"line {line}: several columns could be {repeated[0]}. Keep one")
        return [axes.index(name) for name in "xyz" if name in axes]
    if "value" in words and any(map(is_point, header)):
        return [words.index("value")]
    return []


def series(header: Sequence[str]) -> dict[str, dict[int, float]]:
    """For each word that headings share beside a number, as `V1` and `V2` do, their numbers."""
    found: dict[str, dict[int, float]] = {}
    for column, heading in enumerate(header):
        if len(heading) <= _LONGEST and (match := _NUMBERED.fullmatch(heading)):
            sign = -1 if heading[0] == "-" else 1
            number = sign * float(match[2].replace(",", "."))
            found.setdefault(word(match[1] + match[3]), {})[column] = number
    return found


def by_number(numbers: dict[int, float]) -> list[int]:
    return sorted(numbers, key=numbers.__getitem__)


def are_placeholders(names: Sequence[str]) -> bool:
    found = series(names)
    is_series = [len(numbers) for numbers in found.values()] == [len(names)]
    return not any(names) or (is_series and found.keys() <= _PLACEHOLDERS)


def function_columns(header: Sequence[str]) -> list[int]:
    """Those under dates, under times such as `t1` or `day 7`, or under years or wavelengths."""
    options = [[k for k, name in enumerate(header) if _DATE.fullmatch(name[:_LONGEST].lower())]]
    for stem, numbers in series(header).items():
        steps = np.diff(list(numbers.values()))
        # A count may start after the columns of labels, as R's does.
        counts = np.all(np.abs(steps) == 1) and min(numbers.values()) <= min(numbers) + 1
        is_scale = stem in ("", "x") and not counts and (np.all(steps > 0) or np.all(steps < 0))
        if is_scale or (_ARGUMENT.fullmatch(stem) and len(set(numbers.values())) == len(numbers)):
            options.append(list(numbers) if is_scale else by_number(numbers))
    options = [columns for columns in options if len(columns) >= _SERIES]
    return options[0] if len(options) == 1 else []
