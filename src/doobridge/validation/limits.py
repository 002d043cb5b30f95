"""The largest inputs that doobridge takes. Past them it refuses at once."""

import os
import sys
from collections.abc import Iterator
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
_ROOT = Path("/")


def memory() -> float:
    """The bytes that this process may use: the machine's, or a container's or a job's."""
    if sys.platform == "win32":
        return float("inf")
    import resource

    caps = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    caps.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(cap for cap in (*caps, *_group_limits(_ROOT)) if cap > 0)


def _group_limits(root: Path) -> Iterator[int]:
    """Those of the process's control group and of all above it, in cgroup v2 and v1.

    SLURM limits the job, and runs its tasks in groups below. A container sees its own at the top.
    """
    for line in ["0::/", *_read(root / "proc/self/cgroup").splitlines()]:
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            top = root / "sys/fs/cgroup" / ("memory" if controllers else "")
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                if (text := _read(top / folder / name).strip()).isdigit():
                    yield int(text)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def fit_in_memory(size: float, what: str, advice: str) -> None:
    """Refuse what the system would otherwise kill the process for."""
    if size > 0.8 * memory():
        raise InputError(
            f"{what} would take {size / 1e9:.3g} GB, and there are {memory() / 1e9:.3g}: {advice}"
        )
