"""The files of a result."""

import dataclasses
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import doobridge as db
from doobridge.cli.ends import Ends
from doobridge.cli.options import Format
from doobridge.errors import InputError
from doobridge.files import Writers, write_all
from doobridge.shapes import Kind, write_paths
from doobridge.shapes.formats import meshes


def result_files(folder: Path, formats: list[Format] | None) -> list[Path]:
    names = ["paths.npz", "bridge.png", "summary.json", "model.bridge"]
    return [folder / name for name in names + [f"paths.{suffix}" for suffix in formats or []]]


def check_formats(formats: list[Format] | None, state: np.ndarray) -> None:
    for suffix in formats or []:
        if state.ndim != 2 or not 1 + (suffix is Format.TPS) <= state.shape[1] <= 3:
            raise InputError(f"--format {suffix} cannot hold states of shape {state.shape}")


def write(folder: Path, files: Writers) -> None:
    write_all(folder, files)
    print(*(folder / name for name in files if "/" not in name), sep="\n")


def spelled(process: "db.Process") -> str:
    numbers = [(key, value) for key, value in vars(process).items() if isinstance(value, float)]
    return ", ".join([type(process).__name__, *(f"{key} {value:.3g}" for key, value in numbers)])


def of_paths(
    model: "db.Model", paths: "db.Paths", ends: Ends, summary: dict[str, Any], formats: list[Format]
) -> Writers:
    from doobridge import domains, plots, processes
    from doobridge.model.file import describe

    process = describe(model.process, processes) or {"kind": "your own"}
    settings = {
        "doobridge": db.__version__,
        "process": process.pop("kind"),
        **process,
        "domain": describe(model.domain, domains),
        "duration": model.duration,
        "steps": model.steps,
        "training_points": model.points,
        "training": dataclasses.asdict(model.settings),
        "trained_for_far_target": model.far_target is not None,
    }
    *grid, d = paths.values.shape[2:]
    if ends.kind is Kind.CLOSED and d == 2 and grid[0] > 2:
        crossed = db.crosses_itself(paths.values).any(axis=1)
        summary["untangled_outlines"] = paths.untangled
        summary["share_without_crossings"] = float(np.mean(~crossed))

    faces, files = ends.faces, {}
    if len(grid) == 2 and d == 3:
        faces = meshes.grid_faces(grid[0], grid[1], wraps=isinstance(model.domain, db.Sphere))
    if d == 3 and (faces is not None or ends.kind is Kind.LANDMARKS):
        files = meshes.series("meshes.pvd", paths.times, paths.values, faces)
    target = ends.targets[0] if len(ends.targets) == 1 else None
    figure = plots.overview(
        paths, names=ends.names, target=target, kind=ends.kind, parts=ends.parts, faces=faces
    )
    for suffix in ("npz", *formats):
        files[f"paths.{suffix}"] = partial(write_paths, paths=paths, faces=faces)
    everything = settings | ends.summary() | summary
    return files | {"bridge.png": figure.savefig, "summary.json": partial(save_json, everything)}


def animation_writer(paths: Any, flip: bool = False, **drawing: Any) -> Callable[[Path], None]:
    from matplotlib.figure import Figure

    from doobridge import plots

    edges = {"left": 0.02, "right": 0.98, "bottom": 0.02, "top": 0.92}
    axes = Figure(figsize=(4.8, 4.4)).subplots(gridspec_kw=edges)
    axes.yaxis.set_inverted(flip)
    return partial(plots.animation(paths, axes, **drawing).save, writer="pillow", dpi=100)


def save_json(data: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(data, indent=2) + "\n")
