"""One model for many starts: its drift from starts that it never saw, and two real sets."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np

import doobridge as db
from benchmark.fields import GEOMETRIC, MappedField, waves
from benchmark.specimens import COLUMNS, FILES, bridged, report
from benchmark.table import heading, row
from benchmark.timing import Measured

_SINH = MappedField(
    db.Circle(), waves(0.4, 3, 5), lambda u, s: jnp.sinh(u), lambda x, s: jnp.arcsinh(x)
)
# name: (field, the spread of its starts' U)
POPULATIONS = {"geometric": (GEOMETRIC, 0.6), "sinh": (_SINH, 0.8)}


def started_at(field, weights):
    """The same process from another start, whose `U` has these weights of a few waves."""

    def offset(s):
        return waves(1, 3, 6)(s) @ weights[:, None]

    return replace(
        field,
        forward=lambda u, s: field.forward(u + offset(s), s),
        inverse=lambda x, s: field.inverse(x, s) - offset(s),
    )


def members(field, spread, count, seed):
    weights = spread * np.random.default_rng(seed).normal(size=(count, 8))
    return [started_at(field, own) for own in weights]


def populations(options):
    heading(
        "One model for many starts: drift error from 8 unseen starts, at 96 points",
        *(
            "field",
            "starts",
            "straight line",
            "doobridge",
            "worst share of the line's",
            "yardsticks",
            "GB",
        ),
    )
    for name, count in (("geometric", 12), ("sinh", 12), ("sinh", 100)):
        field, spread = POPULATIONS[name]
        starts = [member.start(32) for member in members(field, spread, count, seed=0)]
        with Measured() as cost:
            model = db.fit(field.process(), starts=starts, domain=field.domain)
        line, ours = np.transpose(
            [
                [
                    new.drift_error(g, 96, 64)
                    for g in (new.straight_line, partial(model.drift, start=new.start(96)))
                ]
                for new in members(field, spread, 8, seed=1)
            ]
        )
        row(
            name,
            count,
            f"{line.mean():.1%}",
            f"{ours.mean():.1%}",
            f"{max(ours / line):.2f}",
            *cost,
        )
    if options.data is None:
        return
    heading("doobridge bridge --members", "sets", *COLUMNS)
    wings, about = options.data / FILES["Papilio"], "papilio_outlines/Papilonidae_metadata.txt"
    groups = "--from", "Papilio polytes", "--to", "Papilio protenor", "--members"
    report(
        "*P. polytes* → *protenor*", *bridged(wings, "--metadata", options.data / about, *groups)
    )
    weather = options.data / "canadian_weather/canadian_temperature_daily.csv"
    report(
        "35 stations' temperatures", *bridged(weather, weather, "--members", "--domain", "circle")
    )
