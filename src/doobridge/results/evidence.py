"""What is known of the law of a bridge whose paths are not corrected by weights."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, final

from doobridge.results.diagnostics import Diagnostics

# From the weakest evidence to the strongest.
_CALIBRATIONS = ("failed", "none", "inconclusive", "passed", None)


@final
@dataclass(frozen=True)
class Evidence:
    """`method` and `figures` begin the diagnostics of every result.

    `reach` is, for each component, the farthest that the free paths of the calibration went from
    their start. Without it no finite path counts as absurd.
    """

    method: str
    figures: dict[str, Any]
    reach: list[float] | None = None

    def diagnostics(self, redrawn: int) -> Diagnostics:
        counted = {"redrawn": redrawn} if redrawn or self.reach is not None else {}
        return Diagnostics(self.method, self.figures | counted)


def merged(parts: Iterable[Diagnostics | None]) -> Diagnostics | None:
    """For paths that were made in several parts: every method, and the weakest evidence."""
    if not (given := [part for part in parts if part is not None]):
        return None
    methods = dict.fromkeys(method for part in given for method in part.method.split("; "))
    weakest = min(given, key=_strength)
    counts = [part["redrawn"] for part in given if "redrawn" in part.evidence]
    counted = {"redrawn": sum(counts)} if counts else {}
    return Diagnostics("; ".join(methods), {**weakest.evidence, **counted})


def _strength(part: Diagnostics) -> tuple[int, float]:
    return _CALIBRATIONS.index(part.evidence.get("calibration")), part.evidence.get("ess", 1.0)
