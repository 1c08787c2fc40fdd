"""Chooses the configurations that a search on a table starts with.

    python benchmarks/portfolio.py SCRATCH_DIR DATA_SET... [--judge DATA_SET...]

Each data set is prepared, and small enough for folds. Random candidates train once on each, and
their studies stay in SCRATCH_DIR. The portfolio then grows by the candidate that most lowers the
out-of-fold error of its ensemble, averaged over the tables. No test rows are read. The tables after
--judge take no part in the choice, and show whether it carries over.
"""

import argparse
import math
from pathlib import Path
from random import Random

import numpy as np
from commands import report

import hparam
from hparam.study.stored import StoredStudy

N_PICKS = 8  # In an ensemble, with repeats.


def candidate(random: Random) -> dict:
    def log_uniform(low: float, high: float) -> float:
        return float(f"{low * (high / low) ** random.random():.1g}")

    optimizer = random.choice(["muon", "adamw"])
    members = random.choice([1, 2, 4, 4, 8])
    is_regularised = random.random() < 0.7
    return {
        "depth": random.choice([2, 3, 3, 3, 4]),
        "width": random.choice([32, 48] if members == 8 else [48, 64, 64, 96]),
        "activation": random.choice(["relu", "silu", "gelu", "elu"]),
        "learning_rate": log_uniform(6e-3, 4e-2),
        "weight_decay": log_uniform(0.03, 0.6) if is_regularised else log_uniform(1e-3, 0.03),
        "dropout": random.choice([0.0, 0.1, 0.2, 0.35]) if is_regularised else 0.0,
        "embedding": random.choice(["none", *["piecewise"] * 5, "fourier", "fourier"]),
        "members": members,
        "optimizer": optimizer,
        "length": 1.0,
        "bins": random.choice([7, 15, 31, 63]),
        "frequency": log_uniform(0.2, 1.0),
        "embedding_size": random.choice([2, 4, 4, 8]),
        "category_dropout": random.choice([0.0, 0.0, 0.1, 0.25]) if is_regularised else 0.0,
    }


class Table:
    """The candidates' out-of-fold predictions on one data set."""

    def __init__(self, data: Path, scratch: Path, candidates: list[dict]) -> None:
        folder = scratch / data.stem
        settings = {"enqueue": candidates}
        hparam.search(data, study=folder, trials=1 + len(candidates), settings=settings)
        self.study = StoredStudy.find(folder)
        self.predictions = [self.study.predictions(each)[0] for each in self.study.trials[1:]]
        self.errors = [self.error(each) for each in self.predictions]
        self.floor = self.ensemble_error(range(len(candidates)))

    def error(self, predicted: np.ndarray) -> float:
        scores = self.study.sample.score([predicted], self.study.statistics)
        return np.nan_to_num(self.study.objective.value(scores), nan=math.inf)

    def ensemble_error(self, members: list[int]) -> float:
        total, errors = 0.0, []
        for n_picks in range(1, N_PICKS + 1):
            options = {i: self.error((total + self.predictions[i]) / n_picks) for i in members}
            pick = min(options, key=options.get)
            total = total + self.predictions[pick]
            errors.append(options[pick])
        return min(errors)

    def regret(self, members: list[int]) -> float:
        """Return how far the members' ensemble and their best are above an ensemble of all.

        The root keeps one table with a large spread from deciding everything.
        """
        errors = self.ensemble_error(members), min(self.errors[i] for i in members)
        return float(np.mean([max(math.log(error / self.floor), 0) ** 0.5 for error in errors]))

    def ratio(self, members: list[int]) -> float:
        return self.ensemble_error(members) / self.floor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("data_sets", type=Path, nargs="+")
    parser.add_argument("--judge", type=Path, nargs="*", default=[])
    parser.add_argument("--candidates", type=int, default=24)
    parser.add_argument("--size", type=int, default=10)
    arguments = parser.parse_args()

    random = Random(0)
    candidates = [candidate(random) for _ in range(arguments.candidates)]
    tables, judges = (
        [Table(data, arguments.scratch, candidates) for data in group]
        for group in (arguments.data_sets, arguments.judge)
    )

    chosen: list[int] = []
    while len(chosen) < arguments.size:
        rest = [i for i in range(len(candidates)) if i not in chosen]
        chosen.append(min(rest, key=lambda i: sum(x.regret([*chosen, i]) for x in tables)))
        ratios = {
            name: round(float(np.median([table.ratio(chosen) for table in group])), 4)
            for name, group in (("chosen_on", tables), ("judged_on", judges))
            if group
        }
        report(**ratios, params=candidates[chosen[-1]])


if __name__ == "__main__":
    main()
