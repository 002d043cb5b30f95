"""The forward bridge's drift, `a ∇log h`, against its closed form on mapped fields.

With the notation of `fields.py`, Itô's formula gives `a ∇log h = τ' φ' (U_T - U) / (τ(T) - τ)`.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import doobridge as db
from benchmark.fields import GEOMETRIC, OTHERS, SURFACES
from benchmark.table import heading, row
from benchmark.timing import timed

# name: (field, grid of the start, grid of the target)
FIELDS = {
    "geometric": (GEOMETRIC, 16, 128),
    **OTHERS,
    **{name: (field, grid, grid) for name, (field, grid) in list(SURFACES.items())[:1]},
}


def exact_drift(field, final_u, t, x):
    s = field.coordinates(x.shape[:-1])
    u = field.inverse(x, s)
    slope = jax.jvp(lambda u: field.forward(u, s), (u,), (jnp.ones_like(u),))[1]
    left = field.clock(field.duration) - field.clock(t)
    return jax.grad(field.clock)(t) * slope * (final_u - u) / left


def typical_end(field, points, seed):
    """A draw of `U` at the end."""
    basis, random = field.basis(points), np.random.default_rng(seed)
    return (
        basis @ random.normal(size=(basis.shape[-1], field.d)) * field.clock(field.duration) ** 0.5
    )


def errors(field, final_u, drift, n=128):
    """The relative errors of `drift` and the straight line, over exact bridges at ten times."""
    basis, target = field.basis(final_u.shape[:-1]), field.state(final_u)
    drifts = (
        partial(exact_drift, field, final_u),
        drift,
        lambda t, x: (target - x) / (field.duration - t),
    )
    exact, *others = (jax.jit(jax.vmap(each, (None, 0))) for each in drifts)
    random, squares = np.random.default_rng(0), np.zeros(3)
    for t in (np.arange(10) + 0.5) / 10 * field.duration:
        share = field.clock(t) / field.clock(field.duration)
        motions = random.normal(size=(n, basis.shape[-1], field.d))
        noise = np.einsum("...k,nkd->n...d", basis, motions) * np.sqrt(field.clock(t) * (1 - share))
        states = jax.vmap(field.state)(share * final_u + noise)
        truth = np.asarray(exact(t, states), float)
        squares += [np.sum(truth**2), *(np.sum((each(t, states) - truth) ** 2) for each in others)]
    return np.sqrt(squares[1:] / squares[0])


def forward(options):
    heading(
        "The forward bridge: relative error of `doob_drift`, for each seed",
        *("field", "doob_drift", "straight line", "worst ratio", "yardsticks"),
    )
    for name, (field, start, points) in FIELDS.items():
        if options.only and not any(word in name for word in options.only):
            continue
        where = {"domain": field.domain, "duration": field.duration}
        model = db.fit(field.process(), field.start(start), seed=options.seeds[0], **where)
        found, costs = [], []
        # Each seed has a target of its own, and so its own training.
        for seed in options.seeds:
            final_u = typical_end(field, points, seed)
            drift, cost = timed(model.doob_drift, field.state(final_u))
            found.append(errors(field, final_u, drift))
            costs.append(cost)
        ours, line = np.transpose(found)
        cells = (", ".join(f"{error:.1%}" for error in each) for each in (ours, line))
        row(name, *cells, f"{np.max(ours / line):.2f}", f"{np.mean(costs):.0f}")
