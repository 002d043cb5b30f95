"""A subclass of a built-in process has the law that it defines."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import doobridge as db
from doobridge.domains import Grid
from doobridge.processes.damping import Damping

POINTS = {"domain": db.Points()}


class Pulled(db.Brownian):
    """An Ornstein-Uhlenbeck process about zero."""

    pull: float

    def __init__(self, pull, amplitude):
        super().__init__(amplitude)
        self.pull = pull

    def drift(self, t, x, grid):
        return -self.pull * x


class Overclaiming(Pulled):
    """The wrong control: it makes the claims of `Brownian` again."""

    has_drift, is_linear = False, True
    recentred, end_law = db.Brownian.recentred, db.Brownian.end_law


class Doubled:
    def noise(self, t, x, grid, dw, basis):
        return 2 * super().noise(t, x, grid, dw, basis)


class Drifting:
    def drift(self, t, x, grid):
        return -x


class Undamped:
    def damping(self, grid):
        return Damping()


BUILT_IN = [
    (db.Brownian, (0.3,)),
    (db.OrnsteinUhlenbeck, (1.0, 0.3)),
    (db.StochasticHeat, (0.1, 0.3, 0.2)),
    (db.AllenCahn, (0.1, 0.3, 0.2)),
    (db.KunitaFlow, (0.3, 0.5)),
]


@pytest.mark.parametrize("change", [Doubled, Drifting, Undamped])
@pytest.mark.parametrize(("kind", "numbers"), BUILT_IN)
def test_no_broken_claim_is_inherited(kind, numbers, change):
    child = type("Child", (change, kind), {})
    process, start = type("Grandchild", (child,), {})(*numbers), np.arange(8.0).reshape(4, 2)
    assert not process.is_linear
    assert not process.is_steady_noise()
    assert process.end_law(start, 1.0) is None
    assert process.smoothness_in_space() is None
    assert np.array_equal(process.recentred(start)[1], start)
    assert (process.known_variance() is None) == (change is Doubled)
    assert process.has_drift or change is Doubled


def test_a_subclass_that_keeps_the_equation_keeps_the_claims():
    class Usual(db.OrnsteinUhlenbeck):
        def __init__(self):
            super().__init__(2.0, 0.3, mean=5.0)

    moved, start = Usual().recentred(np.array([[6.0]]))
    assert (moved.is_linear, moved.rate, moved.mean, start.item()) == (True, 2, 0, 1)


def test_bridges_follow_the_drift_of_a_subclass(tmp_path):
    def fits(model):
        middle = model.sample([[3.0]], n=1000, times=[0.5]).values.ravel()
        return (
            stats.kstest(middle, stats.norm(3 / np.cosh(1), 0.5 * np.sqrt(np.tanh(1) / 4)).cdf)[0]
            < 0.06
        )

    # Both laws are linear, so neither needs training.
    db.fit(Pulled(2.0, 0.5), [[3.0]], iterations=0, **POINTS).save(
        path := tmp_path / "pulled.bridge"
    )
    assert fits(db.load(path, Pulled(2.0, 0.5)))
    assert not fits(db.fit(Overclaiming(2.0, 0.5), [[3.0]], iterations=0, **POINTS))
    with pytest.raises(db.InputError, match="another drift"):
        db.load(path, Pulled(1.0, 0.5))


def test_the_drift_of_a_subclass_is_estimated():
    start = np.linspace(1, 3, 4)[:, None]
    shapes = np.random.default_rng(0).normal(
        start / np.e, 0.2 * np.sqrt(-np.expm1(-2) / 2), (100, 4, 1)
    )
    result = db.estimate(Pulled(0.3, 0.5), start, shapes, fixed="noise", **POINTS)
    assert result.process.pull == pytest.approx(1, abs=0.04)
    assert result.process.amplitude == pytest.approx(0.2, rel=0.15)


def test_a_changed_flow_keeps_its_equation_on_a_fixed_basis():
    process = type("Child", (Doubled, Drifting, db.KunitaFlow), {})(0.3, 0.5)
    x = np.random.default_rng(0).normal(size=(5, 2))
    fixed, grid = process.on_fixed_basis(x, x, np.ones(2)), Grid.of(db.Circle(), (5,))
    state = 0.0, jnp.asarray(x), grid
    exact = 4 * db.KunitaFlow(0.3, 0.5).covariance(*state)
    assert np.allclose(fixed.drift(*state), -x)
    for covariance in (process.covariance(*state), db.Process.covariance(fixed, *state)):
        assert np.abs(covariance - exact).max() < 0.04 * exact.max()
