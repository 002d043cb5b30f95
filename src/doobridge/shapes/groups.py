"""Prepare two sets of shapes, so that any start can be bridged to any target."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from doobridge.errors import InputError
from doobridge.shapes.preparation import Prepared, named_shapes, prepare, procrustes_mean


def prepare_groups(
    starts: Any, targets: Any, *, specimens: Mapping[str, np.ndarray] | None = None, **how: Any
) -> Prepared:
    """As `prepare`, for two mappings or lists. `start` and `target` are `(shapes, points, d)`.

    Every member is put on the points of the starts' mean and aligned to it. Missing points are
    estimated from `specimens`, or else from the members.
    """
    how["kind"] = how.get("kind") or getattr(specimens or starts, "kind", None)
    groups = named_shapes(starts), named_shapes(targets)
    everyone = {str(k): shape for k, shape in enumerate(s for g in groups for s in g.values())}
    specimens = specimens or everyone
    means = prepare(
        *(procrustes_mean(group, **how) for group in groups), specimens=specimens, **how
    )
    how["kind"] = means.kind
    steps, stacks = [step for step in means.steps if step["step"] == "kind"], []
    for group in groups:
        members = []
        for name, shape in group.items():
            try:
                whole = prepare(shape, shape, specimens=specimens, **how)
                ready = prepare(means.start, whole.start, keep_start=True, **how)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            members.append(ready.target)
            own = [step for step in whole.steps if step.get("shape") == "start"]
            own += [step for step in ready.steps if step["step"] != "kind"]
            steps += [step | {"specimen": name} for step in own]
        stacks.append(np.array(members))
    text = f"Put {len(stacks[0])} starts and {len(stacks[1])} targets on the starts' mean"
    steps.insert(1, {"step": "members", "text": text})
    return Prepared(stacks[0], stacks[1], means.kind, means.alignment, tuple(steps))
