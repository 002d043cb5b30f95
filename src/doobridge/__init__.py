"""Diffusion bridges between functions and shapes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from doobridge.errors import DivergenceError, DoobridgeError, InputError

if TYPE_CHECKING:
    from doobridge.bridge import AS_PUBLISHED, Settings
    from doobridge.domains import Circle, Domain, Interval, Points
    from doobridge.inference import (
        Calibration,
        Estimate,
        KunitaChoice,
        Likelihood,
        WeightedPaths,
        choose_kunita,
        estimate,
    )
    from doobridge.model import Model, fit, load
    from doobridge.processes import (
        SDE,
        Brownian,
        KunitaFlow,
        OrnsteinUhlenbeck,
        Paths,
        Process,
        simulate,
    )
    from doobridge.shapes import crosses_itself, read_shapes

__version__ = "0.1.0"

__all__ = [
    "AS_PUBLISHED",
    "SDE",
    "Brownian",
    "Calibration",
    "Circle",
    "DivergenceError",
    "Domain",
    "DoobridgeError",
    "Estimate",
    "InputError",
    "Interval",
    "KunitaChoice",
    "KunitaFlow",
    "Likelihood",
    "Model",
    "OrnsteinUhlenbeck",
    "Paths",
    "Points",
    "Process",
    "Settings",
    "WeightedPaths",
    "choose_kunita",
    "crosses_itself",
    "estimate",
    "fit",
    "load",
    "read_shapes",
    "simulate",
]

# Lightest first: reading a shape file must not wait for JAX to load.
_LAYERS = ("shapes", "domains", "processes", "bridge", "inference", "model")


def __getattr__(name: str) -> Any:
    if name in __all__:
        for layer in _LAYERS:
            module = import_module(f"doobridge.{layer}")
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module 'doobridge' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
