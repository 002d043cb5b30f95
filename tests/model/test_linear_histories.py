"""The closed forms, against the conditioned joint law of all nodes."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import doobridge as db
from benchmark.tree_references import (
    at_tips,
    blob,
    brownian_history,
    disguised,
    random_tree,
    whole_gaussian,
)
from doobridge.domains import Grid
from doobridge.inference.histories import chains, poses, trend
from doobridge.inference.histories.chains import r_hat_and_ess
from doobridge.processes.coupling import jacobian, whole_drift
from doobridge.processes.structure import structured
from doobridge.trees import parse_tree

# A polytomy, a branch of zero length, a node with one child, a fossil and a tip without data.
TREE = parse_tree("((a:.5,b:.3,(c:.2,d:.4):0)x:.4,((e:.3)y:.2,f:.6):.3);")
SPIN = jnp.array([[-0.3, 1.0], [-2.0, -0.1]])
PROCESSES = {
    "brownian": (db.Brownian(0.7), db.Points(), (3, 2)),
    "smooth": (db.Brownian(0.7, 0.12), db.Circle(), (6, 2)),
    "reverting": (db.OrnsteinUhlenbeck(1.3, 0.7, 0.3, mean=0.4), db.Interval(), (5, 1)),
    "heat": (db.StochasticHeat(0.01, 0.7, 0.1), db.Circle(), (6, 1)),
    "insulated": (db.StochasticHeat(0.02, 0.7, 0.2), db.Interval(), (5, 1)),
    "hypoelliptic": (
        db.SDE(lambda t, x, s: x @ SPIN + 0.3, lambda t, x, s, dw: dw * jnp.array([[0, 0.8]])),
        db.Points(),
        (1, 2),
    ),
}


def equation(process, domain, shape):
    zero = np.zeros(shape, np.float32)
    how = 0.0, zero, Grid.of(domain.holding(zero), shape[:-1])
    parts = (
        jacobian(process, *how),
        whole_drift(process, *how).ravel(),
        structured(process).covariance(*how),
    )
    return [np.asarray(part, float) for part in parts]


def assert_draws_have(draws, mean, covariance):
    """Within 5.5 standard errors, which 10⁴ entries all pass 999 times in a thousand."""
    draws, variance = draws.reshape(len(draws), -1), covariance.diagonal().clip(0)
    error = 5.5 / np.sqrt(len(draws))
    assert np.all(np.abs(draws.mean(axis=0) - mean.ravel()) <= error * np.sqrt(variance) + 1e-5)
    allowed = error * np.sqrt(np.outer(variance, variance) + covariance**2) + 1e-6
    assert np.all(np.abs(np.cov(draws.T) - covariance) <= allowed)


SLOW = [pytest.param(case, marks=pytest.mark.slow) for case in ("exact", "stacks", "flat")]


@pytest.mark.parametrize("case", ["exact with gaps", "flat with gaps", *SLOW])
@pytest.mark.parametrize("name", PROCESSES)
def test_a_linear_process_has_the_conditioned_law(name, case):
    (process, domain, shape), random = PROCESSES[name], np.random.default_rng(1)
    noise = 0 if "exact" in case else 0.2
    names = list("abcey") + list("aac") * bool(noise)
    specimens = random.normal(size=(len(names), *shape))
    if "gaps" in case:
        specimens[0, 0, 0] = specimens[1, -1, -1] = specimens[4, 0, 0] = np.nan
    root = None if "flat" in case else random.normal(size=shape)
    tips = {tip: specimens[np.array(names) == tip] for tip in names}
    history = db.reconstruct(process, TREE, tips, domain=domain, root=root, noise=noise, n=4000)

    slope, shift, power = equation(process, domain, shape)
    hosts, first = [TREE.node(tip) for tip in names], None if root is None else root.ravel()
    how = hosts, specimens.reshape(len(names), -1), noise, first
    mean, covariance, log = whole_gaussian(TREE.parents, TREE.lengths, slope, shift, power, *how)
    np.testing.assert_allclose(history.mean.reshape(mean.shape), mean, atol=2e-4)
    np.testing.assert_allclose(
        history.variance.ravel(), covariance.diagonal(), atol=2e-5, rtol=1e-4
    )
    first_seen = np.trace(slope) * TREE.depths[hosts].min() * (root is None)
    assert history.log_likelihood.value == pytest.approx(log + first_seen, rel=2e-4)
    assert_draws_have(history.values, mean, covariance)
    with pytest.raises(AssertionError):
        assert_draws_have(history.values, mean, 1.3 * covariance)


@pytest.mark.parametrize("name", ["reverting", "hypoelliptic"])
def test_a_branch_is_the_series_between_its_ends(name):
    process, domain, shape = PROCESSES[name]
    root, tip = np.random.default_rng(0).normal(size=(2, *shape))
    common = {"domain": domain, "noise": 0.3, "n": 4000}
    history = db.reconstruct(process, parse_tree("(a:2,b:1);"), {"a": tip}, root=root, **common)
    paths = history.branch("a")
    assert np.array_equal(paths.values[:, -1], history.at("a"))
    lengths, slope_shift_power = np.diff(paths.times, prepend=0), equation(process, domain, shape)
    how = [len(lengths) - 1], tip.reshape(1, -1), 0.3, root.ravel()
    mean, covariance, _ = whole_gaussian(
        np.arange(len(lengths)) - 1, lengths, *slope_shift_power, *how
    )
    assert_draws_have(paths.values, mean, covariance)
    series = db.smooth(process, [2], tip[None], start=root, at=paths.times[::-1], **common)
    assert_draws_have(series.values[:, ::-1], mean, covariance)
    spread = np.sqrt(covariance.diagonal()[-root.size :] + 0.3**2)
    np.testing.assert_allclose(series.predictive.std(axis=0).ravel(), spread, rtol=0.06)


def test_individuals_a_trend_and_gaps_have_the_conditioned_law():
    random, process = np.random.default_rng(2), db.Brownian(0.5, 0.15)
    times, labels = np.array([1, 2, 5, 1, 5, 2.0]), list("aaabbb")
    values = random.normal(size=(6, 4, 1)) + times[:, None, None]
    values[1, 2] = values[4] = np.nan
    held = {"stem": 0.3, "trend": 2.0, "bend": 1.5, "warp": 4.0, "rate[slow]": 0.2}
    series = db.smooth(
        process, times, values, domain=db.Circle(), noise=0.1, individuals=labels, trend=True,
        groups={"slow": ["b"]}, priors={k: (v, v * (1 + 1e-9)) for k, v in held.items()}, n=600,
    )  # fmt: skip
    slope, shift, power = equation(process, db.Circle(), (4, 1))
    factors = np.array([0, 0.3, 1, 1, 0.3, 0.2, 0.2])[:, None, None]
    clock = (np.log1p(np.array([0, 0, 1, 4, 0, 1, 4.0])) / np.log(5))[:, None]
    early, late = np.minimum(clock, clock.T), np.maximum(clock, clock.T)
    growth = 2.0**2 * clock * clock.T + 1.5**2 * early**2 * (3 * late - early) / 6
    extra = np.kron(growth, power / 0.5**2 + trend.EVERYWHERE * np.eye(4))
    tree = [-1, 0, 1, 2, 0, 4, 5], [0, 4, 1, 3, 4, 1, 3]
    how = [1, 2, 3, 4, 6, 5], values[..., 0], 0.1, None, extra
    mean, covariance, log = whole_gaussian(*tree, slope, shift, factors * power, *how)
    assert series.log_likelihood.value == pytest.approx(log, abs=1e-2)
    np.testing.assert_allclose(series.mean[..., 0], (mean[1:4] + mean[4:]) / 2, atol=1e-3)
    paths = np.concatenate([series.of(label).values for label in "ab"], axis=1)
    assert_draws_have(paths, mean[1:], covariance[4:, 4:])


@pytest.mark.parametrize("d", [2, 3])
def test_aligned_shapes_lose_their_pose_and_nothing_else(d):
    random = np.random.default_rng(d)
    shapes = random.normal(size=(5, d)) + 0.05 * random.normal(size=(6, 5, d))
    shapes[1, 0] = np.nan
    names, process = list("abcefa"), db.Brownian(0.05)

    def history(shapes):
        tips = {tip: shapes[np.array(names) == tip] for tip in names}
        return db.reconstruct(process, TREE, tips, root=shapes_root, noise=0.02, aligned=True)

    shapes_root = shapes[0] + 0.01
    plain, moved = history(shapes), history(np.array([disguised(x, random) for x in shapes]))
    np.testing.assert_allclose(plain.values, moved.values, atol=1e-7)
    # A free pose is a very wide prior on each specimen's own similarity.
    pose, size, wide = poses.orthonormal(poses.tangents(shapes_root)), 5 * d, 1e4
    hosts = [TREE.node(tip) for tip in "aabcef"]
    parents, lengths = [*TREE.parents, *hosts], [*TREE.lengths, *[1] * 6]
    powers = [0.05**2 * (np.eye(size) - pose @ pose.T)] * len(TREE) + [wide * pose @ pose.T] * 6
    how = len(TREE) + np.arange(6), plain.specimens.reshape(6, -1), 0.02, shapes_root.ravel()
    zeros = np.zeros((size, size))
    mean, covariance, log = whole_gaussian(
        parents, lengths, zeros, zeros[0], np.array(powers), *how
    )
    np.testing.assert_allclose(plain.mean.ravel(), mean[: len(TREE)].ravel(), atol=1e-5)
    np.testing.assert_allclose(
        plain.variance.ravel(), covariance.diagonal()[: plain.mean.size], atol=1e-6
    )
    log += 6 * pose.shape[1] * np.log(2 * np.pi * wide) / 2
    log += np.linalg.slogdet(pose[d:].T @ pose[d:])[1] / 2
    assert plain.log_likelihood.value == pytest.approx(log, abs=1e-2)


def test_a_rate_has_its_exact_posterior():
    random = np.random.default_rng(3)
    tree = random_tree(8, random)
    states = 0.3 * brownian_history(tree, (2, 1), random)
    unit = db.reconstruct(db.Brownian(1), tree, at_tips(tree, states)).log_likelihood.value
    double = db.reconstruct(db.Brownian(2), tree, at_tips(tree, states)).log_likelihood.value
    squares = (double - unit + 14 * np.log(2)) * 8 / 3
    priors = {"amplitude": (1e-3, 1e3)}
    history = db.reconstruct(
        db.Brownian(50), tree, at_tips(tree, states), infer="amplitude", priors=priors, n=1000
    )
    law = stats.chi2(14)
    assert stats.kstest(squares / history.parameters["amplitude"] ** 2, law.cdf).statistic < 0.06
    assert history.process.amplitude == pytest.approx(np.sqrt(squares / 14), rel=1e-3)


@pytest.mark.slow
def test_parameters_depend_on_neither_units_nor_first_guesses():
    tree = random_tree(8, random := np.random.default_rng(3))
    states = 0.3 * brownian_history(tree, (2, 1), random)
    one, other = (
        db.reconstruct(
            db.Brownian(guess), tree, at_tips(tree, size * states), infer=["amplitude", "noise"]
        )
        for guess, size in ((1e-4, 1), (1e6, 1e3))
    )
    for name, draws in one.parameters.items():
        assert stats.ks_2samp(1e3 * draws, other.parameters[name]).pvalue > 1e-3


def test_a_clade_has_a_rate_of_its_own():
    random = np.random.default_rng(4)
    tree = random_tree(30, random)
    node = 1 + int(np.abs(tree.ends[1:] - np.arange(1, len(tree)) - 25).argmin())
    is_inside = (np.arange(len(tree)) > node) & (np.arange(len(tree)) < tree.ends[node])
    faster = db.Tree(tree.parents, tree.lengths * np.where(is_inside, 9, 1))
    tips = at_tips(tree, brownian_history(faster, (20, 2), random))
    history = db.reconstruct(
        db.Brownian(3), tree, tips, infer="amplitude", clades={"fast": tree.span(node)}
    )
    for name, truth in (("amplitude", 1), ("rate[fast]", 9)):
        draws = history.parameters[name]
        assert abs(draws.mean() - truth) < 3.5 * draws.std() < 0.4 * truth


def test_a_deep_tree_is_drawn_node_by_node():
    count = 2500
    parents = [-1] + [2 * (k // 2) for k in range(2 * count)]
    tree = db.Tree(parents, np.ones(len(parents)))
    tips = at_tips(tree, brownian_history(tree, (20, 2), np.random.default_rng(0)))
    history = db.reconstruct(db.Brownian(1), tree, tips, n=100)
    name = tree.names[40]
    assert np.array_equal(history.at(name), history.lineage(name).values[:, -1])
    scores = (history.at(name) - history.mean[40]) / np.sqrt(history.variance[40])
    assert scores.std() == pytest.approx(1, abs=0.05)


def test_many_points_take_the_modes_of_a_few():
    random, outline = np.random.default_rng(5), blob(400)
    tips = {tip: outline + 0.01 * random.normal(size=outline.shape) for tip in "ab"}
    tree, how = parse_tree("(a:1,b:2);"), {"root": outline, "noise": 0.01, "n": 1}
    kernel = np.exp(-np.sum((outline[:, None] - outline) ** 2, axis=2) / (2 * 0.5**2))
    log = sum(
        stats.multivariate_normal(cov=t * 0.1**2 * kernel + 1e-4 * np.eye(400))
        .logpdf((tips[tip] - outline).T)
        .sum()
        for tip, t in (("a", 1), ("b", 2))
    )
    assert db.reconstruct(
        db.Brownian(0.1, 0.5), tree, tips, **how
    ).log_likelihood.value == pytest.approx(log)


@pytest.mark.slow
def test_a_series_that_is_all_trend_converges():
    times, places = np.arange(6.0), np.linspace(0, 1, 20)
    values = np.sin(3 * places + 0.2 * times[:, None]) + 0.02 * np.random.default_rng(0).normal(
        size=(6, 20)
    )
    how = {"domain": db.Interval(), "trend": True, "infer": ("amplitude", "length", "noise")}
    series = db.smooth(db.Brownian(1, 0.3), times, values[..., None], **how)
    assert series.noise == pytest.approx(0.02, rel=0.3)


def test_the_best_parameters_can_be_fixed_and_specimens_can_vary():
    random = np.random.default_rng(6)
    tips = {
        tip: random.normal(size=(30, 1)) + 0.2 * random.normal(size=(8, 30, 1)) for tip in "abcd"
    }
    found = db.reconstruct(
        db.Brownian(1), TREE, tips, infer=("amplitude", "variation"), chains=False
    )
    again = db.reconstruct(db.Brownian(7), TREE, tips, fixed=found.best)
    assert again.log_likelihood.value == pytest.approx(found.log_likelihood.value)
    assert (again.predictive("a") - again.at("a")).std() == pytest.approx(0.2, rel=0.1)


def test_a_run_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    tips = {tip: np.random.default_rng(k).normal(size=(3, 2)) for k, tip in enumerate("abcef")}

    def run(**options):
        return db.reconstruct(db.Brownian(1), TREE, tips, infer="amplitude", n=20, **options)

    def interrupted(path, about, state, write=chains.container.write):
        write(path, about, state)
        if state["round"] == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(chains, "_SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(chains.container, "write", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(checkpoint=tmp_path / "saved")
    assert np.array_equal(run(checkpoint=tmp_path / "saved").values, run().values)
    with pytest.raises(db.InputError, match="another problem"):
        run(checkpoint=tmp_path / "saved", seed=1)


def test_r_hat_and_ess_are_those_of_an_autoregression():
    random = np.random.default_rng(0)
    trace = random.normal(size=(4, 4000, 3))
    for i in range(1, 4000):
        trace[:, i, 1] += 0.8 * trace[:, i - 1, 1]
    trace[0, :, 2] += 1
    r_hats, sizes = r_hat_and_ess(trace)
    np.testing.assert_allclose(sizes[:2], [16000, 16000 * 0.2 / 1.8], rtol=0.15)
    assert r_hats[:2].max() < 1.01 < 1.05 < r_hats[2]


ONE = np.ones((3, 2))


@pytest.mark.parametrize(
    ("tips", "options", "message"),
    [
        ({"a": ONE, "z": ONE}, {}, "'z'"),
        ({"a": ONE, "b": ONE[:2]}, {}, "must correspond"),
        ({"a": [ONE, 2 * ONE]}, {}, "differ from each other"),
        ({"a": ONE * [1, np.nan]}, {}, r"index \(0, 1\) is never seen"),
        ({"a": ONE * np.inf}, {}, "infinite"),
        ({"a": ONE, "b": 2 * ONE}, {"infer": ["speed"]}, "cannot infer 'speed'"),
        ({"a": ONE, "b": 2 * ONE}, {"priors": {"noise": (1, 2)}}, "not in `infer`"),
        ({"a": ONE, "b": ONE}, {"infer": "amplitude"}, "do not vary"),
        ({"a": ONE, "b": ONE}, {"aligned": True}, "coincide"),
        ({"a": ONE}, {"noise": -1}, "at least 0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tips, options, message):
    with pytest.raises(db.InputError, match=message):
        db.reconstruct(db.Brownian(1), TREE, tips, **options)


def test_times_out_of_order_are_refused():
    with pytest.raises(db.InputError, match="1 follows 2"):
        db.smooth(db.Brownian(1), [2, 1], [ONE, ONE])
    with pytest.raises(db.InputError, match="time 0"):
        db.smooth(db.Brownian(1), [-1, 1], [ONE, ONE], start=ONE)
