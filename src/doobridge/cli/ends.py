"""From the shapes that were named to the arrays that are bridged."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, final

import numpy as np
from typer import Context, Option

from doobridge.cli.inputs import Choice, as_observed, check_units, complete
from doobridge.cli.outputs import tell, untested
from doobridge.errors import InputError
from doobridge.results.moments import Sampled
from doobridge.shapes import Kind, Prepared, Shapes, prepare, prepare_groups
from doobridge.shapes.finishing import error_of_mean
from doobridge.shapes.metadata import read_rows
from doobridge.shapes.names import listed
from doobridge.shapes.sample import Sample

ExactMeans = Annotated[
    bool, Option("--exact-means", help="End at a group's mean itself, without its standard error.")
]


def refuse_repeats(context: Context) -> None:
    """Of an option that is given twice, the parser would keep the last in silence."""
    given = [word.partition("=")[0] for word in context.obj]
    for option in ("--from", "--to"):
        if given.count(option) > 1:
            raise InputError(
                f"{option} is given {given.count(option)} times, and a bridge has two ends. For "
                "shapes at several times, use `doobridge series SHAPES --time LABEL`"
            )


@final
@dataclass(frozen=True, eq=False)
class Ends:
    """Stacks of starts and targets, and what figures and the summary must know of them.

    `scale` is what a length in the target's file is multiplied by. `errors` are those of ends that
    are groups' means, as from `error_of_mean`. `members` are those groups' specimens, and
    `others` the rest of the start's file.
    """

    starts: np.ndarray
    targets: np.ndarray
    names: tuple[str, str]
    kind: Kind | None = None
    parts: dict[str, slice] = field(default_factory=dict)
    faces: np.ndarray | None = None
    scale: float = 1.0
    steps: tuple[dict[str, Any], ...] = ()
    errors: tuple[np.ndarray | None, np.ndarray | None] = (None, None)
    others: Mapping[str, np.ndarray] = field(default_factory=dict)
    members: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def seen(self) -> np.ndarray:
        return np.isfinite(self.targets).all(axis=(0, -1))

    def summary(self) -> dict[str, Any]:
        return {
            "names": self.names,
            "kind": self.kind,
            "parts": {name: [rows.start + 1, rows.stop] for name, rows in self.parts.items()},
            "points": self.seen.size,
            "points_observed": int(self.seen.sum()),
            "unobserved": (np.flatnonzero(~self.seen) + 1).tolist(),
            "aligned": any(step["step"] == "align" for step in self.steps),
            "preparation": self.steps,
        }

    def tested(self, paths: Sampled) -> dict[str, Any]:
        """What the paths' bands cover of the other specimens, for the summary."""
        from doobridge.inference.specimens.held_out import between_ends

        if not self.others or self.kind is None:
            return untested("there are no other shapes in the start's file")
        try:
            return between_ends(paths, self.others, self.kind).as_dict()
        except InputError as error:
            return untested(str(error))


def prepared_ends(
    start: Choice, target: Choice, how: dict[str, Any], members: bool, observed: str | None
) -> Ends:
    """`how` has the keywords of `prepare`."""
    if how["keep_size"] or not how["align"]:
        check_units(start, target)
    if how["match"] != "index":
        start.members.require_correspondence(target.members)
    steps, own = [], set(target.members if start.file is target.file else ())
    if how["kind"] is Kind.LANDMARKS:
        lengths = [len(shape) for end in (start, target) for shape in end.members.values()]
        start, target = start.resampled_like(start), target.resampled_like(start)
        if lengths != [len(shape) for end in (start, target) for shape in end.members.values()]:
            steps.append(
                {"step": "resample", "text": f"Curves resampled as those of {start.first}"}
            )
    others = start.file.subset(set(start.file) - own)
    try:
        if members:
            ready = prepare_groups(start.members, target.members, specimens=start.file, **how)
        else:
            first, last = (end.mean(**how) for end in (start, target))
            last = as_observed(last, observed, target.source)
            first = _completed(first, others, steps)
            ready = prepare(first, last, specimens=others, **how)
            steps += [_mean_step(end) for end in (start, target) if len(end.members) > 1]
    except InputError as error:
        raise InputError(f"from {start.source} to {target.source}: {error}") from None
    parts = start.file.parts[start.first] if ready.kind is Kind.LANDMARKS else {}
    ends = from_prepared(
        ready, (start.label, target.label), steps, parts=parts, faces=start.file.faces[start.first]
    )
    ends = replace(ends, others=others.subset(set(others) - set(start.members)))
    if members:
        return ends
    errors = group_error(start, ready.start, how), group_error(target, ready.target, how)
    groups = [end.members for end in (start, target) if len(end.members) > 1]
    averaged = {f"{k} {name}": x for k, group in enumerate(groups) for name, x in group.items()}
    return replace(ends, errors=errors, members=averaged)


def _completed(start: np.ndarray, others: Shapes, steps: list[dict[str, Any]]) -> np.ndarray:
    """As `complete` fills it in. With too few specimens for that, it is left to `prepare`."""
    if not (lost := (np.flatnonzero(np.isnan(start[:, 0])) + 1).tolist()):
        return start
    from doobridge.model.specimens.completing import completions

    try:
        sample = Sample.of(others, start)
        whole = completions({"": start}, sample, 1, np.random.default_rng(0))[""].mean
    except InputError:
        return start
    points, count = f"point{'s' * (len(lost) > 1)} {listed(list(map(str, lost)))}", len(sample) - 1
    text = f"The start lacks {points}: estimated from the other specimens, as by `complete`"
    steps.append(
        {"step": "estimate", "text": text, "shape": "start", "points": lost, "specimens": count}
    )
    return whole


def group_error(group: Choice, mean: np.ndarray, how: dict[str, Any]) -> np.ndarray | None:
    """That of the group's prepared mean. One with unobserved points is left to the bridge."""
    if len(group.members) == 1 or np.isnan(mean).any():
        return None
    members = [prepare(mean, x, keep_start=True, **how).target for x in group.members.values()]
    return error_of_mean(np.array(members))


def from_prepared(
    ready: Prepared, names: tuple[str, str], before: list[dict[str, Any]], **drawing: Any
) -> Ends:
    steps = (*before, *ready.steps)
    tell(*(step["text"] for step in steps if "specimen" not in step))
    starts, targets = (x.reshape(-1, *x.shape[-2:]) for x in (ready.start, ready.target))
    return Ends(
        starts, targets, names, ready.kind, scale=ready.alignment.scale, steps=steps, **drawing
    )


def plain_ends(
    start: Choice,
    target: Choice,
    kind: Kind | None,
    members: bool,
    observed: str | None,
    match: str,
) -> Ends:
    """Functions and fields, which are taken as they are."""
    if match != "index":
        start.members.require_correspondence(target.members)
    target = replace(target, members=target.members.in_order_of(start.file, start.first))
    starts, targets = stack_of(start), stack_of(target)
    steps = [_mean_step(end) for end in (start, target) if len(end.members) > 1 and not members]
    first, last = (
        error_of_mean(x) if len(x) > 1 and not members else None for x in (starts, targets)
    )
    if not members:
        starts = starts.mean(axis=0)[None]
        targets = as_observed(targets.mean(axis=0), observed, target.source)[None]
    complete(starts.mean(axis=0), start.source)
    if members:
        complete(targets.mean(axis=0), target.source)
    return Ends(
        starts, targets, (start.label, target.label), kind, steps=tuple(steps), errors=(first, last)
    )


def stack_of(choice: Choice) -> np.ndarray:
    if len({state.shape for state in choice.members.values()}) > 1:
        raise InputError(f"the members of {choice.source} differ in their numbers of points")
    return np.array(list(choice.members.values()))


def read_pairs(path: Path, files: tuple[Shapes, Shapes]) -> tuple[Choice, Choice, np.ndarray]:
    """The specimens that a table of names pairs, and each pair as two positions among them."""
    header, rows = read_rows(path)
    if len(header) < 2:
        raise InputError(f"{path} needs two columns: the start's name and the target's")
    if any(file.has(name) for file, name in zip(files, header, strict=False)):
        rows = [header, *rows]
    elif not rows:
        raise InputError(f"{path} names no specimens")
    ends, places = [], []
    for column, (label, file) in enumerate(zip(("starts", "targets"), files, strict=True)):
        names = [file.find(row[column]) for row in rows]
        ends.append(Choice(label, f"the {label} in {path}", file.subset(names), file))
        places.append([list(ends[-1].members).index(name) for name in names])
    return ends[0], ends[1], np.transpose(places)


def _mean_step(group: Choice) -> dict[str, Any]:
    text = f"{group.label} is the mean of {len(group.members)} specimens"
    return {"step": "mean", "text": text, "specimens": list(group.members)}
