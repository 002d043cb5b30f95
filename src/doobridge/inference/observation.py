"""A noisy or partial view of the end state."""

from dataclasses import dataclass
from typing import Any, Self, final

import numpy as np
from jaxtyping import Bool, Float

from doobridge.domains import Domain
from doobridge.errors import InputError
from doobridge.validation import arguments


@final
@dataclass(frozen=True, eq=False)
class Observation:
    """`values` are zero where they are not `seen`."""

    values: Float[np.ndarray, "*grid d"]
    seen: Bool[np.ndarray, "*grid d"]
    noise: float

    @classmethod
    def of(cls, target: Any, noise: float, observed: Any) -> Self:
        if (noise := arguments.finite("noise", noise)) < 0:
            raise InputError(f"noise is a standard deviation and cannot be negative, as {noise} is")
        values = arguments.real_array("target", target)
        seen = np.ones(values.shape, bool) if observed is None else np.asarray(observed)
        if seen.dtype != bool or seen.shape not in (values.shape, values.shape[:-1]):
            raise InputError(
                f"observed must be a mask of True and False with shape {values.shape[:-1]} or "
                f"{values.shape}, not {seen.dtype} with shape {seen.shape}"
            )
        seen = np.broadcast_to(seen if seen.ndim == values.ndim else seen[..., None], values.shape)
        if not seen.any():
            raise InputError(
                "observed is False everywhere; for no condition at all use db.simulate"
            )
        name = "target (mark missing points with `observed`)"
        return cls(arguments.finite_array(name, np.where(seen, values, 0)), seen, noise)

    @property
    def is_exact(self) -> bool:
        return self.noise == 0 and bool(self.seen.all())

    def spread_out(
        self, changes: Float[np.ndarray, "n seen"], domain: Domain
    ) -> Float[np.ndarray, "n values"]:
        """Changes to the seen values, carried smoothly into the gaps."""
        from scipy.spatial.distance import cdist

        places, d = domain.embedding(self.values.shape[:-1]), self.values.shape[-1]
        whole = np.zeros((len(changes), len(places), d))
        whole[:, self.seen.reshape(-1, d)] = changes
        for axis, seen in enumerate(self.seen.reshape(-1, d).T):
            weights = (cdist(places[~seen], places[seen]) + 1e-9) ** -3
            weights /= weights.sum(axis=1, keepdims=True)
            whole[:, ~seen, axis] = whole[:, seen, axis] @ weights.T
        return whole.reshape(len(changes), -1)
