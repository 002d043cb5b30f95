"""What `fit` made, to the description and arrays of a model file and back."""

import dataclasses
import json
import math
from types import ModuleType
from typing import Any

import numpy as np

from doobridge import __version__, domains, processes
from doobridge.errors import InputError
from doobridge.guides.reverse.settings import Settings
from doobridge.guides.reverse.specification import Specification
from doobridge.model.fields import file as field_file
from doobridge.model.fields.untrained import geometry_of
from doobridge.model.fitted import Fitted
from doobridge.model.vectors import file as vector_file
from doobridge.processes.probe import fingerprint
from doobridge.processes.problem import Problem
from doobridge.storage import container
from doobridge.storage.files import AnyPath
from doobridge.storage.migrations import FORMAT_VERSION
from doobridge.storage.stored import Stored

# Room for rounding, and for float32 against float64.
_SAME_PROCESS = 1e-3


def save(fitted: Fitted, notes: dict[str, Any], path: AnyPath) -> None:
    spec, problem = fitted.spec, fitted.spec.problem
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "process": describe(problem.process, processes),
        "domain": describe(problem.domain, domains),
        "duration": problem.duration,
        "steps": problem.steps,
        "training_grid": spec.training_grid,
        "checking_grid": fitted.checking_grid,
        "seed": spec.seed,
        "settings": dataclasses.asdict(spec.settings),
        "notes": notes,
        "evidence": [b.evidence and dataclasses.asdict(b.evidence) for b in fitted.bridges],
    }
    arrays = {"start": problem.start} | field_file.arrays_of(fitted.bridges)
    if spec.starts is not None:
        arrays["starts"] = spec.starts
    if description["domain"] is None:
        arrays["coordinates"] = problem.domain.locate(spec.training_grid)
    if description["process"] is None:
        stds = [bridge.law.std for bridge in fitted.bridges]
        ends = fitted.vectors and fitted.vectors.learned.ends
        arrays["probe"] = _probe(spec, stds[0] if stds else None, ends)
    else:
        arrays |= {f"process/{name}": array for name, array in _arrays_of(problem.process).items()}
    if fitted.vectors is not None:
        arrays |= vector_file.arrays_of(fitted.vectors)
    try:
        json.dumps(notes)
    except (TypeError, ValueError) as error:
        raise InputError(f"a model's notes must be data that JSON can hold: {error}") from None
    container.write(path, description, arrays)


def load(stored: Stored, process: Any, domain: Any) -> Fitted:
    """`process` and `domain` are the user's own, for a file that cannot hold them."""
    description, arrays = stored.description, stored.arrays
    with stored.trusted():
        grid, start = tuple(description["training_grid"]), arrays["start"]
        parts = _process(stored, process), _domain(stored, domain, grid), start
        problem = Problem(*parts, description["duration"], description["steps"])
        settings = Settings(**description["settings"]).chosen_for(math.prod(grid))
        how = grid, settings, description["seed"], arrays.get("starts")
        spec, checking_grid = (
            Specification(problem, geometry_of(problem), *how),
            description["checking_grid"],
        )
        if container.under("reverse", arrays):
            _check_probe(stored, spec, None, arrays["reverse/ends"])
            return Fitted(spec, tuple(checking_grid), vectors=vector_file.restored(spec, arrays))
        _check_probe(
            stored, spec, field_file.law_of(spec, container.under("typical", arrays)).std, None
        )
        bridges = field_file.restored(spec, description["evidence"], arrays)
        return Fitted(spec, tuple(checking_grid), bridges)


def describe(thing: Any, module: ModuleType) -> dict[str, Any] | None:
    """The name and the numbers of a built-in process or domain; `None` for a user's own."""
    kind = type(thing)
    if kind is processes.SDE or getattr(module, kind.__name__, None) is not kind:
        return None
    arrays = _arrays_of(thing)
    return {"kind": kind.__name__} | {k: v for k, v in _fields(thing).items() if k not in arrays}


def _fields(thing: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(thing))
    return {name: getattr(thing, name) for name in names if not name.startswith("_")}


def _arrays_of(thing: Any) -> container.Arrays:
    return {name: value for name, value in _fields(thing).items() if isinstance(value, np.ndarray)}


def _process(stored: Stored, given: Any) -> processes.Process:
    if (named := stored.description["process"]) is None:
        if not isinstance(given, processes.Process):
            raise InputError(
                f"{stored.path} is a model of your own process: use db.load(path, process)"
            )
        return given
    process = _built(named | container.under("process", stored.arrays), processes)
    if given is not None and describe(given, processes) != named:
        raise InputError(f"{stored.path} was fitted to {process}, not to {given}")
    return process


def _domain(stored: Stored, given: Any, grid: domains.Shape) -> domains.Domain:
    path, arrays = stored.path, stored.arrays
    if (named := stored.description["domain"]) is not None:
        given = _built(named, domains)
    elif not isinstance(given, domains.Domain):
        raise InputError(f"{path} is a model on your own domain: use db.load(path, domain=domain)")
    domain = given.holding(arrays["start"])
    if "coordinates" in arrays and not np.allclose(arrays["coordinates"], domain.locate(grid)):
        raise InputError(f"{path} was fitted on a domain with other coordinates")
    return domain


def _built(description: dict[str, Any], module: ModuleType) -> Any:
    parameters = dict(description)
    name = parameters.pop("kind")
    kind = getattr(module, name, None)
    if not (isinstance(kind, type) and issubclass(kind, processes.Process | domains.Domain)):
        raise InputError(f"the model needs a newer doobridge, one that has {name}")
    return kind(**parameters)


def _check_probe(stored: Stored, spec: Specification, stds: Any, ends: Any) -> None:
    """Row by row, as far as the file's go."""
    if "probe" not in stored.arrays:
        return
    for then, now in zip(stored.arrays["probe"], _probe(spec, stds, ends), strict=False):
        largest = np.abs(then[np.isfinite(then)]).max(initial=0)
        if not np.allclose(now, then, rtol=0, atol=_SAME_PROCESS * largest, equal_nan=True):
            raise InputError(f"{stored.path} was fitted to a process with another drift or noise")


def _probe(spec: Specification, stds: Any, ends: Any) -> np.ndarray:
    """Within a field's `stds`, `(steps, d)`, or else among a small state's `(values, n)` `ends`."""
    problem = spec.problem.on(spec.training_grid)
    if stds is None:
        return fingerprint(problem, ends.std(axis=1, dtype=float).reshape(problem.start.shape))
    return fingerprint(problem, stds.max(axis=0))
