"""The files of a result."""

import dataclasses
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import doobridge as db
from doobridge import domains, plots, processes
from doobridge.files import replacing
from doobridge.model.file import describe


def settings_of(model: db.Model) -> dict[str, Any]:
    process = describe(model.process, processes) or {}
    return {
        "doobridge": db.__version__,
        "process": process.pop("kind"),
        **process,
        "domain": describe(model.domain, domains),
        "duration": model.duration,
        "steps": model.steps,
        "training_points": model.points,
        "training": dataclasses.asdict(model.settings),
    }


def write_paths(paths: db.Paths, path: Path) -> None:
    with replacing(path) as draft, draft.open("wb") as stream:
        np.savez(stream, times=paths.times, values=paths.values)


def write_result(
    folder: Path,
    model: db.Model,
    paths: db.Paths,
    names: tuple[str, str],
    summary: dict[str, Any],
    *,
    with_model: bool,
) -> None:
    """No earlier file is replaced until all the new ones are written."""
    with ExitStack() as drafts:

        def draft(name: str) -> Path:
            return drafts.enter_context(replacing(folder / name))

        write_paths(paths, draft("paths.npz"))
        if with_model:
            model.save(draft("model.bridge"))
        plots.overview(paths, model.domain, names).savefig(draft("bridge.png"))
        draft("summary.json").write_text(json.dumps(settings_of(model) | summary, indent=2) + "\n")
