"""A field's bridges to the arrays of a model file, and back."""

import dataclasses
from typing import Any

import jax
import numpy as np

from doobridge.guides.reverse.auxiliary import AuxiliaryBridge
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.coupled.scheme import CoupledScheme
from doobridge.guides.reverse.coverage import Coverage
from doobridge.guides.reverse.discretisation import DrivenModes, Scheme
from doobridge.guides.reverse.law import TABLES, AuxiliaryLaw
from doobridge.guides.reverse.modal import ModalScheme
from doobridge.guides.reverse.specification import Specification
from doobridge.operator.weights import named_weights, with_weights
from doobridge.processes.bounds import Bounds
from doobridge.processes.controlled import Controlled
from doobridge.results.evidence import Evidence
from doobridge.storage.container import Arrays, under

_PARTS = ("typical", "far")
_FLAGS = ("is_scaled", "is_damped")


def arrays_of(bridges: tuple[Bridge, ...]) -> dict[str, Any]:
    parts = zip(_PARTS, map(_arrays_of, bridges), strict=False)
    return {f"{part}/{name}": array for part, own in parts for name, array in own.items()}


def restored(spec: Specification, evidence: list[Any], arrays: Arrays) -> tuple[Bridge, ...]:
    """`evidence` has the fields of each bridge's, or `None` if it is not yet calibrated."""
    parts = zip(_PARTS, evidence, strict=False)
    return tuple(
        _restored(spec, under(part, arrays), own and Evidence(**own)) for part, own in parts
    )


def law_of(spec: Specification, arrays: Arrays) -> AuxiliaryLaw:
    parts: dict[str, Any] = {name: arrays[name] for name in TABLES if name in arrays}
    parts |= {name: bool(arrays[name].any()) for name in _FLAGS}
    parts["bounds"] = Bounds(*arrays["bounds"]) if "bounds" in arrays else None
    return AuxiliaryLaw(spec.problem.duration, **parts)


def _arrays_of(bridge: Bridge) -> dict[str, Any]:
    arrays = {name: getattr(bridge.law, name) for name in (*TABLES, *_FLAGS)}
    if (bounds := bridge.law.bounds) is not None:
        arrays["bounds"] = np.stack([bounds.low, bounds.high])
    if isinstance(scheme := bridge.auxiliary.scheme, CoupledScheme):
        arrays |= {"projector": scheme.modes.projector, "operator_grid": scheme.modes.grid}
    elif isinstance(scheme, ModalScheme):
        arrays["driven"] = scheme.driven
    arrays |= {"stein": bridge.stein, "target": bridge.target}
    if bridge.coverage is not None:
        arrays |= dataclasses.asdict(bridge.coverage)
    if isinstance(process := bridge.process, Controlled):
        arrays["control"] = process.controls[0]
        if process.driver is not process.free:
            fields = vars(process.driver).items()
            arrays |= {name: value for name, value in fields if isinstance(value, np.ndarray)}
    arrays |= named_weights(bridge.operator)
    return {name: array for name, array in arrays.items() if array is not None}


def _restored(spec: Specification, arrays: Arrays, evidence: Evidence | None) -> Bridge:
    problem, process = spec.problem, spec.problem.equation
    if "control" in arrays:
        controls = (jax.device_put(arrays["control"]),)
        process = Controlled(process, process.on_stored_basis(arrays), controls, problem.duration)
    scheme: Scheme
    if "projector" in arrays:
        grid = tuple(arrays["operator_grid"].tolist())
        scheme = CoupledScheme(DrivenModes(grid, arrays["projector"], is_closed=True))
    else:
        scheme = ModalScheme(arrays["driven"].item())
    law = law_of(spec, arrays)
    auxiliary, operator = AuxiliaryBridge(spec, process, law, scheme, arrays.get("target")), None
    if under("operator", arrays):
        operator_input = auxiliary.operator_input(spec.training_grid)
        blank = operator_input.new_operator(spec.settings.width, np.random.default_rng(0))
        operator = with_weights(blank, arrays)
    coverage = Coverage(arrays["quantiles"], arrays["whitening"]) if "quantiles" in arrays else None
    return Bridge(auxiliary, problem.start, operator, arrays.get("stein"), coverage, evidence)
