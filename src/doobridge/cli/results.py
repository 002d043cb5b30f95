"""A result's folder: written as the paths come, and read back."""

import dataclasses
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, final

import numpy as np

import doobridge as db
from doobridge.cli.ends import Ends
from doobridge.cli.inputs import open_file
from doobridge.cli.options import Format
from doobridge.cli.outputs import Output, caption, summary_in, tell
from doobridge.cli.runtime import is_first_host
from doobridge.errors import InputError
from doobridge.results.moments import Moments
from doobridge.shapes import Kind, Shapes
from doobridge.shapes.formats import arrays, meshes
from doobridge.shapes.formats.workbooks import located
from doobridge.shapes.writing import path_writer
from doobridge.storage.files import Writers, refusing
from doobridge.storage.staging import Staging
from doobridge.validation import arguments, limits

if TYPE_CHECKING:
    from doobridge.plots.view import View

_DRAWN_PATHS = 256
_OF_PATHS = ("paths.*", "moments.npz", "meshes.pvd", "meshes/*.vtu", "bridge.gif")
# At least what a value takes in each kind of file.
_BYTES = {"npz": 8, "tps": 16, "csv": 24}


@final
@dataclass(frozen=True)
class Keeping:
    """What is kept of `n` paths, and in how many gigabytes they are made."""

    n: int
    memory: float = 0.5
    formats: tuple[Format, ...] = ()
    summaries_only: bool = False

    @property
    def suffixes(self) -> list[str]:
        return [] if self.summaries_only else ["npz", *dict.fromkeys(self.formats)]

    @property
    def names(self) -> list[str]:
        kept = [f"paths.{suffix}" for suffix in self.suffixes] or ["moments.npz"]
        return [*kept, "bridge.png", "summary.json"]

    def check(self, folder: Path, state: np.ndarray, steps: int) -> None:
        arguments.paths(self.n)
        arguments.positive("--memory", self.memory)
        if self.summaries_only and self.formats:
            raise InputError("--summaries-only keeps no paths, so leave out --format")
        for suffix in self.formats:
            if state.ndim != 2 or not 1 + (suffix is Format.TPS) <= state.shape[1] <= 3:
                raise InputError(f"--format {suffix} cannot hold states of shape {state.shape}")
        limits.fit_in_memory(6 * (steps + 1) * state.nbytes, "one path", "use fewer --steps")
        size = self.n * (steps + 1) * state.size * sum(_BYTES[own] for own in self.suffixes)
        if is_first_host() and size > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"{self.n} paths would take {size / 1e9:.3g} GB, and the disk has "
                f"{free / 1e9:.3g} free: lower --n, or give --summaries-only"
            )


@final
class Told:
    """Blocks of paths, whose diagnostics are gathered as they pass."""

    def __init__(self, blocks: Iterable["db.Paths"]) -> None:
        self._blocks = blocks
        self._diagnostics: db.Diagnostics | None = None

    def __iter__(self) -> Iterator["db.Paths"]:
        from doobridge.results.evidence import merged

        for block in self._blocks:
            self._diagnostics = merged([self._diagnostics, block.diagnostics])
            yield block

    def tell(self) -> dict[str, Any]:
        """Print them, and give their part of the summary."""
        if self._diagnostics is None:
            return {}
        tell(f"Diagnostics: {self._diagnostics}")
        return {"diagnostics": self._diagnostics.as_dict()}


def write_paths(
    output: Output,
    model: "db.Model",
    blocks: Iterable["db.Paths"],
    ends: Ends,
    keeping: Keeping,
    view: "View",
) -> tuple["db.Paths", dict[str, Any]]:
    """Write the files that come from the paths. Returns the first few, and their summary."""
    from doobridge import plots

    *grid, d = ends.targets.shape[1:]
    faces = ends.faces
    if len(grid) == 2 and d == 3:
        faces = meshes.grid_faces(grid[0], grid[1], wraps=isinstance(model.domain, db.Sphere))
    is_solid = d == 3 and (faces is not None or ends.kind is Kind.LANDMARKS)
    is_outline = ends.kind is Kind.CLOSED and d == 2 and grid[0] > 2
    room = keeping.memory * 1e9 / 4 / ((model.steps + 1) * ends.targets[0].nbytes)
    drawn: list[np.ndarray] = []
    moments, untangled, crossing, told = None, 0, 0, Told(blocks)
    with refusing("write", output.staging.folder), ExitStack() as stack:
        drafts = [
            output.staging.draft(f"paths.{own}") for own in keeping.suffixes * is_first_host()
        ]
        writers = [stack.enter_context(path_writer(draft, keeping.n, faces)) for draft in drafts]
        for block in told:
            for write in writers:
                write(block)
            if keeping.summaries_only or is_solid:
                moments = Moments.of(block) if moments is None else moments + Moments.of(block)
            if is_outline:
                untangled, crossing = untangled + block.untangled, crossing + _crossing(block)
            some = block.values[: int(np.clip(room, 2, _DRAWN_PATHS)) - sum(map(len, drawn))]
            if len(some):
                # A view would keep its whole block alive.
                drawn.append(some if len(some) == len(block.values) else some.copy())

    first, files = db.Paths(block.times, drawn[0] if len(drawn) == 1 else np.vstack(drawn)), {}
    if moments is not None and is_solid:
        files = meshes.series("meshes.pvd", moments, first.values[0], faces)
    if moments is not None and keeping.summaries_only:
        named = {name: np.asarray(getattr(moments, name)) for name in ("times", "n", "mean", "std")}
        files["moments.npz"] = partial(arrays.write_npz, named)
    target, tested = ends.targets[0] if len(ends.targets) == 1 else None, ends.tested(first)
    drawing = {"names": ends.names, "kind": ends.kind, "parts": ends.parts, "faces": faces}
    if isinstance(model.domain, db.Interval):
        view = dataclasses.replace(view, interval=(model.domain.a, model.domain.b))
    figure = plots.overview(first, target=target, view=view, **drawing)  # type: ignore[arg-type]
    caption(figure, tested)
    output.staging.write(files | {"bridge.png": figure.savefig})
    counts = {"untangled_outlines": untangled, "share_without_crossings": 1 - crossing / keeping.n}
    return first, (counts if is_outline else {}) | told.tell() | {"validation": tested}


def _crossing(paths: "db.Paths") -> int:
    if paths.crossing is None:
        return int(db.crosses_itself(paths.values).any(axis=1).sum())
    return int(paths.crossing.sum())


def finish(output: Output, model: "db.Model", summary: dict[str, Any], files: Writers) -> None:
    """Add the summary, and put the whole result in the place of any earlier one."""
    from doobridge import domains, processes
    from doobridge.model.file import describe

    process = describe(model.process, processes) or {"kind": "your own"}
    if isinstance(length := getattr(model.process, "length", None), Real):
        process["length"] = float(length)  # which some processes work out, and do not store
    output.staging.write(files)
    settings = {
        "doobridge": db.__version__,
        "process": process.pop("kind"),
        **process,
        "domain": describe(model.domain, domains),
        "duration": model.duration,
        "steps": model.steps,
        "training_points": model.points,
        "training": dataclasses.asdict(model.settings),
        "training_seed": model.seed,
        "trained_for_far_target": model.far_target is not None,
    }
    summary = settings | summary | {"files": output.staging.names}
    output.finish({"summary.json": output.record(summary)}, output.earlier(*_OF_PATHS))


@final
@dataclass(frozen=True, eq=False)
class Result:
    """`values` stay on the disk until they are used."""

    file: Path
    times: np.ndarray
    values: np.ndarray
    faces: np.ndarray | None
    summary: dict[str, Any]
    joined: list[list[str]] | None = None

    @property
    def options(self) -> dict[str, Any]:
        return self.summary.get("options", {})

    @property
    def pairs(self) -> list[list[str]]:
        """The names of each path's start and target."""
        names = [self.summary.get("names", ["start", "target"])] * len(self.values)
        return self.summary.get("pairs", names)[: len(self.values)]

    @property
    def sources(self) -> list[Path]:
        """The files that the ends came from."""
        ends = [self.summary.get(end, {}) for end in ("from", "to")]
        return [
            located(Path(end[key]))[0]
            for end in ends
            for key in ("file", "metadata_file")
            if end.get(key)
        ]

    def sample(self, specimens: Path | None, metadata: Path | None) -> Shapes:
        """The shapes in the file `specimens`, or else in the start's."""
        own = self.summary.get("from", {})
        if specimens is None:
            if "file" not in own:
                raise InputError("this result names no file of shapes: give one with --specimens")
            specimens, metadata = Path(own["file"]), metadata or own["metadata_file"]
        return open_file(
            specimens,
            self.values.ndim > 4,
            metadata,
            self.summary.get("part"),
            self.summary.get("layout"),
        )

    @classmethod
    def read(cls, path: Path) -> "Result":
        file = path / "paths.npz" if path.is_dir() else path
        Staging.finish_in(file.parent)
        if not file.exists() and (path / "moments.npz").exists():
            raise InputError(f"{path} holds summaries alone, and no paths")
        try:
            found = arrays.mapped_from(file)
            times, values = found["times"], found["values"]
            if values.ndim not in (4, 5) or times.shape != values.shape[1:2] or not values.size:
                raise InputError(f"its values are {values.shape} and its times {times.shape}")
            if {values.dtype.kind, times.dtype.kind} - set("fiu"):
                raise InputError("it does not hold numbers")
            summary = summary_in(file.parent) if file.name == "paths.npz" else {}
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{file} is not a result of bridge or sample ({error})") from None
        return cls(file, times, values, found.get("faces"), summary)
