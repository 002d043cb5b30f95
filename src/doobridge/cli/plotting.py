"""`plot`: figures of a result on disk."""

from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from doobridge.cli import drawing, options, outputs
from doobridge.cli.results import Result
from doobridge.errors import InputError
from doobridge.shapes.writing import checked_suffix

_MOST_BYTES = 2_000_000_000


class Picture(StrEnum):
    OVERVIEW = "overview"
    FILMSTRIP = "filmstrip"
    TRAJECTORIES = "trajectories"
    BAND = "band"
    UNCERTAINTY = "uncertainty"
    MORPHOSPACE = "morphospace"
    DEFORMATION = "deformation"
    ANIMATION = "animation"


def plot(
    context: Context,
    result: options.ResultFolder,
    figures: Annotated[
        list[Picture] | None,
        Argument(case_sensitive=False, help="What to draw; by default, all that apply."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="A file for one figure, or a folder; by default, the result's.")
    ] = None,
    suffix: Annotated[str, Option("--format", help="png, svg or pdf, in a folder.")] = "png",
    time: Annotated[float | None, Option(help="For band, uncertainty and deformation.")] = None,
    level: Annotated[float, Option(help="The share of paths in the band.")] = 0.9,
    path: Annotated[int, Option(min=1, help="For filmstrip and trajectories, from 1.")] = 1,
    frames: Annotated[int, Option(min=2, max=101, help="In the filmstrip.")] = 6,
    specimens: Annotated[
        Path | None, Option(help="For morphospace; by default, the start's file.")
    ] = None,
    metadata: options.Metadata = None,
    by: Annotated[str | None, Option(help="Colour the specimens by this label.")] = None,
    flip_y: drawing.FlipY = False,
    magnify: drawing.Magnify = 1.0,
    plane: drawing.Plane = None,
    links: drawing.Links = None,
    scale_bar: drawing.ScaleBar = None,
) -> None:
    found = Result.read(result)
    if len(found.values) > (most := max(_MOST_BYTES // found.values[0].nbytes, 2)):
        outputs.tell(f"Drawing the first {most} of {len(found.values)} paths")
        found = replace(found, values=found.values[:most])
    summary, is_file = found.summary, out is not None and bool(out.suffix) and not out.is_dir()
    if out is not None and is_file:
        figures = figures or [
            Picture.ANIMATION if out.suffix.lower() == ".gif" else Picture.OVERVIEW
        ]
        if len(figures) > 1:
            raise InputError(f"--out {out} holds one figure: name just one, or give a folder")
    if found.values.ndim == 5 and found.faces is not None:  # a surface is drawn by its vertices
        found = replace(found, values=found.values.reshape(*found.values.shape[:2], -1, 3))
    view = drawing.view_of(found.values.shape[2:], flip_y, magnify, plane, links, scale_bar)
    if (domain := summary.get("domain") or {}).get("kind") == "Interval":
        view = replace(view, interval=(domain["a"], domain["b"]))
    if "unobserved" in summary:
        view = replace(view, unseen=[point - 1 for point in summary["unobserved"]])
    sample, has_file = None, specimens or any(path.exists() for path in found.sources[:1])
    if Picture.MORPHOSPACE in (figures or []) or (not figures and has_file):
        sample = found.sample(specimens, metadata)

    names = {}
    for picture in figures or _fitting(found, len(sample or ())):
        allowed = (".gif",) if picture is Picture.ANIMATION else (".png", ".svg", ".pdf")
        name = f"{picture}.{'gif' if picture is Picture.ANIMATION else suffix.lower()}"
        names[picture] = out.name if out is not None and is_file else name
        checked_suffix(names[picture], allowed)
    folder = found.file.parent if out is None else out.parent if is_file else out

    spans, how = summary.get("parts", {}), found.options
    parts = {name: slice(first - 1, last) for name, (first, last) in spans.items()}
    common = {"kind": summary.get("kind"), "parts": parts, "view": view}
    ends = {"names": tuple(summary.get("names", ("start", "target")))}
    space = {key: how.get(key, False) for key in ("keep_size", "reflect")}
    space |= {"specimens": sample, "by": by}
    keywords: dict[Picture, dict[str, Any]] = {
        Picture.OVERVIEW: common | ends,
        Picture.FILMSTRIP: common | {"frames": frames, "path": path - 1},
        Picture.TRAJECTORIES: common | ends | {"path": path - 1},
        Picture.BAND: common | ends | {"time": time, "level": level},
        Picture.UNCERTAINTY: common | {"time": time},
        Picture.MORPHOSPACE: common | ends | space,
        Picture.DEFORMATION: common | {"time": time},
        Picture.ANIMATION: common,
    }
    with outputs.opened(context, folder, "+".join(names.values()), [*names.values()]) as output:
        output.finish({n: _writer(found, p, keywords[p]) for p, n in names.items()})


def _fitting(result: Result, specimens: int) -> list[Picture]:
    if result.values.ndim > 4:
        several = [Picture.UNCERTAINTY] * (len(result.values) > 1)
        return [Picture.OVERVIEW, Picture.FILMSTRIP, *several, Picture.ANIMATION]
    unfit = [Picture.BAND, Picture.UNCERTAINTY] * (len(result.values) < 2)
    unfit += [Picture.MORPHOSPACE] * (specimens < 3)
    unfit += [Picture.DEFORMATION] * (result.values.shape[-1] == 1)
    return [picture for picture in Picture if picture not in unfit]


def _writer(result: Result, picture: Picture, keywords: dict[str, Any]) -> Any:
    from matplotlib.figure import Figure

    from doobridge import plots

    if picture is Picture.ANIMATION:
        return animation_writer(result, **keywords)
    if picture is Picture.OVERVIEW:
        figure = plots.overview(result, faces=result.faces, **keywords)
    else:
        size = (12, 3.2) if picture is Picture.FILMSTRIP else (6.4, 5.8)
        figure = Figure(figsize=size, dpi=200, layout="constrained")
        getattr(plots, picture)(result, ax=figure.subplots(), **keywords)
    if picture in (Picture.OVERVIEW, Picture.BAND, Picture.UNCERTAINTY):
        outputs.caption(figure, result.summary.get("validation", {}))
    return partial(figure.savefig, bbox_inches="tight")


def animation_writer(paths: Any, **how: Any) -> Callable[[Path], None]:
    from matplotlib.figure import Figure

    from doobridge import plots

    edges = {
        "left": 0.02,
        "right": 0.98 if paths.values.ndim == 4 else 0.9,
        "bottom": 0.02,
        "top": 0.92,
    }
    axes = Figure(figsize=(4.8, 4.4)).subplots(gridspec_kw=edges)
    return partial(plots.animation(paths, axes, **how).save, writer="pillow", dpi=100)
