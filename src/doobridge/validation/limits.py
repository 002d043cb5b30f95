"""The largest inputs that doobridge takes. Past them it refuses at once."""

import os
import sys
from pathlib import Path

from doobridge.errors import InputError

POINTS = 1_000_000
VALUES_AT_A_POINT = 1_000
PATHS = 10_000_000
STEPS = 100_000
ITERATIONS = 10_000_000
FILE_BYTES = 500_000_000
# Squares of anything between these sizes, and of its rounding error, stay within float32.
SMALLEST, LARGEST = 1e-15, 1e15


def memory() -> float:
    """The bytes that this process may use: the machine's, or a container's or a job's."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    caps = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    caps.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    container = Path("/sys/fs/cgroup/memory.max")
    if os.access(container, os.R_OK) and (text := container.read_text().strip()).isdigit():
        caps.append(int(text))
    return min(cap for cap in caps if cap > 0)


def fit_in_memory(size: float, what: str, advice: str) -> None:
    """Refuse what the system would otherwise kill the process for."""
    if size > 0.8 * memory():
        raise InputError(
            f"{what} would take {size / 1e9:.3g} GB, and there are {memory() / 1e9:.3g}: {advice}"
        )
