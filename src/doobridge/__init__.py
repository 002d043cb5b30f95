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
        write_blocks,
        write_paths,
        write_shapes,
    )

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

# Each name loads only its own layer, so reading a shape file does not wait for JAX.
_HOMES = {
    "flows.choice": ("KunitaChoice", "choose_kunita"),
    "guides.reverse.settings": ("AS_PUBLISHED", "Settings"),
    "domains": ("Circle", "Domain", "Interval", "Points", "Rectangle", "Sphere", "Torus"),
    "inference": (
        "Calibration",
        "Estimate",
        "Likelihood",
        "WeightedPaths",
        "estimate",
    ),
    "model": ("Model", "fit", "load"),
    "processes": (
        "SDE",
        "AllenCahn",
        "Brownian",
        "KunitaFlow",
        "OrnsteinUhlenbeck",
        "Paths",
        "Process",
        "StochasticHeat",
        "simulate",
    ),
    "results.moments": ("Moments", "moments"),
    "shapes": (
        "Kind",
        "Prepared",
        "Shapes",
        "Similarity",
        "crosses_itself",
        "kind_of",
        "prepare",
        "prepare_groups",
        "procrustes",
        "procrustes_mean",
        "read_fields",
        "read_shapes",
        "resample",
        "write_blocks",
        "write_paths",
        "write_shapes",
    ),
    "trees": ("Tree", "read_tree"),
    "model.histories": ("History", "Series", "reconstruct", "smooth"),
    "model.specimens": ("complete", "learn_flow"),
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("doobridge.plots")
    for layer, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"doobridge.{layer}"), name)
    raise AttributeError(f"module 'doobridge' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
