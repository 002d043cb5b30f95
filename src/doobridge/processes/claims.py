"""What a built-in process claims about its law, and what a subclass may inherit of that.

A claim, such as that there is no drift, lets other code skip work. It holds for the equation that
it was written for, so a subclass that replaces a part of the equation loses it, unless it makes the
claim again.
"""

import copy
from typing import Any, Self

import numpy as np
from jaxtyping import Array

from doobridge.domains import Grid
from doobridge.processes.base import Process, State
from doobridge.processes.frozen_basis import covariance_over_bases, with_frozen_basis

_DRIFT, _NOISE = ("drift", "damping", "state_space"), ("noise", "dw_shape", "basis_shape")
# Each claim, and the parts of the equation that it rests on.
_CLAIMS = {
    "has_drift": _DRIFT,
    "known_variance": _NOISE,
    "covariance": _NOISE,
    "for_one_basis": ("dw_shape", "basis_shape"),
    "is_linear": _DRIFT + _NOISE,
    "end_law": _DRIFT + _NOISE,
    "recentred": _DRIFT + _NOISE,
    "on_fixed_basis": _DRIFT + _NOISE,
    "smoothness_in_space": _DRIFT + _NOISE,
}


class BuiltIn(Process):
    """The base of the built-in processes. What it has for a claim is true of every process."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for claim, parts in _CLAIMS.items():
            for kind in cls.__mro__:
                if claim in vars(kind):
                    break
                is_users = not kind.__module__.startswith(f"{__package__}.")
                if is_users and vars(kind).keys() & parts:
                    setattr(cls, claim, getattr(BuiltIn, claim))
                    break

    def end_law(self, start: np.ndarray, duration: float) -> tuple[np.ndarray, float] | None:
        """If the end is Gaussian: its mean less the start, and its covariance over the noise's."""
        return None

    def on_fixed_basis(
        self, start: np.ndarray, end: np.ndarray, spread: np.ndarray, lost: float = 1e-3
    ) -> Process:
        return with_frozen_basis(self, start.shape[-1])

    def covariance(self, t: Array, x: State, grid: Grid) -> Array:
        if 0 in self.basis_shape(x.shape[-1]):
            return super().covariance(t, x, grid)
        return covariance_over_bases(self, t, x, grid)

    def _with(self, **fields: Any) -> Self:
        """A copy with these fields changed. A subclass may have any constructor."""
        changed = copy.copy(self)
        for name, value in fields.items():
            object.__setattr__(changed, name, value)
        return changed
