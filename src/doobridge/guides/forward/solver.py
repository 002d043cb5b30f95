"""A path of a field or a flow as a function of its noise, and that function's derivatives.

    z[i + 1] = step(i, z[i], ξ[i]),        ξ[i] standard normal

A state `z` is flat, `(values,)`, and is the chain's deviation from the noise-free path. A step's
noise is flat too, `(noises,)`. Arrays of many paths are `(steps, paths, ...)`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.guides.reverse import pilot
from doobridge.guides.reverse.auxiliary import Frame
from doobridge.guides.reverse.bridge import Bridge
from doobridge.guides.reverse.discretisation import Discretisation
from doobridge.processes.simulation import enough_steps
from doobridge.runtime.devices import compiled_loop, is_accelerated

# A flow's basis may lose this share of the observation's variance, summed over the seen values.
_LOST, _LOST_RANGE = 0.1, (1e-5, 1e-3)
# The error of a flow's last step, in the observation's noise, and how often to halve it for that.
_LANDING, _MOST_HALVINGS = 0.3, 8
# The values whose kernel matrices fit a CPU's cache together.
_POINTS_IN_CACHE = 2**12


@final
class Stepper(eqx.Module):
    """The compiled part. Step `i` is `stretch[i]²` of the bridge's; only steady noise varies it."""

    discretisation: Discretisation
    stretch: Float[Array, " steps"]

    @property
    def values(self) -> int:
        return math.prod(self.discretisation.dynamics.shape)

    @property
    def dw_shape(self) -> tuple[int, ...]:
        return self.discretisation.dw_shape

    @property
    def is_steady(self) -> bool:
        return self.discretisation.dynamics.process.is_steady_noise()

    def step(self, i: Array, z: Array, noise: Array) -> Array:
        dw = (self.stretch[i] * noise).reshape(self.dw_shape)
        i, z = (
            jnp.minimum(i, self.discretisation.steps - 1),
            z.reshape(self.discretisation.dynamics.shape),
        )
        return self.discretisation.forward(i, z, dw, jnp.zeros(0)).ravel().astype(jnp.float32)

    def mean(self, i: Array, z: Array) -> Array:
        if self.is_steady:
            return z
        return self.step(i, z, jnp.zeros(math.prod(self.dw_shape), jnp.float32))

    def steps_of_all(self, i: Array, z: Array, noise: Array) -> Array:
        """`step` for many paths. Steady noise takes few at once, as each has a kernel matrix."""
        one: Callable[[Any], Array] = lambda each: self.step(i, *each)  # noqa: E731
        if not self.is_steady or is_accelerated():
            return jax.vmap(one)((z, noise))
        together = 2 ** int(math.log2(max(_POINTS_IN_CACHE // self.values, 1)))
        return jax.lax.map(one, (z, noise), batch_size=math.gcd(together, len(z)))


@final
@dataclass(frozen=True, eq=False)
class Solver:
    """`bridge` has the process on a fixed basis, and no operator."""

    bridge: Bridge
    shape: tuple[int, ...]
    stretch: Float[np.ndarray, " steps"]

    @classmethod
    def towards(cls, bridge: Bridge, guess: np.ndarray, precision: float) -> Self:
        """For paths that end near `guess`. `precision` is the seen values' sum of `1 / noise²`."""
        process, law, grid = bridge.process, bridge.law, guess.shape[:-1]
        bare, start = replace(bridge, operator=None, stein=None), bridge.on(grid).start
        if process.is_linear:
            # Its steps are exact, so it takes the fewest in which the pilot can measure it.
            steps = max(math.ceil(np.abs(law.rate).max() * law.duration), 1)
            law = pilot.measure(replace(bridge.spec.problem, start=start, steps=steps))[0]
            return cls(bare.changed(law=law), guess.shape, np.ones(law.steps))
        if not process.is_steady_noise():
            return cls(bare, guess.shape, np.ones(law.steps))

        variance, steps = np.mean(law.std[-1] ** 2), enough_steps(process, law.duration, 1000)
        lost = float(np.clip(_LOST / (precision * variance), *_LOST_RANGE))
        fixed = process.on_fixed_basis(start, guess, law.std[-1], lost)
        miss = np.sqrt(variance * process.strain_rate() * law.duration * precision) / steps
        halvings = int(np.clip(np.ceil(np.log2(miss / _LANDING)), 0, _MOST_HALVINGS))
        last = 0.5 ** np.minimum(np.arange(1, halvings + 2), halvings)
        shares = np.concatenate([np.ones(steps - 1), last]) / steps
        return cls(bare.changed(process=fixed), guess.shape, np.sqrt(shares * law.steps))

    def halved(self) -> Self:
        """With each step cut in two."""
        bridge = self.bridge.refined(2)
        return replace(self, bridge=bridge, stretch=self.stretch.repeat(2))

    @cached_property
    def frame(self) -> Frame:
        return self.bridge.on(self.shape[:-1])

    @cached_property
    def stepper(self) -> Stepper:
        return Stepper(self.frame.discretisation, jax.device_put(self.stretch.astype(np.float32)))

    @property
    def steps(self) -> int:
        return len(self.stretch)

    @property
    def noises(self) -> int:
        return math.prod(self.stepper.dw_shape)

    @property
    def has_whole_paths(self) -> bool:
        """Whether its steps include the user's times."""
        return not (self.bridge.process.is_linear or self.stepper.is_steady)

    @cached_property
    def centre(self) -> Float[np.ndarray, " values"]:
        """An end in the caller's units is `centre + local_scale z`."""
        return self.frame.end.ravel()

    @cached_property
    def local_scale(self) -> Float[np.ndarray, " values"]:
        return self.frame.local_scale(-1).ravel()

    def ends(self, z: np.ndarray) -> Float[np.ndarray, "paths values"]:
        return self.centre + self.local_scale * z

    def draw(self, paths: int, random: np.random.Generator) -> Float[np.ndarray, "steps paths m"]:
        return random.standard_normal((self.steps, paths, self.noises), np.float32)

    def solve(self, noise: np.ndarray) -> Float[np.ndarray, "steps paths values"]:
        """The state after each step."""
        return np.asarray(_solve(self.stepper, noise))

    def tangents(self, noise: np.ndarray, changes: np.ndarray) -> Float[np.ndarray, "paths values"]:
        """What each of the `changes` to one path's `noise` does to its end, to first order."""
        return np.asarray(_tangents(self.stepper, noise, changes))

    def adjoints(
        self, rows: np.ndarray, states: np.ndarray, noise: np.ndarray, groups: int
    ) -> tuple[np.ndarray, ...]:
        """Linearise `rows @ end` about an ensemble, averaging over the means of so many `groups`.

        For each step: its derivative `Φ` in the state after the step, `(steps, rows, values)`; that
        in the step's noise, `(steps, rows, noises)`; and `Φ` times each path's noise-free step.
        """
        parts = _adjoints(self.stepper, rows.astype(np.float32), states, noise, groups)
        return tuple(map(np.asarray, parts))


@compiled_loop
def _solve(stepper: Stepper, noise: Array) -> Array:
    def step(z: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        return (z := stepper.steps_of_all(inputs[0], z, inputs[1])), z

    first = jnp.zeros((noise.shape[1], stepper.values), jnp.float32)
    return jax.lax.scan(step, first, (jnp.arange(len(noise)), noise))[1]


@compiled_loop
def _tangents(stepper: Stepper, noise: Array, changes: Array) -> Array:
    def step(carry: tuple[Array, Array], inputs: tuple[Array, ...]) -> tuple[Any, None]:
        (z, moves), (i, noise, changes) = carry, inputs
        z, along = jax.linearize(partial(stepper.step, i), z, noise)
        return (z, jax.vmap(along)(moves, changes)), None

    moves = jnp.zeros((changes.shape[1], stepper.values), jnp.float32)
    return jax.lax.scan(step, (moves[0], moves), (jnp.arange(len(noise)), noise, changes))[0][1]


@partial(compiled_loop, static="groups")
def _adjoints(stepper: Stepper, rows: Array, states: Array, noise: Array, groups: int) -> Any:
    def step(rows: Array, inputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, ...]]:
        i, noise = inputs
        z = jnp.where(i > 0, states[i - 1], 0)

        def pulled(z: Array) -> tuple[Array, Array]:
            return jax.vmap(jax.vjp(partial(stepper.step, i), z, noise)[1])(rows)

        earlier, reach = jax.vmap(pulled)(z.reshape(groups, -1, z.shape[1]).mean(axis=1))
        predicted = jax.vmap(partial(stepper.mean, i))(z) @ rows.T
        return earlier.mean(axis=0), (rows, reach.mean(axis=0), predicted)

    return jax.lax.scan(step, rows, (jnp.arange(len(noise)), noise.mean(axis=1)), reverse=True)[1]
