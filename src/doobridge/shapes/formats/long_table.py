"""Tables with one point a row: which rows make up each specimen, and in what order."""

import itertools
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.formats import headings
from doobridge.shapes.formats.body import Body
from doobridge.shapes.formats.cells import Row
from doobridge.shapes.formats.record import Record
from doobridge.shapes.formats.text import is_number
from doobridge.shapes.formats.wide_table import records
from doobridge.shapes.names import FILE_SUFFIX

_Labels = dict[int, tuple[str, ...]]
_LEAST_POINTS = 3


def read(body: Body, columns: list[int], points: np.ndarray) -> list[Record]:
    labels = body.labels(columns)
    for k, cells in labels.items() if len(columns) == 1 else ():
        if {"x", "y"} <= {cell.lower() for cell in set(cells)} <= {"x", "y", "z"}:
            return _read_by_axis(body, [k, *columns], points[:, 0], labels)
    counter = _point_column(body, labels)
    index: Sequence[str] = () if counter is None else labels.pop(counter)
    part_columns = [k for k in labels if headings.is_part(body.heading(k))]
    # A type or a region that each specimen has just one of is its label.
    ids = next((labels[k] for k in labels if headings.is_specimen(body.heading(k))), ())
    if part_columns and ids and index and len(set(zip(ids, index, strict=True))) == len(ids):
        part_columns = [
            k for k in part_columns if len(set(zip(ids, labels[k], strict=True))) > len(set(ids))
        ]
    parts = [labels.pop(k) for k in part_columns]
    # Each part of a specimen may count its points anew.
    keys: Sequence[Hashable] = list(zip(index, *parts, strict=True)) if index and parts else index
    if len(set(keys)) < len(keys):
        groups = _by_point(body, labels, keys)
    else:
        groups = _by_runs(body, labels, points)

    if len(groups) > 1 and len(lone := min(groups, key=len)) == 1:
        raise InputError(
            f"line {body.lines[lone[0]]} would be a specimen of one point: check its labels"
        )
    shapes = [points[rows] for rows in groups]
    if is_sorted := index and headings.is_point(body.heading(counter or 0)):
        is_landmark = headings.word(body.heading(counter or 0)).startswith("l")
        shapes = _in_order(shapes, [[index[row] for row in rows] for rows in groups], is_landmark)
    values = {
        k: [{cells[row] for row in rows} - {""} for rows in groups] for k, cells in labels.items()
    }
    constant = {
        k: tuple(next(iter(own), "") for own in sets)
        for k, sets in values.items()
        if max(map(len, sets)) == 1
    }
    found = records(body, constant, shapes)
    # Any column of words that tells a specimen's points apart names them.
    naming = [
        cells
        for k, cells in labels.items()
        if k not in constant
        and all(cells)
        and (not is_number(cells[0]) or headings.word(body.heading(k)) == "label")
    ]
    if not is_sorted and naming:
        names = [tuple(naming[0][row] for row in rows) for rows in groups]
    elif is_sorted and len(found) == 1 and not index[0].isdigit() and len(index) == len(shapes[0]):
        names = [tuple(index)]
    else:
        return found
    return [replace(own, point_names=called) for own, called in zip(found, names, strict=True)]


def read_own(body: Body, columns: list[int]) -> list[Record]:
    """A table as doobridge writes it, whatever its labels are called. Nothing if it is not one."""
    labels = body.labels([columns[0] - 1, *columns])
    ids, counts = labels.get(0, ("",)), body.columns[columns[0] - 1]
    starts = [row for row, name in enumerate(ids) if not row or name != ids[row - 1]]
    runs = list(itertools.pairwise([*starts, len(counts)]))
    numbers = tuple(map(str, range(1, max(end - start for start, end in runs) + 1)))
    if (
        not all(ids)
        or len(set(ids)) < len(runs)
        or not all(
            counts[start:end] == numbers[: end - start]
            and all(len(set(cells[start:end])) == 1 for cells in labels.values())
            for start, end in runs
        )
    ):
        return []
    body.refuse_short_rows(columns)
    if not {"9999", "-9999", "-999"}.isdisjoint(body.columns[columns[0]]):
        return []  # a missing point's marker, as we write every number with its decimals
    shapes = np.split(body.numbers(columns), starts[1:])
    firsts = {k: tuple(cells[row] for row in starts) for k, cells in labels.items()}
    return [
        replace(own, names=(ids[row], *(name for name in own.names if name != ids[row])))
        for own, row in zip(records(body, firsts, shapes), starts, strict=True)
    ]


def _read_by_axis(
    body: Body, columns: list[int], values: np.ndarray, labels: _Labels
) -> list[Record]:
    """A row for each coordinate, with its axis in the first of `columns`."""
    axes = [cell.lower() for cell in labels.pop(columns[0])]
    # A column that differs in every row counts them.
    keys = [cells for cells in labels.values() if len(set(cells)) < len(cells)]
    order = sorted(set(axes))
    rows: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*keys, strict=True)):
        rows.setdefault(key, []).append(row)
    for own in rows.values() or [[0]]:
        own.sort(key=axes.__getitem__)
        if [axes[row] for row in own] != order:
            raise InputError(
                f"line {body.lines[own[0]]}: a point needs one row for each of {', '.join(order)}"
            )
    firsts = [Row(k + 1, body.rows[own[0]].cells) for k, own in enumerate(rows.values())]
    return read(Body(body.header, firsts), columns, values[list(rows.values())])


def _point_column(body: Body, labels: _Labels) -> int | None:
    """Named as one, or else counting up from the same number again and again."""
    named = [k for k in labels if headings.is_point(body.heading(k)) and all(labels[k])]
    for k, cells in labels.items():
        if k not in named and all(cell.isascii() and cell.isdigit() for cell in cells):
            numbers = np.array(cells, float)
            restarts = (numbers[1:] == numbers[0]) & (numbers[:-1] > numbers[0] + 1)
            counts = restarts.any() and np.all(restarts | (np.diff(numbers) == 1))
            is_specimen = headings.is_specimen(body.heading(k))
            if counts and (
                not is_specimen or (headings.word(body.heading(k)) == "id" and not named)
            ):
                named.append(k)
    return min(named, key=lambda k: len(set(labels[k])) == len(labels[k]), default=None)


def _by_point(body: Body, labels: _Labels, keys: Sequence[Hashable]) -> list[np.ndarray]:
    """Group by the labels under which no point comes twice, in any order of the rows."""
    least = max(Counter(keys).values())
    useful = [k for k, cells in labels.items() if 1 < len(set(cells)) <= 2 * least and all(cells)]
    useful.sort(key=lambda k: not headings.is_specimen(body.heading(k)))
    pairs = [[k, other] for k in useful for other in useful if other > k]
    for chosen in [*([k] for k in useful), *pairs, useful]:
        names = list(zip(*(labels[k] for k in chosen), strict=True))
        is_unique = names and len(set(zip(names, keys, strict=True))) == len(keys)
        if is_unique and len(set(names)) <= 1.5 * least:
            return _grouped(names)

    # Names repeat or are absent, so a specimen ends where a point comes again.
    seen: set[Hashable] = set()
    breaks = []
    for row, key in enumerate(keys):
        if key in seen:
            breaks.append(row)
            seen.clear()
        seen.add(key)
    if odd := [row for row in breaks if keys[row] != keys[0]]:
        raise InputError(
            f"line {body.lines[odd[0]]} repeats a point, and no column tells the specimens apart"
        )
    return np.split(np.arange(len(keys)), breaks)


def _by_runs(body: Body, labels: _Labels, points: np.ndarray) -> list[np.ndarray]:
    """Specimens one below the other, told apart by a column or by empty rows."""
    rows = np.arange(len(points))
    breaks: set[int] = set()
    is_named = False
    for k in sorted(labels, key=lambda k: not headings.is_specimen(body.heading(k))):
        cells, is_specimen = labels[k], headings.is_specimen(body.heading(k))
        changes = [row for row in rows[1:] if cells[row] not in (cells[row - 1], "")]
        is_specimen |= FILE_SUFFIX.search(cells[0]) is not None  # as under ImageJ's Label
        if not cells[0] or set(changes) <= breaks:
            continue
        if np.diff([0, *changes, len(rows)]).min() < _LEAST_POINTS:
            sizes = Counter(cells).values()
            if is_specimen and not breaks and min(sizes) >= _LEAST_POINTS:
                return _grouped(cells)
            if not is_specimen or len(changes) > len(rows) / _LEAST_POINTS:
                continue
        if is_specimen or _are_separate(points, sorted(breaks.union(changes))):
            breaks.update(changes)
            is_named = True
        elif not is_named and all(cells):
            raise InputError(
                f"line {body.lines[changes[0]]}: column {body.heading(k) or k + 1!r} splits the "
                f"rows into {len(changes) + 1} groups. Call it 'specimen' if they are specimens, "
                "or 'part' if they are one shape"
            )
    gaps = sorted(breaks.union((np.flatnonzero(np.diff(body.lines) > 1) + 1).tolist()))
    return np.split(rows, gaps if not is_named and _are_separate(points, gaps) else sorted(breaks))


def _grouped(names: Sequence[Hashable]) -> list[np.ndarray]:
    rows: dict[Hashable, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(name, []).append(row)
    return [np.array(own) for own in rows.values()]


def _in_order(
    shapes: list[np.ndarray], keys: list[list[str]], is_landmark: bool
) -> list[np.ndarray]:
    """Points by their number or name. One that has no row, but that others have, is missing."""
    if any(len(set(own)) < len(own) for own in keys):
        return shapes
    every = list(dict.fromkeys(key for own in sorted(keys, key=len, reverse=True) for key in own))
    if len(every) > 2 * max(map(len, keys)) or len(every) == sum(map(len, keys)) > len(keys[0]):
        return shapes  # row numbers
    if all(key.isascii() and key.isdigit() for key in every):
        every.sort(key=float)
    place = {key: position for position, key in enumerate(every)}
    # Outlines differ in length. Landmarks do not, so a specimen that ends early lacks the last.
    has_gaps = any(max(map(place.__getitem__, own)) >= len(own) for own in keys)
    same_length = is_landmark or has_gaps or not every[0].isdigit()
    ordered = []
    for shape, own in zip(shapes, keys, strict=True):
        places = [place[key] for key in own]
        length = max(places) + 1
        if same_length and len(every) - length <= max(2, len(every) // 5):
            length = len(every)
        ordered.append(np.full((length, shape.shape[1]), np.nan))
        ordered[-1][places] = shape
    return ordered


def _are_separate(points: np.ndarray, breaks: list[int]) -> bool:
    """Whether the breaks end shapes: the blocks close on themselves, lie far apart, or repeat."""
    blocks = np.split(points, breaks)
    if not breaks or min(map(len, blocks)) < _LEAST_POINTS:
        return False
    steps = np.nan_to_num(np.linalg.norm(np.diff(points, axis=0), axis=1))
    across = np.array(breaks) - 1
    closed = [
        np.linalg.norm(block[-1] - block[0]) < np.linalg.norm(np.ptp(block, axis=0)) / 4
        for block in blocks
    ]
    far = steps[across] > 2 * np.max(np.delete(steps, across))
    if np.mean(closed | np.append(far, far[-1])) > 0.5:
        return True
    if len(set(map(len, blocks))) > 1 or len(blocks[0]) < 5:
        return False
    # Sets of landmarks, each with the same long and short steps.
    sides = np.append(steps, 0).reshape(len(blocks), -1)[:, :-1]
    sides = sides / np.maximum(sides.mean(axis=1, keepdims=True), 1e-300)
    return bool(sides.var(axis=0, ddof=1).mean() < 0.2 * sides.mean(axis=0).var() > 0.005)
