"""From two raw shapes to the ends of a bridge, with an account of every step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, final

import numpy as np

from doobridge.errors import InputError
from doobridge.numerics.geometry import radius
from doobridge.shapes import cleaning, outlines
from doobridge.shapes.alignment import Alignment, Similarity, fits_far_better
from doobridge.shapes.averaging import mean_of, superimposed
from doobridge.shapes.collection import Shapes
from doobridge.shapes.correspondence import Match, correspond
from doobridge.shapes.curves import Curve, filled
from doobridge.shapes.kinds import Kind, common_kind
from doobridge.shapes.names import listed
from doobridge.shapes.ordering import orders
from doobridge.shapes.warping import thin_plate
from doobridge.validation import arguments

if TYPE_CHECKING:
    from doobridge.domains import Domain

Step = dict[str, Any]


@final
@dataclass(frozen=True, eq=False)
class Prepared:
    """The result of `prepare`. Printing it gives the steps.

    start, target: `(points, d)` arrays that correspond, in the start's units and frame.
    alignment: the map that brought the target there.
    steps: what was done, as data; each has a `step` and a `text`.
    """

    start: np.ndarray = field(repr=False)
    target: np.ndarray = field(repr=False)
    kind: Kind
    alignment: Similarity = field(repr=False)
    steps: tuple[Step, ...] = field(repr=False)

    @property
    def observed(self) -> np.ndarray:
        """The mask of the points that the target has. The others are NaN."""
        return np.isfinite(self.target).all(axis=-1)

    @property
    def domain(self) -> "Domain":
        from doobridge import domains

        return getattr(domains, self.kind.domain.title())()

    def __str__(self) -> str:
        return "\n".join(step["text"] for step in self.steps if "specimen" not in step)


def prepare(
    start: Any,
    target: Any,
    *,
    kind: str | None = None,
    match: str = "auto",
    align: bool = True,
    keep_size: bool = False,
    reflect: bool = False,
    specimens: Mapping[str, np.ndarray] | None = None,
    keep_start: bool = False,
) -> Prepared:
    """Clean two `(points, d)` shapes, make their points correspond, and align the target.

    kind: "closed", "open" or "landmarks"; by default, that of `specimens` or of the two shapes.
    match: for curves, "index" keeps the points' order and "elastic" always matches them anew.
    specimens: the shapes from which to estimate points that are missing in the start.
    keep_start: leave the start exactly as it is, as for a model that is already fitted to it.
    """
    start, target = _checked("start", start), _checked("target", target)
    if start.shape[1] != target.shape[1]:
        raise InputError(
            f"the start is in {start.shape[1]}-D and the target in {target.shape[1]}-D"
        )
    chosen = _kind(kind, specimens, [start, target])
    alignment = Alignment(align, keep_size, reflect)
    _check_match(match)
    steps: list[Step] = []
    _note(steps, "kind", f"Taken as {chosen.plural}", kind=chosen.value)
    if np.isnan(start).any():
        start = _complete(start, specimens or {}, chosen, steps)
    if chosen is not Kind.LANDMARKS:
        start, target, move = _curves(start, target, chosen, alignment, match, keep_start, steps)
    elif len(start) != len(target):
        raise InputError(
            f"landmarks must correspond, but the start has {len(start)} and the target "
            f"{len(target)}. If they are curves, say that their kind is closed or open"
        )
    else:
        move = alignment.fit(target, start)
    if lost := _numbers(np.isnan(target[:, 0])):
        _note(steps, "unobserved", f"The target lacks {_points(lost)}: unobserved", points=lost)

    if align and not reflect and is_mirrored(start, target, chosen):
        text = "The target's mirror image would fit far better. To allow it, ask to reflect"
        _note(steps, "mirror", text)
    if align:
        target = move(target)
        done = (
            f"{'reflected, ' * move.reflects}turned and moved, at {move.scale:.4g} times its size"
        )
        _note(steps, "align", f"Target {done}", **move.as_dict())
    return Prepared(start, target, chosen, move, tuple(steps))


def procrustes_mean(
    shapes: Any,
    *,
    kind: str | None = None,
    match: str = "auto",
    align: bool = True,
    keep_size: bool = False,
    reflect: bool = False,
) -> np.ndarray:
    """The mean of a mapping or list of shapes, at their mean size, placed like the first whole one.

    Of shapes from a file in which only some have a scale, those give the size.
    """
    named = named_shapes(shapes)
    _check_match(match)
    if match != "index" and isinstance(shapes, Shapes):
        shapes.require_correspondence()
    chosen = _kind(kind, shapes, list(named.values()))
    stack = superimposed(named, chosen, Alignment(align, keep_size, reflect), match)
    mean = mean_of(stack)
    if not align or keep_size:
        return mean
    scales = getattr(shapes, "scales", {})
    ratios = [
        (scales.get(name) is not None, _size(shape, chosen) / _size(aligned, chosen))
        for (name, shape), aligned in zip(named.items(), stack, strict=True)
    ]
    growth = np.mean([ratio for is_scaled, ratio in ratios if is_scaled == max(ratios)[0]])
    return mean + (growth - 1) * (mean - np.nanmean(mean, axis=0))


def _size(shape: np.ndarray, kind: Kind) -> float:
    """A curve's is that of even points along it, so that it does not depend on their spacing."""
    if kind is Kind.LANDMARKS:
        return radius(shape[np.isfinite(shape[:, 0])])
    return radius(Curve(filled(shape, kind is Kind.CLOSED), kind is Kind.CLOSED).even(512))


def named_shapes(shapes: Any) -> dict[str, np.ndarray]:
    named = shapes if isinstance(shapes, Mapping) else dict(enumerate(shapes, 1))
    if not named:
        raise InputError("give at least one shape")
    return {str(name): _checked(f"shape {name}", shape) for name, shape in named.items()}


def _kind(given: str | None, specimens: Any, shapes: list[np.ndarray]) -> Kind:
    return Kind.named(given) if given else getattr(specimens, "kind", None) or common_kind(shapes)


def _check_match(match: str) -> None:
    if match not in list(Match):
        raise InputError(f"match must be one of {', '.join(Match)}, not {match!r}")


def _checked(name: str, value: Any) -> np.ndarray:
    shape = arguments.real_array(name, value)
    if shape.ndim != 2 or shape.shape[1] not in (2, 3) or len(shape) < 3:
        raise InputError(
            f"the {name} needs 3 or more points, one a row, in 2 or 3 columns, not {shape.shape}"
        )
    present = np.isfinite(shape).all(axis=1)
    if not present.any():
        raise InputError(f"all points of the {name} are missing")
    if present.sum() > 1 and not np.ptp(shape[present], axis=0).any():
        raise InputError(f"all points of the {name} coincide")
    return np.where(present[:, None], shape, np.nan)


def _complete(
    start: np.ndarray, specimens: Mapping[str, np.ndarray], kind: Kind, steps: list[Step]
) -> np.ndarray:
    lost, d = np.isnan(start[:, 0]), start.shape[1]
    helpers = {
        name: shape
        for name, shape in specimens.items()
        if shape.shape == start.shape
        and np.isfinite(shape[lost]).any()
        and np.isfinite(shape + start).all(axis=1).sum() > d
    }
    mean = np.full_like(start, np.nan)
    if helpers:
        # Mirror images are welcome here, as the warp undoes a reflection.
        mean = mean_of(superimposed(helpers, kind, Alignment(reflect=True), "index"))
    if unknown := _numbers(lost & np.isnan(mean[:, 0])):
        raise InputError(
            f"the start lacks {_points(unknown)}, which no other specimen helps to estimate. "
            "Choose another start, or make this shape the target"
        )
    text = f"The start lacks {_points(_numbers(lost))}: estimated from {len(helpers)} specimens"
    _note(steps, "estimate", text, shape="start", points=_numbers(lost), specimens=len(helpers))
    known = np.isfinite(start + mean).all(axis=1)
    start[lost] = thin_plate(mean[known], start[known])(mean[lost])
    return start


def _curves(
    start: np.ndarray,
    target: np.ndarray,
    kind: Kind,
    alignment: Alignment,
    match: str,
    keep_start: bool,
    steps: list[Step],
) -> tuple[np.ndarray, np.ndarray, Similarity]:
    closed, ends = kind is Kind.CLOSED, {"start": start, "target": target}
    drops = [cleaning.repeats(shape, closed) for shape in ends.values()]
    if keep_start:
        drops = [drops[0] & False, drops[1] & (len(start) != len(target))]
    elif len(start) == len(target) and drops[0].sum() != drops[1].sum():
        drops = [drops[0] | drops[1]] * 2  # so that the other points still correspond
    for (name, shape), drop in zip(ends.items(), drops, strict=True):
        if (~drop).sum() < 2 + closed:
            raise InputError(f"the {name} has too few points that do not coincide")
        if drop.any():
            text = f"Dropped the {name}'s repeated {_points(_numbers(drop))}"
            _note(steps, "drop", text, shape=name, points=_numbers(drop))
        ends[name] = shape[~drop]
        if closed and not (keep_start and name == "start"):
            ends[name] = _repair(name, ends[name], steps)

    start, target, move, account, _ = correspond(
        ends["start"], ends["target"], kind, alignment, match, not keep_start
    )
    text = f"Points correspond by {account['by']}"
    text += ", with the target reversed" * account.get("reversed", False)
    text += f", from its point {account['first_point']}" if "first_point" in account else ""
    text += f", on {len(start)} points" * (account["by"] != "index")
    _note(steps, "correspond", text, **account, points=len(start))
    if closed and account["by"] != "index" and steps[-2].get("step") != "crosses":
        target = _repair("resampled target", target, steps)
    return start, target, move


def is_mirrored(start: np.ndarray, target: np.ndarray, kind: Kind) -> bool:
    if kind is Kind.LANDMARKS:
        moves = [Alignment(reflect=reflect).fit(target, start) for reflect in (False, True)]
        plain, mirrored = (np.sqrt(np.nanmean((move(target) - start) ** 2)) for move in moves)
    else:
        closed = kind is Kind.CLOSED
        even = [Curve(filled(shape, closed), closed).even(256) for shape in (start, target)]
        plain, mirrored = (
            orders(even[0], even[1], closed, Alignment(reflect=reflect))[1][0].distance
            for reflect in (False, True)
        )
    return bool(fits_far_better(mirrored / radius(start), plain / radius(start)))


def _repair(name: str, outline: np.ndarray, steps: list[Step]) -> np.ndarray:
    if outline.shape[1] != 2 or np.isnan(outline).any() or not outlines.crosses_itself(outline):
        return outline
    if (mended := cleaning.repaired(outline)) is None:
        _note(steps, "crosses", f"The {name} crosses itself too widely to repair", shape=name)
        return outline
    moves = np.linalg.norm(mended - outline, axis=1) / radius(outline)
    moved = int(np.sum(moves > 1e-6))
    text = f"Parted the {name} where it met itself: {moved} points moved by up to {moves.max():.1%}"
    facts = {"shape": name, "points_moved": moved, "largest_move": float(moves.max())}
    _note(steps, "repair", f"{text} of its radius", **facts)
    return mended


def _note(steps: list[Step], step: str, text: str, **facts: Any) -> None:
    steps.append({"step": step, "text": text, **facts})


def _numbers(mask: np.ndarray) -> list[int]:
    return (np.flatnonzero(mask) + 1).tolist()


def _points(numbers: list[int]) -> str:
    return f"point{'s' * (len(numbers) > 1)} {listed(list(map(str, numbers)))}"
