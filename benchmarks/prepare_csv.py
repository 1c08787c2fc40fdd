"""Measures `hparam prepare` on a large CSV file, and compares it with streaming by pyarrow.

    python benchmarks/prepare_csv.py SCRATCH_DIR

The table has 16 columns of decimals (one with missing values), 2 of integers, 2 of categories and
a label. Both tools are timed as whole processes, with the file in the page cache.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from commands import anonymous_mb, report, watched

N_ROWS = 100_000
STREAM = "import sys, pyarrow.csv\nfor batch in pyarrow.csv.open_csv(sys.argv[1]): pass"


def write_table(path: Path, gigabytes: float) -> None:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(N_ROWS, 16)).round(6)).add_prefix("x")
    frame = frame.assign(
        x0=frame["x0"].where(frame["x1"] < 1),
        count=random.poisson(30, N_ROWS),
        year=random.integers(1990, 2025, N_ROWS),
        town=random.choice([f"town {i}" for i in range(500)], N_ROWS),
        size=random.choice(["small", "medium", "large"], N_ROWS),
        y=random.choice(["no", "yes"], N_ROWS),
    )
    header, rows = frame.to_csv(index=False).encode().split(b"\n", 1)
    with path.open("wb") as file:
        file.writelines([header + b"\n", *[rows] * round(gigabytes * 1e9 / len(rows))])


def measure(folder: Path, gigabytes: float) -> None:
    table, memory = folder / "table.csv", []
    write_table(table, gigabytes)
    peer_seconds = watched([sys.executable, "-c", STREAM, table], lambda _: None)

    command = [sys.executable, "-m", "hparam", "prepare", table, "--target", "y"]
    seconds = watched(
        [*command, "--out", folder / "data.m"], lambda x: memory.append(anonymous_mb(x))
    )
    report(
        gigabytes=round(table.stat().st_size / 1e9, 2),
        pyarrow_seconds=peer_seconds,
        seconds=seconds,
        ratio=round(seconds / peer_seconds, 2),
        peak_anonymous_mb=max(memory),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, nargs="*", default=[0.2, 2])
    arguments = parser.parse_args()

    for gigabytes in arguments.gigabytes:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
            measure(Path(name), gigabytes)


if __name__ == "__main__":
    main()
