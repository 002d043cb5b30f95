"""When each specimen was measured, and which individual it is, from the specimens' labels."""

import datetime
import re
from collections import Counter
from dataclasses import dataclass
from typing import final

from doobridge.errors import InputError
from doobridge.shapes.collection import Shapes
from doobridge.shapes.formats.text import is_missing
from doobridge.shapes.names import listed, loosely, suggestion

_TIME_WORDS = re.compile(r"\b(time|t|age|date|(year|month|week|day|hour|minute|frame)s?)\b")
_INDIVIDUAL_WORDS = re.compile(r"\b(individual|indiv|ind|subject|patient|animal|specimen|id)\b")
# A number, perhaps with a unit or a stage's letter, as in "7 days" or "E14.5".
_TIME = re.compile(r"([^\d.,+-]*)([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)([^\d]*)")
# Ages before the present: time runs the other way.
_AGO = re.compile(r"\b(ma|mya|ka|kya|bp|ago)\b")


@final
@dataclass(frozen=True)
class Timetable:
    """times: for each specimen that has one, in their order. individuals: whose each is.

    `time` and `individual` are the labels that were used, and `notes` say so in words.
    """

    time: str
    individual: str | None
    times: dict[str, float]
    individuals: dict[str, str] | None
    undated: tuple[str, ...]
    notes: tuple[str, ...]


def labels_of(shapes: Shapes) -> dict[str, dict[str, str]]:
    """For each label, its value for each specimen that has one."""
    columns: dict[str, dict[str, str]] = {}
    for name, labels in shapes.labels.items():
        for label, value in labels.items():
            if not is_missing(value := value.strip()):
                columns.setdefault(label, {})[name] = value
    return columns


def label_called(typed: str, shapes: Shapes, option: str) -> str:
    """The label that `typed` means, in any letter case."""
    labels = list(labels_of(shapes))
    found = [typed] if typed in labels else [x for x in labels if loosely(x) == loosely(typed)]
    if not found:
        advice = suggestion(typed, labels) if labels else "give a table of them with --metadata"
        raise InputError(f"{option}: {shapes.source} has no label {typed!r}; {advice}")
    return found[0]


def timetable(shapes: Shapes, time: str | None = None, individual: str | None = None) -> Timetable:
    """By default each label is the only one that can be meant. `individual` may be "none"."""
    columns = labels_of(shapes)
    time = label_called(time, shapes, "--time") if time else _time_label(columns, shapes.source)
    times, notes = _times(time, columns[time])
    times = dict(sorted(times.items(), key=lambda item: item[1]))
    if len(set(times.values())) < 2:
        raise InputError(f"--time {time}: a series needs specimens at two or more times")
    if undated := tuple(name for name in shapes if name not in times):
        notes.append(f"Left out, as they have no {time}: {listed(undated, 20)}")
    if individual is None:
        individual = _individual_label(columns, time, times)
    elif individual.lower() == "none" and individual not in columns:
        individual = None
    else:
        individual = label_called(individual, shapes, "--individual")
    whose = None
    if individual is not None:
        # One without the label is nobody else's.
        whose = {name: columns[individual].get(name, f"specimen {name}") for name in times}
        count = len(set(whose.values()))
        notes.append(f"{count} individuals, told apart by {individual!r} (see --individual)")
    return Timetable(time, individual, times, whose, undated, tuple(notes))


def _words(label: str) -> str:
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label)).casefold()


def _time_label(columns: dict[str, dict[str, str]], source: str) -> str:
    if len(found := [label for label in columns if _TIME_WORDS.search(_words(label))]) == 1:
        return found[0]
    known = f"its labels are {listed(list(columns))}" if columns else "give them with --metadata"
    raise InputError(f"name the label of {source} that holds the times with --time; {known}")


def _times(label: str, cells: dict[str, str]) -> tuple[dict[str, float], list[str]]:
    if all(re.match(r"\d{4}-\d\d-\d\d", cell) for cell in cells.values()):
        try:
            dates = {name: datetime.datetime.fromisoformat(cell) for name, cell in cells.items()}
            first = min(dates.values())
        except (TypeError, ValueError) as error:
            raise InputError(f"--time {label}: cannot read the dates ({error})") from None
        days = {name: (date - first) / datetime.timedelta(days=1) for name, date in dates.items()}
        return days, [f"Times are days since {first}"]
    parts = {}
    for name, cell in cells.items():
        if not (found := _TIME.fullmatch(cell.casefold().replace("−", "-"))):
            raise InputError(
                f"--time {label}: specimen {name} has {cell!r}, which is neither a number nor a "
                "date such as 2024-01-31"
            )
        parts[name] = found.groups()
    units = {
        (pre.strip(), post.strip().rstrip("s") or post.strip()) for pre, _, post in parts.values()
    }
    if len(units) > 1:
        ways = listed(sorted(f"{pre}1 {post}".strip() for pre, post in units))
        raise InputError(f"--time {label}: the times are in different units, as in {ways}")
    commas = [number for _, number, _ in parts.values() if "," in number]
    if commas and all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", number) for number in commas):
        raise InputError(
            f"--time {label}: the comma in {commas[0]!r} may mark decimals or thousands. Save the "
            "times with a decimal point and no thousands separator"
        )
    times = {name: float(number.replace(",", ".")) for name, (_, number, _) in parts.items()}
    if _AGO.search(_words(f"{label} {units.pop()[1]}")) and min(times.values()) >= 0:
        note = f"{label!r} counts back from the present, so the times are its negatives"
        return {name: 0 - time for name, time in times.items()}, [note]
    return times, []


def _individual_label(
    columns: dict[str, dict[str, str]], time: str, times: dict[str, float]
) -> str | None:
    """One whose groups each have a specimen at several times, and hardly ever two at one time.

    A label such as sex passes that test too if all times differ, so its name must then tell.
    """
    shares_times = 2 * len(set(times.values())) <= len(times)
    found: dict[frozenset[frozenset[str]], str] = {}
    for label, cells in columns.items():
        own = {name: cells[name] for name in times if name in cells}
        visits = Counter((value, times[name]) for name, value in own.items())
        groups = Counter(value for value, _ in visits)
        is_named = bool(_INDIVIDUAL_WORDS.search(_words(label)))
        if label == time or not 1 < len(groups) < len(visits) or 2 * len(own) <= len(times):
            continue
        if is_named or (shares_times and len(visits) >= 0.9 * len(own)):
            members = [frozenset(name for name in own if own[name] == value) for value in groups]
            found.setdefault(frozenset(members), label)
    labels = list(found.values())
    labels = [label for label in labels if _INDIVIDUAL_WORDS.search(_words(label))] or labels
    if len(labels) > 1:
        raise InputError(
            f"any of {listed(labels)} may tell the individuals apart: choose one with "
            "--individual, or give --individual none"
        )
    return labels[0] if labels else None
