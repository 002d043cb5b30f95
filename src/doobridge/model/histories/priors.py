"""Which parameters are inferred, and their priors.

A positive parameter has a half-Cauchy prior whose scale comes from the data, so that no result
depends on the units or on a first guess. A user's own field has no known unit but its first guess.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np

from doobridge.domains import Points
from doobridge.errors import InputError
from doobridge.inference.histories.observations import Observations
from doobridge.inference.histories.parameters import Parameters, Prior
from doobridge.model.histories.options import VARIATION, Options
from doobridge.numerics.geometry import radius
from doobridge.processes.base import Process
from doobridge.processes.parameters import with_fields
from doobridge.processes.structure import General, structured
from doobridge.shapes.names import listed

# A user's field is given a prior this many times as wide as its first guess is large.
_WIDER = 10


def parameters_of(
    process: Process, seen: Observations, options: Options, has_trend: bool
) -> Parameters:
    is_built_in, priors, fixed = (
        not isinstance(structured(process), General),
        options.priors,
        options.fixed,
    )
    is_strained = bool(structured(process).strain_rate())
    fields = _fields(process, is_built_in)
    added = [*seen.rates, *(("trend", "bend", "warp") if has_trend else ())]
    known = [
        *fields,
        "noise",
        VARIATION,
        *["detail"] * is_strained,
        *added,
    ]
    if unknown := [name for name in (*options.infer, *fixed) if name not in known]:
        hint = (
            ""
            if fields
            else ". A process's parameters are the float fields of a subclass of db.Process"
        )
        raise InputError(
            f"cannot {'fix' if unknown[0] in fixed else 'infer'} {unknown[0]!r}: the parameters of "
            f"this {type(process).__name__} are {listed(list(dict.fromkeys(known)))}{hint}"
        )
    process = with_fields(process, **{name: fixed[name] for name in fields if name in fixed})
    names = [name for name in dict.fromkeys([*options.infer, *added]) if name not in fixed]
    if unused := [name for name in priors if name not in names]:
        raise InputError(f"priors has {unused[0]!r}, which is not in `infer`")
    if names and seen.spread == 0:
        raise InputError(f"the data do not vary, so they say nothing of {listed(names)}")

    scales = (
        _scales(process, seen, is_built_in) | dict.fromkeys(seen.rates, 1.0) | {VARIATION: 10.0}
    )
    given = (
        {name: scales[name] for name in names if name not in fields}
        | fields
        | {"noise": options.noise, **fixed}
    )
    if is_strained and "noise" in fixed:  # the model is then as it is stated, and gains no detail
        given.setdefault("detail", 0.0)
    for name, value in fixed.items():
        if name in scales and name not in ("rate", "noise", "detail") and value <= 0:
            raise InputError(f"{name} must be positive, not {value:g}")
    chosen = {}
    for name in names:
        if name in priors:
            chosen[name] = Prior.given(name, priors[name])
            if name in scales and name not in ("rate", "mean") and not chosen[name].is_positive:
                chosen[name] = chosen[name].positive(name)
        elif name == "mean" and is_built_in:
            chosen[name] = Prior.cauchy(seen.centre.mean(), seen.spread + seen.centre.std())
        elif name in scales and (is_built_in or name not in fields):
            chosen[name] = Prior.half_cauchy(scales[name])
        else:
            chosen[name] = _users_prior(process, name, seen)
    return Parameters(process, given, chosen, tuple(name for name in names if name in fields))


def _fields(process: Process, is_built_in: bool) -> dict[str, float]:
    """Its real numbers. Compiled code cannot vary a static one, but a closed form can."""
    has_closed_form = is_built_in and structured(process).is_linear
    return {
        field.name: float(value)
        for field in dataclasses.fields(process)
        if isinstance(value := getattr(process, field.name), float | int | np.number | jnp.ndarray)
        and not isinstance(value, bool)
        and np.ndim(value) == 0
        and (has_closed_form or not field.metadata.get("static"))
    }


def _scales(process: Process, seen: Observations, is_built_in: bool) -> dict[str, float]:
    amplitude = seen.spread / np.sqrt(seen.duration)
    # Noise is less than all of the spread, and a flow's detail less than all of its motion.
    scales = {"noise": seen.spread / 2, "detail": amplitude / 2, "warp": 1.0}
    scales |= {"trend": seen.spread, "bend": seen.spread}
    if not is_built_in:
        return scales
    places = np.reshape(seen.grid.coordinates, (-1, seen.grid.coordinates.shape[-1]))
    if structured(process).strain_rate() and not isinstance(seen.domain, Points):
        places = seen.centre.reshape(-1, seen.d)
    length = radius(places) or 1.0
    own = {"amplitude": amplitude, "length": length, "rate": 1 / seen.duration}
    return scales | own | {"diffusivity": length**2 / seen.duration}


def _users_prior(process: Process, name: str, seen: Observations) -> Prior:
    """A field keeps its sign if the other sign has the same law, or none. Otherwise it is free."""
    guess = float(getattr(process, name))
    state = (seen.centre + seen.spread * np.cos(np.arange(seen.size)) / 10).reshape(seen.shape)
    dw = np.cos(np.arange(np.prod(shape := process.dw_shape(seen.grid, seen.d)))).reshape(shape)

    def equation(value: float) -> np.ndarray:
        changed = with_fields(process, **{name: jnp.asarray(value)})
        how = jnp.asarray(seen.times.mean()), jnp.asarray(state), seen.grid
        noise = changed.noise(*how, jnp.asarray(dw), jnp.zeros(0))
        damping = np.sum(np.sqrt(np.asarray(changed.damping(seen.grid).rates)))
        return np.array([changed.drift(*how) + damping, jnp.abs(noise)])

    with np.errstate(invalid="ignore"):
        own, mirrored = equation(guess), equation(-guess)
    if guess > 0 and (
        np.array_equal(own, mirrored) or np.isnan(mirrored).sum() > np.isnan(own).sum()
    ):
        return Prior.half_cauchy(_WIDER * guess)
    return Prior.cauchy(guess, _WIDER * (abs(guess) or 1.0))
