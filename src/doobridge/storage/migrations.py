"""Every earlier format of the model file, brought up to the present one, a version at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from doobridge.storage.container import Arrays, under

FORMAT_VERSION = 4

Description = dict[str, Any]


def upgraded(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """Copies in the present format. `format_version` stays that of the file."""
    for version in range(description["format_version"], FORMAT_VERSION):
        description, arrays = _FROM[version](description, arrays)
    return description, arrays


def _from_1(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """Version 2 added notes, and processes with a damping."""
    undamped = {f"{part}/damped": np.array([False]) for part in _parts(arrays)}
    return {"notes": {}} | description, undamped | arrays


def _from_2(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """Version 3 showed a flow's operator the geodesic. `probe` may keep its two rows."""
    return description | {"settings": {"geodesic": False} | description["settings"]}, arrays


def _from_3(description: Description, arrays: Arrays) -> tuple[Description, Arrays]:
    """Version 4 renamed some arrays, and added `driven` and the evidence, measured on first use."""
    names = {
        "power": "diffusion",
        "observed_spread": "observed_std",
        "gauged": "is_scaled",
        "damped": "is_damped",
        "balance": "stein",
    }
    parts = _parts(arrays)
    new = {f"{part}/{old}": f"{part}/{name}" for part in parts for old, name in names.items()}
    arrays = {new.get(name, name): array for name, array in arrays.items()}
    arrays |= {f"{part}/driven": np.array([1e-3]) for part in parts}
    return description | {"evidence": [None] * len(parts)}, arrays


def _parts(arrays: Arrays) -> list[str]:
    return [part for part in ("typical", "far") if under(part, arrays)]


_FROM: dict[int, Callable[..., tuple[Description, Arrays]]] = {1: _from_1, 2: _from_2, 3: _from_3}
