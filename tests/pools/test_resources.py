"""The cores and the memory that a search may use."""

import os

import pytest

from hparam.pools.resources import Resources

GIB = 2**30


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(
            {
                "proc/self/cgroup": "0::/pod/app",
                "sys/fs/cgroup/pod/app/cpu.max": "max 100000",
                "sys/fs/cgroup/pod/app/memory.max": "max",
                "sys/fs/cgroup/pod/cpu.max": "50000 100000",
                "sys/fs/cgroup/pod/memory.max": "1000000",
            },
            id="version-2-limits-on-a-parent",
        ),
        pytest.param(
            {
                "proc/self/cgroup": "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000",
            },
            id="version-1-inside-a-container",
        ),
    ],
)
def test_container_limits_are_honoured(tmp_path, monkeypatch, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert Resources.detect(tmp_path).n_cores == 64

    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert Resources.detect(tmp_path) == Resources(n_cores=1, memory_bytes=1_000_000)


@pytest.mark.parametrize(("cores", "gib", "expected"), [(8, 64, 8), (64, 5, 4), (8, 1, 1)])
def test_workers_fit_both_cores_and_memory(cores, gib, expected):
    assert Resources(cores, gib * GIB).n_workers == expected


def test_data_larger_than_memory_is_not_permuted_whole():
    assert 10**6 < Resources(2, 8 * GIB).max_cached_rows(row_bytes=1000) < 10**7
