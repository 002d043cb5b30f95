"""Learned bridges, against mapped Gaussian fields."""

import jax.numpy as jnp
import numpy as np
import pytest

import doobridge as db
from benchmark.fields import GEOMETRIC, OTHERS, MappedField, waves
from doobridge.shapes.generated import butterfly


def test_geometric_drift_on_a_finer_grid(geometric_model):
    assert GEOMETRIC.drift_error(geometric_model.drift) < 0.03
    untrained = db.fit(GEOMETRIC.process(), GEOMETRIC.start(16), domain=db.Circle(), iterations=0)
    assert GEOMETRIC.drift_error(untrained.drift) > 0.1


@pytest.mark.parametrize("points", [11, 37])
@pytest.mark.slow
def test_geometric_drift_on_coarser_and_odd_grids(geometric_model, points):
    assert GEOMETRIC.drift_error(geometric_model.drift, points) < 0.03


def test_geometric_bridge(geometric_model):
    typical = 0.5 * np.cos(2 * np.pi * db.Circle().coordinates(64))
    mean, spread = GEOMETRIC.bridge_errors(geometric_model, typical, n=3000)
    assert mean < 0.08
    assert spread < 0.04


@pytest.mark.parametrize("name", [name for name in OTHERS if "t³" in name])
@pytest.mark.slow
def test_a_field_on_a_clock(name):
    field, given, points = OTHERS[name]
    model = db.fit(
        field.process(),
        field.start(given),
        domain=field.domain,
        duration=field.duration,
        iterations=900,
    )
    line = field.drift_error(field.straight_line, points)
    assert field.drift_error(model.drift, points) < line / 4


@pytest.mark.slow
def test_quiet_points_are_as_right_as_loud_ones():
    def start(s):
        return jnp.exp(3 * jnp.sin(2 * np.pi * s))

    maps = (lambda u, s: start(s) * jnp.exp(u)), (lambda x, s: jnp.log(x / start(s)))
    field = MappedField(db.Circle(), waves(0.25, 2, 4), *maps)
    model = db.fit(field.process(), field.start(48), domain=db.Circle(), iterations=900)
    mean, spread = field.bridge_errors(model, np.full((48, 1), 0.6), n=3000)
    assert mean < 0.08
    assert spread < 0.04


@pytest.mark.slow
def test_the_training_grid_is_the_starts_where_no_other_has_the_same_law():
    start, profile = np.zeros((40, 1)), np.linspace(1, 2, 40)[:, None]
    grids = {
        16: db.SDE(lambda t, x, s: -(x**3), lambda t, x, s, dw: dw),
        40: db.SDE(lambda t, x, s: x.mean() - x, lambda t, x, s, dw: dw),
    }
    tied = db.SDE(lambda t, x, s: 0.0, lambda t, x, s, dw: profile * dw[0], 1)
    for points, process in (*grids.items(), (40, tied)):
        assert db.fit(process, start, domain=db.Circle(), iterations=0).points == (points,)


def test_divergent_training_is_an_error():
    with pytest.raises(db.DivergenceError, match="training diverged"):
        db.fit(GEOMETRIC.process(), GEOMETRIC.start(16), domain=db.Circle(), learning_rate=30)


def test_flows_of_like_lengths_share_a_training_grid_and_so_their_programs():
    start = butterfly(1000)
    flows = [db.KunitaFlow(0.05, length) for length in np.geomspace(0.25, 2, 6)]
    grids = [db.fit(flow, start, domain=db.Circle(), iterations=0).points[0] for flow in flows]
    assert grids == sorted(grids, reverse=True)
    assert {32, 64} <= set(grids) <= {16, 32, 64}
