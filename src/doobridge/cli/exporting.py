"""`export`: a result's paths in another format."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from doobridge.cli import options
from doobridge.cli.results import Result
from doobridge.errors import InputError
from doobridge.shapes.writing import PATH_SUFFIXES, checked_suffix, write_blocks
from doobridge.storage.files import make_folder

_VALUES_IN_BLOCK = 2**23


def export(
    result: options.ResultFolder,
    out: Annotated[Path, Argument(help="A .tps, .csv or .npz file, or a .pvd for ParaView.")],
    n: Annotated[int | None, Option("--n", min=1, help="Only the first so many paths.")] = None,
    every: Annotated[int, Option(min=1, help="Only every so many steps, and the last.")] = 1,
) -> None:
    checked_suffix(out, PATH_SUFFIXES)
    found = Result.read(result)
    if out.exists() and out.samefile(found.file):
        raise InputError(f"cannot write {out}: it is one of the inputs")
    steps = np.union1d(range(0, len(found.times), every), len(found.times) - 1)
    values, size = found.values[:n], max(_VALUES_IN_BLOCK // found.values[0].size, 1)
    blocks = (
        replace(found, times=found.times[steps], values=values[first : first + size, steps])
        for first in range(0, len(values), size)
    )
    write_blocks(make_folder(out.parent) / out.name, blocks, len(values), found.faces)
    print(out)
