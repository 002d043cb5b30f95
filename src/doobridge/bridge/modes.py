"""The modes of a coupled field's linear drift, in which its reverse steps are block diagonal."""

from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Float

from doobridge.numerics import ratio

# A step's matrices cost the square of a block's size, and the cube to find.
_ONE_BLOCK, _BLOCK = 256, 128

Blocks = Float[Any, "blocks size size"]


class Modes(eqx.Module):
    """An orthogonal basis of functions, in blocks. It acts on NumPy's arrays and on JAX's."""

    basis: Float[Any, "points modes"]
    blocks: int = eqx.field(static=True)

    @classmethod
    def of(cls, linear: np.ndarray, d: int) -> Self:
        """The eigenvectors of the symmetric part of the drift, pooled over the components."""
        own = [linear[k::d, k::d] for k in range(d)]
        basis = np.linalg.eigh(sum(-ratio(m + m.T, np.abs(m).max()) for m in own))[1]
        blocks = 1 if len(linear) <= _ONE_BLOCK else min(-(-len(linear) // _BLOCK), len(basis))
        return cls(np.pad(basis, [(0, 0), (0, -len(basis) % blocks)]), blocks)

    def analysis(self, states: Any, d: int) -> Any:
        """`(n, *grid, d)` to `(blocks, n, size)`."""
        values = states.reshape(len(states), -1, d).swapaxes(1, 2).reshape(-1, len(self.basis))
        modes = (values @ self.basis).reshape(len(states), d, self.blocks, -1)
        return modes.transpose(2, 0, 1, 3).reshape(self.blocks, len(states), -1)

    def synthesis(self, blocks: Any, shape: tuple[int, ...]) -> Any:
        modes = blocks.reshape(*blocks.shape[:2], shape[-1], -1).transpose(1, 2, 0, 3)
        values = modes.reshape(-1, self.basis.shape[1]) @ self.basis.T
        return values.reshape(len(modes), shape[-1], -1).swapaxes(1, 2).reshape(-1, *shape)

    def diagonal(self, matrix: np.ndarray, d: int) -> Blocks:
        """The blocks of a matrix on flat states."""
        rows = self.analysis(matrix, d)
        return np.array([self.analysis(block.T, d)[k].T for k, block in enumerate(rows)])
