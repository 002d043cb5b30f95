"""The processes and domains that the options name."""

import runpy
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import numpy as np

import doobridge as db
from doobridge.cli.options import DomainName
from doobridge.errors import InputError
from doobridge.shapes.names import suggestion
from doobridge.validation import arguments

if TYPE_CHECKING:
    from doobridge.shapes import Kind

# Each built-in process's class, and the options that it needs and that it takes.
_PROCESSES: dict[str, tuple[str, list[str], list[str]]] = {
    "kunita": ("KunitaFlow", ["amplitude", "length"], []),
    "learned": ("LearnedFlow", [], ["amplitude"]),
    "brownian": ("Brownian", ["amplitude"], ["length"]),
    "ou": ("OrnsteinUhlenbeck", ["rate", "amplitude"], ["length", "mean"]),
    "heat": ("StochasticHeat", ["diffusivity", "amplitude", "length"], []),
    "allen-cahn": ("AllenCahn", ["diffusivity", "amplitude", "length"], []),
}


@final
@dataclass(frozen=True)
class ProcessOptions:
    """`name` is a key of the table above or a Python file; `given` are the numbers set.

    If it `may_learn`, a flow that is learned from the specimens takes its place where it is better.
    """

    name: str
    given: dict[str, float]
    may_learn: bool = False

    @classmethod
    def of(cls, name: str, **options: float | None) -> "ProcessOptions":
        given = {key: value for key, value in options.items() if value is not None}
        for key, value in given.items():
            (arguments.finite if key in ("rate", "mean") else arguments.size)(f"--{key}", value)
        if ".py" not in name.lower():
            name = name.lower().replace("_", "-")
            if name not in _PROCESSES:
                raise InputError(f"--process has no {name!r}; {suggestion(name, _PROCESSES)}")
        _, needed, optional = _PROCESSES.get(name, ("", [], []))
        if extra := [f"--{key}" for key in given if key not in needed + optional]:
            raise InputError(f"--process {name} takes no {' or '.join(extra)}")
        return cls(name, given)

    @property
    def is_driftless(self) -> bool:
        """Whether it has no say in a shape's pose and size, or in where a path is drawn to."""
        return self.name in ("kunita", "learned", "brownian")

    def make(self, **defaults: float) -> "db.Process":
        if self.name not in _PROCESSES:
            return own_process(self.name)
        if self.name == "learned":
            raise InputError("--process learned is for `bridge`; in Python, use db.learn_flow")
        (kind, needed, _), values = _PROCESSES[self.name], defaults | self.given
        if missing := [f"--{key}" for key in needed if key not in values]:
            raise InputError(f"--process {self.name} needs {' and '.join(missing)}")
        return getattr(db, kind)(**values)

    def for_gaps(
        self,
        starts: np.ndarray,
        targets: np.ndarray,
        domain: "db.Domain",
        duration: float,
        specimens: Mapping[str, np.ndarray],
        kind: "Kind | None",
    ) -> tuple["db.Process", dict[str, Any]]:
        """With what was not given chosen from the pairs of ends, and an account of that."""
        chosen = [key for key in ("amplitude", "length") if key not in self.given]
        seen = np.isfinite(targets).all(axis=(0, -1))
        about: dict[str, Any] = {}
        if self.name == "learned" or self.may_learn:
            from doobridge.model.specimens.learning import choose_flow_between

            how = specimens, kind, duration, self.name == "learned"
            learned = choose_flow_between(starts, targets, *how)
            about = {"flow": learned.as_dict()}
            if (flow := learned.process) is not None:
                flow = flow.with_amplitude(self.given.get("amplitude", flow.amplitude))
                about |= {"chosen": chosen}
                return flow, about | {"residual_share": learned.facts["residual_share"]}
        if self.name == "kunita":
            choice = db.choose_kunita(
                starts[:, seen], targets[:, seen], duration=duration, **self.given
            )
            about |= {"chosen": chosen, "residual_share": choice.residual_share}
            return choice.process, about
        if self.name != "brownian" or not chosen or seen.ndim > 1 or not seen.all():
            return self.make(), {"chosen": []}
        gaps = targets - starts
        extent = float(np.ptp(domain.holding(starts[0]).coordinates(len(seen)))) or 1.0
        if not gaps.any():
            # Nothing to estimate from: faint noise, as a flow gets between equal shapes.
            size = float(starts.std() or np.abs(starts).max() or 1)
            faint = self.make(amplitude=1e-3 * size / duration**0.5, length=extent / 8)
            return faint, {"chosen": chosen}
        guess = self.make(amplitude=float(np.sqrt(np.mean(gaps**2) / duration)), length=extent / 8)
        fixed = list(self.given)
        found = db.estimate(
            guess, starts[0], starts[0] + gaps, domain=domain, duration=duration, fixed=fixed
        )
        return found.process, {"chosen": chosen}


def process_file(name: str) -> tuple[str, str]:
    """The two parts of `FILE.py:NAME`; either may be empty."""
    file, _, wanted = name.rpartition(":")
    if file.lower().endswith(".py"):
        return file, wanted
    return name if name.lower().endswith(".py") else "", ""


def own_process(name: str) -> "db.Process":
    """Run the user's file, and take the process that it names, or its only one."""
    file, wanted = process_file(name)
    file = file or name
    if not Path(file).is_file():
        raise InputError(f"cannot read {file}: no such file")
    try:
        variables = runpy.run_path(file)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == file]
        raise InputError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None
    found = {key: value for key, value in variables.items() if isinstance(value, db.Process)}
    wanted = wanted or (next(iter(found)) if len(found) == 1 else "process")
    if wanted not in found:
        advice = f"write {file}:NAME with one of {', '.join(found)}" if found else "it has none"
        raise InputError(f"{file} must define `{wanted} = db.SDE(...)`; {advice}")
    return found[wanted]


def make_domain(name: DomainName, ends: tuple[float, ...], sides: tuple[float, ...]) -> "db.Domain":
    extents = {DomainName.INTERVAL: ends, DomainName.RECTANGLE: (sides[:2], sides[2:])}
    return getattr(db, name.title())(*extents.get(name, ()))


def spelled(process: "db.Process") -> str:
    numbers = [(key, value) for key, value in vars(process).items() if isinstance(value, float)]
    return ", ".join([type(process).__name__, *(f"{key} {value:.3g}" for key, value in numbers)])
