"""`info`: what a file holds."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument

from doobridge.cli import options
from doobridge.shapes import Shapes, radius, read_shapes
from doobridge.shapes.names import listed, printable
from doobridge.storage.files import read_bytes
from doobridge.storage.stored import Stored


def info(
    path: Annotated[Path, Argument(help="A file or folder of shapes, or a model.")],
    metadata: options.Metadata = None,
    layout: options.Layout = None,
) -> None:
    # A model starts with the eight-byte length of a JSON header.
    is_model = path.is_file() and read_bytes(path)[5:9] == b"\0\0\0{"
    if is_model or path.suffix.lower() == ".bridge":
        stored = Stored.read(path)
        with stored.trusted():
            lines = _model(stored.description, stored.arrays)
    else:
        lines = _shapes(read_shapes(path, metadata, layout))
    print(*map(printable, lines), sep="\n")


def _shapes(shapes: Shapes) -> list[str]:
    is_function = {shape.shape[1] for shape in shapes.values()} == {1}
    what = "functions" if is_function else shapes.kind.plural
    lines = [f"{len(shapes)} shape{'s' * (len(shapes) > 1)} ({shapes.format}), taken as {what}"]
    if (scaled := sum(scale is not None for scale in shapes.scales.values())) > 0:
        lines.append(f"{scaled} of them multiplied by their scale")
    if shapes.metadata:
        lines.append(f"metadata: {shapes.metadata}")
    for label, groups in shapes.groups.items():
        if len(groups) > 1:
            sizes = [f"{value} ({len(members)})" for value, members in groups.items()]
            lines.append(f"groups by {label}: {listed(sizes, 12)}")
    lines.append("")
    for name, shape in shapes.items():
        known = shape[np.isfinite(shape).all(axis=1)]
        facts = [f"{len(shape)} points in {shape.shape[1]}-D"]
        if len(parts := shapes.parts[name]) > 1:
            sizes = [f"{part}: {rows.stop - rows.start}" for part, rows in parts.items()]
            facts[0] += f" ({', '.join(sizes)})"
        if (faces := shapes.faces[name]) is not None:
            facts.append(f"{len(faces)} triangles")
        if len(known) < len(shape):
            facts.append(f"{len(shape) - len(known)} missing")
        if len(known):
            centre = ", ".join(f"{value:.6g}" for value in known.mean(axis=0))
            facts += [f"centre ({centre})", f"radius {radius(known):.6g}"]
        lines.append(f"{name}: {', '.join(facts)}")
    return lines


def _model(description: dict[str, Any], arrays: dict[str, np.ndarray]) -> list[str]:
    weights = sum(array.size for name, array in arrays.items() if "/operator/" in name)
    is_far = "far/target" in arrays or "forward/steps" in arrays
    *grid, d = arrays["start"].shape
    return [
        f"a doobridge model, format version {description['format_version']}; checksum verified",
        f"process: {_call(description['process'])}",
        f"domain: {_call(description['domain'])}",
        f"start: {' × '.join(map(str, grid))} points in {d}-D",
        f"starts that it was trained on: {len(arrays.get('starts', [0]))}",
        f"duration: {description['duration']:g}, in {description['steps']} steps",
        f"training grid: {' × '.join(map(str, description['training_grid']))} points",
        f"trained for a far target: {'yes' if is_far else 'no'}",
        f"operator: {weights:,} weights" if weights else "operator: none, the known part alone",
    ]


def _call(description: dict[str, Any] | None) -> str:
    if description is None:
        return "your own"
    given = ", ".join(f"{name}={value}" for name, value in description.items() if name != "kind")
    return f"{description['kind']}({given})"
