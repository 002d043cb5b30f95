"""The guides of a small state to the arrays of a model file, and back."""

import dataclasses
from typing import Any

import numpy as np

from doobridge.guides.reverse.specification import Specification
from doobridge.guides.vectors.auxiliary import Auxiliary
from doobridge.guides.vectors.control import Control
from doobridge.guides.vectors.guide import End, Guide
from doobridge.model.vectors.bridges import VectorBridges
from doobridge.model.vectors.learning import Learned
from doobridge.operator.weights import named_weights, with_weights
from doobridge.processes.bounds import Bounds
from doobridge.processes.steppers.splitting import Splitting
from doobridge.storage.container import Arrays, under


def arrays_of(vectors: VectorBridges) -> dict[str, Any]:
    learned = vectors.learned
    arrays: dict[str, Any] = {"reverse/ends": learned.ends, "reverse/length": learned.length}
    if learned.box is not None:
        arrays["box"] = [learned.box.low, learned.box.high]
    for part, guide in (("reverse", learned.reverse), ("forward", vectors.forward)):
        if guide is not None:
            own = vars(guide.auxiliary) | named_weights(guide.operator) | {"steps": guide.steps}
            own |= guide.end._asdict() if guide.end else {}
            arrays |= {f"{part}/{name}": array for name, array in own.items()}
    return arrays


def restored(spec: Specification, arrays: Arrays) -> VectorBridges:
    problem, settings, seed = spec.problem, spec.settings, spec.seed
    box = Bounds(*arrays["box"]) if "box" in arrays else None
    how = Splitting.of(problem, box), settings.width, settings.levels, np.random.default_rng(0)
    blank = Control.new_operator(*how)

    def guide(part: str) -> Guide:
        own = under(part, arrays)
        auxiliary = Auxiliary(*(own[field.name] for field in dataclasses.fields(Auxiliary)))
        end = End(*(own[name] for name in End._fields)) if part == "forward" else None
        return Guide(auxiliary, with_weights(blank, own), own["steps"].item(), end)

    typical = guide("reverse"), arrays["reverse/length"].item(), arrays["reverse/ends"]
    forward = guide("forward") if "forward/steps" in arrays else None
    return VectorBridges(Learned(problem, settings, seed, box, *typical), forward)
