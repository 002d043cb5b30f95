"""The modes of a coupled field's linear drift, in which its reverse steps are block diagonal."""

import math
from functools import partial
from typing import Any, Self, final

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int

from doobridge.domains import Domain, Shape
from doobridge.numerics.formulas import ratio
from doobridge.processes.steppers.exponential import Exponential
from doobridge.runtime.devices import compiled

# A step's matrices cost the square of a block's size, and the cube to find.
_ONE_BLOCK, _BLOCK = 256, 128

Blocks = Float[Any, "blocks size size"]


@final
class Modes(eqx.Module):
    """Functions in blocks, from the least damped up. It acts on NumPy's arrays and on JAX's.

    They are the orthogonal columns of `basis`, or else those of `domain`. `order` sorts them, and
    pads the last block with an index beyond them.
    """

    basis: Float[Any, "points points"] | None
    order: Int[Any, "blocks modes"]
    rank: Int[Any, " points"]
    domain: Domain = eqx.field(static=True)

    @classmethod
    def of(cls, stepper: Exponential) -> Self:
        """The eigenvectors of the symmetric part of the drift, pooled over the components."""
        linear, (*grid, d) = np.asarray(stepper.linear, float), stepper.origin.shape
        points, domain = math.prod(grid), stepper.grid.domain
        if stepper.is_modal:
            basis, rates, domain = None, -linear.sum(axis=-1).ravel(), domain.insulated()
        else:
            own = [linear[k::d, k::d] for k in range(d)]
            rates, basis = np.linalg.eigh(sum(-ratio(m + m.T, np.abs(m).max()) for m in own))
        blocks = 1 if points * d <= _ONE_BLOCK else min(-(-points * d // _BLOCK), points)
        order = np.argsort(rates, kind="stable")
        padded = np.pad(order, (0, -points % blocks), constant_values=points)
        return cls(basis, padded.reshape(blocks, -1), order.argsort(), domain)

    def analysis(self, states: Any) -> Any:
        """`(n, *grid, d)` to `(blocks, n, size)`."""
        n, d = len(states), states.shape[-1]
        if self.basis is None:
            modes = _modal(self.domain, states)
            return self._blocked(
                np.array(modes, float) if isinstance(states, np.ndarray) else modes
            )
        values = states.reshape(n, -1, d).swapaxes(1, 2).reshape(n * d, -1)
        return self._blocked((values @ self.basis).reshape(n, d, -1).swapaxes(1, 2))

    def synthesis(self, blocks: Array, shape: Shape) -> Array:
        n, d = blocks.shape[1], shape[-1]
        modes = blocks.reshape(len(blocks), n, d, -1).transpose(1, 2, 0, 3).reshape(n, d, -1)
        modes = modes[..., self.rank]
        if self.basis is None:
            return _modal(self.domain, modes.swapaxes(1, 2).reshape(n, *shape))
        values = modes.reshape(n * d, -1) @ self.basis.T
        return values.reshape(n, d, -1).swapaxes(1, 2).reshape(n, *shape)

    def linear_step(self, stepper: Exponential) -> tuple[Blocks, Float[np.ndarray, "blocks size"]]:
        """What the linear drift does in a step, and the damping of each mode in it."""
        from scipy.linalg import expm

        linear = np.asarray(stepper.linear, float) * float(stepper.h) * stepper.substeps
        if self.basis is None:
            rates = -self._blocked(linear[None])[:, 0]
            return np.exp(-rates)[:, None] * np.eye(rates.shape[1]), rates

        def diagonal(matrix: np.ndarray) -> Blocks:
            rows = self.analysis(matrix.reshape(-1, *stepper.origin.shape))
            columns = (block.T.reshape(-1, *stepper.origin.shape) for block in rows)
            return np.array([self.analysis(block)[k].T for k, block in enumerate(columns)])

        rates = -np.diagonal(diagonal(linear), axis1=1, axis2=2)
        return diagonal(expm(linear)), np.maximum(rates, 0)

    def _blocked(self, modes: Any) -> Any:
        n, d, xp = len(modes), modes.shape[-1], modes.__array_namespace__()
        padded = xp.pad(modes.reshape(n, -1, d), [(0, 0), (0, 1), (0, 0)])
        return padded[:, self.order].transpose(1, 0, 3, 2).reshape(len(self.order), n, -1)


@partial(compiled, static="domain")
def _modal(domain: Domain, states: Array) -> Array:
    return jax.vmap(domain.modal)(states)
