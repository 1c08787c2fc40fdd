"""Times `hparam --help` and `hparam show STUDY`, relative to importing Optuna and pandas."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

from commands import report


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    study = parser.parse_args().study

    commands = [
        ("-c", "import optuna, pandas"),
        ("-m", "hparam", "--help"),
        ("-m", "hparam", "show", study),
    ]
    rounds = [[seconds(*command) for command in commands] for _ in range(11)]
    imports, helping, showing = map(statistics.median, zip(*rounds, strict=True))
    report(
        import_seconds=round(imports, 2),
        help_ratio=round(helping / imports, 2),
        show_ratio=round(showing / imports, 2),
    )


if __name__ == "__main__":
    main()
