import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file

import doobridge as db
from benchmark.drift import ellipse
from benchmark.far import cubic, cubic_bridge, whirl
from benchmark.fields import GEOMETRIC
from doobridge.flows.geometry import FlowGeometry
from doobridge.guides.reverse.coverage import Coverage
from doobridge.model.fields import learning
from doobridge.numerics.formulas import gaussian_kernel

WAVE = np.cos(2 * np.pi * db.Circle().coordinates(64))


@pytest.mark.slow
def test_sample_trains_for_a_far_target_and_leaves_the_model(tmp_path, capsys):
    final = 3 * WAVE[::2]
    model = db.fit(GEOMETRIC.process(), GEOMETRIC.start(16), domain=db.Circle(), iterations=800)
    model.save(tmp_path / "before")
    mean, spread = GEOMETRIC.bridge_errors(model, final, n=2048)
    assert mean < 0.15
    assert spread < 0.06
    assert "training for a far target" in capsys.readouterr().err
    model.save(tmp_path / "after")
    before, after = (load_file(tmp_path / name) for name in ("before", "after"))
    np.testing.assert_equal(before, after)


def test_typical_targets_and_exact_processes_never_train(geometric_model, capsys):
    ends = GEOMETRIC.draw(1.0, 16, 2000, np.random.default_rng(0))
    geometric_model.sample_each(ends, times=[0.5])
    db.fit(db.OrnsteinUhlenbeck(2, 0.01), WAVE, domain=db.Circle()).sample(100 + WAVE)
    own = db.SDE(lambda t, x, s: -x, lambda t, x, s, dw: 0.01 * dw)
    assert db.fit(own, WAVE, domain=db.Circle(), target=100 + WAVE).far_target is None
    assert capsys.readouterr().err == ""


@pytest.mark.slow
def test_weak_noise_that_leaves_nothing_to_learn_still_trains_for_a_far_target():
    process = db.SDE(lambda t, x, s: 0.0, lambda t, x, s, dw: 2e-4 * x * dw)
    model = db.fit(process, [[1.0]], domain=db.Points(), iterations=100)
    half = model.sample([[4.0]], n=16, times=[0.5]).values
    assert half.mean() == pytest.approx(2, rel=0.01)  # the straight line gives 2.5


def test_a_target_that_the_process_cannot_reach_is_refused(geometric_model):
    with pytest.raises(db.InputError, match="cannot reach"):
        geometric_model.sample(-GEOMETRIC.start(16))


@pytest.mark.slow
def test_a_far_bridge_under_a_nonlinear_drift_has_the_right_law(tmp_path, capsys):
    """Here the Girsanov weight is no function of the state, so the control alone would be wrong."""
    db.fit(cubic(), [[0.0]], domain=db.Points(), target=[[2.5]], iterations=1500).save(
        tmp_path / "far"
    )
    model = db.load(tmp_path / "far", cubic())
    x = model.sample_each([[[2.5]], [[0.5]]] * 8000, times=[0.8]).values[:, 0, 0, 0]
    assert capsys.readouterr().err == ""
    for values, target in ((x[::2], 2.5), (x[1::2], 0.5)):
        mean, sd = cubic_bridge(target, 0.8)
        assert abs(values.mean() - mean) < 0.1 * sd
        assert values.std() == pytest.approx(sd, rel=0.05)


@pytest.mark.slow
def test_the_drift_is_right_around_a_far_bridge_and_at_home():
    process = db.SDE(lambda t, x, s: 0.125 * x, lambda t, x, s, dw: 0.5 * x * dw)
    model = db.fit(process, [[1.0]], domain=db.Points(), target=[[np.exp(-3)]], iterations=500)
    assert model.far_target is not None
    for log in (-2.3, 0.5):
        x = np.exp([[log]])
        exact = x * (0.25 - log / 0.7)
        assert np.linalg.norm((model.drift(0.7, x) - exact) / x) < 0.1 * np.linalg.norm(exact / x)


@pytest.mark.slow
def test_with_weak_noise_the_kunita_bridge_follows_the_geodesic(tmp_path):
    start, middle, target = whirl(32)
    flow = db.KunitaFlow(0.05, 0.8)
    db.fit(
        flow, start + 1e4, domain=db.Circle(), target=target + 1e4, steps=50, iterations=600
    ).save(tmp_path / "whirl")
    model = db.load(tmp_path / "whirl")
    half = model.sample(target + 1e4, n=400, times=[0.5]).values[:, 0].mean(axis=0) - 1e4
    line = (start + target) / 2
    assert np.linalg.norm(half - middle) < 0.1 * np.linalg.norm(line - middle)


def test_only_what_a_flow_can_make_sets_off_a_training():
    start, random = ellipse(64), np.random.default_rng(0)
    root = np.linalg.cholesky(gaussian_kernel(start, start, 0.4) + 1e-9 * np.eye(64))
    coverage = Coverage.of(
        root @ random.normal(size=(8192, 64, 2)), FlowGeometry(db.KunitaFlow(1, 0.4), 2).gains
    )
    spikes, smooth = 1.5 * (-1.0) ** np.arange(64)[:, None] * [1, 1], 6 * start
    assert coverage.covers(np.array([spikes, smooth])).tolist() == [True, False]


def ring(tilt):
    """Each point has wells at `(±1, 0)`, with a channel on either side of the hill between them."""

    def drift(t, x, s):
        return (8 - 8 * jnp.sum(x**2, 1, keepdims=True)) * x - jnp.array([[0, 1]]) * (2 * x - tilt)

    start = np.tile([[-1.0, 0]], (8, 1))
    process = db.SDE(drift, lambda t, x, s, dw: 0.4 * dw + 0 * x, noise_shape=(1, 2))
    return {"process": process, "start": start, "target": -start, "duration": 2}


SWAP = {"process": db.KunitaFlow(0.1, 0.5), "start": [[-0.5, 0], [0.5, 0]]}
SWAP["target"] = SWAP["start"][::-1]
PHASE = {"process": db.AllenCahn(0.05, 0.3, 0.1), "start": -np.ones((16, 1)), "duration": 15}
PHASE["target"] = -PHASE["start"]


@pytest.mark.parametrize(
    "problem",
    [SWAP, *(pytest.param(own, marks=pytest.mark.slow) for own in (ring(0), PHASE))],
    ids=["landmarks that swap", "two channels", "a change of phase at any time"],
)
def test_a_far_target_with_several_routes_is_refused(problem):
    with pytest.raises(db.DivergenceError, match="several likely routes"):
        db.fit(domain=db.Points() if problem is SWAP else db.Circle(), **problem)


@pytest.mark.slow
@pytest.mark.parametrize("side", [1, -1])
def test_the_search_takes_the_likelier_of_two_channels(side):
    problem = ring(1.5 * side)
    target = problem.pop("target")
    blank = db.fit(domain=db.Circle(), iterations=0, **problem)._fitted.bridges[0]
    far = learning._controlled(blank, target)[0]
    heights = far.on((8,)).centre(np.arange(far.law.steps))[..., 1]
    assert (side * heights).max() > 0.8
