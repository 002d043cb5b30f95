"""Arrays and a JSON description in one safetensors file, under a checksum. It holds no code."""

import hashlib
import json
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from doobridge.errors import InputError
from doobridge.storage.files import AnyPath, read_bytes, replacing

Arrays = dict[str, np.ndarray]


def write(path: AnyPath, description: dict[str, Any], arrays: dict[str, Any]) -> None:
    text = json.dumps(description)
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    content = safetensors.numpy.save(arrays, {"doobridge": text, "sha256": digest(text, arrays)})
    with replacing(path) as draft:
        draft.write_bytes(content)


def read(path: AnyPath) -> tuple[Any, Arrays]:
    content = read_bytes(path)
    try:
        arrays = safetensors.numpy.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        text, checksum = (header["__metadata__"][key] for key in ("doobridge", "sha256"))
        description = json.loads(text) if checksum == digest(text, arrays) else None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not a doobridge model, or it was cut short") from None
    if description is None:
        raise InputError(f"{path} is damaged: its checksum does not match its content")
    return description, arrays


def under(folder: str, arrays: Arrays) -> Arrays:
    """Those whose names begin with `folder/`, without it."""
    prefix = f"{folder}/"
    return {k.removeprefix(prefix): array for k, array in arrays.items() if k.startswith(prefix)}


def digest(text: str, arrays: Arrays) -> str:
    sha = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        sha.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return sha.hexdigest()
