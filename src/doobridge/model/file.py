"""Bridges to the description and arrays of a model file, and back."""

import dataclasses
import json
import math
from types import ModuleType
from typing import Any

import jax
import numpy as np

from doobridge import __version__, domains, processes
from doobridge.bridge import Bridge, Settings
from doobridge.bridge.coupled import CoupledLaw
from doobridge.bridge.coverage import Coverage
from doobridge.bridge.evidence import Evidence
from doobridge.bridge.linear import TABLES, LinearLaw
from doobridge.errors import InputError
from doobridge.model import vector_file
from doobridge.model.fitted import Fitted
from doobridge.operator.weights import named_weights, with_weights
from doobridge.processes.bounds import Bounds
from doobridge.processes.frozen_basis import with_frozen_basis
from doobridge.processes.kernel_flow import KernelFlow
from doobridge.processes.probe import fingerprint
from doobridge.processes.problem import Problem
from doobridge.processes.steered import Steered
from doobridge.storage import container
from doobridge.storage.files import AnyPath
from doobridge.storage.stored import FORMAT_VERSION, Stored

_Loaded = tuple[Fitted, dict[str, Any]]

# Room for rounding, and for float32 against float64.
_SAME_PROCESS = 1e-3
_PARTS = ("typical", "far")
_FLAGS = ("gauged", "damped")


def save(fitted: Fitted, notes: dict[str, Any], path: AnyPath) -> None:
    problem = fitted.problem
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "process": describe(problem.process, processes),
        "domain": describe(problem.domain, domains),
        "duration": problem.duration,
        "steps": problem.steps,
        "training_grid": fitted.training_grid,
        "checking_grid": fitted.checking_grid,
        "seed": fitted.seed,
        "settings": dataclasses.asdict(fitted.settings),
        "notes": notes,
        "evidence": [b.evidence and dataclasses.asdict(b.evidence) for b in fitted.bridges],
    }
    arrays = {"start": problem.start}
    if fitted.starts is not None:
        arrays["starts"] = fitted.starts
    if description["domain"] is None:
        arrays["coordinates"] = problem.domain.locate(fitted.training_grid)
    if description["process"] is None:
        arrays["probe"] = _probe(fitted)
    for part, bridge in zip(_PARTS, fitted.bridges, strict=False):
        arrays |= {f"{part}/{name}": array for name, array in _arrays_of(bridge).items()}
    if fitted.vectors is not None:
        arrays |= vector_file.arrays_of(fitted.vectors)
    try:
        json.dumps(notes)
    except (TypeError, ValueError) as error:
        raise InputError(f"a model's notes must be data that JSON can hold: {error}") from None
    container.write(path, description, arrays)


def load(
    stored: Stored, process: processes.Process | None, domain: domains.Domain | None
) -> _Loaded:
    """What was fitted, and the notes."""
    with stored.trusted():
        return _loaded(stored.path, stored.description, stored.arrays, process, domain)


def _loaded(
    path: AnyPath, description: dict[str, Any], arrays: container.Arrays, process: Any, domain: Any
) -> _Loaded:
    if description["process"] is not None:
        stored = _build(description["process"], processes)
        if process is not None and describe(process, processes) != description["process"]:
            raise InputError(f"{path} was fitted to {stored}, not to {process}")
        process = stored
    elif not isinstance(process, processes.Process):
        raise InputError(f"{path} is a model of your own process: use db.load(path, process)")
    if description["domain"] is not None:
        domain = _build(description["domain"], domains)
    elif not isinstance(domain, domains.Domain):
        raise InputError(f"{path} is a model on your own domain: use db.load(path, domain=domain)")
    domain, grid = domain.holding(arrays["start"]), tuple(description["training_grid"])
    if "coordinates" in arrays and not np.allclose(arrays["coordinates"], domain.locate(grid)):
        raise InputError(f"{path} was fitted on a domain with other coordinates")
    # Before version 3 no operator saw the geodesic, and far targets had no setting of their own.
    settings = Settings(**{"geodesic": False} | description["settings"])
    settings = settings.chosen_for(math.prod(grid), is_flow=False)
    problem = Problem(
        process, domain, arrays["start"], description["duration"], description["steps"]
    )
    grids, starts = (grid, tuple(description["checking_grid"])), arrays.get("starts")
    fitted = Fitted(problem, settings, description["seed"], *grids, starts)
    if "reverse/steps" in arrays:
        fitted = Fitted.of_vectors(vector_file.restored(problem, settings, fitted.seed, arrays))
    else:
        fitted = dataclasses.replace(fitted, bridges=(_blank(fitted, arrays),))
    if "probe" in arrays:
        # Before version 3 there were only the first two rows.
        for then, now in zip(arrays["probe"], _probe(fitted), strict=False):
            largest = np.abs(then[np.isfinite(then)]).max(initial=0)
            if not np.allclose(now, then, rtol=0, atol=_SAME_PROCESS * largest, equal_nan=True):
                raise InputError(f"{path} was fitted to a process with another drift or noise")
    if fitted.bridges:
        bridges = _bridges(fitted.bridges[0], description, arrays)
        fitted = dataclasses.replace(fitted, bridges=bridges)
    return fitted, description.get("notes", {})


def _part(name: str, arrays: container.Arrays) -> container.Arrays:
    return {key.removeprefix(f"{name}/"): a for key, a in arrays.items() if key.startswith(name)}


def _blank(fitted: Fitted, arrays: container.Arrays) -> Bridge:
    problem = fitted.problem
    return Bridge(
        problem.process,
        problem.domain,
        problem.start,
        problem.steps,
        fitted.training_grid,
        fitted.settings,
        fitted.seed,
        _law(problem.duration, _part("typical", arrays)),
        starts=fitted.starts,
    )


def _bridges(
    blank: Bridge, description: dict[str, Any], arrays: container.Arrays
) -> tuple[Bridge, ...]:
    bridges = [_restore(blank, part) for name in _PARTS if (part := _part(name, arrays))]
    # Before version 4 there was none, and the model makes its own when it is first sampled.
    if all(evidence := description.get("evidence", [None])):
        pairs = zip(bridges, evidence, strict=True)
        bridges = [dataclasses.replace(bridge, evidence=Evidence(**own)) for bridge, own in pairs]
    return tuple(bridges)


def _arrays_of(bridge: Bridge) -> dict[str, Any]:
    arrays = {name: getattr(bridge.law, name) for name in (*TABLES, *_FLAGS)}
    if (bounds := bridge.law.bounds) is not None:
        arrays["bounds"] = np.stack([bounds.low, bounds.high])
    if isinstance(bridge.law, CoupledLaw):
        arrays |= {"sight": bridge.law.sight, "operator_grid": np.array(bridge.law.operator_grid)}
    arrays |= {"balance": bridge.balance, "target": bridge.target}
    if bridge.coverage is not None:
        arrays |= dataclasses.asdict(bridge.coverage)
    if isinstance(process := bridge.process, Steered):
        arrays["control"] = process.control
        if isinstance(process.driver, KernelFlow):
            arrays |= {"centres": process.driver.centres, "mixing": process.driver.mixing}
    arrays |= named_weights(bridge.operator)
    return {name: array for name, array in arrays.items() if array is not None}


def _restore(blank: Bridge, arrays: dict[str, np.ndarray]) -> Bridge:
    process: Any = blank.process
    if "control" in arrays:
        driver = with_frozen_basis(process, blank.start.shape[-1])
        if "centres" in arrays:
            driver = KernelFlow(
                process.amplitude, process.length, arrays["centres"], arrays["mixing"]
            )
        process = Steered(process, driver, jax.device_put(arrays["control"]), blank.law.duration)
    covered = "quantiles" in arrays
    bridge = blank.variant(
        process=process,
        law=_law(blank.law.duration, arrays),
        target=arrays.get("target"),
        balance=arrays.get("balance"),
        coverage=Coverage(arrays["quantiles"], arrays["whitening"]) if covered else None,
    )
    if not any(name.startswith("operator/") for name in arrays):
        return bridge
    view = bridge.on(bridge.training_grid).view
    shapes = view.new_operator(bridge.settings.width, np.random.default_rng(0))
    return dataclasses.replace(bridge, operator=with_weights(shapes, arrays))


def _law(duration: float, arrays: dict[str, np.ndarray]) -> LinearLaw:
    parts: dict[str, Any] = {name: arrays[name] for name in TABLES if name in arrays}
    parts |= {name: bool(np.any(arrays.get(name, False))) for name in _FLAGS}
    parts["bounds"] = Bounds(*arrays["bounds"]) if "bounds" in arrays else None
    if "sight" in arrays:
        grid = tuple(arrays["operator_grid"].tolist())
        return CoupledLaw(duration, **parts, operator_grid=grid, sight=arrays["sight"])
    return LinearLaw(duration, **parts)


def describe(thing: Any, module: ModuleType) -> dict[str, Any] | None:
    """The name and parameters of a built-in process or domain; `None` for a user's own."""
    kind = type(thing)
    if kind is processes.SDE or getattr(module, kind.__name__, None) is not kind:
        return None
    fields = [field for field in dataclasses.fields(thing) if not field.name.startswith("_")]
    return {"kind": kind.__name__} | {field.name: getattr(thing, field.name) for field in fields}


def _build(description: dict[str, Any], module: ModuleType) -> Any:
    parameters = dict(description)
    name = parameters.pop("kind")
    kind = getattr(module, name, None)
    if not (isinstance(kind, type) and issubclass(kind, processes.Process | domains.Domain)):
        raise InputError(f"the model needs a newer doobridge, one that has {name}")
    return kind(**parameters)


def _probe(fitted: Fitted) -> np.ndarray:
    problem, shape = fitted.problem, fitted.training_grid
    start = problem.domain.interpolate(problem.start, shape)
    if fitted.vectors is None:
        spread = fitted.bridges[0].law.spread.max(axis=0)
    else:
        spread = fitted.vectors.learned.ends.std(axis=1, dtype=float).reshape(start.shape)
    grid = domains.Grid.of(problem.domain, shape)
    return fingerprint(problem.process, start, grid, problem.duration, spread)
