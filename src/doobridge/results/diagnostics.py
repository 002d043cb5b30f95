"""How a result was sampled, and the evidence that its law is right."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, final


@final
@dataclass(frozen=True)
class Diagnostics:
    """`paths.diagnostics`. Printing it gives one line.

    method: how the paths were proposed, and what corrected them.
    evidence: figures by name, such as "ess" or "calibration"; `diagnostics[name]` reads one.
    """

    method: str
    evidence: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.evidence[name]

    def as_dict(self) -> dict[str, Any]:
        return {"method": self.method, **self.evidence}

    def __str__(self) -> str:
        figures = ", ".join(
            f"{name.replace('_', ' ')} {f'{value:.3g}' if isinstance(value, float) else value}"
            for name, value in self.evidence.items()
        )
        return f"{self.method}: {figures}" if figures else self.method
