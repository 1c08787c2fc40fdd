"""Compares a search on a memmap four times the size of its memory with one on cached data.

    python benchmarks/out_of_core.py SCRATCH_DIR --cgroup CGROUP_DIR [--series]

CGROUP_DIR is an empty memory control group that you have made and may write to. The model is tiny,
so that the feed sets the pace. With --series the rows are steps, which are cut into windows. Linux
only.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from commands import anonymous_mb, report, settings, watched

import hparam

LIMIT_BYTES, N_FEATURES, N_VALIDATION, N_EPOCHS = 1_250_000_000, 256, 5_000, 2
WINDOW, STRIDE = 16, 8
SETTINGS = [
    *("space.depth=1", "space.width=16", "space.embedding=none", "space.members=1"),
    f"schedule.max_epochs={N_EPOCHS}",
    f"schedule.warmup_epochs={N_EPOCHS}",
]
FOR_SERIES = ["body=mlp", "space.width=4", "space.optimizer=adamw", "schedule.max_epochs=1"]


def write_data(folder: Path, *, is_series: bool) -> None:
    random, n_blocks, row_bytes = np.random.default_rng(0), 100, 4 * N_FEATURES
    block_rows = 4 * LIMIT_BYTES // (n_blocks * row_bytes) + 1
    x = random.standard_normal((block_rows, N_FEATURES), dtype=np.float32)
    with (folder / "x.bin").open("wb") as inputs, (folder / "y.bin").open("wb") as targets:
        for _ in range(n_blocks):
            x[:, 0] = random.standard_normal(block_rows)
            x.tofile(inputs)
            (x[:, 0] + x[:, 1]).tofile(targets)

    cut = n_blocks * block_rows - N_VALIDATION
    windows = f"windows = {{ window = {WINDOW}, horizon = 0 }}" if is_series else ""
    stride = f"splits.training.stride = {STRIDE}" if is_series else ""
    (folder / "manifest.toml").write_text(
        f"""
        {windows}
        inputs = ["x"]
        arrays.x = {{ file = "x.bin", dtype = "float32", shape = [{N_FEATURES}] }}
        arrays.y = {{ file = "y.bin", dtype = "float32", shape = [] }}
        heads.y.kind = "regression"
        splits.training.range = [0, {cut}]
        splits.validation.range = [{cut}, {cut + N_VALIDATION}]
        {stride}
        """
    )


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(case: str, folder: Path, prefix: list[str], changes: list[str]) -> None:
    command = [sys.executable, "-m", "hparam", "search", "--data", folder, "--trials", 1]
    command += ["--study", folder / case, *settings(*changes)]
    samples = []

    def sample(processes: list) -> None:
        for worker in processes[1:]:
            samples.append((anonymous_mb(processes), worker.io_counters().read_bytes))

    watched([*prefix, *command], sample)
    last = hparam.load_study(folder / case).history(0).iloc[-1]
    memory, reads = zip(*samples, strict=True)
    n_bytes = sum(path.stat().st_size for path in folder.glob("*.bin"))
    report(
        case=case,
        rows_per_second=round(last["rows_seen"] / last["seconds"]),
        reads_per_byte_and_epoch=round(max(reads) / (n_bytes * last["epoch"]), 2),
        peak_anonymous_mb_by_quarter=[int(each.max()) for each in np.array_split(memory, 4)],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cgroup", type=Path, required=True)
    parser.add_argument("--series", action="store_true")
    arguments = parser.parse_args()

    limits = [arguments.cgroup / name for name in ("memory.max", "memory.limit_in_bytes")]
    next(path for path in limits if path.exists()).write_text(str(LIMIT_BYTES))
    joining = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', arguments.cgroup]

    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder = Path(name)
        write_data(folder, is_series=arguments.series)
        changes = SETTINGS + FOR_SERIES * arguments.series
        measure("cached", folder, [], changes)
        evict(folder / "x.bin")
        measure("limited", folder, joining, changes)


if __name__ == "__main__":
    main()
