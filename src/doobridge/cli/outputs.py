"""Where a command's files go, and the record from which it can be repeated."""

import json
import os
import platform
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, final

from typer import Context

from doobridge import __version__
from doobridge.cli.problems import process_file
from doobridge.cli.runtime import is_first_host
from doobridge.errors import InputError
from doobridge.shapes.formats.workbooks import located
from doobridge.storage.files import Writers, read_bytes, refusing, sha256
from doobridge.storage.staging import Staging

_LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "numpy", "scipy", "shapely")
_INPUTS = (
    "start",
    "target",
    "targets",
    "model",
    "metadata",
    "pairs",
    "specimens",
    "observed",
    "tree",
    "links",
)


@final
@dataclass(frozen=True)
class Output:
    staging: Staging
    context: Context
    hashes: dict[str, Any]

    def record(self, data: dict[str, Any]) -> Any:
        """A writer of `data` as JSON, with the command, the versions and the inputs' hashes."""
        import jax

        versions = {"doobridge": __version__, "python": platform.python_version()}
        about = {
            "command": ["doobridge", *self.context.obj],
            "arguments": self.context.params,
            "inputs": self.hashes,
            "versions": versions | {name: metadata.version(name) for name in _LIBRARIES},
            "machine": {
                "platform": platform.platform(),
                "device": jax.devices()[0].device_kind,
                "devices": jax.device_count(),
                "hosts": jax.process_count(),
                "float64": jax.enable_x64.value,
            },
        }
        return partial(_save_json, data | about)

    def finish(self, files: Writers, outdated: list[str] | None = None) -> None:
        self.staging.write(files)
        kept = [Path(path) for path in self.hashes]
        folder = self.staging.folder
        self.staging.commit([name for name in outdated or [] if not _is_among(folder / name, kept)])
        if is_first_host():
            print(*(folder / name for name in self.staging.names if "/" not in name), sep="\n")

    def earlier(self, *patterns: str) -> list[str]:
        """Such files that an earlier result wrote here, which would not match the new summary."""
        folder = self.staging.folder
        try:
            names = list(map(str, summary_in(folder).get("files", [])))
        except (InputError, TypeError, ValueError):
            return []
        found = {path for pattern in patterns for path in folder.glob(pattern)}
        return [name for name in names if folder / name in found]


def summary_in(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    return dict(json.loads(read_bytes(path))) if path.exists() else {}


@contextmanager
def opened(context: Context, folder: Path, what: str, names: list[str]) -> Iterator[Output]:
    """Claim the files `names`, before any long work. `what` they are is said to a second run."""
    inputs = _inputs(context.params)
    with ExitStack() as stack:
        if not is_first_host():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name in names:
            with refusing("write", folder / name):
                _check_destination(folder / name, inputs)
        hashes = {str(path): sha256(path) for path in inputs}
        yield Output(stack.enter_context(Staging(folder, what)), context, hashes)


@contextmanager
def reporting(context: Context, folder: Path | None, name: str) -> Iterator[Callable[..., None]]:
    """A function that keeps a report's data and the figure that it is given a way to draw."""
    if folder is None:
        yield lambda data, draw: None
        return
    names = [f"{name}.png", f"{name}.json"]
    with opened(context, folder, name, names) as output:
        yield lambda data, draw: output.finish(
            dict(zip(names, (draw().savefig, output.record(data)), strict=True))
        )


def _inputs(parameters: dict[str, Any]) -> list[Path]:
    given = [parameters.get(name) for name in _INPUTS]
    given.append(process_file(parameters.get("process") or "")[0])
    paths = [one for some in given for one in (some if isinstance(some, list | tuple) else [some])]
    files = [located(Path(path))[0] for path in paths if path]
    return [file for file in files if os.path.exists(file)]


def _check_destination(output: Path, inputs: list[Path]) -> None:
    if output.is_dir():
        raise InputError(f"cannot write {output}: it is a folder")
    if _is_among(output, inputs):
        raise InputError(f"cannot write {output}: it is one of the inputs")
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {output}: {folder} is not a folder that you may write")


def _is_among(path: Path, others: list[Path]) -> bool:
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def tell(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr)


def tell_evidence(sampler: str, validation: dict[str, Any]) -> None:
    """A right sampler shows nothing about the model, so the two are said apart."""
    tell(f"Sampler: {sampler}", f"Model: {validation['text']}")


def untested(reason: str) -> dict[str, Any]:
    """The `validation` of a summary, in the place of a test's own."""
    return {"tested": False, "text": f"not tested on specimens: {reason}"}


def caption(figure: Any, validation: dict[str, Any]) -> None:
    """A figure travels without its summary, so it says itself where its bands are too narrow."""
    if validation.get("covers") is False:
        text = textwrap.fill(validation["text"], int(13 * figure.get_figwidth()))
        figure.suptitle(text, x=0.01, ha="left", fontsize="small", parse_math=False)


def _save_json(data: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(data, indent=2, default=str) + "\n")
