"""From a user's arguments to a `Problem`, or to an error that names what is wrong with them."""

import math
from typing import Any

import numpy as np

from doobridge.domains import Domain
from doobridge.errors import InputError
from doobridge.processes.base import Process
from doobridge.processes.probe import probe, probes_around
from doobridge.processes.problem import Problem
from doobridge.processes.structure import Structured
from doobridge.validation import arguments, limits

# The floats must resolve the noise of the whole duration into at least this many values.
_LEAST_RESOLUTION = 8


def checked_problem(
    process: Process, start: Any, domain: Domain, duration: float, steps: int
) -> Problem:
    if not isinstance(process, Process):
        raise InputError(f"process must be one such as db.Brownian(0.1), not {process!r}")
    if not isinstance(domain, Domain):
        raise InputError(f"domain must be one such as db.Circle(), not {domain!r}")
    start, duration = domain.state("start", start), arguments.size("duration", duration)
    steps = arguments.whole("steps", steps, most=limits.STEPS)
    if (bounds := process.state_space()) is not None:
        bounds.check("start", start)
    process = process.placed_on(start) if isinstance(process, Structured) else process
    check_process(problem := Problem(process, domain.holding(start), start, duration, steps))
    return problem


def check_process(problem: Problem) -> None:
    """Refuse a process that is not finite at the start, not linear in `dw`, or lost in rounding."""
    process, start, duration = problem.equation, problem.start, problem.duration
    process.dw_shape(problem.grid, start.shape[-1])  # it refuses a domain that it has no law on
    if (largest := np.abs(start).max()) > limits.LARGEST:
        raise InputError(
            f"the start reaches {largest:.3g}, past {limits.LARGEST:g}: choose other units"
        )
    if (variance := process.known_variance()) is not None:
        if np.finfo(float).eps * largest * _LEAST_RESOLUTION > math.sqrt(variance * duration):
            raise InputError(f"the noise is lost in the rounding of states of size {largest:.3g}")
        return
    drift, noise, *_ = probe(problem, start)
    for name, value in (("drift", drift), ("noise", noise)):
        if not np.isfinite(value).all():
            raise InputError(f"the process's {name} is not finite at the start")
    for _, one, other, combined, _ in probes_around(problem, np.abs(noise) * math.sqrt(duration)):
        # NaN passes: where the noise is not finite, paths may never go.
        if np.abs(combined - (other - 3 * one)).max() > 1e-2 * np.abs([one, other, combined]).max():
            raise InputError(
                "noise(t, x, s, dw) must be linear in dw; move any other term to the drift"
            )
    movement, position = (np.abs(v).reshape(-1, v.shape[-1]).max(axis=0) for v in (noise, start))
    rounding = _LEAST_RESOLUTION * np.finfo(noise.dtype).eps * position
    if np.any((movement > 0) & (movement * math.sqrt(duration) < rounding)):
        raise InputError(
            f"the noise is lost in {noise.dtype} beside states of size {position.max():.3g}. Move "
            'the origin, or call jax.config.update("jax_enable_x64", True) first'
        )
