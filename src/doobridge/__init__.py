"""Diffusion bridges between functions and shapes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from doobridge.diagnostics import Diagnostics
from doobridge.errors import DivergenceError, DoobridgeError, InputError

if TYPE_CHECKING:
    from doobridge.bridge import AS_PUBLISHED, Settings
    from doobridge.domains import Circle, Domain, Interval, Points, Rectangle, Sphere, Torus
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
        AllenCahn,
        Brownian,
        KunitaFlow,
        OrnsteinUhlenbeck,
        Paths,
        Process,
        StochasticHeat,
        simulate,
    )
    from doobridge.shapes import (
        Kind,
        Prepared,
        Shapes,
        Similarity,
        crosses_itself,
        kind_of,
        prepare,
        prepare_groups,
        procrustes,
        procrustes_mean,
        read_fields,
        read_shapes,
        resample,
        write_blocks,
        write_paths,
        write_shapes,
    )
    from doobridge.summaries import Moments, moments

__version__ = "0.4.0"

__all__ = [
    "AS_PUBLISHED",
    "SDE",
    "AllenCahn",
    "Brownian",
    "Calibration",
    "Circle",
    "Diagnostics",
    "DivergenceError",
    "Domain",
    "DoobridgeError",
    "Estimate",
    "InputError",
    "Interval",
    "Kind",
    "KunitaChoice",
    "KunitaFlow",
    "Likelihood",
    "Model",
    "Moments",
    "OrnsteinUhlenbeck",
    "Paths",
    "Points",
    "Prepared",
    "Process",
    "Rectangle",
    "Settings",
    "Shapes",
    "Similarity",
    "Sphere",
    "StochasticHeat",
    "Torus",
    "WeightedPaths",
    "choose_kunita",
    "crosses_itself",
    "estimate",
    "fit",
    "kind_of",
    "load",
    "moments",
    "prepare",
    "prepare_groups",
    "procrustes",
    "procrustes_mean",
    "read_fields",
    "read_shapes",
    "resample",
    "simulate",
    "write_blocks",
    "write_paths",
    "write_shapes",
]

# Lightest first: reading a shape file must not wait for JAX to load.
_LAYERS = ("summaries", "shapes", "domains", "processes", "bridge", "inference", "model")


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("doobridge.plots")
    if name in __all__:
        for layer in _LAYERS:
            module = import_module(f"doobridge.{layer}")
            if name in module.__all__:
                return getattr(module, name)
    raise AttributeError(f"module 'doobridge' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
