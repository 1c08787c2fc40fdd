"""Measures what follows a search, on the studies that suite.py has left in SCRATCH_DIR.

    python benchmarks/after_search.py SCRATCH_DIR TABLE_DIR...

The test errors of a plain export, the winner, the refit and the student are divided by the
ensemble's. For a number, 90% intervals are checked.
"""

import argparse
from pathlib import Path

import pandas as pd
from commands import kept, python, report
from suite import Table

import hparam
from hparam.exporting.locate import find_model

COMMANDS = {"export": ["export"], "refit": ["train", "--refit"], "student": ["train", "--distill"]}


def measure(table: Table, name: str) -> dict:
    """Make a model with one of the commands, and test it."""
    model = table.scratch / name
    run = python("-m", "hparam", *COMMANDS[name], table.study, "--out", model)
    figures = {
        "error": table.error(table.predictions(model)),
        "cpu": run.cpu_seconds,
        "weights": sum(member.n_parameters for member in find_model(model).card.members),
    }
    if table.task == "regression":
        found = hparam.predict(model, table.folder / "test.csv", interval=0.9)
        low, high = (found[f"{table.target}:{end}"] for end in ("low", "high"))
        figures["coverage"] = table.truth.between(low, high).mean()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("tables", type=Path, nargs="+")
    arguments = parser.parse_args()

    rows = []
    for folder in arguments.tables:
        table = Table(folder, arguments.scratch)
        search = table.searched()
        made = {x: kept(table.scratch / f"{x}.json", measure, table, x) for x in COMMANDS}
        errors = {"winner": search["winner"]} | {name: x["error"] for name, x in made.items()}
        row = {name: error / search["ensemble"] for name, error in errors.items()}
        row["student_weights"] = made["student"]["weights"] / made["export"]["weights"]
        row |= {"search_cpu": search["cpu"], "student_cpu": made["student"]["cpu"]}
        row |= {f"{name}_coverage": x["coverage"] for name, x in made.items() if "coverage" in x}
        rows.append(row)
        report(table=folder.name, **pd.Series(row).round(3))

    found = pd.DataFrame(rows)
    share_of_cpu = found["student_cpu"].sum() / found["search_cpu"].sum()
    report(table="median", **found.median().round(3), share_of_cpu=round(share_of_cpu, 3))


if __name__ == "__main__":
    main()
