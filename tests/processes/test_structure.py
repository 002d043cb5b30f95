"""A subclass of a built-in process has the law that it defines."""

import numpy as np
import pytest
from scipy import stats

import doobridge as db
from doobridge.processes.damping import Damping
from doobridge.processes.structure import structured

POINTS = {"domain": db.Points()}


class Pulled(db.Brownian):
    """An Ornstein-Uhlenbeck process about zero."""

    pull: float

    def __init__(self, pull, amplitude):
        super().__init__(amplitude)
        self.pull = pull

    def drift(self, t, x, grid):
        return -self.pull * x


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
]


@pytest.mark.parametrize("change", [Doubled, Drifting, Undamped])
@pytest.mark.parametrize(("kind", "numbers"), BUILT_IN)
def test_no_broken_claim_is_inherited(kind, numbers, change):
    child = type("Child", (change, kind), {})
    process, start = structured(type("Grandchild", (child,), {})(*numbers)), np.ones((4, 2))
    assert (process.has_drift, process.is_linear, process.known_variance()) == (True, False, None)
    assert np.array_equal(process.recentred(start)[1], start)


def test_a_subclass_that_keeps_the_equation_keeps_the_claims():
    class Usual(db.OrnsteinUhlenbeck):
        def __init__(self):
            super().__init__(2.0, 0.3, mean=5.0)

    moved, start = structured(Usual()).recentred(np.array([[6.0]]))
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
    assert not fits(db.fit(db.Brownian(0.5), [[3.0]], **POINTS))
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


@pytest.mark.parametrize("change", [Doubled, Drifting])
def test_a_changed_flow_is_refused(change):
    process = type("Child", (change, db.KunitaFlow), {})(0.3, 0.5)
    with pytest.raises(db.InputError, match="changes the equation of a flow"):
        db.simulate(process, np.eye(2), **POINTS)


def test_a_saved_model_knows_its_damping(tmp_path):
    def process(diffusivity):
        return db.SDE(lambda t, x, s: -x, lambda t, x, s, dw: dw, diffusivity=diffusivity)

    db.fit(process(0.01), np.zeros((6, 1)), domain=db.Circle(), steps=2).save(tmp_path / "model")
    with pytest.raises(db.InputError, match="another drift"):
        db.load(tmp_path / "model", process(0.02))
