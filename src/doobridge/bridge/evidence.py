"""What is known of the law of a bridge whose paths are not corrected by weights."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Evidence:
    """`method` and `figures` begin the diagnostics of every result.

    `reach` is, for each component, the farthest that the free paths of the calibration went from
    their start. Without it no finite path counts as absurd.
    """

    method: str
    figures: dict[str, Any]
    reach: list[float] | None = None
