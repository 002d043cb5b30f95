import re
from pathlib import Path

import doobridge

BASE = ["errors", "arguments", "files", "progress", "numerics", "outlines"]
LAYERS = [*BASE, "domains", "processes", "operator", "bridge", "inference", "model"]
LAYERS += ["shapes", "plots", "cli"]


def test_imports_point_one_way():
    package = Path(doobridge.__file__).parent
    for path in package.rglob("*.py"):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        if layer in LAYERS:
            used = set(re.findall(r"from doobridge\.(\w+)", path.read_text()))
            assert used <= set(LAYERS[: LAYERS.index(layer) + 1]), path


def test_every_public_name_resolves():
    assert all(getattr(doobridge, name) is not None for name in doobridge.__all__)
