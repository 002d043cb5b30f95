"""A process's parameters are its float fields."""

import copy
import dataclasses
from typing import Any, TypeVar

from doobridge.processes.base import Process

_Process = TypeVar("_Process", bound=Process)


def parameters_of(process: Process) -> dict[str, float]:
    return {
        field.name: value
        for field in dataclasses.fields(process)
        if isinstance(value := getattr(process, field.name), float)
        or (isinstance(value, int) and field.type in (float, "float"))
    }


def with_fields(process: _Process, **fields: Any) -> _Process:
    """A copy with these fields changed, which may be traced. The class may have any constructor."""
    changed = copy.copy(process)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed
