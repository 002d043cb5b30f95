import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import doobridge as db
from doobridge.cli import reconstructing
from doobridge.trees import parse_tree

NEWICK = "((('A a':1,$B$:1)Inner:1,C:1.5):1,(D:0,E:2,F:3):1);"
TREE = parse_tree(NEWICK)
RANDOM = np.random.default_rng(0)
STEPS = 0.05 * np.sqrt(TREE.lengths)[:, None, None] * RANDOM.normal(size=(len(TREE), 5, 2))
STEPS[0] = [[0, 0], [2, 0], [1, 1], [2, 3], [-1, 2]]
TRUTH = np.array([STEPS[TREE.lineage(node)].sum(axis=0) for node in range(len(TREE))])
TAXA = ["a_A", "$b$", "C", "D", "E", "Dd"] * 2
SPECIMENS = TRUTH[TREE.is_tip][[*range(6)] * 2] + 0.01 * RANDOM.normal(size=(12, 5, 2))
FIXED = "--process brownian --amplitude 0.05 --noise 0.01"


@pytest.fixture(autouse=True)
def files(run):
    Path("tree.nwk").write_text(NEWICK)
    db.write_shapes("shapes.tps", {f"s{k}": shape for k, shape in enumerate(SPECIMENS)})
    rows = [f"s{k};{taxon};{'wet' if taxon in 'DE' else 'dry'}\n" for k, taxon in enumerate(TAXA)]
    Path("taxa.csv").write_text("specimen;taxon;habitat\n" + "".join(rows))


@pytest.fixture
def _no_figures(monkeypatch):
    monkeypatch.setattr(reconstructing, "_save_descent", lambda *given: given[-1].touch())
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path: path.touch())


def summary_of(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def test_the_exported_means_are_those_of_generalised_least_squares(run):
    code, said = run(f"ancestors tree.nwk shapes.tps --metadata taxa.csv --no-align {FIXED} --n 20")
    assert code == 0, said
    used = [k for k, taxon in enumerate(TAXA) if taxon != "Dd"]
    hosts = [TREE.node(TAXA[k]) for k in used]
    shared = 0.05**2 * TREE.depths[[[TREE.node(a, b) for a in TREE.names] for b in TREE.names]]
    inverse = np.linalg.inv(shared[np.ix_(hosts, hosts)] + 0.01**2 * np.eye(len(used)))
    data = SPECIMENS[used].reshape(len(used), -1)
    root = inverse.sum(axis=0) @ data / inverse.sum()
    expected = (root + shared[:, hosts] @ inverse @ (data - root)).reshape(TRUTH.shape)
    means = db.read_shapes("ancestors/ancestors.tps")
    np.testing.assert_allclose(list(means.values()), expected, atol=1e-8)
    assert list(means) == list(db.read_tree("ancestors/ancestors.nwk").names)

    arrays, summary = np.load("ancestors/ancestors.npz"), summary_of("ancestors")
    assert (tuple(arrays["names"]), arrays["values"].shape) == (TREE.names, (20, *TRUTH.shape))
    assert (summary["left_out"], summary["tips_without_data"]) == (["s5", "s11"], ["F"])
    assert said.count("'Dd' (did you mean 'D'?)") == 2
    assert "Sampler: closed form" in said
    assert "Model: 95% regions cover" in said
    assert Image.open("ancestors/descent.gif").n_frames > 30
    assert sorted(path.name for path in Path("ancestors").iterdir()) == sorted(
        [*summary["files"], "summary.json"]
    )


@pytest.mark.slow
@pytest.mark.usefixtures("_no_figures")
def test_raw_poses_change_nothing_and_a_new_result_replaces_the_old(run):
    sizes, turns = RANDOM.uniform(1, 9, 12), np.exp(1j * RANDOM.uniform(0, 6, 12))
    raw = (SPECIMENS @ [1, 1j] + RANDOM.normal(size=(12, 1))) * (sizes * turns)[:, None]
    db.write_shapes("raw.tps", {f"s{k}": np.c_[z.real, z.imag] for k, z in enumerate(raw)})
    means = []
    for file, more in (("shapes.tps", "--animate $b$ --figures svg"), ("raw.tps", "")):
        how = f"--metadata taxa.csv --process brownian --n 4 {more}"
        assert run(f"ancestors tree.nwk {file} {how}")[0] == 0
        means.append(np.vstack(list(db.read_shapes("ancestors/ancestors.tps").values())))
    np.testing.assert_allclose(db.procrustes(means[1], means[0])(means[1]), means[0], atol=1e-3)
    kept = sorted(path.name for path in Path("ancestors").iterdir())
    assert kept == sorted([*summary_of("ancestors")["files"], "summary.json"])


@pytest.mark.slow
@pytest.mark.usefixtures("_no_figures")
def test_rates_and_the_comparison_of_processes(run):
    how = "--metadata taxa.csv --linearised --compare --rates-by habitat --clade 'ab=A_a,$B$'"
    code, said = run(f"ancestors tree.nwk shapes.tps {how}")
    assert code == 0, said
    summary = summary_of("ancestors")
    assert {"rate[wet]", "rate[ab]"} < set(summary["parameters"])
    assert summary["clades"] == {"ab": ["Inner"]}
    rows = {row["process"]: row for row in summary["comparison"]}
    # Brownian motion is a limit of each of the others, and made the data.
    for other in ("ou", "kunita"):
        assert rows[other]["log_likelihood"] > rows["brownian"]["log_likelihood"] - 0.5
    assert rows["ou"]["parameters"] == rows["brownian"]["parameters"] + 1 + (5 * 2 - 4)
    assert rows["brownian"]["delta_aic"] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "match 0 of the tree's tips"),
        ("--metadata taxa.csv --taxon taxa", "did you mean 'taxon'"),
        ("--metadata taxa.csv --clade C,D", "means the root"),
        ("--metadata taxa.csv --animate Iner", "did you mean 'Inner'"),
        ("--metadata taxa.csv --rates-by specimen", "differ in it"),
        ("--metadata taxa.csv --rate 2", "takes no --rate"),
        ("--metadata taxa.csv --level 90", "--level"),
        ("--metadata taxa.csv --no-align --process learned", "needs aligned shapes"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, options, cause):
    code, said = run(f"ancestors tree.nwk shapes.tps {options}")
    assert (code, cause in said) == (2, True), said
    assert not Path("ancestors").exists()


@pytest.mark.usefixtures("_no_figures")
def test_a_run_that_fails_late_leaves_the_earlier_result_whole(run, monkeypatch):
    command = f"ancestors tree.nwk shapes.tps --metadata taxa.csv {FIXED} --n 4"
    assert run(command)[0] == 0
    before = {path: path.read_bytes() for path in Path("ancestors").iterdir()}

    def full(*given):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(reconstructing, "_save_descent", full)
    assert run(f"{command} --seed 1")[0] == 2
    assert {path: path.read_bytes() for path in Path("ancestors").iterdir()} == before


@pytest.mark.slow
def test_the_tutorial_ends_with_ancestors_that_do_not_cross_themselves(run):
    page = (Path(__file__).parents[2] / "docs/tutorial.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    command = re.search(r"^doobridge (ancestors .*)", page, re.MULTILINE)[1]
    code, said = run(command)
    assert code == 0, said
    assert not db.crosses_itself(np.load("history/ancestors.npz")["values"]).any()
    assert summary_of("history")["diagnostics"]["r_hat"] < 1.05
