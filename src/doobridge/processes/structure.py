"""What may be assumed of a process beyond its equation, so that work can be skipped.

A built-in process states such facts, and is final. They hold for its own equation alone, so
`structured` assumes nothing of a user's process, or of a subclass that changes the equation.
"""

import math
from typing import ClassVar, Self, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid, Shape
from doobridge.errors import InputError
from doobridge.processes.base import Process, State
from doobridge.processes.bounds import Bounds
from doobridge.processes.damping import Damping

_EQUATION = ("drift", "noise", "dw_shape", "damping", "state_space")


class Structured(Process):
    """A process with the facts that are known of its law. Each default is true of any process."""

    has_drift: ClassVar[bool] = True
    # Whether `f` is affine and `g` constant, so that the auxiliary bridge is the whole bridge.
    is_linear: ClassVar[bool] = False
    # Whether a subset of the points has the same law with the others as without them.
    is_consistent: ClassVar[bool] = False

    def known_variance(self) -> float | None:
        """The diagonal of `a = g g*`, if it is one constant."""
        return None

    def is_steady_noise(self) -> bool:
        """Whether `f = 0` and the diagonal of `a` is constant."""
        return not self.has_drift and self.known_variance() is not None

    def has_ito_correction(self) -> bool:
        """Whether `Σₖ ∇gₖ · gₖ` may differ from zero, on any one basis."""
        return True

    def strain_rate(self) -> float:
        """The variance per unit time of the relative change that steady noise makes in itself."""
        return 0.0

    def finest_detail(self) -> float | None:
        """A length in the domain that the drift makes and the training grid must resolve."""
        return None

    def placed_on(self, state: np.ndarray) -> Self:
        """The process for states that lie as `state` does, if it belongs to a place in space."""
        return self

    def recentred(self, start: np.ndarray) -> tuple[Self, np.ndarray]:
        """The process and start with the same deviations, for which float32 keeps most digits."""
        return self, start

    def covariance(self, t: Array, x: State, grid: Grid) -> Float[Array, "values values"]:
        """`a = g g*` as a matrix. Only path weights need it, and only for small states."""
        size = math.prod(shape := self.dw_shape(grid, x.shape[-1]))
        columns = jax.vmap(lambda dw: self.noise(t, x, grid, dw.reshape(shape), jnp.zeros(0)))
        root = columns(jnp.eye(size, dtype=jnp.float32)).reshape(size, -1)
        return root.T @ root

    def basis_shape(self, d: int) -> Shape:
        """That of the normal numbers which pick a fresh basis for `g` in each step, if any do."""
        return (0,)

    def for_one_basis(self, points: int) -> Self:
        """This process, with a basis rich enough to move that many points along a whole path."""
        return self

    def on_fixed_basis(
        self, start: np.ndarray, end: np.ndarray, std: np.ndarray, lost: float = 1e-3
    ) -> "Structured":
        """This process with no random basis, so that a path is a function of `dw` alone.

        It may miss the share `lost` of the variance within three `std` of the way to `end`.
        """
        return self

    def on_stored_basis(self, arrays: dict[str, np.ndarray]) -> "Structured":
        """What `on_fixed_basis` returned, from its array fields as a model file keeps them."""
        return self


@final
class General(Structured):
    """The equation of `process`, with nothing assumed."""

    process: Process

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        return self.process.drift(t, x, grid)

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        return self.process.noise(t, x, grid, dw, basis)

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        return self.process.dw_shape(grid, d)

    def damping(self, grid: Grid) -> Damping:
        return self.process.damping(grid)

    def state_space(self) -> Bounds | None:
        return self.process.state_space()


def structured(process: Process) -> Structured:
    """`process` itself, if its equation is that of a final class; otherwise `General(process)`."""
    if not isinstance(process, Structured):
        return General(process)
    own = type(process)
    for kind in own.__mro__:
        is_unchanged = all(getattr(own, part) is getattr(kind, part, None) for part in _EQUATION)
        if vars(kind).get("__final__") and is_unchanged:
            return process
    if 0 not in process.basis_shape(1):
        raise InputError(
            f"{own.__name__} changes the equation of a flow, whose random waves then give no known "
            "law. Subclass db.Process, and write the noise on a fixed basis"
        )
    return General(process)
