"""Flows and other diffusions, against lattices, closed forms and weighted free paths."""

import contextlib
import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import doobridge as db
from benchmark import histories
from benchmark.organisms import wings
from benchmark.tree_references import at_tips, blob, disguised, euler_series, random_tree
from doobridge.inference.histories.guided_flow import covariance
from doobridge.inference.histories.hamiltonian import Sampler
from doobridge.inference.histories.parameters import Parameters
from doobridge.trees import parse_tree

slow = pytest.mark.slow


@pytest.mark.parametrize(
    "name",
    [name if "long" in name else pytest.param(name, marks=slow) for name in histories.SERIES],
)
def test_a_series_has_the_law_of_the_lattice(name):
    smoothed, errors = histories.scalar_series(name, n := 500)
    mean, _, distance, log = errors(smoothed())
    # Four standard errors, and Kolmogorov's bound at 10⁻⁴, for the worst of 59 times.
    assert mean < 4 / np.sqrt(n)
    assert distance < 2.2 / np.sqrt(n)
    assert log < 0.15


@slow
def test_a_series_with_the_wrong_noise_fails_that_test():
    smoothed, errors = histories.scalar_series("well", 500)
    assert errors(smoothed(scale=0.6))[2] > 2.2 / np.sqrt(500)


@slow
@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_hidden_value_is_calibrated(noise):
    smoothed, truth = histories.fitzhugh_nagumo(40, noise, 200)
    hidden = smoothed().values[..., 1]
    scores = (hidden.mean(axis=0) - truth[..., 1]) / hidden.std(axis=0)
    assert 0.6 < np.sqrt(np.mean(scores**2)) < 1.5


class Logistic(db.Process):
    rate: float
    volatility: float

    def drift(self, t, x, grid):
        return self.rate * x * (1 - x / 5)

    def noise(self, t, x, grid, dw, basis):
        return self.volatility * x * dw

    def dw_shape(self, grid, d):
        return (*grid.shape, d)


@slow
def test_a_subclass_has_its_fields_inferred_from_far_guesses():
    random, times = np.random.default_rng(0), np.arange(1, 41) / 4
    states = euler_series(lambda x: 3 * x * (1 - x / 5), lambda x: 0.3 * x, [[0.2]], times, random)
    series = db.smooth(
        Logistic(0.3, 3.0), times, states, start=[[0.2]], infer=("rate", "volatility")
    )
    assert np.array_equal(series.values[0], states)
    for name, truth in (("rate", 3), ("volatility", 0.3)):
        draws = series.parameters[name]
        assert abs(draws.mean() - truth) < 3.5 * draws.std() < 0.6 * truth


@slow
def test_a_forked_diffusion_with_a_flat_root_has_its_closed_form():
    """The logarithm of `dX = X / 2 dt + X dW` is Brownian motion, and `dx = x d(log x)`."""
    tree, logs = (
        parse_tree("((a:.3,b:.2,c:.4):.2,d:.5,e:.1);"),
        {"a": 0.4, "b": -0.3, "c": 0.9, "d": -0.5},
    )
    process = db.SDE(lambda t, x, s: x / 2, lambda t, x, s, dw: x * dw)
    history = db.reconstruct(process, tree, {k: [[np.exp(v)]] for k, v in logs.items()}, n=2000)
    exact = db.reconstruct(db.Brownian(1), tree, {k: [[v]] for k, v in logs.items()})
    mean, variance = exact.mean[0].item(), exact.variance[0].item()
    law = stats.norm(mean + variance, np.sqrt(variance))
    assert stats.kstest(np.log(history.values[:, 0].ravel()), law.cdf).statistic < 0.05
    log = exact.log_likelihood.value - sum(logs.values()) + mean + variance / 2
    assert history.log_likelihood.value == pytest.approx(log, abs=0.1)


@slow
def test_the_geometric_field_has_its_closed_form():
    _, means, spreads = histories.geometric_history(3, 16, 300)
    assert np.abs(means).max() < 4 / np.sqrt(300)
    assert np.abs(spreads).max() < 4 / np.sqrt(600)


def free_flow(x, amplitude, length, duration, random, steps=40):
    """Euler steps of a stack of shapes."""
    for _ in range(steps):
        kernel = np.exp(-np.sum((x[:, None] - x[:, :, None]) ** 2, axis=3) / (2 * length**2))
        factor = np.linalg.cholesky(kernel + 1e-9 * np.eye(x.shape[1]))
        x = x + amplitude * np.sqrt(duration / steps) * factor @ random.normal(size=x.shape)
    return x


def test_a_step_has_the_covariance_of_the_flow_in_its_faint_modes_too():
    root, flow, time, n = blob(12), db.KunitaFlow(0.2, 1.0), 0.6, 500
    moves = free_flow(np.tile(root, (n, 1, 1)), 0.2, 1.0, time, np.random.default_rng(0), 20) - root
    with jax.enable_x64(True):
        ours = np.asarray(covariance(Parameters(flow, {}, {}, ()), {}, root, time, 2))
        euler = time * np.asarray(flow.kernel(root, root))[:, 0, :, 0]

    def worst(matrix):
        spectrum, axes = np.linalg.eigh(matrix)
        return np.abs(np.log(np.mean((axes.T @ moves) ** 2, axis=(0, 2)) / spectrum)).max()

    # The faintest modes are products of two normals, whose squares have a variance of about 8.
    assert worst(ours) < 4 * np.sqrt(8 / (2 * n)) < worst(euler)


def test_a_flow_has_the_law_of_weighted_free_paths():
    """Two near points, whose distance a flow makes log-normal, and its linearisation does not."""
    random, root, seen = np.random.default_rng(0), np.array([[0], [0.3]]), np.array([[0.1], [0.2]])
    middle = free_flow(np.tile(root, (20000, 1, 1)), 0.35, 0.5, 1, random, 20)
    ends = free_flow(middle, 0.35, 0.5, 1, random, 20)
    logs = stats.norm.logpdf(seen, ends, 0.1).sum(axis=(1, 2))
    gaps = np.diff(middle, axis=1)[random.choice(len(logs), 20000, p=special.softmax(logs))].ravel()

    def distance(**options):
        flow = db.KunitaFlow(0.35, 0.5)
        series = db.smooth(
            flow, [2], [seen], start=root, fixed={"noise": 0.1}, at=[1], n=600, **options
        )
        return stats.ks_2samp(np.diff(series.values, axis=2).ravel(), gaps).statistic, series

    found, series = distance()
    assert found < 0.085 < distance(linearised=True)[0]
    error = 4 * series.log_likelihood.standard_error + 0.1
    assert series.log_likelihood.value == pytest.approx(np.log(np.mean(np.exp(logs))), abs=error)


@slow
@pytest.mark.parametrize("d", [2, 3])
def test_a_faint_flow_of_aligned_shapes_is_its_linearisation(d):
    random, tree = np.random.default_rng(d), parse_tree("((a:1,b:1):1,c:2,d:1);")
    shapes = random.normal(size=(5, d)) + 0.01 * random.normal(size=(4, 5, d))
    shapes[3, 0] = np.nan
    tips, flow = {"a": shapes[:2], "b": shapes[2], "c": shapes[3]}, db.KunitaFlow(0.01, 1)
    true, linear = (
        db.reconstruct(flow, tree, tips, fixed={"noise": 0.007}, aligned=True, linearised=how)
        for how in (False, True)
    )
    assert np.abs((true.values.mean(axis=0) - linear.mean) / np.sqrt(linear.variance)).max() < 0.35
    assert np.mean(true.values.var(axis=0) / linear.variance) == pytest.approx(1, abs=0.12)
    error = 4 * true.log_likelihood.standard_error + 0.1
    assert true.log_likelihood.value == pytest.approx(linear.log_likelihood.value, abs=error)
    paths = true.branch("a")
    assert np.array_equal(paths.values[:, 0], true.at("a", "b"))
    moves = [np.diff(x.branch("a").values, axis=1).std() for x in (true, linear)]
    assert moves[0] == pytest.approx(moves[1], rel=0.1)


@slow
def test_hamiltonian_chains_resume_to_the_same_draws_and_give_up_if_too_stiff(
    tmp_path, monkeypatch
):
    tree, _, tips = histories.flow_problem(3, 5, histories.SPEED_TRUTH, np.random.default_rng(0))
    how = {"infer": ("amplitude",), "fixed": {"noise": 0.01}, "aligned": True, "n": 20}
    run = partial(db.reconstruct, db.KunitaFlow(0.2, 0.8), tree, tips, **how)
    whole, advanced, calls = run(), Sampler._advanced, itertools.count()

    def stopping(self, state):
        if next(calls) % 3 == 2:
            raise KeyboardInterrupt
        return advanced(self, state)

    monkeypatch.setattr(Sampler, "_advanced", stopping)
    monkeypatch.setattr("doobridge.inference.histories.chains._SECONDS_BETWEEN_SAVES", -1)
    resumed = None
    while resumed is None:
        with contextlib.suppress(KeyboardInterrupt):
            resumed = run(checkpoint=tmp_path / "chains")
    assert next(calls) > 9
    np.testing.assert_array_equal(resumed.values, whole.values)

    monkeypatch.setattr(Sampler, "_advanced", advanced)
    monkeypatch.setattr("doobridge.inference.histories.hamiltonian._MOST_LEAPS", 1)
    with pytest.raises(db.DivergenceError, match=r"no guide follows.*linearised=True"):
        run()


@slow
def test_a_series_from_a_flat_start_has_the_closed_forms_law_of_a_vanishing_noise():
    values = 0.03 * np.random.default_rng(0).normal(size=(5, 8, 1)).cumsum(axis=0)
    bent = db.SDE(lambda t, x, s: 1e-5 * jnp.sin(x), lambda t, x, s, dw: 0.1 * dw)
    found, exact = (
        db.smooth(x, np.arange(5), values, infer=("noise",), n=n).parameters["noise"]
        for x, n in ((bent, 200), (db.Brownian(0.1, None), 1000))
    )
    assert stats.ks_2samp(found, exact).pvalue > 1e-3


@slow
def test_many_points_are_carried_with_their_detail():
    random, outline = np.random.default_rng(0), blob(300)
    tree = random_tree(4, random)
    ripples = 1 + 0.01 * np.sin(np.arange(300) * 2 * np.pi * 40 / 300)[:, None]
    shapes = [
        (outline * ripples) @ (np.eye(2) + 0.05 * random.normal(size=(2, 2))) for _ in tree.names
    ]
    history = db.reconstruct(
        db.KunitaFlow(0.05, 1), tree, at_tips(tree, shapes), domain=db.Circle(), n=20
    )
    np.testing.assert_allclose(history.values[0, tree.is_tip], np.array(shapes)[tree.is_tip])
    assert not db.crosses_itself(history.lineage(tree.tips[0]).values).any()
    ripple = np.abs(np.fft.fft(history.values @ [1, 1j])[..., 41]) / 300
    np.testing.assert_allclose(ripple, 0.005, rtol=0.3)


@slow
def test_a_learned_flow_is_sampled_like_any_other():
    shapes, tree = wings(30, 12), parse_tree("((a:1,b:1):1,c:2);")
    flow, tips = db.learn_flow(shapes).with_amplitude(0.01), dict(zip("abc", shapes, strict=False))
    true, linear = (
        db.reconstruct(flow, tree, tips, fixed={"noise": 0.05}, aligned=True, linearised=how)
        for how in (False, True)
    )
    assert np.abs((true.values.mean(axis=0) - linear.mean) / np.sqrt(linear.variance)).max() < 0.4
    assert np.mean(true.values.var(axis=0) / linear.variance) == pytest.approx(1, abs=0.12)


class BentHeat(db.StochasticHeat):
    """So nearly linear that the closed form holds, but sampled as any other field."""

    def drift(self, t, x, grid):
        return -1e-4 * x**3


@slow
def test_a_stiff_field_with_gaps_has_its_closed_form():
    values = np.random.default_rng(0).normal(size=(2, 8, 1)) / 3
    values[0, :3] = np.nan
    how = {"domain": db.Circle(), "start": np.ones((8, 1)), "noise": 0.1, "at": [0.25, 0.5, 1]}
    found, exact = (
        db.smooth(kind(0.05, 0.6, 0.12), [0.5, 1], values, **how)
        for kind in (BentHeat, db.StochasticHeat)
    )
    assert np.abs((found.values.mean(axis=0) - exact.mean) / np.sqrt(exact.variance)).max() < 0.3
    assert np.mean(found.values.var(axis=0) / exact.variance) == pytest.approx(1, abs=0.15)
    assert found.log_likelihood.value == pytest.approx(exact.log_likelihood.value, abs=0.2)


@slow
@pytest.mark.parametrize(("points", "has_root"), [(3, True), (5, False)])
def test_a_nearly_linear_process_of_aligned_shapes_has_its_closed_form(points, has_root):
    random, tree = np.random.default_rng(points), parse_tree("((a:1,b:1):1,c:2,d:1);")
    shapes = [
        disguised(blob(points) + 0.03 * random.normal(size=(points, 2)), random) for _ in "aabc"
    ]
    tips = {"a": shapes[:2], "b": shapes[2], "c": shapes[3]}
    how = {"root": blob(points) if has_root else None, "noise": 0.02, "aligned": True}
    bent = db.SDE(lambda t, x, s: 1e-5 * jnp.sin(x), lambda t, x, s, dw: 0.02 * dw)
    found, exact = (db.reconstruct(x, tree, tips, **how) for x in (bent, db.Brownian(0.02, None)))
    assert "guided" in str(found.diagnostics)
    draws, mean, variance = found.values[:, 1:], exact.mean[1:], exact.variance[1:]
    assert np.abs((draws.mean(axis=0) - mean) / np.sqrt(variance)).max() < 4 / np.sqrt(200)
    assert np.mean(draws.var(axis=0) / variance) == pytest.approx(1, abs=0.15)
    assert found.log_likelihood.value == pytest.approx(exact.log_likelihood.value, abs=0.2)


def test_a_flow_that_would_fold_the_shapes_is_refused():
    tips, tree = {"a": blob(5), "b": blob(5) ** 3}, parse_tree("(a:1,b:1);")
    with pytest.raises(db.DivergenceError, match="fold the shapes"):
        db.reconstruct(db.KunitaFlow(5, 0.1), tree, tips, fixed={"noise": 0.1})
