"""The user's own process."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from doobridge.domains import Grid, Shape
from doobridge.errors import InputError
from doobridge.processes.base import State
from doobridge.processes.bounds import Bounds
from doobridge.processes.damping import Damping
from doobridge.processes.structure import Structured
from doobridge.validation import arguments, limits


@final
@dataclass(frozen=True, eq=False)
class _UserFunction:
    """Hashed by identity, so that any callable can be a static part of a compiled process."""

    signature: str
    function: Callable[..., Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"{self.signature} must be a function, not {self.function!r}")

    def __call__(self, t: Array, x: State, *rest: Array) -> State:
        try:
            value = jnp.asarray(self.function(t, x, *rest))
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"{self.signature} must be written with jax.numpy, with jnp.where in place of "
                f"`if`: {str(error).splitlines()[0]}"
            ) from error
        except Exception as error:
            raise InputError(
                f"{self.signature} failed on a state of shape {x.shape}: "
                f"{type(error).__name__}: {error}\n"
                "It must work on every grid that is used: see `points` in `fit`."
            ) from error
        if jnp.iscomplexobj(value):
            raise InputError(f"{self.signature} must return real numbers, not {value.dtype}")
        stretches = value.ndim == x.ndim and all(
            size in (1, full) for size, full in zip(value.shape, x.shape, strict=True)
        )
        if value.size != 1 and not stretches:
            raise InputError(
                f"{self.signature} must return the shape of x, {x.shape}, not {value.shape}"
            )
        return jnp.broadcast_to(value.reshape(()) if value.size == 1 else value, x.shape)


@final
class SDE(Structured):
    """The Itô process `dX = (diffusivity ΔX + drift(t, X, s)) dt + noise(t, X, s, dW)`.

    `x` is `(*grid, d)` and `s` is `(*grid, k)`, so one definition serves every grid. `noise` must
    be linear in `dw`, which has `noise_shape`, or the shape of `x` if that is `None`.
    `bounds` is `(low, high)` of the state space; a bound that the process reaches reflects it.
    `diffusivity` is a number, or one for each value at a point; nothing flows through a boundary.
    """

    _drift: _UserFunction = eqx.field(static=True, repr=False)
    _noise: _UserFunction = eqx.field(static=True, repr=False)
    noise_shape: Shape | None = eqx.field(static=True)
    diffusivity: tuple[float, ...] = eqx.field(static=True)
    _bounds: Bounds | None = eqx.field(repr=False)

    def __init__(
        self,
        drift: Callable[..., Any],
        noise: Callable[..., Any],
        noise_shape: int | Sequence[int] | None = None,
        *,
        diffusivity: float | Sequence[float] = 0,
        bounds: tuple[Any, Any] | None = None,
    ) -> None:
        rates = np.ravel(arguments.finite_array("diffusivity", diffusivity))
        if not rates.size or rates.min() < 0:
            raise InputError(f"diffusivity must be zero or positive, not {diffusivity!r}")
        self.diffusivity = tuple(rates.tolist())
        self._bounds = None if bounds is None else Bounds.of(bounds)
        self._drift = _UserFunction("drift(t, x, s)", drift)
        self._noise = _UserFunction("noise(t, x, s, dw)", noise)
        self.noise_shape = (
            None
            if noise_shape is None
            else tuple(arguments.whole("noise_shape", size) for size in np.ravel(noise_shape))
        )
        arguments.whole(
            "the size of dw", math.prod(self.noise_shape or ()), most=10 * limits.POINTS
        )

    def drift(self, t: Array, x: State, grid: Grid) -> State:
        return self._drift(t, x, grid.coordinates)

    def noise(self, t: Array, x: State, grid: Grid, dw: Array, basis: Array) -> State:
        return self._noise(t, x, grid.coordinates, dw)

    def damping(self, grid: Grid) -> Damping:
        if not any(self.diffusivity):
            return Damping()
        domain = grid.domain.insulated()
        rates = np.multiply.outer(domain.laplacian(grid.shape), self.diffusivity)
        return Damping(rates.astype(np.float32), domain=domain)

    def state_space(self) -> Bounds | None:
        return self._bounds

    def dw_shape(self, grid: Grid, d: int) -> Shape:
        if len(self.diffusivity) not in (1, d):
            raise InputError(
                f"diffusivity has {len(self.diffusivity)} entries, but a point has {d} values"
            )
        return (*grid.shape, d) if self.noise_shape is None else self.noise_shape
