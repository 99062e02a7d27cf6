"""A container's limit on memory, from made-up files in the layouts of Linux's control groups."""

import numpy as np
import pytest

import fastlr
from fastlr.runtime import memory

LIMIT = 2**28
# Each layout has the content of /proc/self/cgroup, and of the files under /sys/fs/cgroup.
LAYOUTS = {
    "version 2": ("0::/", {"memory.max": LIMIT}),
    "version 2, on a parent": ("0::/a/b", {"a/memory.max": LIMIT, "a/b/memory.max": "max"}),
    "version 1": ("4:memory:/docker/1\n1:cpu,cpuacct:/", {"memory/memory.limit_in_bytes": LIMIT}),
}


@pytest.fixture(autouse=True)
def made_up_groups(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CONTROL_GROUPS", tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_job_beyond_the_limit_is_refused(tmp_path, layout):
    memberships, files = LAYOUTS[layout]
    for name, content in (files | {"cgroup": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    with pytest.raises(MemoryError, match=r"0\.2 GiB for this process"):
        fastlr.prepare(np.broadcast_to(np.int8(1), (10_000, 5_000)))


def test_without_control_groups_the_limit_is_the_machines():
    assert memory.limit() == memory.installed()
