"""Diffusion bridges between functions and shapes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from doobridge.errors import DivergenceError, DoobridgeError, InputError
from doobridge.results.diagnostics import Diagnostics

if TYPE_CHECKING:
    from doobridge.domains import Circle, Domain, Interval, Points, Rectangle, Sphere, Torus
    from doobridge.flows.choice import KunitaChoice, choose_kunita
    from doobridge.guides.reverse.settings import AS_PUBLISHED, Settings
    from doobridge.inference import (
        Calibration,
        Estimate,
        Likelihood,
        WeightedPaths,
        estimate,
    )
    from doobridge.model import Model, fit, load
    from doobridge.model.histories import History, Series, reconstruct, smooth
    from doobridge.model.specimens import complete, learn_flow
    from doobridge.processes import (
        SDE,
        AllenCahn,
        Brownian,
        KunitaFlow,
        LearnedFlow,
        OrnsteinUhlenbeck,
        Paths,
        Process,
        StochasticHeat,
        simulate,
    )
    from doobridge.results.moments import Moments, moments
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
        shape_alone,
        write_blocks,
        write_paths,
        write_shapes,
    )
    from doobridge.trees import Tree, read_tree, write_ancestors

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
    "History",
    "InputError",
    "Interval",
    "Kind",
    "KunitaChoice",
    "KunitaFlow",
    "LearnedFlow",
    "Likelihood",
    "Model",
    "Moments",
    "OrnsteinUhlenbeck",
    "Paths",
    "Points",
    "Prepared",
    "Process",
    "Rectangle",
    "Series",
    "Settings",
    "Shapes",
    "Similarity",
    "Sphere",
    "StochasticHeat",
    "Torus",
    "Tree",
    "WeightedPaths",
    "choose_kunita",
    "complete",
    "crosses_itself",
    "estimate",
    "fit",
    "kind_of",
    "learn_flow",
    "load",
    "moments",
    "prepare",
    "prepare_groups",
    "procrustes",
    "procrustes_mean",
    "read_fields",
    "read_shapes",
    "read_tree",
    "reconstruct",
    "resample",
    "shape_alone",
    "simulate",
    "smooth",
    "write_ancestors",
    "write_blocks",
    "write_paths",
    "write_shapes",
]

# Lightest first: reading a shape file must not wait for JAX to load.
_LAYERS = (
    "results.moments",
    "shapes",
    "trees",
    "domains",
    "processes",
    "guides.reverse.settings",
    "inference",
    "flows.choice",
    "model",
    "model.histories",
    "model.specimens",
)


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
