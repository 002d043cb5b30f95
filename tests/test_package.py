import ast
import graphlib
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import doobridge

PACKAGE = Path(doobridge.__file__).parent
# Each may import itself and those before it.
LAYERS = [
    "errors",
    "numerics",
    "validation",
    "runtime",
    "storage",
    "results",
    "domains",
    "shapes",
    "trees",
    "processes",
    "operator",
    "guides",
    "training",
    "inference",
    "flows",
    "model",
    "plots",
    "cli",
]


def imports():
    """For each module, the package's modules that it imports anywhere in its code."""
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in PACKAGE.rglob("*.py")
    }
    found = {}
    for name, path in files.items():
        found[name] = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                members = [f"{node.module}.{alias.name}" for alias in node.names]
                found[name] |= {member if member in files else node.module for member in members}
            elif isinstance(node, ast.Import):
                found[name] |= {alias.name for alias in node.names}
    del files["doobridge"], files["doobridge.__main__"]
    return {name: found[name] & files.keys() for name in files}


def test_imports_point_one_way():
    def rank(module):
        return LAYERS.index(module.split(".")[1])

    graph = imports()
    assert [(a, b) for a, used in graph.items() for b in used if rank(b) > rank(a)] == []
    graphlib.TopologicalSorter(graph).prepare()  # raises on a cycle


def test_only_an_abstract_class_has_subclasses():
    """But for errors, and for `Paths`, which users are promised that weighted paths are."""
    modules = [importlib.import_module(name) for name in imports()]
    classes = {
        kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)
    }
    own = {kind for kind in classes if kind.__module__.startswith("doobridge.")}
    bases = {base for kind in own if not issubclass(kind, Exception) for base in kind.__bases__}
    assert {base for base in bases & own if not inspect.isabstract(base)} == {doobridge.Paths}


def test_no_general_module_of_the_bridge_knows_of_flows():
    general = ("guides", "training", "operator", "inference.calibration", "inference.noisy_ends")
    for name in imports():
        if name.startswith(tuple(f"doobridge.{layer}." for layer in general)):
            source = inspect.getsource(importlib.import_module(name))
            assert "Flow" not in source, name


def test_importing_every_name_changes_no_global_setting():
    program = """
import os, warnings, jax, matplotlib, numpy
def settings():
    rc = {key: value for key, value in dict.items(matplotlib.rcParams)}
    return dict(jax.config.values), rc, numpy.geterr(), dict(os.environ)
before = settings()
import doobridge, doobridge.cli, doobridge.plots
assert all(getattr(doobridge, name) is not None for name in doobridge.__all__)
for old, new in zip(before, settings()):
    assert old == {key: new[key] for key in old}
assert before[3] == dict(os.environ)
jax.config.update("jax_num_cpu_devices", 2)  # refused if a backend has been started
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "doobridge", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Prepare two shapes" in result.stdout
    assert "numpy" not in result.stderr
