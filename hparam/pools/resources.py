"""Finds the cores and the memory that this process can use, within any container's limits."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

WORKER_BYTES = 2**30
"""The memory of one worker: TensorFlow, a model, a few blocks and a shuffle buffer."""


@dataclass(frozen=True, slots=True)
class Resources:
    n_cores: int
    memory_bytes: int
    has_bfloat16: bool = False
    """Whether the processor has instructions that multiply such numbers."""

    @classmethod
    def detect(cls, root: Path = Path("/")) -> Self:
        """Measure this machine. `root` is the folder that holds `proc` and `sys`."""
        has_affinity = hasattr(os, "sched_getaffinity")
        cores = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
        for group in _control_groups(root, "cpu"):
            version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
            match _numbers(group / "cpu.max") or version_1:
                case [quota, period]:
                    cores.append(math.ceil(quota / period))

        memory = [psutil.virtual_memory().available]
        for group in _control_groups(root, "memory"):
            memory += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
        flags = _text(root / "proc/cpuinfo").split()
        return cls(min(cores), min(memory), "avx512_bf16" in flags or "amx_bf16" in flags)

    @property
    def n_workers(self) -> int:
        """The number of workers: one per core, if that leaves one worker's memory for the rest."""
        return max(min(self.n_cores, self.memory_bytes // WORKER_BYTES - 1), 1)

    def max_cached_rows(self, row_bytes: int) -> int:
        """Return how many rows fit in memory, along with each worker's permutation of them."""
        spare = self.memory_bytes - self.n_workers * WORKER_BYTES
        return max(spare // 2, 2**26) // (row_bytes + 8 * self.n_workers)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's control group and its ancestors, any of which may set a limit."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers == "" or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for ancestor in (group, *group.parents):
                yield root / "sys/fs/cgroup" / controllers / ancestor


def _numbers(path: Path) -> list[int]:
    """Return the numbers in a file. `max` and `-1`, which mean no limit, are left out."""
    return [int(word) for word in _text(path).split() if word.isdecimal()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
