import os
import shlex
from pathlib import Path

import jax
import pytest

import doobridge as db
from benchmark.fields import GEOMETRIC
from doobridge.cli import main

jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure():
    """For the workers. The tests spend most of their time compiling, so XLA optimises less."""
    older_emitters = " --xla_cpu_use_fusion_emitters=false" * (jax.__version_info__ < (0, 11))
    os.environ.setdefault("XLA_FLAGS", f"--xla_backend_optimization_level=1{older_emitters}")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _compiled_code(tmp_path_factory):
    """One cache for this run's workers and child processes, and none in the user's home."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "compiled"
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_compilation_cache_max_size": -1,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="module", autouse=True)
def _room_for_compiled_code():
    """Linux allows a process 65,530 memory maps, and each compiled kernel holds a few."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()


@pytest.fixture(scope="session")
def geometric_model():
    return db.fit(GEOMETRIC.process(), GEOMETRIC.start(16), domain=db.Circle(), points=16)


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real outlines are not here")
    return folder


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and return its exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(command))
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker takes a file's tests together, and all that share the trained model."""
    for item in items:
        shares = "geometric_model" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group("geometric" if shares else item.path.stem))
