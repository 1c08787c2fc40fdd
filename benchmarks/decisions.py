"""Compares searches for F1 with default searches, on tables of two classes like suite.py's.

    python benchmarks/decisions.py SCRATCH_DIR TABLE_DIR... [--seeds N]

Each seed gets one search of each kind, on the same rows. F1 is computed here, by scikit-learn.
Searches that SCRATCH_DIR holds already are not repeated.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from commands import report, search
from sklearn import metrics
from suite import Table

import hparam

METRICS = {
    "f1": metrics.f1_score,
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "mcc": metrics.matthews_corrcoef,
}
N_RESAMPLES = 200


class Outcome(NamedTuple):
    decided: np.ndarray
    """Whether each test row is called positive."""
    figures: dict[str, float]


def outcome(table: Table, name: str, *options: object) -> Outcome:
    """Search, and test the winner. `disagreement` is its largest gap to scikit-learn's figure."""
    study, test, positive = table.scratch / name, table.folder / "test.csv", table.classes[1]
    search("--data", table.data, "--study", study, *options)

    winner = hparam.load_study(study).best.model
    decided = (hparam.predict(winner, test)[table.target] == positive).to_numpy()
    expected = {key: metric(table.truth == positive, decided) for key, metric in METRICS.items()}
    evaluation = hparam.evaluate(winner, test)
    own = evaluation["metrics"][table.target]
    figures = {
        "f1": expected["f1"],
        "threshold": evaluation["thresholds"].get(table.target, 0.5),
        "log_loss": own["log_loss"],
        "disagreement": max(abs(own[key] - figure) for key, figure in expected.items()),
    }
    return Outcome(decided, figures)


def mean_f1(table: Table, outcomes: list[Outcome], rows: np.ndarray) -> float:
    truth = (table.truth == table.classes[1]).to_numpy()
    return float(np.mean([metrics.f1_score(truth[rows], x.decided[rows]) for x in outcomes]))


def compare(table: Table, n_seeds: int) -> None:
    table.searched()
    default, for_f1 = [], []
    for seed in range(n_seeds):
        default.append(outcome(table, f"hparam-50-{seed}", "--seed", seed))
        for_f1.append(outcome(table, f"f1-{seed}", "--seed", seed, "--objective", "f1"))
        figures = {"default": default[-1].figures, "for_f1": for_f1[-1].figures}
        report(table=table.folder.name, seed=seed, **figures)

    rows = np.arange(len(table.truth))
    resamples = np.random.default_rng(0).choice(rows, (N_RESAMPLES, len(rows)))
    gains = [mean_f1(table, for_f1, x) - mean_f1(table, default, x) for x in resamples]
    means = {"default": mean_f1(table, default, rows), "for_f1": mean_f1(table, for_f1, rows)}
    report(table=table.folder.name, seed="all", **means, gain_se=np.std(gains))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for folder in arguments.tables:
        compare(Table(folder, arguments.scratch), arguments.seeds)


if __name__ == "__main__":
    main()
