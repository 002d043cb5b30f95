import csv
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

import doobridge as db
from doobridge.trees import parse_tree
from doobridge.trees.writing import plain_names, write_ancestors

TREE = parse_tree("(('a b':1,a_b:1,'=c (x)':0)95:1,((Peña:2)Old:1,'it''s':1):2);")
PLAIN = ["node6", "node7", "a_b_", "a_b", "_c_-x-", "node8", "Old", "Peña", "it-s"]
VALUES = np.random.default_rng(0).normal(size=(50, len(TREE), 4, 3))


@pytest.fixture
def written(tmp_path):
    history = SimpleNamespace(tree=TREE, values=VALUES, mean=None, variance=None, parameters={})
    for suffix in ("npz", "tps", "csv", "nwk"):
        write_ancestors(tmp_path / f"a.{suffix}", history, level=0.8)
    return tmp_path


def test_every_file_has_the_same_nodes(written):
    assert plain_names(TREE) == PLAIN
    again, arrays = db.read_tree(written / "a.nwk"), np.load(written / "a.npz")
    assert list(again.names) == list(arrays["labels"]) == PLAIN
    assert tuple(arrays["names"]) == TREE.names
    np.testing.assert_array_equal(again.depths, TREE.depths)
    np.testing.assert_array_equal(arrays["values"], VALUES)
    for suffix, layout in (("tps", None), ("csv", "points")):
        means = db.read_shapes(written / f"a.{suffix}", layout=layout)
        assert list(means) == PLAIN
        np.testing.assert_allclose(list(means.values()), VALUES.mean(axis=0), atol=1e-15)
    with (written / "a.csv").open(encoding="utf-8") as stream:
        row = list(csv.DictReader(stream))[6 * 4 + 1]
    assert [row[key] for key in ("id", "ape", "type", "point")] == ["Old", "9", "ancestor", "2"]
    draws = VALUES[:, 6, 1, 2]
    expected = [3, draws.std(ddof=1), *np.quantile(draws, [0.1, 0.9])]
    found = [float(row[key]) for key in ("time", "z_sd", "z_low", "z_high")]
    np.testing.assert_allclose(found, expected)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_ape_finds_each_row_under_its_name_and_number(written):
    program = """
    if (!requireNamespace("ape", quietly = TRUE)) quit(status = 3)
    tree <- ape::read.tree("a.nwk"); rows <- read.csv("a.csv")
    stopifnot(c(tree$tip.label, tree$node.label)[rows$ape] == rows$id)
    stopifnot(abs(ape::node.depth.edgelength(tree)[rows$ape] - rows$time) < 1e-9)
    """
    if (status := subprocess.run(["Rscript", "-e", program], cwd=written).returncode) == 3:
        pytest.skip("ape is not installed")
    assert status == 0
