"""Measures a trial's fixed cost and its rows a second, beside another checkout's.

    python benchmarks/trial_speed.py CHECKOUT --table TABLE.csv --target NAME --data DATA_SET...

The fixed cost is the CPU time of each trial from the 11th to the 50th on the table, when they train
for one short step, without folds. The rate is that of trial 0 alone on each data set, between its
second evaluation and its last.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from commands import report, search

HARDLY = ["schedule.max_epochs=0.001", "schedule.rows_per_evaluation=16"]


def run_search(checkout: Path | None, settings: list[str], *options: object) -> tuple:
    changes = [word for setting in settings for word in ("--set", setting)]
    with tempfile.TemporaryDirectory() as name:
        run = search(*options, *changes, "--study", Path(name, "study"), checkout=checkout)
        return run, pd.read_csv(next(Path(name).glob("study/trials/0000-*/history.csv")))


def fixed_cost(checkout: Path | None, table: Path, target: str) -> float:
    settings = HARDLY if checkout else [*HARDLY, "folds=1"]
    few, many = (
        run_search(checkout, settings, "--data", table, "--target", target, "--trials", n)[0]
        for n in (10, 50)
    )
    return round((many.cpu_seconds - few.cpu_seconds) / 40, 2)


def rows_per_second(checkout: Path | None, data: Path) -> int:
    options = ["--data", data, "--trials", 1, "--time", "40s", "--workers", 1]
    _, history = run_search(checkout, [], *options)
    span = history.iloc[-1] - history.iloc[1]
    return round(span["rows_seen"] / span["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("against", type=Path)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--target")
    parser.add_argument("--data", type=Path, nargs="*", default=[])
    arguments = parser.parse_args()

    checkouts = [None, arguments.against]
    if arguments.table:
        own, other = (fixed_cost(x, arguments.table, arguments.target) for x in checkouts)
        report(cpu_seconds_per_trial=own, other=other, ratio=round(own / other, 2))
    for data in arguments.data:
        own, other = (rows_per_second(x, data) for x in checkouts)
        report(data=data.name, rows_per_second=own, other=other, ratio=round(own / other, 2))


if __name__ == "__main__":
    main()
