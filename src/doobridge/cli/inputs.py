"""Shapes and destinations from the command line, checked before any long work."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes import read_shapes


@dataclass(frozen=True)
class Specimen:
    label: str
    source: str
    points: np.ndarray
    observed: str | None = None

    @cached_property
    def seen(self) -> np.ndarray:
        """The mask of the points that count, which must all be present."""
        present = np.isfinite(self.points).all(axis=1)
        seen = _mask(self.observed, present)
        if (lost := np.flatnonzero(seen & ~present)).size:
            raise InputError(
                f"{self.source}: point {lost[0] + 1} is missing or not finite. A target's missing "
                "points are filled in with --observed present"
            )
        if not seen.any():
            raise InputError(f"{self.source}: --observed {self.observed} leaves no point")
        return seen

    def summary(self, noise: float) -> dict[str, Any]:
        counts = {"points": len(self.points), "points_observed": int(self.seen.sum())}
        return {"target": self.source, **counts, "observed": self.observed, "noise": noise}


def read_specimen(
    path: Path, name: str | None, option: str, observed: str | None = None
) -> Specimen:
    """The shape called `name` in the file, or its only one."""
    shapes = read_shapes(path)
    if name is None and len(shapes) > 1:
        raise InputError(
            f"{path} holds {len(shapes)} shapes (in a table, empty rows end a shape): "
            f"choose one with {option}"
        )
    if name is not None and name not in shapes:
        raise InputError(f"{path} has no shape {name!r}; it has {_listed(list(shapes))}")
    return _specimen(path, name, shapes[name or next(iter(shapes))], observed)


def read_all(path: Path) -> list[Specimen]:
    return [_specimen(path, name, points, None) for name, points in read_shapes(path).items()]


def _specimen(path: Path, name: str | None, points: np.ndarray, observed: str | None) -> Specimen:
    names = (path.stem, str(path))
    if name is not None:
        names = f"{path.stem} {name}", f"{path}, shape {name}"
    specimen = Specimen(*names, points, observed)
    _ = specimen.seen  # refuse a wrong mask now, not after training
    return specimen


def _mask(observed: str | None, present: np.ndarray) -> np.ndarray:
    if observed is None or observed.lower() == "present":
        return present | (observed is None)
    if not re.fullmatch(r"[\d,\s-]+", observed):
        flags = np.concatenate([shape.ravel() for shape in read_shapes(observed).values()])
        if len(flags) != len(present) or not np.isin(flags, (0, 1)).all():
            raise InputError(f"{observed} must hold a 0 or a 1 for each of {len(present)} points")
        return flags == 1
    seen = np.zeros_like(present)
    for part in observed.split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= len(seen):
            raise InputError(f"--observed: {part!r} is not a range within 1-{len(seen)}")
        seen[first - 1 : last] = True
    return seen


def check_outlines(start: Specimen, target: Specimen) -> None:
    for specimen in (start, target):
        points, d = specimen.points.shape
        if points < 3 or d not in (2, 3):
            raise InputError(
                f"{specimen.source}: an outline needs 3 or more points, one a row, in 2 or 3 "
                f"columns; found {points} × {d}"
            )
        if not np.ptp(specimen.points[specimen.seen], axis=0).any():
            raise InputError(f"{specimen.source}: all of its points coincide")
    check_correspondence(start, target)


def check_correspondence(start: Specimen, target: Specimen) -> None:
    if start.points.shape != target.points.shape:
        sizes = [" × ".join(map(str, specimen.points.shape)) for specimen in (start, target)]
        raise InputError(
            f"the points must correspond, but {start.source} is {sizes[0]} and "
            f"{target.source} is {sizes[1]}"
        )


def check_destinations(outputs: list[Path], inputs: list[Path]) -> None:
    for output in outputs:
        if output.is_dir():
            raise InputError(f"cannot write {output}: it is a folder")
        if output.exists() and any(output.samefile(source) for source in inputs):
            raise InputError(f"cannot write {output}: it is one of the inputs")
        folder = next(parent for parent in output.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"cannot write {output}: {folder} is not a folder that you may write")


def _listed(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])
