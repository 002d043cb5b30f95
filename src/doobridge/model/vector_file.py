"""The guides of a small state to the arrays of a model file, and back."""

import dataclasses
from typing import Any

import numpy as np

from doobridge.bridge import Settings
from doobridge.guides.auxiliary import Auxiliary
from doobridge.guides.control import Control
from doobridge.guides.guide import End, Guide
from doobridge.model.vector_learning import Learned
from doobridge.model.vectors import VectorBridges
from doobridge.operator.weights import named_weights, with_weights
from doobridge.processes.bounds import Bounds
from doobridge.processes.problem import Problem
from doobridge.processes.splitting import Splitting
from doobridge.storage.container import Arrays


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


def restored(problem: Problem, settings: Settings, seed: int, arrays: Arrays) -> VectorBridges:
    box = Bounds(*arrays["box"]) if "box" in arrays else None
    how = Splitting.of(problem, box), settings.width, settings.levels, np.random.default_rng(0)
    blank = Control.new_operator(*how)

    def guide(part: str) -> Guide:
        own = {name.removeprefix(f"{part}/"): array for name, array in arrays.items()}
        auxiliary = Auxiliary(*(own[field.name] for field in dataclasses.fields(Auxiliary)))
        end = End(*(own[name] for name in End._fields)) if part == "forward" else None
        return Guide(auxiliary, with_weights(blank, own), own["steps"].item(), end)

    typical = guide("reverse"), arrays["reverse/length"].item(), arrays["reverse/ends"]
    forward = guide("forward") if "forward/steps" in arrays else None
    return VectorBridges(Learned(problem, settings, seed, box, *typical), forward)
