"""A domain's grid, as compiled code sees it."""

from typing import Self, final

import equinox as eqx
from jaxtyping import Array, Float

from doobridge.domains.base import Domain, Shape


@final
class Grid(eqx.Module):
    domain: Domain = eqx.field(static=True)
    coordinates: Float[Array, "*grid k"]

    @classmethod
    def of(cls, domain: Domain, shape: Shape) -> Self:
        return cls(domain, domain.locate(shape))  # type: ignore[arg-type]

    def insulated(self) -> Self:
        return type(self)(self.domain.insulated(), self.coordinates)

    @property
    def shape(self) -> Shape:
        return self.coordinates.shape[:-1]
