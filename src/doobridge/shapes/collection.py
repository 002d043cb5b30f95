"""The specimens of a file."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, final

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes import metadata, point_names
from doobridge.shapes.curves import Curve
from doobridge.shapes.formats.record import Record
from doobridge.shapes.formats.text import is_missing, is_number
from doobridge.shapes.kinds import Kind, kind_with_parts
from doobridge.shapes.names import composed, listed, loosely, suggestion, unique_names
from doobridge.storage.files import AnyPath

UNORDERED = (
    "an STL file has no order of vertices, so they correspond to no other mesh's. Register the "
    "meshes to one template, and save them as .ply"
)


class UnknownNameError(InputError, KeyError):
    __str__ = InputError.__str__


@final
class Shapes(dict[str, np.ndarray]):
    """Names to `(points, d)` arrays, in the file's order. Made by `read_shapes`.

    parts: for each name, slices of its points, such as "landmarks" and "curve 1".
    labels: for each name, the other columns or keywords of its file and its metadata.
    scales: for each name, the factor that its coordinates were multiplied by, if any.
    faces: for each name, the triangles of its mesh, if it has one.
    """

    def __init__(self, records: dict[str, Record], source: str, format: str) -> None:
        super().__init__({name: record.points for name, record in records.items()})
        self._records, self.source, self.format = records, source, format
        self.parts = {name: record.parts for name, record in records.items()}
        self.labels = {name: record.labels for name, record in records.items()}
        self.scales = {name: record.scale for name, record in records.items()}
        self.faces = {name: record.faces for name, record in records.items()}
        self.metadata: str | None = None
        self.metadata_file: Path | None = None

    @classmethod
    def of(cls, records: Sequence[Record], source: str, format: str) -> Self:
        for record in records:
            record.points[~np.isfinite(record.points).all(axis=-1)] = np.nan
        records = [replace(own, names=tuple(map(composed, own.names))) for own in records]
        names = unique_names([record.names for record in records])
        return cls(dict(zip(names, records, strict=True)), source, format)

    def __missing__(self, name: str) -> np.ndarray:
        return self[self.find(name)]

    @property
    def kind(self) -> Kind:
        """What the file says that the shapes are, or else what most of them look like."""
        return kind_with_parts(list(self.values()), self.parts.values())

    @property
    def groups(self) -> dict[str, dict[str, list[str]]]:
        """For each label that sorts the specimens into groups, the members of each."""
        return {
            label: values
            for label, values in self._by_label().items()
            if label not in ("ID", "IMAGE") and len(values) < sum(map(len, values.values()))
        }

    def find(self, name: str) -> str:
        """The name, given that, its ID or image in any letter case, or its position."""
        found = self._called(name := str(name))
        if len(found) == 1:
            return found[0]
        if found:
            raise UnknownNameError(f"{self.source}: {name!r} could be any of {listed(found)}")
        values = [
            value for group in self.groups.values() for value in group if not is_number(value)
        ]
        advice = suggestion(name, [*self, *values])
        raise UnknownNameError(f"{self.source} has no shape {name!r}; {advice}")

    def has(self, name: str) -> bool:
        return bool(self._called(name))

    def select(self, name: str) -> Self:
        """One specimen, or the members of a group: a label's value, or `label=value`."""
        if name in self:
            return self.subset([name])
        label, equals, value = name.partition("=")
        if equals:
            pools = {
                own: groups
                for own, groups in self._by_label().items()
                if loosely(own) == loosely(label)
            }
        else:
            # A bare number is more likely a mistyped specimen than a year or a latitude.
            pools, value = {} if is_number(name) else self.groups, name
        found = {
            own: keys
            for own, groups in pools.items()
            if (
                keys := [
                    key
                    for text in groups
                    if loosely(text) == loosely(value)
                    for key in groups[text]
                ]
            )
        }
        if len({frozenset(keys) for keys in found.values()}) > 1:
            ways = " or ".join(repr(f"{own}={name}") for own in found)
            raise InputError(f"{self.source}: {name!r} names different groups; write {ways}")
        if found:
            return self.subset(next(iter(found.values())))
        if pools and equals:
            advice = suggestion(value, [text for values in pools.values() for text in values])
            raise UnknownNameError(f"{self.source} has no group {name!r}; {advice}")
        return self.subset([self.find(name)])

    def subset(self, names: Iterable[str]) -> Self:
        wanted = set(names)
        return self._with({name: self._record(name) for name in self if name in wanted})

    def part(self, part: str) -> Self:
        """The same specimens, cut down to one part, such as "curve 2"."""
        records = {}
        for name, parts in self.parts.items():
            for own, rows in parts.items():
                if loosely(own).replace(" ", "") == loosely(part).replace(" ", ""):
                    points = self[name][rows]
                    whole = {re.sub(r" .*", " 1", own): slice(0, len(points))}
                    named = self._record(name).point_names * (own == "landmarks")
                    records[name] = replace(
                        self._record(name), points=points, parts=whole, point_names=named
                    )
        if not records:
            known = Counter(own for parts in self.parts.values() for own in parts)
            raise InputError(
                f"{self.source} has no part {part!r}; it has {listed(list(known)) or 'none'}"
            )
        return self._with(records)

    def in_order_of(self, other: "Shapes", name: str) -> Self:
        """With labelled landmarks in the order of the specimen `name` of another file."""
        try:
            records = point_names.in_order_of(other._record(name), list(map(self._record, self)))
        except InputError as error:
            raise InputError(f"{self.source} and {other.source}: {error}") from None
        return self._with(dict(zip(self, records, strict=True)))

    def require_correspondence(self, *others: "Shapes") -> None:
        """Refuse meshes, among these and the `others`, whose vertices do not correspond."""
        meshes = [
            (f"{file.source} ({name})" if len(file) > 1 else file.source, file._record(name))
            for file in (self, *others)
            for name, faces in file.faces.items()
            if faces is not None
        ]
        for (one, first), (other, second) in itertools.pairwise(meshes):
            is_same = np.array_equal(first.points, second.points)
            if not (is_same or (first.is_ordered and second.is_ordered)):
                raise InputError(f"{other if first.is_ordered else one}: {UNORDERED}")
            if not _same_faces(first.faces, second.faces):
                raise InputError(
                    f"the vertices of {one} and {other} do not correspond, as their faces differ. "
                    "Register one mesh to the other first; if they do correspond, use --match index"
                )

    def resampled_like(self, points: np.ndarray, parts: dict[str, slice]) -> Self:
        """Where a specimen has these parts, with each curve on as many points as it has there."""
        records = {name: self._record(name) for name in self}
        for name, own in self.parts.items():
            if own != parts and list(own) == list(parts):
                pieces = [
                    _like(self[name][own[part]], points[rows], part) for part, rows in parts.items()
                ]
                if [len(piece) for piece in pieces] == [
                    len(points[rows]) for rows in parts.values()
                ]:
                    records[name] = replace(records[name], points=np.vstack(pieces), parts=parts)
        return self._with(records)

    def with_metadata(self, path: AnyPath) -> Self:
        """With a table's columns as labels. Rows are matched by name or label, or else in order."""
        labels, how = metadata.join(path, self._aliases(), self.labels)
        joined = self._with(
            {
                name: replace(self._record(name), labels=self.labels[name] | labels.get(name, {}))
                for name in self
            }
        )
        joined.metadata = f"{path}, matched to {len(labels)} specimens {how}"
        joined.metadata_file = Path(path)
        return joined

    def _by_label(self) -> dict[str, dict[str, list[str]]]:
        members: dict[str, dict[str, list[str]]] = {}
        for name, labels in self.labels.items():
            for label, value in labels.items():
                if not is_missing(value):
                    members.setdefault(label, {}).setdefault(value, []).append(name)
        return members

    def _called(self, name: str) -> list[str]:
        if name in self:
            return [name]
        typed, aliases = loosely(name), self._aliases()
        found = [
            key for key, calls in aliases.items() if typed in map(loosely, filter(None, calls))
        ]
        # A number is a position only where it cannot be a mistyped name.
        if found or any(call.isdigit() for calls in aliases.values() for call in calls):
            return found
        return [key for position, key in enumerate(self, 1) if str(position) == typed]

    def _record(self, name: str) -> Record:
        return replace(self._records.get(name, Record(self[name])), points=self[name])

    def _aliases(self) -> dict[str, list[str]]:
        return {name: [name, *self._record(name).names[:2]] for name in self}

    def _with(self, records: dict[str, Record]) -> Self:
        shapes = type(self)(records, self.source, self.format)
        shapes.metadata, shapes.metadata_file = self.metadata, self.metadata_file
        return shapes


def _same_faces(one: Any, other: Any) -> bool:
    if np.array_equal(one, other):
        return True
    one, other = (np.unique(np.sort(faces, axis=1), axis=0) for faces in (one, other))
    return np.array_equal(one, other)


def _like(piece: np.ndarray, template: np.ndarray, part: str) -> np.ndarray:
    """A curve at the same shares of its length as the template's points. Landmarks stay."""
    curves = [Curve(points, part.startswith("outline")) for points in (piece, template)]
    if (
        part == "landmarks"
        or len(piece) == len(template)
        or not all(c.sides.sum() > 0 for c in curves)
    ):
        return piece
    return curves[0].at(curves[1].places)
