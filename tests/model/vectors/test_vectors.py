"""Small states, against lattices, closed forms and an independent solver."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import doobridge as db
from benchmark.textbook import measures
from benchmark.textbook.problems import PROBLEMS
from benchmark.textbook.references import SHARES, reference
from doobridge.guides.vectors.proposals import free_paths
from doobridge.guides.vectors.time_step import noise_jumps
from doobridge.inference import metropolis
from doobridge.processes.natural_bounds import state_space
from doobridge.processes.problem import Problem
from doobridge.processes.steppers.splitting import Splitting

N, POINTS = 2000, {"domain": db.Points()}
# Kolmogorov's distance that N exact draws exceed, at any of ten marginals, once in a hundred seeds.
CHANCE = stats.kstwo.isf(0.001, N)


@cache
def model_of(name):
    return measures.fit(PROBLEMS[name], iterations=1000)


def errors_of(name, model, other=None, **changes):
    problem = PROBLEMS[name]
    target, how = measures.observation_of(problem)
    paths = model.sample(other or target, N, times=SHARES * problem.duration, **how | changes)
    return measures.marginal_errors(problem, reference(problem), paths.values[:, :, 0]), paths


@pytest.mark.parametrize(
    ("name", "other"), [("long_well", [-1]), ("cir", [0.03]), ("integrated", [0.9, 0])]
)
def test_a_barrier_a_boundary_and_a_value_without_noise(name, other):
    """The control is the same model's bridge to an `other` end."""
    problem, model = PROBLEMS[name], model_of(name)
    errors, paths = errors_of(name, model)
    assert errors["Kolmogorov"] < CHANCE, paths.diagnostics
    assert not measures.outside(problem, paths.values[:, :, 0])
    assert paths.diagnostics["total_variation"] <= 1.5 * metropolis.TOLERANCE
    assert len(np.unique(paths.values[:, 2, 0, 0])) > 0.99 * N, "the draws must be distinct"
    found = model.log_likelihood([problem.target])
    assert found.kind == "transition density"
    assert found.value == pytest.approx(reference(problem).log_density, abs=0.1)
    assert errors_of(name, model, [other])[0]["Kolmogorov"] > 2 * CHANCE


def test_a_hidden_value_keeps_both_its_modes():
    errors, paths = errors_of("hidden_square", model := model_of("hidden_square"))
    assert errors["Kolmogorov"] < CHANCE
    assert errors["route"] < 3.3 * np.sqrt(0.25 / N)
    assert paths.diagnostics.method.startswith("forward")
    assert errors_of("hidden_square", model, noise=0.3)[0]["Kolmogorov"] > 2 * CHANCE


def test_unequal_routes_have_their_shares():
    errors = errors_of("obstacle", model_of("obstacle"))[0]
    assert errors["Kolmogorov"] < CHANCE
    assert errors["route"] < 3.3 * np.sqrt(0.25 / N)
    straight = measures.fit(PROBLEMS["obstacle"], iterations=0)
    assert errors_of("obstacle", straight)[0]["Kolmogorov"] > 2 * CHANCE


@pytest.mark.slow
def test_one_reversed_guide_serves_every_end_of_a_circulating_drift(capsys):
    true = reference(PROBLEMS["lorenz_short"]).values[:N]
    ends, times = true[:, -1:], SHARES * 0.5

    def worst(model):
        pair = (model.sample_each(ends, seed, times).values[:, :, 0] for seed in (0, 1))
        return max(measures.calibration_errors(true, *pair).values())

    assert worst(model_of("lorenz_short")) < 0.08
    assert "training" not in capsys.readouterr().err
    assert worst(measures.fit(PROBLEMS["lorenz_short"], iterations=0)) > 0.16


@pytest.mark.slow
@pytest.mark.parametrize("name", ["two_channels", "geometric", "reflected", "fitzhugh_usual"])
def test_further_textbook_problems(name):
    assert not measures.misses(measures.measure(PROBLEMS[name])[0])


def test_streams_and_times_give_the_same_paths():
    model, target = model_of("long_well"), [[1.0]]
    whole = model.sample(target, 1100, seed=3)
    np.testing.assert_allclose(whole.times, np.linspace(0, 20, 101))
    np.testing.assert_array_equal(whole.values[:, [0, -1], 0, 0], [[-1, 1]] * 1100)
    blocks = list(model.stream(target, 1100, seed=3, memory=1e-3))
    assert len(blocks) == 5
    np.testing.assert_array_equal(np.concatenate([b.values for b in blocks]), whole.values)
    some = model.sample(target, 5, seed=3, times=[10, 2])
    np.testing.assert_array_equal(some.values, whole.values[:5, [50, 10]])


def test_a_file_keeps_the_guide_to_a_rare_target(tmp_path):
    model, target = model_of("obstacle"), [PROBLEMS["obstacle"].target]
    model.save(tmp_path / "model")
    loaded = db.load(tmp_path / "model", model.process)
    np.testing.assert_allclose(loaded.far_target, target)
    np.testing.assert_array_equal(loaded.sample(target, 5).values, model.sample(target, 5).values)


@pytest.mark.slow
def test_both_drifts_stepped_by_hand_give_the_bridge():
    """They are used with no weights, so they are held to a looser law than `sample`."""
    problem, model, dt = PROBLEMS["long_well"], model_of("long_well"), 0.05
    random, truth = np.random.default_rng(0), reference(problem)

    def distance(x, times, drift):
        drift = jax.jit(jax.vmap(drift, (None, 0)))
        for t in times:
            x = x + np.asarray(drift(t, x)) * dt + 0.3 * np.sqrt(dt) * random.normal(size=x.shape)
        return stats.kstest(x.ravel(), lambda x: truth.cdf(2, 0, x)).statistic

    guide, start, early = model.doob_drift([[1.0]]), -np.ones((N, 1, 1)), np.arange(0, 10, dt)
    assert distance(start, early, lambda t, x: x - x**3 + guide(t, x)) < 2 * CHANCE
    assert distance(start, early, lambda t, x: x - x**3 + (1 - x) / (20 - t)) > 4 * CHANCE

    # From far outside all that training saw, where `-f` alone would explode.
    x = np.array([[[-3.0]], [[3.0]]])
    for t in np.arange(20, 15, -dt):
        x = x + dt * (x**3 - x + np.asarray(jax.vmap(model.drift, (None, 0))(t, x)))
    assert np.abs(x).max() < 1.5


def test_a_target_outside_the_state_space_is_refused():
    with pytest.raises(db.InputError, match="stays between 0 and inf"):
        model_of("cir").sample([[-0.01]])
    with pytest.raises(db.InputError, match="low < high"):
        db.SDE(lambda t, x, s: x, lambda t, x, s, dw: dw, bounds=(1, 0))


@pytest.mark.slow
def test_a_bound_that_absorbs_has_a_probability_and_no_density():
    """Feller's branching has died by `t` with probability `exp(-2 x / t)`."""
    process = db.SDE(lambda t, x, s: 0 * x, lambda t, x, s, dw: jnp.sqrt(x) * dw)
    model = db.fit(process, [[0.3]], iterations=1000, **POINTS)
    died = np.mean(model.sample([[0.0]], N, times=[0.5]).values == 0)
    assert died == pytest.approx(np.exp(-0.6), abs=0.02 + 3.3 * np.sqrt(0.25 / N))
    with pytest.raises(db.InputError, match="no density"):
        model.log_likelihood([[0.0]])


@pytest.mark.slow
def test_a_state_space_that_is_no_box():
    process = db.SDE(lambda t, x, s: -1.5 * x, lambda t, x, s, dw: jnp.sqrt(1 - jnp.sum(x**2)) * dw)
    paths = db.fit(process, [[0.5, 0]], iterations=1000, **POINTS).sample([[-0.6, 0.7]], N)
    assert 0.98 < np.sum(paths.values**2, axis=3).max() <= 1 + 1e-6


@pytest.mark.slow
def test_a_reflecting_bound_counts_in_the_density_at_either_end():
    process = db.SDE(lambda t, x, s: 0 * x, lambda t, x, s, dw: dw, bounds=(0, None))
    model = db.fit(process, [[0.0]], iterations=1000, **POINTS)
    for end in (0.0, 0.5):
        found = model.log_likelihood([[end]]).value
        assert found == pytest.approx(stats.halfnorm.logpdf(end), abs=0.1)
    blurred = model.log_likelihood([[0.0]], noise=0.02).value
    assert blurred == pytest.approx(stats.norm.logpdf(0), abs=0.1)


def test_chains_are_as_long_as_their_weights_ask():
    """Proposals N(0, 1) for the law N(1, 1), whose weights are known."""
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 64))
    length = metropolis.chain_length(x.reshape(1, -1), 64)

    def distance(length):
        chosen = metropolis.last_accepted(x[:, :length], random)
        return stats.kstest(x[np.arange(len(x)), chosen], stats.norm(1).cdf).statistic

    chance = stats.kstwo.isf(0.001, len(x))
    assert distance(length) < metropolis.TOLERANCE + chance < distance(length // 4)
    assert metropolis.distance_left(x.reshape(1, -1), 1) == pytest.approx(distance(1), abs=chance)


@pytest.mark.parametrize(
    ("size", "jumps"), [(lambda x: jnp.where(x > 0, 2.0, 1.0), True), (jnp.sqrt, False)]
)
def test_noise_that_jumps_is_told_from_noise_that_is_off_at_the_start(size, jumps):
    process, start = db.SDE(lambda t, x, s: 1.0, lambda t, x, s, dw: size(x) * dw), np.zeros((1, 1))
    problem = Problem(process, db.Points().holding(start), start, 1.0, 100)
    splitting = Splitting.of(problem, state_space(problem))
    steps = np.arange(101)
    free = free_paths(splitting, start[0], 100, steps, jax.random.key(0), 1024)
    assert noise_jumps(splitting, steps / 100, free, 100) == jumps
