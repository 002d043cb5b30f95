"""`info`: what a file holds."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument

from doobridge.files import read_bytes
from doobridge.shapes import radius, read_shapes


def info(path: Annotated[Path, Argument(help="A shape file or a model.")]) -> None:
    """Describe a shape file, or verify and describe a model."""
    # A model starts with the eight-byte length of a JSON header.
    is_model = path.suffix.lower() == ".bridge" or read_bytes(path)[5:9] == b"\0\0\0{"
    print(*(_model(path) if is_model else _shapes(path)), sep="\n")


def _shapes(path: Path) -> list[str]:
    shapes = read_shapes(path)
    lines = [f"{len(shapes)} shape{'s' * (len(shapes) > 1)}"]
    for name, shape in shapes.items():
        known = shape[np.isfinite(shape).all(axis=1)]
        facts = [f"{len(shape)} points in {shape.shape[1]}-D"]
        if len(known) < len(shape):
            facts.append(f"{len(shape) - len(known)} missing")
        if len(known):
            centre = ", ".join(f"{value:.6g}" for value in known.mean(axis=0))
            facts += [f"centre ({centre})", f"radius {radius(known):.6g}"]
        lines.append(f"{name}: {', '.join(facts)}")
    return lines


def _model(path: Path) -> list[str]:
    from doobridge.model.file import read

    description, arrays = read(path)
    weights = sum(array.size for name, array in arrays.items() if "/operator/" in name)
    *grid, d = arrays["start"].shape
    return [
        f"a doobridge model, format version {description['format_version']}; checksum verified",
        f"process: {_call(description['process']) if description['process'] else 'your own'}",
        f"domain: {_call(description['domain'])}",
        f"start: {' × '.join(map(str, grid))} points in {d}-D",
        f"duration: {description['duration']:g}, in {description['steps']} steps",
        f"training grid: {' × '.join(map(str, description['training_grid']))} points",
        f"trained for a far target: {'yes' if 'far/target' in arrays else 'no'}",
        f"operator: {weights:,} weights" if weights else "operator: none, the known part alone",
    ]


def _call(description: dict[str, Any]) -> str:
    given = ", ".join(f"{name}={value}" for name, value in description.items() if name != "kind")
    return f"{description['kind']}({given})"
