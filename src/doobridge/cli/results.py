"""A result, read back from disk."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.files import read_bytes
from doobridge.shapes.formats.arrays import arrays_in


@dataclass(frozen=True, eq=False)
class Result:
    file: Path
    times: np.ndarray
    values: np.ndarray
    faces: np.ndarray | None
    summary: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "Result":
        file = path / "paths.npz" if path.is_dir() else path
        content, beside = read_bytes(file), file.with_name("summary.json")
        try:
            arrays = arrays_in(content)
            times, values = arrays["times"], arrays["values"]
            if values.ndim not in (4, 5) or times.shape != values.shape[1:2] or not values.size:
                raise InputError(f"its values are {values.shape} and its times {times.shape}")
            has_summary = file.name == "paths.npz" and beside.exists()
            summary = dict(json.loads(read_bytes(beside))) if has_summary else {}
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{file} is not a result of bridge or sample ({error})") from None
        return cls(file, times, values, arrays.get("faces"), summary)
