"""Measures what follows a search, on the studies that suite.py has left in SCRATCH_DIR.

    python benchmarks/after_search.py SCRATCH_DIR TABLE_DIR...

For each table, the refit's test error is divided by the mean error of the winner's single folds.
For a number, 90% intervals are checked.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
from commands import python, report
from suite import Table

import hparam
from hparam.exporting import savedmodel
from hparam.exporting.locate import find_model
from hparam.ingest.columns import TableLayout
from hparam.ingest.rows import read_rows, table_request
from hparam.settings.sources import ReadSettings


def fold_errors(table: Table) -> list[float]:
    found = find_model(table.study)
    card, model = found.card, savedmodel.load_by_fold(found.folder)
    schema = card.data_schema
    head = schema.heads[table.target]

    # Not as `evaluate` reads them, which leaves out the copies of learnt rows.
    request = table_request(TableLayout.of_schema(schema), "a column of the model")
    reading = ReadSettings().as_trained(schema)
    blocks = read_rows([table.folder / "test.csv"], request, reading, schema.dialect).blocks

    pieces = []
    for rows in blocks:
        arrays = {name: schema.arrays[name] for name in schema.inputs}
        inputs = {n: rows[n].astype("int64" if x.categories else "f") for n, x in arrays.items()}
        outputs = model.predict_by_fold(inputs)[table.target].numpy()
        pieces.append(outputs.reshape(card.n_folds, -1, *outputs.shape[1:]))
    by_fold = head.rules.class_probabilities(np.concatenate(pieces, axis=1))
    if head.classes:
        by_fold = by_fold[..., [head.classes.index(str(name)) for name in table.classes]]
    return [table.error(predicted) for predicted in by_fold]


def refit_error(table: Table) -> dict:
    run = python("-m", "hparam", "train", table.study, "--refit", "--out", table.scratch / "refit")
    found = hparam.predict(table.scratch / "refit", table.folder / "test.csv")
    names = [f"{table.target}:{name}" for name in table.classes]
    predicted = found[table.target if table.task == "regression" else names]
    return {"error": table.error(predicted.to_numpy()), "seconds": run.seconds}


def coverage(table: Table) -> float:
    found = hparam.predict(table.study, table.folder / "test.csv", interval=0.9)
    return table.truth.between(*(found[f"{table.target}:{x}"] for x in ("low", "high"))).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("tables", type=Path, nargs="+")
    arguments = parser.parse_args()

    rows = []
    for folder in arguments.tables:
        table = Table(folder, arguments.scratch)
        winner = table.kept("hparam", table.search)["winner"]
        refit = table.kept("refit", refit_error, table)
        one_fold = statistics.mean(fold_errors(table))
        row = {"refit": refit["error"] / one_fold, "winner": winner / one_fold}
        if table.task == "regression":
            row["coverage"] = coverage(table)
        rows.append(row)
        report(table=folder.name, **row, refit_seconds=refit["seconds"])

    found = pd.DataFrame(rows)
    medians = found[["refit", "winner"]].median()
    report(table="all", **medians, **found.drop(columns=medians.index).mean())


if __name__ == "__main__":
    main()
