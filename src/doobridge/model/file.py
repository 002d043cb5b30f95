"""The model file: safetensors, with a JSON description and a checksum. It holds no code."""

import dataclasses
import hashlib
import json
from types import ModuleType
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from doobridge import __version__, domains, processes
from doobridge.bridge import Bridge, Settings
from doobridge.bridge.coverage import Coverage
from doobridge.bridge.linear import LinearLaw
from doobridge.errors import InputError
from doobridge.files import AnyPath, read_bytes, replacing
from doobridge.processes.kernel_flow import KernelFlow
from doobridge.processes.probe import probe
from doobridge.processes.steered import Steered

FORMAT_VERSION = 2
_PARTS = ("typical", "far")
_TABLES = ("rate", "power", "observed_spread")
_FLAGS = ("gauged", "damped")


def save(bridges: list[Bridge], grid: domains.Shape, notes: dict[str, Any], path: AnyPath) -> None:
    typical = bridges[0]
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "process": describe(typical.process, processes),
        "domain": describe(typical.domain, domains),
        "duration": typical.law.duration,
        "steps": typical.steps,
        "training_grid": typical.training_grid,
        "checking_grid": grid,
        "seed": typical.seed,
        "settings": dataclasses.asdict(typical.settings),
        "notes": notes,
    }
    if description["domain"] is None:
        raise InputError(f"only a model on a built-in domain can be saved, not on {typical.domain}")
    arrays = {"start": typical.start}
    if typical.starts is not None:
        arrays["starts"] = typical.starts
    if description["process"] is None:
        arrays["probe"] = _probe(typical)
    for part, bridge in zip(_PARTS, bridges, strict=False):
        arrays |= {f"{part}/{name}": array for name, array in _arrays_of(bridge).items()}
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    try:
        text = json.dumps(description)
    except (TypeError, ValueError) as error:
        raise InputError(f"a model's notes must be data that JSON can hold: {error}") from None
    content = safetensors.numpy.save(arrays, {"doobridge": text, "sha256": _digest(text, arrays)})
    with replacing(path) as draft:
        draft.write_bytes(content)


def read(path: AnyPath) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The verified description and arrays."""
    content = read_bytes(path)
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        text, digest = (header["__metadata__"][key] for key in ("doobridge", "sha256"))
    except (safetensors.SafetensorError, KeyError, TypeError):
        raise InputError(f"{path} is not a doobridge model, or it was cut short") from None
    if digest != _digest(text, arrays):
        raise InputError(f"{path} is damaged: its checksum does not match its content")
    description = json.loads(text)
    if description["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} needs doobridge {description['written_by']} or newer")
    return description, arrays


def load(
    path: AnyPath, process: processes.Process | None
) -> tuple[list[Bridge], domains.Shape, dict[str, Any]]:
    """The bridges, the grid on which to check them, and the notes."""
    description, arrays = read(path)
    if description["process"] is not None:
        stored = _build(description["process"], processes)
        if process is not None and describe(process, processes) != description["process"]:
            raise InputError(f"{path} was fitted to {stored}, not to {process}")
        process = stored
    elif not isinstance(process, processes.Process):
        raise InputError(f"{path} is a model of your own process: use db.load(path, process)")
    parts = [
        {name.removeprefix(f"{part}/"): a for name, a in arrays.items() if name.startswith(part)}
        for part in _PARTS
    ]
    blank = Bridge(
        process,
        _build(description["domain"], domains).holding(arrays["start"]),
        arrays["start"],
        description["steps"],
        tuple(description["training_grid"]),
        Settings(**description["settings"]),
        description["seed"],
        _law(description["duration"], parts[0]),
        starts=arrays.get("starts"),
    )
    if "probe" in arrays:
        for then, now in zip(arrays["probe"], _probe(blank), strict=True):
            if not np.abs(now - then).max() <= 1e-2 * np.abs(then).max():
                raise InputError(f"{path} was fitted to a process with another drift or noise")
    bridges = [_restore(blank, part) for part in parts if part]
    return bridges, tuple(description["checking_grid"]), description.get("notes", {})


def _arrays_of(bridge: Bridge) -> dict[str, Any]:
    arrays = {name: getattr(bridge.law, name) for name in (*_TABLES, *_FLAGS)}
    arrays |= {"balance": bridge.balance, "target": bridge.target}
    if bridge.coverage is not None:
        arrays |= dataclasses.asdict(bridge.coverage)
    if isinstance(process := bridge.process, Steered):
        arrays["control"] = process.control
        if isinstance(process.driver, KernelFlow):
            arrays |= {"centres": process.driver.centres, "mixing": process.driver.mixing}
    arrays |= {_name(place): w for place, w in jax.tree.leaves_with_path(bridge.operator)}
    return {name: array for name, array in arrays.items() if array is not None}


def _restore(blank: Bridge, arrays: dict[str, np.ndarray]) -> Bridge:
    process: Any = blank.process
    if "control" in arrays:
        driver = process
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
    operator = jax.tree.map_with_path(lambda place, _: jax.device_put(arrays[_name(place)]), shapes)
    return dataclasses.replace(bridge, operator=operator)


def _law(duration: float, arrays: dict[str, np.ndarray]) -> LinearLaw:
    rate, power, spread = (arrays[name] for name in _TABLES)
    gauged, damped = (bool(np.any(arrays.get(name, False))) for name in _FLAGS)
    return LinearLaw(duration, rate, power, spread, gauged, damped)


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


def _probe(bridge: Bridge) -> np.ndarray:
    start = bridge.domain.interpolate(bridge.start, bridge.training_grid)
    grid = domains.Grid.of(bridge.domain, bridge.training_grid)
    return probe(bridge.process, start, grid, bridge.law.duration)


def _name(place: Any) -> str:
    return "operator/" + jax.tree_util.keystr(place, simple=True, separator="/")


def _digest(text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()
