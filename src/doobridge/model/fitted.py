"""All that `fit` makes, and so all that a model file holds."""

from dataclasses import dataclass
from typing import final

from doobridge.domains import Shape
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.specification import Specification
from doobridge.model.vectors.bridges import VectorBridges


@final
@dataclass(frozen=True, eq=False)
class Fitted:
    """Either the `bridges` of a field, to typical targets and to any far one, or `vectors`.

    `checking_grid` is the default of `Model.check`.
    """

    spec: Specification
    checking_grid: Shape
    bridges: tuple[Bridge, ...] = ()
    vectors: VectorBridges | None = None
