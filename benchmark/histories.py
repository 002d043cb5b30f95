"""Series and trees: their laws against references, and their cost."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import doobridge as db
from benchmark import tree_references as references
from benchmark.fields import GEOMETRIC
from benchmark.table import heading, row
from benchmark.timing import Measured
from benchmark.tree_references import at_tips, blob, brownian_history, flow_history, random_tree

PARAMETERS = ("amplitude", "length", "noise")
SPEED_TRUTH = {"amplitude": 0.2, "length": 0.6, "noise": 0.01}

_PHYTOOLS = """
suppressMessages(library(phytools))
tree <- read.tree("tree.nwk"); x <- setNames(scan("tips.txt", quiet = TRUE), tree$tip.label)
found <- fastAnc(tree, x, vars = TRUE)
rate <- mean(pic(x, tree)^2)
writeLines(sprintf("%.17g", c(rate, found$ace, found$var)))
"""


def ancestors(options):
    """Brownian motion against R. It needs `Rscript`, with phytools."""
    if shutil.which("Rscript") is None:
        return print("\nancestors needs Rscript, with phytools.")
    heading("Ancestors against phytools::fastAnc", "tips", "error of means", "of variances")
    for tips in (10, 100):
        random = np.random.default_rng(tips)
        tree = random_tree(tips, random, fossils=0.3)
        states = brownian_history(tree, (1, 1), random)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "tree.nwk").write_text(tree.newick())
            np.savetxt(Path(folder, "tips.txt"), states[tree.is_tip, 0])
            printed = subprocess.check_output(["Rscript", "-e", _PHYTOOLS], cwd=folder)
        rate, *found = map(float, printed.split())
        history = db.reconstruct(db.Brownian(rate**0.5), tree, at_tips(tree, states))
        ours = np.array([history.mean, history.variance])[:, ~tree.is_tip, 0, 0]
        row(tips, *(f"{x:.0e}" for x in np.abs(ours - np.reshape(found, (2, -1))).max(axis=1)))


def many_tips(options):
    """The means and variances at all nodes, and 200 draws of one, with compilation."""
    heading("Brownian motion at scale", "data", "points", "noise's length", "yardsticks", "GB")
    random = np.random.default_rng(0)
    db.reconstruct(db.Brownian(1), tree := random_tree(3, random), {tree.tips[0]: [[0.0]]})
    for tips, points, length in (
        (500, 100, None),
        (5000, 100, None),
        (500, 100, 0.05),
        (500, 1000, 0.05),
    ):
        tree = random_tree(tips, random)
        data = at_tips(tree, brownian_history(tree, (points, 2), random))
        with Measured() as cost:
            process = db.Brownian(1, length)
            history = db.reconstruct(process, tree, data, domain=db.Circle(), noise=0.1)
            history.variance, history.at(tree.tips[0], tree.tips[1])
        row(f"{tips} tips", points, length, *cost)
    for times in (500, 5000):
        values = random.normal(size=(times, 100, 2)).cumsum(axis=0)
        with Measured() as cost:
            series = db.smooth(db.Brownian(1), np.arange(times), values, noise=0.1, n=20)
            series.variance, series.values  # noqa: B018
        row(f"{times} times", 100, None, *cost)


def geometric_history(tips, points, n, seed=0):
    """The history of exact tips, and its errors of means and spreads at the inner nodes.

    The logarithm of the geometric field is Brownian motion on the tree.
    """
    random, basis = np.random.default_rng(seed), GEOMETRIC.basis(points)
    tree, root = random_tree(tips, random), np.asarray(GEOMETRIC.start(points), float)
    logs = basis @ brownian_history(tree, (basis.shape[1], 1), random)
    data = at_tips(tree, root * np.exp(logs))
    history = db.reconstruct(GEOMETRIC.process(), tree, data, domain=db.Circle(), root=root, n=n)
    hosts, none, inner = np.flatnonzero(tree.is_tip), np.zeros((points, points)), ~tree.is_tip
    how = none, none[0], 0.25 * np.eye(points), hosts, logs[hosts, :, 0], 0, none[0]
    mean, covariance, _ = references.whole_gaussian(tree.parents, tree.lengths, *how)
    inner[0], draws = False, np.log(history.values / root)[..., 0]
    spread = np.sqrt(covariance.diagonal().reshape(mean.shape)[inner])
    return history, (draws.mean(0) - mean)[inner] / spread, draws.std(0)[inner] / spread - 1


def geometric_tree(options):
    heading(
        "The geometric field on a tree",
        "tips",
        "draws",
        "means: RMS, worst",
        "spreads",
        "R-hat",
        "gradients",
    )
    history, *errors = geometric_history(3, 16, 600)
    errors = [f"{np.sqrt(np.mean(x**2)):.3f}, {np.abs(x).max():.3f}" for x in errors]
    row(3, 600, *errors, f"{history.diagnostics['r_hat']:.2f}", history.diagnostics["gradients"])


_SIDES = np.repeat([-1.0, 1.0], 15)
# The drift, the noise's size, the start, the gap between observations, their noise, the lattice,
# and the true values if they are not simulated.
SERIES = {
    "well": (lambda x: 4 * x * (1 - x**2), lambda x: 1.0, -1, 0.5, 0.3, (-2.5, 2.5), None),
    "long well, crossed once": (lambda x: x - x**3, lambda x: 0.3, -1, 4, 0.2, (-2, 2), _SIDES),
    "vague data, flat start": (
        lambda x: x - x**3,
        lambda x: 0.5,
        None,
        2,
        0.7,
        (-2.5, 2.5),
        _SIDES,
    ),
    "Cox-Ingersoll-Ross": (
        lambda x: 0.2 - 2 * x,
        lambda x: 0.5 * x**0.5,
        0.1,
        0.5,
        0.02,
        (0, 1),
        None,
    ),
}


def scalar_series(name, n, seed=0):
    """A function that smooths 30 observations, and one that measures its result's four errors."""
    drift, size, start, gap, noise, ends, values = SERIES[name]
    random, times, lattice = (
        np.random.default_rng(seed),
        gap * np.arange(1, 31),
        np.linspace(*ends, 601),
    )
    if values is None:
        values = references.euler_series(drift, lambda x: size(np.abs(x)), start, times, random)
    values, at = values + noise * random.normal(size=30), gap * np.arange(2, 61) / 2

    def smoothed(scale=1):
        process = db.SDE(lambda t, x, s: drift(x), lambda t, x, s, dw: scale * size(x) * dw)
        first = None if start is None else [[start]]
        return db.smooth(
            process, times, values[:, None, None], start=first, noise=noise, at=at, n=n, seed=seed
        )

    def errors(series):
        laws, log = references.lattice_smoother(
            drift, size, lattice, start, times, values, noise, at
        )
        found = references.errors_on_lattice(series.values[..., 0, 0], lattice, laws)
        return *found, abs(series.log_likelihood.value - log)

    return smoothed, errors


def fitzhugh_nagumo(count, noise, n, seed=0):
    """A function that smooths a series in which only `X` is seen, and the true states."""

    def drift(x, xp=np):
        v, w = x[..., 0], x[..., 1]
        return xp.stack([(v - w - v**3 - 0.8) / 0.1, 1.5 * v - w], axis=-1)

    random, times, size = (
        np.random.default_rng(seed),
        np.arange(1, count + 1) / 10,
        np.array([[0, 0.3]]),
    )
    truth = references.euler_series(drift, lambda x: size, [[-1, -1]], times, random, 1e-4)
    values = truth + random.normal(size=truth.shape) * [noise, np.nan]
    process = db.SDE(lambda t, x, s: drift(x, jnp), lambda t, x, s, dw: size * dw[0], 1)
    return lambda: db.smooth(process, times, values, start=[[-1, -1]], noise=noise, n=n), truth


def series(options):
    columns = "mean", "spread", "Kolmogorov", "log likelihood", "yardsticks"
    heading("2,000 paths through 30 observations: the worst errors", "series", *columns)
    for name in options.only or SERIES:
        smoothed, errors = scalar_series(name, 2000)
        with Measured() as cost:
            (found := smoothed()).log_likelihood  # noqa: B018
        row(name, *(f"{error:.3f}" for error in errors(found)), f"{cost.yardsticks:.0f}")
    heading(
        "FitzHugh-Nagumo, 100 observations of X", "paths", "ESS", "RMS z of the truth", "yardsticks"
    )
    smoothed, truth = fitzhugh_nagumo(100, 0.1, 1000)
    with Measured() as cost:
        found = smoothed()
    scores = (found.values.mean(axis=0) - truth) / found.values.std(axis=0)
    row(
        1000,
        found.diagnostics["ess"],
        f"{np.sqrt(np.mean(scores**2)):.2f}",
        f"{cost.yardsticks:.0f}",
    )


def flow_problem(tips, points, values, random, tree=None):
    """A tree, the true states, and noisy tips, each in a pose of its own."""
    tree = random_tree(tips, random) if tree is None else tree
    states = flow_history(tree, blob(points), values["amplitude"], values["length"], random)
    noisy = states + values["noise"] * random.normal(size=states.shape)
    return tree, states, at_tips(tree, [references.disguised(shape, random) for shape in noisy])


def features(shapes, reference):
    """Each point's position after Procrustes alignment, and the turning angle there."""
    points, onto = (
        x @ [1, 1j] - (x @ [1, 1j]).mean(-1, keepdims=True) for x in (shapes, reference)
    )
    turn = np.sum(points.conj() * onto, axis=-1, keepdims=True)
    points = points * turn / np.abs(turn) / np.linalg.norm(points, axis=-1, keepdims=True)
    edges = np.roll(points, -1, -1) - points
    return np.concatenate([points.real, points.imag], -1), np.angle(edges / np.roll(edges, 1, -1))


def flow_ranks(seed, tips=5, points=12, **options):
    """The share of the draws below the truth, for one history drawn from the prior."""
    priors = {"amplitude": (0.12, 0.3), "length": (0.6, 1.0), "noise": (0.008, 0.02)}
    random, tree = np.random.default_rng(seed), random_tree(tips, np.random.default_rng(1))
    truth = {name: np.exp(random.uniform(*np.log(ends))) for name, ends in priors.items()}
    tree, states, data = flow_problem(tips, points, truth, random, tree)
    how = {"infer": PARAMETERS, "priors": priors, "aligned": True, "seed": seed, **options}
    history = db.reconstruct(db.KunitaFlow(1, 1), tree, data, root=states[0], **how)
    inner = np.flatnonzero(~tree.is_tip)[1:]
    drawn, true = (features(x, states[0]) for x in (history.values[:, inner], states[inner]))
    ranks = {name: np.mean(history.parameters[name] < truth[name]) for name in truth}
    return ranks | {
        name: np.mean(x < y, axis=0)
        for name, x, y in zip(("positions", "curvatures"), drawn, true, strict=True)
    }


def print_coverage(title, found):
    heading(title, "quantity", "50% covers", "90% covers", "mean rank")
    for name in found[0]:
        ranks = np.array([np.ravel(own[name]) for own in found])
        each = [np.mean(np.abs(ranks - 0.5) <= level / 2, axis=1) for level in (0.5, 0.9)]
        row(
            name,
            *(
                f"{x.mean():.2f} ± {x.std() / len(x) ** 0.5:.2f}"
                for x in (*each, ranks.mean(axis=1))
            ),
        )


def flow_calibration(options):
    count = max(options.repeats, 30)
    for title, linearised in (("true law", False), ("linearised", True)):
        found = [flow_ranks(seed, linearised=linearised) for seed in range(count)]
        print_coverage(f"Calibration of a flow over {count} histories: {title}", found)


def flow_speed(options):
    """With hyperiax installed, its sampler then gets the same processor time."""
    heading(
        "30 tips of 20 landmarks, with parameters",
        "sampler",
        "R-hat",
        "ESS",
        "CPU seconds",
        "yardsticks",
    )
    tree, _, data = flow_problem(30, 20, SPEED_TRUTH, np.random.default_rng(0))
    with Measured() as cost:
        began = time.process_time()
        history = db.reconstruct(db.KunitaFlow(1, 1), tree, data, infer=PARAMETERS, aligned=True)
        seconds, found = time.process_time() - began, history.diagnostics
    row(
        "doobridge",
        f"{found['r_hat']:.2f}",
        found["ess"],
        f"{seconds:.0f}",
        f"{cost.yardsticks:.0f}",
    )
    if find_spec("hyperiax") is None or shutil.which("taskset") is None:
        return print("\nThe comparison needs hyperiax and taskset.")
    core = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    command = [*core, sys.executable, "-m", "benchmark.tree_peer", str(seconds)]
    peer = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))
    figures = f"{peer['r_hat']:.2f}", f"{peer['ess']:.1f}", f"{seconds:.0f}", ""
    row(f"hyperiax, {peer['moves']} moves", *figures)
