import re
from pathlib import Path

import pytest

PAGES = ["docs/processes.md", "docs/checking.md", "docs/likelihoods.md"]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    text = (Path(__file__).parents[1] / page).read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    for example in examples:
        exec(example, {})
