"""Shapes and destinations from the command line, checked before any long work."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes import read_shapes


@dataclass(frozen=True)
class Specimen:
    label: str
    source: str
    points: np.ndarray


def read_specimen(path: Path, name: str | None, option: str) -> Specimen:
    """The shape called `name` in the file, or its only one."""
    shapes = read_shapes(path)
    if name is None and len(shapes) > 1:
        raise InputError(
            f"{path} holds {len(shapes)} shapes (in a table, empty rows end a shape): "
            f"choose one with {option}"
        )
    if name is not None and name not in shapes:
        raise InputError(f"{path} has no shape {name!r}; it has {listed(list(shapes))}")
    points = next(iter(shapes.values())) if name is None else shapes[name]
    source = str(path) if name is None else f"{path}, shape {name}"
    if (bad := np.flatnonzero(~np.isfinite(points).all(axis=1))).size:
        raise InputError(f"{source}: point {bad[0] + 1} is missing or not finite")
    return Specimen(path.stem if name is None else f"{path.stem} {name}", source, points)


def check_outlines(start: Specimen, target: Specimen) -> None:
    for specimen in (start, target):
        points, d = specimen.points.shape
        if points < 3 or d not in (2, 3):
            raise InputError(
                f"{specimen.source}: an outline needs 3 or more points, one a row, in 2 or 3 "
                f"columns; found {points} × {d}"
            )
        if not np.ptp(specimen.points, axis=0).any():
            raise InputError(f"{specimen.source}: all of its points coincide")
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


def listed(names: list[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])
