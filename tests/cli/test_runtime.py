import os
import signal
import socket
import subprocess
import sys

import pytest
from jax._src.lru_cache import LRUCache

from doobridge.cli import runtime


@pytest.fixture
def environment(monkeypatch, tmp_path):
    """With no setting of JAX, and with the user's cache folder in `tmp_path`."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda *_: str(tmp_path / "own"))
    return os.environ


@pytest.mark.parametrize("is_exported", [False, True])
def test_a_cache_that_a_program_filled_still_takes_entries(environment, tmp_path, is_exported):
    folder = str(tmp_path / "own")
    LRUCache(folder, max_size=-1).put("program", b"1")
    if is_exported:
        environment["JAX_COMPILATION_CACHE_DIR"] = folder
    runtime.keep_compiled_code()
    cache = LRUCache(folder, max_size=int(environment["JAX_COMPILATION_CACHE_MAX_SIZE"]))
    cache.put("command", b"2")
    assert (cache.get("program"), cache.get("command")) == (b"1", b"2")


def test_nothing_is_evicted_from_the_users_own_folder(environment, tmp_path):
    environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path)
    runtime.keep_compiled_code()
    assert "JAX_COMPILATION_CACHE_MAX_SIZE" not in environment


@pytest.mark.skipif(sys.platform == "win32", reason="SLURM's signal")
def test_sigterm_stops_a_distributed_task():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "1"}
    job |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    job |= {"JAX_PLATFORMS": "cpu", "SLURM_LOCALID": "0", "SLURM_PROCID": "0"}
    program = """
import os, signal, time
from doobridge.cli import runtime
def work():
    runtime.join_hosts()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(20)
runtime.interruptibly(work)
"""
    task = subprocess.run([sys.executable, "-c", program], env=os.environ | job, timeout=120)
    assert task.returncode == 128 + signal.SIGTERM
