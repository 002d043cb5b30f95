import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import doobridge as db

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_examples_run(page, run, monkeypatch):
    """Without training, which other tests and the benchmark measure."""
    monkeypatch.setattr(db, "fit", partial(db.fit, iterations=0, far_targets=False))
    exec("\n".join(blocks(page, "python")), {})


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
