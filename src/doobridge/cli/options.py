"""The options that commands share, and the processes and domains that they name."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import doobridge as db
from doobridge.errors import InputError


class ProcessName(StrEnum):
    KUNITA = "kunita"
    BROWNIAN = "brownian"
    OU = "ou"


class DomainName(StrEnum):
    CIRCLE = "circle"
    INTERVAL = "interval"
    POINTS = "points"


ShapeFile = Annotated[Path, Argument(help="A .npy file or a table with one point a row.")]
ModelFile = Annotated[Path, Argument(help="A model from fit or bridge.")]
Folder = Annotated[Path, Option(help="The folder for the results.")]
Count = Annotated[int, Option("--n", min=1, help="The number of paths.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
FromName = Annotated[str | None, Option("--from", help="The start's name in its file.")]
ToName = Annotated[str | None, Option("--to", help="The target's name in its file.")]
Kind = Annotated[ProcessName, Option(case_sensitive=False)]
Amplitude = Annotated[float | None, Option(help="A point's standard deviation after unit time.")]
Length = Annotated[float | None, Option(help="The distance over which the noise is correlated.")]
Rate = Annotated[float | None, Option(help="How fast ou returns to its mean.")]
Mean = Annotated[float | None, Option(help="The mean of ou; 0 if not given.")]
Where = Annotated[DomainName, Option(case_sensitive=False)]
Ends = Annotated[tuple[float, float], Option(help="The ends of an interval.")]
Steps = Annotated[int, Option(min=1, help="The number of time steps.")]
Iterations = Annotated[int | None, Option(min=0, help="The length of training.")]
Noise = Annotated[float, Option(min=0, help="The standard deviation of the target's error.")]
Observed = Annotated[
    str | None,
    Option(
        help="The target's points that were seen, counted from 1, as in 1-400,520-1000; or "
        "'present' for all that are not missing; or a file with a 0 or 1 for each point."
    ),
]


def make_process(name: ProcessName, **options: float | None) -> "db.Process":
    kind, needed, optional = {
        ProcessName.KUNITA: ("KunitaFlow", ["amplitude", "length"], []),
        ProcessName.BROWNIAN: ("Brownian", ["amplitude"], ["length"]),
        ProcessName.OU: ("OrnsteinUhlenbeck", ["rate", "amplitude"], ["length", "mean"]),
    }[name]
    given = {option: value for option, value in options.items() if value is not None}
    if missing := [f"--{option}" for option in needed if option not in given]:
        raise InputError(f"--process {name} needs {' and '.join(missing)}")
    if extra := [f"--{option}" for option in given if option not in needed + optional]:
        raise InputError(f"--process {name} takes no {' or '.join(extra)}")
    return getattr(db, kind)(**given)


def make_domain(name: DomainName, ends: tuple[float, float]) -> "db.Domain":
    if name is DomainName.INTERVAL:
        return db.Interval(*ends)
    return db.Circle() if name is DomainName.CIRCLE else db.Points()


def training(iterations: int | None) -> dict[str, Any]:
    return {} if iterations is None else {"iterations": iterations}
