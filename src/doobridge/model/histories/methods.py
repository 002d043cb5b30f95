"""The one place where a method is chosen for a process and its observations."""

import math
from dataclasses import replace

import jax
import numpy as np

from doobridge.domains import Circle, Torus
from doobridge.errors import InputError
from doobridge.inference.histories import carrying, diffusion, flow, gaussian
from doobridge.inference.histories.chains import Run
from doobridge.inference.histories.kalman import Kalman, affine_parts, has_fixed_coefficients
from doobridge.inference.histories.modal import Modal
from doobridge.inference.histories.observations import Observations
from doobridge.inference.histories.parameters import Parameters, Prior
from doobridge.inference.histories.posterior import Posterior
from doobridge.inference.histories.steps import Steps
from doobridge.inference.likelihood import Likelihood
from doobridge.model.histories.arranging import Arranged
from doobridge.model.histories.options import Options
from doobridge.model.histories.priors import parameters_of
from doobridge.processes.base import Process
from doobridge.processes.checks import check_process
from doobridge.processes.flows.base import Flow
from doobridge.processes.heat import StochasticHeat
from doobridge.processes.problem import Problem
from doobridge.processes.structure import General, structured
from doobridge.runtime.devices import one_blas_thread
from doobridge.storage import container
from doobridge.validation import limits

# The gain in log likelihood that chance gives one more parameter once in 30,000 times.
_DECISIVE = 8.0
# The modes of this many values take a few milliseconds.
_QUICK_MODES = 256


def solved(
    data: Arranged, options: Options, has_trend: bool = False
) -> tuple[Arranged, Parameters, Posterior, Run]:
    """All that a result is made of."""
    seen, process = data.observations, options.process
    if structured(process) is process:  # one that sits somewhere moves into the data's frame
        process = structured(process).placed_on(seen.origin.reshape(seen.shape))
    parameters = parameters_of(process, seen, options, has_trend)
    identity = "" if options.checkpoint is None else _identity(seen, parameters, options)
    run = Run(
        options.n,
        options.seed,
        options.progress,
        options.checkpoint,
        identity,
        has_chains=options.chains,
    )
    with one_blas_thread():
        return data, parameters, _posterior(seen, parameters, run, options.linearised), run


def _identity(seen: Observations, parameters: Parameters, options: Options) -> str:
    """A digest of all that the chains depend on."""
    process, state = parameters.process, seen.centre.reshape(seen.shape)
    parts = [
        seen.parents,
        seen.lengths,
        seen.times,
        seen.classes,
        seen.hosts,
        seen.specimens,
        seen.root,
    ]
    parts += [prior.table for prior in parameters.priors.values()] + jax.tree.leaves(process)
    if isinstance(structured(process), General):
        parts += affine_parts(process, seen.times.mean(), state, seen.grid, True)
    about = type(process).__name__, seen.domain, seen.reference is None, parameters.given
    arrays = {str(k): np.asarray(part) for k, part in enumerate(parts) if part is not None}
    settings = list(parameters.priors), options.linearised, options.n, options.seed
    return container.digest(repr((about, settings)), arrays)


def _posterior(seen: Observations, parameters: Parameters, run: Run, linearised: bool) -> Posterior:
    process, has_trend = structured(parameters.process), "trend" in parameters.given
    if isinstance(process, Flow):
        _require_every_value(seen)
        return _flow(process, seen, parameters, run, linearised or has_trend)
    if process.is_linear:
        process.dw_shape(seen.grid, seen.d)  # a process refuses here a domain that it has no law on
        if not isinstance(process, StochasticHeat):
            _require_every_value(seen)
        return gaussian.posterior(_closed_form(seen, parameters), run, "closed form")
    name = type(parameters.process).__name__
    if has_trend or linearised:
        option = "trend" if has_trend else "linearised"
        raise InputError(f"{option}=True is for Brownian, OrnsteinUhlenbeck and flows, not {name}")
    check_process(problem := _problem(seen, parameters.process))
    if has_fixed_coefficients(seen, parameters):
        return gaussian.posterior(_kalman(seen, parameters), run, "closed form")
    _require_chains(run)
    if len(seen.parents) == 1:
        raise InputError("no time passes between the data, so the process has no part in them")
    size = seen.size + math.prod(process.dw_shape(seen.grid, seen.d))
    what = f"the guide of a state of {seen.size} values"
    limits.fit_in_memory(4096 * len(seen.parents) * seen.size * size, what, "use fewer points")
    return diffusion.posterior(problem, seen, parameters, run)


def _flow(
    process: Flow, seen: Observations, parameters: Parameters, run: Run, is_linearised: bool
) -> Posterior:
    columns = flow.columns_of(seen, process)
    # A closed form takes all points, unless it would need new modes of very many for each length.
    is_whole = is_linearised and ("length" not in parameters.priors or seen.size <= _QUICK_MODES)
    points = None if is_whole else carrying.controls(seen, seen.d // columns)
    few = seen if points is None else seen.at_points(points)
    solver = _with_detail(few, parameters)
    if is_linearised or len(seen.parents) == 1:
        found = gaussian.posterior(solver, run, "the flow linearised about the mean shape")
        if points is None:
            return carrying.untangled(seen, parameters, found)
        steps = Steps.of(seen.parents, np.ones(len(seen.parents), int))
        course = flow.Course(found.states(np.append(0, steps.nodes)), steps)
    else:
        _require_chains(run)
        found, course = flow.posterior(solver, columns, run)
    if points is not None:
        found = carrying.carried(seen, solver.parameters, points, found, course, columns, run)
        own, best = found.likelihood, [found.best]

        def likelihood() -> Likelihood:
            """With the other points' density given the controls', in the Gaussian approximation."""
            whole = _closed_form(seen, solver.parameters).log_likelihoods(best)
            known = own()
            return replace(known, value=known.value + (whole - solver.log_likelihoods(best)).item())

        found = replace(found, likelihood=likelihood)
    return carrying.untangled(seen, parameters, found)


def _with_detail(seen: Observations, parameters: Parameters) -> Modal | Kalman:
    """Where the data are rougher than a flow and their given noise, the rest is Brownian motion."""
    plain = _closed_form(seen, parameters)
    if "noise" in parameters.priors or "detail" in parameters.given or not seen.spread:
        return plain
    scale = Prior.half_cauchy(seen.spread / np.sqrt(seen.duration) / 2)
    solvers = plain, _closed_form(seen, parameters.freeing("detail", scale))
    before, after = (gaussian.log_likelihoods(x)(gaussian.mode_of(x)[None]) for x in solvers)
    return solvers[bool(after > before + _DECISIVE)]


def _problem(seen: Observations, process: Process) -> Problem:
    """From the root, or else from the data's centre. A hidden value is zero, or else one."""
    start, bounds = seen.origin.reshape(seen.shape), process.state_space()
    if seen.root is None:
        is_hidden = ~seen.pooled.counts.any(axis=0).reshape(seen.shape)
        if is_hidden.any():
            _, drift, noise = affine_parts(process, seen.times.mean(), start, seen.grid, True)
            is_stuck = not np.isfinite(drift + noise).all() or not np.any(noise[is_hidden.ravel()])
            start = np.where(is_hidden, float(is_stuck), start)
        if bounds is not None:
            margin = np.minimum(np.subtract(bounds.high, bounds.low) / 2, seen.spread / 10)
            start = np.clip(start, bounds.low + margin, bounds.high - margin)
    elif bounds is not None:
        bounds.check("the first state", start)
    return Problem(process, seen.grid.domain, start, seen.duration, 1)


def _closed_form(seen: Observations, parameters: Parameters) -> Modal | Kalman:
    """In the noise's modes, unless there are none, or gaps make whole matrices cheaper."""
    has_trend = "trend" in parameters.given
    if isinstance(parameters.process, StochasticHeat):
        if has_trend:
            raise InputError(
                "trend=True is for Brownian, OrnsteinUhlenbeck and flows, not for heat"
            )
        is_unseen = seen.root is None and not seen.pooled.counts.any(axis=0).all()
        if not isinstance(seen.domain, Circle | Torus) or seen.reference is not None or is_unseen:
            return _kalman(seen, parameters)
    modal = Modal(seen, parameters)
    nodes, gaps, marks = len(seen.parents), len(rows := modal.rows.gaps[0]), len(set(rows))
    # Floating-point operations, roughly; those of the pruning are far slower than a matrix product.
    regression = 10 * nodes * marks**2 * seen.size + 2 * gaps**2 * seen.size + gaps**3 / 3
    if not has_trend and regression > nodes * (30 * seen.size**3 + 1e6):
        return _kalman(seen, parameters)
    need = 32 * (gaps**2 + gaps * seen.size + nodes * marks * seen.size)
    limits.fit_in_memory(need, f"{gaps} values that were not seen", "use fewer points")
    return modal


def _kalman(seen: Observations, parameters: Parameters) -> Kalman:
    what = f"the filter of {len(seen.parents)} states of {seen.size} values"
    limits.fit_in_memory(24 * (len(seen.parents) + 8) * seen.size**2, what, "use fewer points")
    return Kalman(seen, parameters)


def _require_chains(run: Run) -> None:
    if not run.has_chains:
        raise InputError("chains=False needs a closed form: a linear process, or linearised=True")


def _require_every_value(seen: Observations) -> None:
    if seen.root is None and not (is_seen := seen.pooled.counts.any(axis=0)).all():
        index = tuple(map(int, np.unravel_index(is_seen.argmin(), seen.shape)))
        raise InputError(
            f"the value at index {index} is never seen, so a flat prior leaves it unbounded: give "
            "`root` or `start`, or leave that point out"
        )
