"""Make landmarks correspond by their labels, where files list them in other orders or omit some."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats.record import Record
from doobridge.shapes.kinds import Kind, kind_of
from doobridge.shapes.names import listed

# A label as it is compared: a number for such as F-3, or else its letters and digits.
_Keys = tuple[int | str, ...]


def matched(records: Sequence[Record]) -> list[Record]:
    """With the same labels in the same order, and NaN for a landmark that a specimen lacks."""
    distinct = dict.fromkeys(own.point_names for own in records)
    keys = {names: _keys(names) for names in distinct} if len(distinct) > 1 else {}
    lists = list(dict.fromkeys(filter(None, keys.values())))
    if len(lists) < 2:
        return list(records)
    fullest = max(records, key=lambda own: len(keys[own.point_names]))
    order = keys[fullest.point_names]
    if isinstance(order[0], int):
        # The points of a traced outline are numbered too, and a shorter one lacks none.
        if len(set(map(len, lists))) > 1 and _is_traced(fullest):
            return list(records)
        if any(set(own) == set(order) and own != order for own in lists):
            order = tuple(sorted(order))
    else:
        known = set(order)
        related = [own for own in lists if _are_related(own, known)]
        order = tuple(dict.fromkeys(key for own in (order, *related) for key in own))
    return [_arranged(own, keys[own.point_names], order) for own in records]


def in_order_of(template: Record, records: Sequence[Record]) -> list[Record]:
    """The same, in the order of a `template` that stays as it is."""
    order = _keys(template.point_names)
    keys = {names: _keys(names) for names in {own.point_names for own in records}}
    if not order or (isinstance(order[0], int) and _is_traced(template)):
        return list(records)
    return [_arranged(own, keys[own.point_names], order) for own in records]


def _keys(names: tuple[str, ...]) -> _Keys:
    """Nothing unless the labels tell the points apart. All may start with the specimen's name."""
    lower = [name.casefold() for name in names]
    numbers = [re.fullmatch(r"(.*?)(\d{1,9})", name[-100:]) for name in lower]
    if all(numbers) and len({match[1] for match in numbers if match}) == 1:
        keys: _Keys = tuple(int(match[2]) for match in numbers if match)
    else:
        same = itertools.takewhile(
            lambda letters: len(set(letters)) == 1, zip(*lower, strict=False)
        )
        start = max(map("".join(letters[0] for letters in same).rfind, " _-.")) + 1
        keys = tuple(re.sub(r"[\s_-]", "", name[start:]) for name in lower)
    return keys if len(set(keys)) == len(keys) > 1 and "" not in keys else ()


def _is_traced(record: Record) -> bool:
    return kind_of(record.points[: len(record.point_names)]) is not Kind.LANDMARKS


def _are_related(keys: _Keys, known: set[int | str]) -> bool:
    return 2 * len(known.intersection(keys)) >= len(keys) > 0


def _arranged(record: Record, keys: _Keys, order: _Keys) -> Record:
    place = {key: index for index, key in enumerate(order)}
    if keys == order or not _are_related(keys, set(place)):
        return record
    if extra := [
        name for name, key in zip(record.point_names, keys, strict=True) if key not in place
    ]:
        # A point that is deleted and placed again gets the next number, and keeps its place.
        shared = [place[key] for key in keys if key in place]
        if isinstance(keys[0], int) and shared == sorted(shared):
            return record
        who = next(filter(None, record.names), "one specimen")
        raise InputError(
            f"the points cannot be matched by their labels, as {who} has {listed(extra, 4)}, and "
            "another has not. Give the same point the same label"
        )
    rest, gain = record.points[len(keys) :], len(order) - len(keys)
    points = np.full((len(order), rest.shape[1]), np.nan)
    points[[place[key] for key in keys]] = record.points[: len(keys)]
    parts = {
        name: slice(rows.start and rows.start + gain, rows.stop + gain)
        for name, rows in record.parts.items()
    }
    names = tuple(map(str, order))
    return replace(record, points=np.vstack([points, rest]), parts=parts, point_names=names)
