"""Measures default searches on a suite of tables, against a bag of CatBoost models.

    python benchmarks/suite.py SCRATCH_DIR TABLE_DIR... [--trials 50] [--seeds 0 1] [--set KEY=X]

Each table has train.csv, test.csv, and a meta.json that names its `target` and its `task`. The
error is RMSE, 1 - AUC for two classes, and log-loss for more. It is computed here, by scikit-learn.
Runs that SCRATCH_DIR holds already are not repeated.
"""

import argparse
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from commands import growth, kept, python, report, search, settings
from sklearn import metrics

import hparam
from hparam.exporting.ensemble import choose_ensemble
from hparam.study.stored import StoredStudy

MODELS = ["first", "winner", "ensemble"]


class Table:
    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder, self.scratch = folder, scratch / folder.name
        self.data, self.study = self.scratch / "hparam.m", self.scratch / "hparam-50-0"
        about = json.loads((folder / "meta.json").read_text())
        self.target, self.task = about["target"], about["task"]
        self.truth = pd.read_csv(folder / "test.csv")[self.target]
        self.classes = sorted(pd.read_csv(folder / "train.csv")[self.target].unique())
        self.scratch.mkdir(parents=True, exist_ok=True)

    def error(self, predicted: np.ndarray) -> float:
        if self.task == "regression":
            return metrics.root_mean_squared_error(self.truth, predicted)
        if self.task == "binary":
            return 1 - metrics.roc_auc_score(self.truth == self.classes[1], predicted[:, 1])
        shares = predicted / predicted.sum(axis=1, keepdims=True)
        return metrics.log_loss(self.truth, shares, labels=self.classes)

    def predictions(self, model: Path) -> np.ndarray:
        found = hparam.predict(model, self.folder / "test.csv")
        if self.task == "regression":
            return found[self.target].to_numpy()
        return found[[f"{self.target}:{name}" for name in self.classes]].to_numpy()

    def catboost(self) -> dict:
        run = python(Path(__file__).parent / "peers/catboost_bag.py", self.folder)
        return {"error": self.error(np.array(run.document["predictions"])), "cpu": run.cpu_seconds}

    def searched(self, trials: int = 50, seed: int = 0, assignments: Sequence[str] = ()) -> dict:
        name = "-".join(map(str, ["hparam", trials, seed, *assignments]))
        options = ["--trials", trials, "--seed", seed, *settings(*assignments)]
        return kept(self.scratch / f"{name}.json", self._search, name, options)

    def _search(self, name: str, options: list) -> dict:
        prepared = settings("prepare.test_fraction=0", f"prepare.kinds.{self.target}={self.task}")
        sources = [self.folder / "train.csv", "--target", self.target]
        python("-m", "hparam", "prepare", *sources, "--out", self.data, "--force", *prepared)

        run = search("--data", self.data, "--study", self.scratch / name, *options)
        study = StoredStudy.find(self.scratch / name)
        return {"cpu": run.cpu_seconds, **self.errors_of(study), **growth(study.path)}

    def errors_of(self, study: StoredStudy) -> dict:
        """Return the test errors of trial 0, the winner and the ensemble."""

        @cache
        def predictions(number: int) -> np.ndarray:
            return self.predictions(study.trial(number).model)

        def ensemble_error() -> float:
            weights = choose_ensemble(study).weights.items()
            return self.error(sum(weight * predictions(int(number)) for number, weight in weights))

        return {
            "first": self.error(predictions(0)),
            "winner": self.error(predictions(study.best.number)),
            "ensemble": ensemble_error(),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()

    rows = []
    for folder in arguments.tables:
        table = Table(folder, arguments.scratch)
        bag = kept(table.scratch / "catboost.json", table.catboost)
        runs = [table.searched(arguments.trials, seed, arguments.set) for seed in arguments.seeds]

        means = pd.DataFrame(runs).mean()
        means[MODELS] /= bag["error"]
        rows.append(means)
        report(table=folder.name, catboost=bag["error"], **means.round(3))

    tables = pd.DataFrame(rows)
    report(
        table="all",
        **tables[MODELS].median().round(3),
        cpu=round(tables["cpu"].sum()),
        batch_grew=round(tables["n_grew"].sum() / tables["n_complete"].sum(), 2),
        beats_catboost=int((tables["ensemble"] < 1).sum()),
        beats_first=int((tables["ensemble"] < tables["first"]).sum()),
    )


if __name__ == "__main__":
    main()
