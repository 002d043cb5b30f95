"""The arguments that `smooth` and `reconstruct` share, checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np

from doobridge.domains import Domain, Points
from doobridge.errors import InputError
from doobridge.processes.base import Process
from doobridge.validation import arguments

# The parameter that gives each specimen a branch of its own, in percent of the whole duration.
VARIATION = "variation"


@final
@dataclass
class Options:
    process: Process
    domain: Domain
    noise: float
    infer: Sequence[str]
    priors: Mapping[str, Any]
    fixed: Mapping[str, float]
    aligned: bool
    linearised: bool
    chains: bool
    n: int
    seed: int
    progress: bool
    checkpoint: Path | None

    @classmethod
    def of(
        cls,
        process: Any,
        domain: Any,
        noise: Any,
        infer: Any,
        priors: Any,
        fixed: Any,
        *,
        n: Any,
        seed: Any,
        checkpoint: Any,
        **flags: bool,
    ) -> "Options":
        if not isinstance(process, Process):
            raise InputError(f"process must be one such as db.Brownian(0.1), not {process!r}")
        if not isinstance(domain := Points() if domain is None else domain, Domain):
            raise InputError(f"domain must be one such as db.Circle(), not {domain!r}")
        fixed = {name: arguments.finite(name, x) for name, x in mapping("fixed", fixed).items()}
        if (noise := arguments.finite("noise", fixed.get("noise", noise))) < 0:
            raise InputError(f"noise must be at least 0, not {noise:g}")
        if both := [name for name in names_of(infer) if name in fixed]:
            raise InputError(f"{both[0]!r} is both in `infer` and in `fixed`")
        return cls(
            process,
            domain,
            noise,
            names_of(infer),
            mapping("priors", priors),
            fixed,
            n=arguments.paths(n),
            seed=arguments.whole("seed", seed, least=0),
            checkpoint=None if checkpoint is None else Path(checkpoint),
            **flags,
        )

    @property
    def is_exact(self) -> bool:
        return self.noise == 0 and "noise" not in self.infer

    @property
    def has_variation(self) -> bool:
        return VARIATION in self.infer or VARIATION in self.fixed


def names_of(names: Any) -> list[Any]:
    """One name, several, or none."""
    if names is None:
        return []
    return list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def mapping(name: str, value: Any) -> Mapping[Any, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{name} must be a dictionary, not {value!r}")
    return value or {}
