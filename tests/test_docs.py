import json
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import doobridge as db

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def marked(page):
    """The other pages repeat, at the cost of compiling them, calls that have tests of their own."""
    is_quick = page in ("README.md", "docs/architecture.md")
    return pytest.param(page, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if blocks(page, "python")])
def test_the_examples_run(page, run, monkeypatch):
    """Without training, which other tests and the benchmark measure, unless the page needs it."""
    if page != "docs/double-well.md":
        monkeypatch.setattr(db, "fit", partial(db.fit, iterations=0, far_targets=False))
    exec("\n".join(blocks(page, "python")), {})


def test_the_example_of_a_format_is_found_as_one_file(tmp_path):
    (tmp_path / "xyz.py").write_text(blocks("docs/architecture.md", "python")[-1])
    (tmp_path / "water.xyz").write_text("3\nwater\nO 0 0 0\nH 0.8 0.6 0\nH -0.8 0.6 0\n")
    shutil.copytree(ROOT / "src/doobridge", tmp_path / "doobridge")
    shutil.move(tmp_path / "xyz.py", tmp_path / "doobridge/shapes/formats")
    program = "import doobridge; assert doobridge.read_shapes('water.xyz')['water'][2, 0] == -0.8"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: doobridge\.(\w+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted([*db.__all__, "plots"])


def test_the_citation_and_the_changelog_are_of_this_version():
    assert f"\nversion: {db.__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"\n## {db.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_the_tutorial_leads_from_a_tps_file_to_figures(run):
    exec(blocks("docs/tutorial.md", "python")[0], {})
    for line in "".join(blocks("docs/tutorial.md", "sh")).replace("\\\n", "").splitlines():
        quick = " --iterations 0 --n 4 --steps 10" * line.startswith("doobridge bridge")
        code, output = run(line.removeprefix("doobridge") + quick)
        assert code == 0, output

    wings, values = db.read_shapes("wings.tps"), np.load("result/paths.npz")["values"]
    summary = json.loads(Path("result/summary.json").read_text())
    assert {*map(tuple, wings["short_1"])} <= {*map(tuple, values[0, 0])}
    assert [step["step"] for step in summary["preparation"]] == ["kind", "correspond", "align"]
    assert summary["share_without_crossings"] == 1
    np.testing.assert_array_equal(db.read_shapes("paths.tps")["path1_t1.0"], values[0, -1])
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    assert len(list(Path("result").iterdir())) == 4 + 8

    assert run("sample result/model.bridge wings.tps --to long_2 --n 4 --out other.npz")[0] == 0
    ends = np.load("other.npz")["values"][0, [0, -1]]
    assert np.abs(ends[1] - ends[0]).max() < 0.5 * np.sqrt(ends[0].var(axis=0).sum())
