import sys

import pytest

from doobridge.validation import limits

V1 = "memory/slurm/uid_1/job_7/{}memory.limit_in_bytes"


@pytest.mark.skipif(sys.platform == "win32", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/\n", {"memory.max": 4000}),
        (
            "0::/slurm/job_7/step_0/task_0\n",
            {
                "slurm/memory.max": 9000,
                "slurm/job_7/memory.max": 4000,
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_8/memory.max": 10,
            },
        ),
        (
            "5:cpu,cpuacct:/other\n4:memory:/slurm/uid_1/job_7/step_0\n0::/\n",
            {
                V1.format(""): 4000,
                V1.format("step_0/"): 9223372036854771712,
                "memory/other/memory.limit_in_bytes": 10,
            },
        ),
        # A container is told the host's path, and sees its own group at the top.
        ("4:memory:/docker/0f3c\n", {"memory/memory.limit_in_bytes": 4000}),
    ],
)
def test_the_memory_is_the_least_of_the_groups_above_the_process(
    tmp_path, monkeypatch, groups, files
):
    monkeypatch.setattr(limits, "_ROOT", tmp_path)
    assert limits.memory() > 1e8
    texts = {f"sys/fs/cgroup/{name}": f"{value}\n" for name, value in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.memory() == 4000
