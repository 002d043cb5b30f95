"""The files of a result."""

import dataclasses
import json
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import doobridge as db
from doobridge import domains, processes
from doobridge.cli.inputs import Specimen
from doobridge.files import replacing
from doobridge.model.file import describe

Writers = dict[str, Callable[[Path], Any]]


def write(folder: Path, files: Writers) -> None:
    """No earlier file is replaced until all the new ones are written."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as drafts:
        for name, save in files.items():
            save(drafts.enter_context(replacing(folder / name)))
    print(*(folder / name for name in files), sep="\n")


def of_paths(
    model: db.Model, paths: db.Paths, start: str, target: Specimen, summary: dict[str, Any]
) -> Writers:
    from doobridge import plots

    process = describe(model.process, processes) or {}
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
    seen = np.where(target.seen[:, None], target.points, np.nan)
    return {
        "paths.npz": partial(save_paths, paths),
        "bridge.png": plots.overview(paths, model.domain, (start, target.label), seen).savefig,
        "summary.json": partial(save_json, settings | summary),
    }


def save_paths(paths: db.Paths, path: Path) -> None:
    with path.open("wb") as stream:
        np.savez(stream, times=paths.times, values=paths.values)


def save_json(data: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(data, indent=2) + "\n")
