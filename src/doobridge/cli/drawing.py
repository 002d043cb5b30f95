"""The options of every command that draws shapes."""

import itertools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from doobridge.errors import InputError
from doobridge.shapes.metadata import read_rows

if TYPE_CHECKING:
    from doobridge.plots.view import View

FlipY = Annotated[bool, Option("--flip-y", help="y points down, as in an image.")]
Magnify = Annotated[float, Option(help="Exaggerate differences in figures by this factor.")]
Plane = Annotated[
    str | None,
    Option("--view", help="In 3-D, two axes, as xz, or azimuth and elevation, as 30,20."),
]
Links = Annotated[
    str | None,
    Option(help="Points to join, from 1, as in 1-2-3,5-6, or a table with two in each row."),
]
ScaleBar = Annotated[str | None, Option(help="Draw a scale bar; give the unit's name, as mm.")]


def view_of(
    shape: tuple[int, ...],
    flip_y: bool = False,
    magnify: float = 1.0,
    plane: str | None = None,
    links: str | None = None,
    scale_bar: str | None = None,
) -> "View":
    """Checked against states of that `shape`, before any long work."""
    from doobridge.plots.view import View

    view = View(flip_y, magnify, plane, _links(links) if links else (), scale_bar)
    view.check(shape[0] if len(shape) == 2 else shape[0] * shape[1], shape[-1])
    return view


def _links(given: str) -> tuple[tuple[int, int], ...]:
    if re.fullmatch(r"[\d,;\s-]+", given):
        chains = [chain.split("-") for chain in re.split(r"[,;]", given) if chain.strip()]
    else:
        header, rows = read_rows(Path(given))
        # R writes its row numbers first.
        chains = [row[-2:] for row in [header, *rows]][not header[-1].strip().isdigit() :]
    links: list[tuple[int, int]] = []
    for chain in chains:
        if len(chain) < 2 or not all(end.strip().isdecimal() for end in chain):
            raise InputError(f"--links: {'-'.join(chain)!r} is not two or more points' numbers")
        ends = [int(end) - 1 for end in chain]
        links += itertools.pairwise(ends)
    return tuple(links)
