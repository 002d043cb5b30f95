"""The shapes that the command line names, checked before any long work."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, final

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes import Kind, Shapes, procrustes_mean, read_fields, read_shapes
from doobridge.shapes.kinds import kind_with_parts
from doobridge.shapes.names import listed


@final
@dataclass(frozen=True, eq=False)
class Choice:
    """One specimen of a file, or a group of them."""

    label: str
    source: str
    members: Shapes
    file: Shapes

    @property
    def first(self) -> str:
        return next(iter(self.members))

    def single(self, option: str) -> np.ndarray:
        if len(self.members) > 1:
            raise InputError(f"{self.source} is a group of {len(self.members)}: give {option} one")
        return self.members[self.first]

    def whole(self, option: str) -> np.ndarray:
        return complete(self.single(option), self.source)

    def mean(self, **how: Any) -> np.ndarray:
        """The specimen itself, or the group's Procrustes mean."""
        if len(self.members) == 1:
            return self.members[self.first]
        if how.get("match") != "index":
            self.members.require_correspondence()
        return procrustes_mean(self.members, **how)

    def resampled_like(self, other: "Choice") -> "Choice":
        """With its labelled landmarks in the order of the other's, and its curves as long."""
        template = other.file[other.first], other.file.parts[other.first]
        file = self.file.in_order_of(other.file, other.first).resampled_like(*template)
        return replace(self, members=file.subset(self.members), file=file)

    def summary(self) -> dict[str, Any]:
        about: dict[str, Any] = {
            "label": self.label,
            "file": str(Path(self.file.source).absolute()),
        }
        table = self.file.metadata_file
        about |= {"metadata": self.file.metadata, "metadata_file": table and str(table.absolute())}
        return about | {"specimens": list(self.members)}


def open_file(
    path: Path,
    planar: bool,
    metadata: Path | None = None,
    part: str | None = None,
    layout: str | None = None,
) -> Shapes:
    """`planar` is for a domain whose grid has two axes."""
    shapes = read_fields(path) if planar else read_shapes(path, metadata, layout)
    shapes = shapes.with_metadata(metadata) if planar and metadata is not None else shapes
    return shapes if part is None else shapes.part(part)


def choose(file: Shapes, name: str | None, option: str, every: bool = False) -> Choice:
    """What `name` stands for in the file; without one, its only shape, or `every` one."""
    if name is None and len(file) > 1 and not every:
        raise InputError(
            f"{file.source} holds {len(file)} shapes ({listed(list(file), 4)}): choose one with "
            f"{option}"
        )
    stem = Path(file.source).stem
    if name is None:
        return Choice(stem, file.source, file, file)
    members = file.select(name)
    name = next(iter(members)) if len(members) == 1 else name
    label = f"{stem} {name}" if name.isdigit() else name
    return Choice(
        label, f"{file.source}, {'shape' if len(members) == 1 else 'group'} {name}", members, file
    )


def kind_of_ends(start: Choice, target: Choice) -> Kind:
    files = [start.file] if start.file is target.file else [start.file, target.file]
    shapes = [shape for file in files for shape in file.values()]
    return kind_with_parts(shapes, [parts for file in files for parts in file.parts.values()])


def check_units(*ends: Choice) -> None:
    """Sizes cannot be compared between specimens in pixels and others in millimetres."""
    scales = {name: scale for end in ends for name, scale in end.members.scales.items()}
    bare = [name for name, scale in scales.items() if scale is None]
    if 0 < len(bare) < len(scales) and len({end.file.source for end in ends}) == 1:
        raise InputError(
            f"{listed(bare, 4)}: no SCALE=, so sizes cannot be compared with the others'. Leave "
            "out --keep-size and --no-align, or add the scale"
        )


def complete(points: np.ndarray, source: str) -> np.ndarray:
    if (lost := np.argwhere(np.isnan(points))).size:
        raise InputError(f"{source}: point {lost[0, 0] + 1} is missing or not finite")
    return points


def as_observed(points: np.ndarray, observed: str | None, source: str) -> np.ndarray:
    """With NaN for the points that `--observed` leaves out."""
    if observed is None or observed.lower() == "present":
        return points
    seen = _mask(observed, points.shape[:-1])[..., None]
    complete(np.where(seen, points, 0), source)
    if not seen.any():
        raise InputError(f"{source}: --observed {observed} leaves no point")
    return np.where(seen, points, np.nan)


def _mask(observed: str, grid: tuple[int, ...]) -> np.ndarray:
    seen = np.zeros(grid, bool).ravel()
    if not re.fullmatch(r"[\d,\s-]+", observed):
        flags = np.concatenate([shape.ravel() for shape in read_shapes(observed).values()])
        if len(flags) != len(seen) or not np.isin(flags, (0, 1)).all():
            raise InputError(f"{observed} must hold a 0 or a 1 for each of {len(seen)} points")
        return flags.reshape(grid) == 1
    for part in observed.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= len(seen):
            raise InputError(f"--observed: {part!r} is not a range within 1-{len(seen)}")
        seen[first - 1 : last] = True
    return seen.reshape(grid)
