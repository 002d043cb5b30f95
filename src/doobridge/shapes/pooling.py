"""From many raw specimens to one stack whose points correspond, with an account of every step."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.geometry import radius
from doobridge.shapes.alignment import Alignment
from doobridge.shapes.averaging import mean_of, superimposed
from doobridge.shapes.cleaning import repeats
from doobridge.shapes.collection import Shapes
from doobridge.shapes.kinds import Kind
from doobridge.shapes.names import listed
from doobridge.shapes.preparation import Step, is_mirrored, named_shapes, prepare

# What may happen to a curve on its way onto the mean's points.
_CURVE_STEPS = {
    "matched": "Matched elastically to the mean, as their points did not correspond",
    "reordered": "Reversed, or begun at another point",
    "repair": "Parted where they met themselves",
    "crosses": "Crossing themselves too widely to repair",
}


@final
@dataclass(frozen=True, eq=False)
class Pooled:
    """Specimens on the same points, in one frame.

    values: for each name, `(points, d)`, with NaN for a missing point.
    sizes: for each name, its radius as it was read.
    aligned: whether position, rotation and size were taken out.
    steps: what was done, as data; each has a `step` and a `text`.
    """

    values: dict[str, np.ndarray]
    sizes: dict[str, float]
    kind: Kind
    aligned: bool
    parts: dict[str, slice]
    faces: np.ndarray | None
    steps: tuple[Step, ...]

    def stack(self, names: Any = None) -> np.ndarray:
        """`(specimens, points, d)`, of all by default."""
        return np.array([self.values[name] for name in (self.values if names is None else names)])


def pooled(
    shapes: Shapes, *, kind: str | None = None, match: str = "auto", align: bool = True
) -> Pooled:
    """Generalised Procrustes analysis of raw specimens, after making their points correspond.

    The result is centred, at the specimens' mean size, and turned like the first whole one. A
    specimen that is clearly a mirror image of the rest is reflected. Functions stay as they are.
    """
    is_function = {shape.shape[-1] for shape in shapes.values()} == {1}
    chosen = Kind.named(kind) if kind else shapes.kind
    what = "functions" if is_function else chosen.plural
    steps: list[Step] = [{"step": "kind", "text": f"Taken as {what}", "kind": chosen.value}]
    align = align and not is_function
    if match != "index":
        shapes.require_correspondence()
    if not align:
        _require_one_unit(shapes)
    if chosen is Kind.LANDMARKS:
        shapes = _on_common_parts(shapes, steps)
    named = dict(shapes) if is_function else named_shapes(shapes)
    first = next(iter(named))
    sizes = {name: _size(shape) for name, shape in named.items()}
    if is_function or chosen is Kind.LANDMARKS or match == "index":
        _require_same_points(named)
    if align:
        named = _unmirrored(named, chosen, match, steps)
    if chosen is not Kind.LANDMARKS and not is_function:
        named = _corresponding(named, chosen, match, align, steps)

    stack = np.array(list(named.values()))
    if (unknown := np.flatnonzero(np.isnan(stack[..., 0]).all(axis=0)) + 1).size:
        raise InputError(f"no specimen has point {listed(list(map(str, unknown)))}")
    if damaged := [name for name, shape in named.items() if np.isnan(shape).any()]:
        _note(steps, "unobserved", "Lacking some points, which count as unseen", damaged)
    if align:
        stack = superimposed(named, Kind.LANDMARKS, Alignment())
        stack -= mean_of(stack).mean(axis=0)
        size = float(np.mean(list(sizes.values())))
        stack *= size / np.mean([_size(shape) for shape in stack])
        text = f"Aligned {len(stack)} specimens to their mean, at their mean radius of {size:.4g}"
        steps.append({"step": "align", "text": text, "radius": size})
    parts = shapes.parts[first] if chosen is Kind.LANDMARKS else {}
    values = dict(zip(named, stack, strict=True))
    return Pooled(values, sizes, chosen, align, parts, shapes.faces[first], tuple(steps))


def _size(shape: np.ndarray) -> float:
    seen = shape[np.isfinite(shape).all(axis=1)]
    return radius(seen) if len(seen) else 0.0


def _require_one_unit(shapes: Shapes) -> None:
    bare = [name for name, scale in shapes.scales.items() if scale is None]
    if 0 < len(bare) < len(shapes):
        raise InputError(
            f"{listed(bare, 4)}: no SCALE=, so they are not in the others' unit. Let the specimens "
            "be aligned, or add the scale"
        )


def _require_same_points(named: dict[str, np.ndarray]) -> None:
    usual = Counter(shape.shape for shape in named.values()).most_common(1)[0][0]
    if odd := [f"{name} ({len(own)})" for name, own in named.items() if own.shape != usual]:
        raise InputError(
            f"the points must correspond, and most specimens have {usual[0]} in {usual[1]}-D, but "
            f"not {listed(odd)}"
        )


def _on_common_parts(shapes: Shapes, steps: list[Step]) -> Shapes:
    """Curves of semilandmarks are traced with any number of points."""
    layouts = Counter(str(parts) for parts in shapes.parts.values())
    model = max(shapes, key=lambda name: layouts[str(shapes.parts[name])])
    even = shapes.resampled_like(shapes[model], shapes.parts[model])
    if changed := [name for name in shapes if even.parts[name] != shapes.parts[name]]:
        _note(steps, "resample", f"With their curves resampled as those of {model}", changed)
    return even


def _mean(named: dict[str, np.ndarray], kind: Kind, match: str, how: Alignment) -> np.ndarray:
    mean = mean_of(superimposed(named, kind, how, match))
    if (unknown := np.flatnonzero(np.isnan(mean[:, 0])) + 1).size:
        raise InputError(f"no specimen has point {listed(list(map(str, unknown)))}")
    return mean


def _unmirrored(
    named: dict[str, np.ndarray], kind: Kind, match: str, steps: list[Step]
) -> dict[str, np.ndarray]:
    """A left wing among right ones would otherwise count as a vast change of shape."""
    mean = _mean(named, kind, match, Alignment(reflect=True))
    kind = Kind.LANDMARKS if match == "index" else kind
    mirror = np.where(np.arange(mean.shape[1]) == 0, -1.0, 1.0)
    odd = [name for name, shape in named.items() if is_mirrored(mean, shape, kind)]
    if 2 * len(odd) > len(named):
        odd = [name for name, shape in named.items() if is_mirrored(mean * mirror, shape, kind)]
    if odd:
        _note(steps, "reflect", "Reflected, as they were mirror images of the rest", odd)
    return named | {name: named[name] * mirror for name in odd}


def _corresponding(
    named: dict[str, np.ndarray], kind: Kind, match: str, align: bool, steps: list[Step]
) -> dict[str, np.ndarray]:
    """Each curve on the points of the mean curve."""
    if len(set(map(len, named.values()))) == 1:
        common = np.all([repeats(shape, kind is Kind.CLOSED) for shape in named.values()], axis=0)
        if common.any():
            points = (np.flatnonzero(common) + 1).tolist()
            text = f"Dropped point {listed(list(map(str, points)))}, which repeats its neighbour"
            steps.append({"step": "drop", "text": text, "points": points})
            named = {name: shape[~common] for name, shape in named.items()}
    mean, ready = _mean(named, kind, match, Alignment(align)), {}
    changes: dict[str, dict[str, None]] = {step: {} for step in _CURVE_STEPS}
    for name, shape in named.items():
        try:
            pair = prepare(mean, shape, kind=kind, match=match, align=align, keep_start=True)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        ready[name] = pair.target
        for step in pair.steps:
            what = "reordered" if "first_point" in step else step["step"]
            what = "matched" if step.get("by", "index") != "index" else what
            changes.get(what, {})[name] = None
    for what, names in changes.items():
        if names:
            _note(steps, what, _CURVE_STEPS[what], list(names))
    return ready


def _note(steps: list[Step], step: str, text: str, names: list[str]) -> None:
    count = f"{len(names)} specimen{'s' * (len(names) > 1)}"
    steps.append({"step": step, "text": f"{text}: {count} ({listed(names, 4)})", "names": names})
