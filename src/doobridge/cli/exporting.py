"""`export`: a result's paths in another format."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from doobridge.cli import options
from doobridge.cli.inputs import check_destinations
from doobridge.cli.results import Result
from doobridge.shapes import write_paths
from doobridge.shapes.writing import PATH_SUFFIXES, checked_suffix


def export(
    result: options.ResultFolder,
    out: Annotated[Path, Argument(help="A .tps, .csv or .npz file, or a .pvd for ParaView.")],
    n: Annotated[int | None, Option("--n", min=1, help="Only the first so many paths.")] = None,
    every: Annotated[int, Option(min=1, help="Only every so many steps, and the last.")] = 1,
) -> None:
    """Write a result's paths for other programs, such as geomorph, Momocs and ParaView."""
    checked_suffix(out, PATH_SUFFIXES)
    found = Result.read(result)
    check_destinations([out], [found.file])
    steps = np.union1d(np.arange(0, len(found.times), every), len(found.times) - 1)
    out.parent.mkdir(parents=True, exist_ok=True)
    kept = replace(found, times=found.times[steps], values=found.values[:n, steps])
    write_paths(out, kept, found.faces)
    print(out)
