"""The bounds that a process keeps by itself, found from its drift and noise.

A value cannot pass a level beyond which the functions are not finite, one at which its noise
vanishes while its drift does not point outwards, or a pole of its drift that repels it. Zero is
such a level for `√x dW`, for `x dW` and for `dt / x`.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from doobridge.domains import Grid
from doobridge.processes.base import Process
from doobridge.processes.bounds import Bounds
from doobridge.processes.problem import Problem
from doobridge.processes.randomness import Stream, generator
from doobridge.runtime.devices import compiled_probe

# Each zoom narrows a level 128 times, so five reach float32's resolution.
_LEVELS, _ZOOMS, _MOST_DIPS = 256, 5, 4
# Noise that is this small beside the noise on the way there has vanished, as far as float32 can
# tell: the root of its rounding error.
_VANISHED = 1e-3

# From levels of one value, and whether to vary the other values and the time, to its drift and
# the size of its noise. Both are NaN where anything is not finite.
_Probe = Callable[[np.ndarray, bool], tuple[np.ndarray, np.ndarray]]


def state_space(problem: Problem) -> Bounds | None:
    """The declared box, narrowed to the natural one; `None` if the process may go anywhere."""
    process, start, grid, duration = problem.equation, problem.start, problem.grid, problem.duration
    d, declared = start.shape[-1], process.state_space()
    ends = np.array([[-np.inf], [np.inf]]) if declared is None else [declared.low, declared.high]
    ends = np.broadcast_to(ends, (2, d)).copy()
    if process.known_variance() is None:
        random = generator(0, Stream.PILOT)
        dw = random.normal(size=process.dw_shape(grid, d))
        basis = random.normal(size=process.basis_shape(d))
        # The other values vary between their start and half of it.
        factors = np.stack([np.ones((_LEVELS, 1)), random.uniform(0.5, 1, (_LEVELS, 1))])
        times = duration * np.stack([np.full(_LEVELS, 0.37), random.random(_LEVELS)])

        def probe(axis: int, levels: np.ndarray, varied: bool) -> tuple[np.ndarray, np.ndarray]:
            how = times[int(varied)], factors[int(varied)], np.resize(levels, _LEVELS)
            # A wall holds each point by itself, whatever the others are.
            own = np.zeros(start.shape, bool)
            own.reshape(-1, d)[start.size // d // 3 if varied else slice(None), axis] = True
            drift, size = np.asarray(_at_levels(process, start, grid, dw, basis, *how, own), float)
            return drift, size

        for axis in range(d):
            values = start[..., axis]
            scale = max(
                np.abs(values).max(), probe(axis, values.mean(), False)[1][0] * duration**0.5
            )
            for side, (sign, first) in enumerate(((-1, values.min()), (1, values.max()))):
                level = _wall(partial(probe, axis), first, sign, scale if scale > 0 else 1.0)
                ends[side, axis] = sign * min(sign * level, sign * ends[side, axis])
    return Bounds(*ends) if np.isfinite(ends).any() else None


def _wall(probe: _Probe, first: float, sign: int, scale: float) -> float:
    """The nearest level that cannot be passed, going from `first` in the direction `sign`."""
    steps = sign * scale * np.sinh(np.linspace(0, 11, _LEVELS)) / 4
    levels, along = first + steps, probe(first + steps, False)
    lost = np.flatnonzero(np.isnan(along[1]))[:1]

    def quietness(levels: np.ndarray) -> np.ndarray:
        return probe(levels, False)[1]

    def outwards(levels: np.ndarray) -> np.ndarray:
        return sign * probe(levels, False)[0]

    # The noise of a value that only the drift moves says nothing.
    is_noisy = (along[1] > 0).any() or (quietness(first - steps) > 0).any()
    candidates = [(k, quietness) for k in (*(_dips(along[1]) if is_noisy else ()), *lost)]
    candidates += [(k, outwards) for k in _dips(sign * along[0]) if k]
    for index, measure in sorted(candidates, key=lambda candidate: candidate[0]):
        level = _zoomed(measure, levels[max(index - 1, 0)], levels[min(index + 1, _LEVELS - 1)])
        level = 0.0 if abs(level) < 1e-7 * scale else level
        if sign * (level - first) < 0:
            continue  # rounded to the wall on the other side
        nudge = sign * 1e-5 * max(abs(level), scale)
        at, inside, outside = (probe(np.array(level + k * nudge), True) for k in (0, -1, 1))
        usual = [np.median(np.abs(part[: max(index, 1)])) for part in along]
        # Far out, a function overflows; next to a true wall it stays of a usable size.
        is_edge = np.isnan(outside[1]).all() and np.all(np.abs(inside) < 1e25)
        is_pole = np.all(-_VANISHED * sign * inside[0] > usual[0]) and np.all(sign * outside[0] > 0)
        # A start where the noise vanishes is on a wall only if its drift takes it off.
        is_held = np.all(sign * at[0] <= 1e-6 * usual[0] if level != first else sign * at[0] < 0)
        if is_edge or is_pole or (is_noisy and is_held and np.all(at[1] <= _VANISHED * usual[1])):
            return level
    return sign * np.inf


def _dips(values: np.ndarray) -> np.ndarray:
    """The first few local minima."""
    is_dip = (values < np.append(np.inf, values[:-1])) & (values <= np.append(values[1:], np.nan))
    return np.flatnonzero(is_dip)[:_MOST_DIPS]


def _zoomed(measure: Callable[[np.ndarray], np.ndarray], near: float, far: float) -> float:
    """The first level at which `measure` is least, or the last at which it is finite."""
    for _ in range(_ZOOMS):
        levels = np.linspace(near, far, _LEVELS)
        values = measure(levels)
        lost = np.flatnonzero(np.isnan(values))
        index = max(lost[0] - 1, 0) if len(lost) else int(values.argmin())
        near, far = levels[max(index - 1, 0)], levels[min(index + 1, _LEVELS - 1)]
    # The shortest number that float32 cannot tell from it, so that a wall at one is found at one.
    short = float(f"{levels[index]:.4g}")
    return short if abs(short - levels[index]) < 3e-7 * abs(short) else float(levels[index])


@partial(compiled_probe, passes=32 * _LEVELS)
def _at_levels(
    process: Process,
    start: Array,
    grid: Grid,
    dw: Array,
    basis: Array,
    times: Array,
    factors: Array,
    levels: Array,
    own: Array,
) -> Float[Array, "2 levels"]:
    def at(t: Array, factor: Array, level: Array) -> Array:
        x = jnp.where(own, level, factor[0] * start)
        drift, noise = process.drift(t, x, grid), process.noise(t, x, grid, dw, basis)
        found = jnp.stack([jnp.mean(drift, where=own), jnp.sum(jnp.abs(noise), where=own)])
        return jnp.where(jnp.isfinite(drift + noise).all(), found, jnp.nan)

    return jax.vmap(at, out_axes=1)(times, factors, levels)
