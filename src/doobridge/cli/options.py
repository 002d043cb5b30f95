"""The options that commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from doobridge.shapes import Kind
from doobridge.shapes.correspondence import Match
from doobridge.shapes.formats import layouts
from doobridge.validation import limits


class DomainName(StrEnum):
    CIRCLE = "circle"
    INTERVAL = "interval"
    POINTS = "points"
    TORUS = "torus"
    RECTANGLE = "rectangle"
    SPHERE = "sphere"

    @property
    def is_planar(self) -> bool:
        """Whether its grid has two axes."""
        return self in (DomainName.TORUS, DomainName.RECTANGLE, DomainName.SPHERE)

    @property
    def kind(self) -> Kind | None:
        return next((kind for kind in Kind if kind.domain == self), None)


class Format(StrEnum):
    TPS = "tps"
    CSV = "csv"


ShapeFile = Annotated[Path, Argument(help="A file of shapes, or a folder with one in each file.")]
ModelFile = Annotated[Path, Argument(help="A model from fit or bridge.")]
ResultFolder = Annotated[Path, Argument(help="A folder from bridge or sample, or its paths.npz.")]
Folder = Annotated[Path, Option(help="The folder for the results.")]
Formats = Annotated[
    list[Format] | None, Option("--format", case_sensitive=False, help="Also write the paths so.")
]
Count = Annotated[int, Option("--n", min=1, max=limits.PATHS, help="The number of paths.")]
Memory = Annotated[float, Option(help="The gigabytes in which paths are made; any gives the same.")]
SummariesOnly = Annotated[
    bool, Option("--summaries-only", help="Keep the mean and the deviation, and no paths.")
]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]

FromName = Annotated[str | None, Option("--from", help="The start: a specimen or a group.")]
ToName = Annotated[str | None, Option("--to", help="The target: a specimen or a group.")]
Metadata = Annotated[Path | None, Option(help="A table of the specimens' groups, such as species.")]
Part = Annotated[str | None, Option(help="Use only this part of each specimen, as 'curve 2'.")]
Layout = Annotated[
    layouts.Layout | None,
    Option(
        case_sensitive=False,
        metavar="NAME",
        help="Settles a table that reads in several ways, as rows-2d; the refusal lists them.",
    ),
]
Members = Annotated[bool, Option("--members", help="Draw from the groups, not their means.")]

ShapeKind = Annotated[
    Kind | None, Option(case_sensitive=False, help="What the shapes are; by default, as they look.")
]
Matching = Annotated[Match, Option(case_sensitive=False, help="How curves' points correspond.")]
NoAlign = Annotated[bool, Option("--no-align", help="Leave the target where it is.")]
KeepSize = Annotated[bool, Option("--keep-size", help="Align without scaling.")]
Reflect = Annotated[bool, Option("--reflect", help="Let alignment take a mirror image.")]

_PROCESSES = "kunita, learned, brownian, ou, heat, allen-cahn, or your own FILE.py[:NAME]."
ProcessName = Annotated[str | None, Option(help=_PROCESSES)]
OwnProcess = Annotated[str | None, Option(help="For a model of your own process, its FILE.py.")]
Amplitude = Annotated[float | None, Option(help="A point's standard deviation after unit time.")]
Length = Annotated[float | None, Option(help="The distance over which the noise is correlated.")]
Rate = Annotated[float | None, Option(help="How fast ou returns to its mean.")]
Mean = Annotated[float | None, Option(help="The mean of ou; 0 if not given.")]
Diffusivity = Annotated[float | None, Option(help="Of heat and allen-cahn.")]
Where = Annotated[
    DomainName, Option(case_sensitive=False, help="What the states are functions on.")
]
Ends = Annotated[tuple[float, float], Option(help="The ends of an interval.")]
Sides = Annotated[
    tuple[float, float, float, float], Option(help="The ends of a rectangle's two axes.")
]
Duration = Annotated[
    float, Option(min=limits.SMALLEST, max=limits.LARGEST, help="The time from start to target.")
]
Steps = Annotated[int, Option(min=1, max=limits.STEPS, help="The number of time steps.")]
Iterations = Annotated[
    int | None, Option(min=0, max=limits.ITERATIONS, help="The length of training.")
]
Noise = Annotated[float, Option(min=0, help="The standard deviation of the target's error.")]
Observed = Annotated[
    str | None,
    Option(
        help="The target's points that were seen, counted from 1, as in 1-400,520-1000, or a file "
        "with a 0 or 1 for each point. By default, all that are not missing."
    ),
]

UNIT_ENDS, UNIT_SIDES = (0.0, 1.0), (0.0, 1.0, 0.0, 1.0)


def training(iterations: int | None) -> dict[str, Any]:
    return {} if iterations is None else {"iterations": iterations}
